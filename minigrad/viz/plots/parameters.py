"""Plots of a model's parameters: the size of their gradients, and weights as images."""

from __future__ import annotations

from collections import defaultdict
from math import ceil, isqrt, prod, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import GRAD, read
from ..style import BLUE, number
from . import axes, literal, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_IMAGES = 256


def gradients(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the root mean square of each layer's gradient, as `backward()` left it."""
    if not hasattr(model, "named_parameters"):
        raise TypeError(f"Gradients by layer need an nn.Module, not {type(model).__name__}.")
    layers = defaultdict(list)
    for name, parameter in dict(model.named_parameters()).items():
        grad = read(parameter, GRAD)
        flat = np.zeros(parameter.size) if grad is None else numbers(abs(grad)).ravel()
        layers[name.rpartition(".")[0] or name].append(flat)
    flats = [np.concatenate(parts) for parts in layers.values()]
    # hypot, because the squares of vanishing or exploding gradients leave the range of floats.
    sizes = np.array([np.hypot.reduce(abs(flat)) / sqrt(flat.size or 1) for flat in flats])
    if not sizes.any():
        raise ValueError("This model's gradients are all zero. Call loss.backward() first.")

    ax = axes(ax)
    usable = np.isfinite(sizes) & (sizes > 0)
    floor, top = (sizes[usable].min() / 5, sizes[usable].max()) if usable.any() else (0.1, 1)
    rows = np.arange(len(sizes))
    bars = ax.barh(rows, np.where(usable, sizes, floor), color=BLUE, height=0.7, log=True)
    stride = ceil(len(sizes) / 24)  # as many names as there is room for
    texts = [number(size, 2) if stride == 1 or not ok else "" for size, ok in zip(sizes, usable)]
    ax.bar_label(bars, texts, padding=3, fontsize=9)
    ax.set_yticks(rows[::stride], [literal(name) for name in layers][::stride])
    ax.set_xlim(floor, top * (top / floor) ** 0.15)
    ax.set(xlabel="gradient (root mean square)", ylim=(len(sizes) - 0.4, -0.6))
    return ax


def weights(
    model_or_matrix: Any, shape: tuple[int, ...] | None = None, ax: Axes | None = None
) -> Axes:
    """Show a model's first weights as images, one for each unit: blue positive, red negative.

    Each column of a matrix (n_in, n_out) becomes an image of `shape`, (height, width) or
    (channels, height, width), by default a square. Filters (n_out, channels, height, width) need
    no `shape`. An image's channels stand side by side.
    """
    source = model_or_matrix
    if hasattr(source, "named_parameters"):
        source = next((p for p in source.parameters() if p.ndim >= 2), [])
    array = numbers(source)
    if array.ndim not in (2, 4) or not array.size:
        raise ValueError(
            "Weights must be (n_in, n_out) or (n_out, channels, height, width), "
            f"but these have shape {array.shape}."
        )
    units = array.T if array.ndim == 2 else array
    if shape is None:
        shape = units.shape[1:] if array.ndim == 4 else (isqrt(len(array)),) * 2
    if np.shape(shape) not in ((2,), (3,)) or prod(shape) != units[0].size:
        raise ValueError(
            f"A unit's {units[0].size} weights do not make an image of shape {shape}. "
            "Pass shape=(height, width)."
        )
    shown = units[:MOST_IMAGES]
    images = np.concatenate(shown.reshape(len(shown), -1, *shape[-2:]).swapaxes(0, 1), axis=2)

    n, height, width = images.shape
    columns = min(n, ceil(sqrt(2 * n * height / width)))
    rows = ceil(n / columns)
    gaps = [(0, rows * columns - n), (0, 1), (0, 1)]
    tiles = np.pad(images, gaps, constant_values=np.nan).reshape(rows, columns, height + 1, -1)
    mosaic = tiles.swapaxes(1, 2).reshape(rows * (height + 1), -1)[:-1, :-1]
    # A few large weights should not wash out the rest.
    limit = np.quantile(abs(np.nan_to_num(images, posinf=0, neginf=0)), 0.999) or 1

    ax = axes(ax)
    image = ax.imshow(mosaic, cmap="RdBu", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.025, 1)), label="weight")
    ax.set_axis_off()
    if n < len(units):
        ax.set_title(f"the first {n} of {len(units):,} units")
    return ax
