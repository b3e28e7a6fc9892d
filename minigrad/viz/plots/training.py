"""Plots of how training went: curves by epoch, and paths on the loss surface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import DATA, Value, held, hold
from ...recording import no_grad
from ..style import GREY, INK, PAPER
from . import axes, colour, legend, literal, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(history: Any, ax: Axes | None = None) -> Axes:
    """Plot the curves of what `mg.fit` returned, or a dict from names to one number an epoch.

    `val_x` is dashed, in the colour of `x`. Beside a loss, other metrics get an axis on the right.
    """
    named = getattr(history, "curves", history)
    if not hasattr(named, "items"):
        named = {"loss": getattr(history, "loss", history)}
    curves = {str(name): numbers(curve) for name, curve in named.items()}
    if not curves or any(curve.ndim != 1 for curve in curves.values()):
        shapes = {name: curve.shape for name, curve in curves.items()}
        raise ValueError(f"A history needs curves of one number an epoch, but got shapes {shapes}.")

    ax = axes(ax)
    metrics = list(dict.fromkeys(name.removeprefix("val_") for name in curves))
    left = [metric for metric in metrics if "loss" in metric] or metrics
    right = [metric for metric in metrics if metric not in left]
    entries = []
    for group in filter(None, (left, right)):
        side = ax if group is left else ax.twinx()
        shown = {name: c for name, c in curves.items() if name.removeprefix("val_") in group}
        for name, curve in shown.items():
            (line,) = side.plot(
                np.arange(1, len(curve) + 1),
                curve,
                "--" if name.startswith("val_") else "-",
                color=colour(metrics.index(name.removeprefix("val_"))),
                marker="." if len(curve) <= 30 else "",
                label=literal(name),
            )
            entries.append((line, name))
        heights = np.concatenate([curve[np.isfinite(curve)] for curve in shown.values()])
        if heights.size and 0 < 30 * heights.min() < heights.max():
            side.set_yscale("log")
        side.set_ylabel(literal(", ".join(group)) if right or len(group) == 1 else "")
        if side is not ax:
            side.spines["top"].set_visible(ax.spines["top"].get_visible())
    ax.set_xlabel("epoch")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.25)
    if right:  # matplotlib would look for a free spot among one side's curves only
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "frameon": False}
        legend(ax, entries, ncols=len(metrics), **below)
    elif len(entries) > 1:
        legend(ax, entries)
    return ax


def loss_surface(
    loss: Callable[..., Any],
    path: Any,
    ax: Axes | None = None,
    *,
    parameters: Iterable[Value] | None = None,
    resolution: int = 40,
) -> Axes:
    """Plot the contours of a loss, and an optimizer's path over them.

    `path` lists the points visited, each an array that `loss(point)` takes; a dict from names to
    paths compares several. With `parameters`, a point is `[p.data for p in parameters]` and
    `loss()` takes no argument; the parameters are left as they were. Past two dimensions, the
    slice is the plane through the last point in which the paths move most.
    """
    held = None if parameters is None else list(parameters)
    named = path if isinstance(path, Mapping) else {"path": path}
    paths = {name: _points(points, held) for name, points in named.items()}
    visited = np.concatenate(list(paths.values()))
    shape, visited = visited.shape[1:], visited.reshape(len(visited), -1)
    if resolution < 2:
        raise ValueError(f"resolution is the number of grid lines, at least 2, not {resolution}.")

    if visited.shape[1] == 2:
        origin, plane = np.zeros(2), np.eye(2)
        titles = ["first coordinate", "second coordinate"]
    else:
        origin = visited[-1]
        _, spread, directions = np.linalg.svd(visited - origin, full_matrices=False)
        plane, shares = directions[:2], spread**2 / (np.sum(spread**2) or 1)
        titles = [f"direction {i + 1} ({shares[i]:.0%} of the movement)" for i in range(2)]
    flat = (visited - origin) @ plane.T
    extent = np.ptp(flat, axis=0)
    margin = 0.2 * np.maximum(extent, extent.max() / 2 or 5)
    xs, ys = np.linspace(flat.min(axis=0) - margin, flat.max(axis=0) + margin, resolution).T
    grid = ((origin + np.array([x, y]) @ plane).reshape(shape) for y in ys for x in xs)
    with no_grad():
        heights = np.ma.masked_invalid(_losses(loss, grid, held)).reshape(resolution, resolution)
    if not heights.count():
        raise ValueError("The loss is NaN or infinite all around this path.")

    ax = axes(ax)
    # Levels at quantiles show the floor of a valley as well as its walls.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0, 1, 13) ** 2))
    if len(levels) > 2:
        greys = [(shade,) * 3 for shade in np.linspace(1, 0.66, len(levels) - 1)]
        bands = ax.contourf(xs, ys, heights, levels, colors=greys)
        ax.contour(xs, ys, heights, levels[1:-1], colors=GREY, linewidths=0.5)
        ax.figure.colorbar(bands, ax=ax, label="loss", format="%.3g")
    entries = []
    for index, (name, points) in enumerate(paths.items()):
        x, y = plane @ (points.reshape(len(points), -1) - origin).T
        (line,) = ax.plot(x, y, marker=".", markersize=4, color=colour(index), label=literal(name))
        (start,) = ax.plot(x[0], y[0], "o", color=PAPER, markeredgecolor=INK, zorder=3)
        (end,) = ax.plot(x[-1], y[-1], "*", color=colour(index), mec=INK, ms=13, zorder=3)
        entries.append((line, name))
    legend(ax, [*entries, (start, "start"), (end, "end")])
    ax.set(xlabel=titles[0], ylabel=titles[1])
    return ax


def _points(path: Any, parameters: list[Value] | None) -> np.ndarray:
    """A path as one array, a point a row."""
    if parameters is not None:
        path = [np.concatenate([numbers(part).ravel() for part in point]) for point in path]
    points = numbers(list(path))
    if points.ndim < 2 or len(points) < 2 or points[0].size < 2:
        raise ValueError(
            f"A path needs at least two points of at least two numbers, not shape {points.shape}."
        )
    if parameters is not None and points[0].size != (size := sum(p.size for p in parameters)):
        raise ValueError(f"The parameters hold {size} numbers, but a point has {points[0].size}.")
    if not np.isfinite(points).all():
        raise ValueError("This path holds NaN or inf. Cut it off before the run diverged.")
    return points


@np.errstate(all="ignore")
def _losses(
    loss: Callable[..., Any], points: Iterable[np.ndarray], parameters: list[Value] | None
) -> list[float]:
    if parameters is None:
        return [numbers(loss(point)).item() for point in points]
    before = [held(parameter, DATA) for parameter in parameters]
    ends = np.cumsum([parameter.size for parameter in parameters])
    found = []
    try:
        for point in points:
            for parameter, part in zip(parameters, np.split(point, ends)):
                parameter.data = part.reshape(parameter.shape)
            found.append(numbers(loss()).item())
    finally:
        for parameter, data in zip(parameters, before):
            hold(parameter, DATA, data)
    return found
