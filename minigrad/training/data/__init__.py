"""From the arrays, frames and loaders that people hold to a checked `Dataset`, or `Batches`."""
