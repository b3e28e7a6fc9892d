"""From statements to kernels: fused loop nests, each with its addresses and its tiling."""
