"""Plots on matplotlib, which the `plot` extra installs. Each takes and returns an `Axes`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import ceil, isqrt, prod, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import is_on_device, moved
from .core import DATA, GRAD, Value, held, hold, read
from .extras import require
from .nn.columns import check_columns, trained_columns
from .nn.evaluation import evaluating
from .nn.module import input_device
from .ops.arithmetic import floats
from .recording import no_grad
from .viz.style import BLUE, GREY, INK, PALETTE, PAPER, number, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["boundary", "gradients", "history", "loss_surface", "weights"]

MARKERS = "os^DvPX<>p"
RESOLUTION = 200
MOST_IMAGES = 256


def history(history: Any, ax: Axes | None = None) -> Axes:
    """Plot the curves of what `mg.fit` returned, or a dict from names to one number an epoch.

    `val_x` is dashed, in the colour of `x`. Beside a loss, other metrics get an axis on the right.
    """
    named = getattr(history, "curves", history)
    if not hasattr(named, "items"):
        named = {"loss": getattr(history, "loss", history)}
    curves = {str(name): _numbers(curve) for name, curve in named.items()}
    if not curves or any(curve.ndim != 1 for curve in curves.values()):
        shapes = {name: curve.shape for name, curve in curves.items()}
        raise ValueError(f"A history needs curves of one number an epoch, but got shapes {shapes}.")

    ax = _axes(ax)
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
                color=_colour(metrics.index(name.removeprefix("val_"))),
                marker="." if len(curve) <= 30 else "",
                label=_literal(name),
            )
            entries.append((line, name))
        heights = np.concatenate([curve[np.isfinite(curve)] for curve in shown.values()])
        if heights.size and 0 < 30 * heights.min() < heights.max():
            side.set_yscale("log")
        side.set_ylabel(_literal(", ".join(group)) if right or len(group) == 1 else "")
        if side is not ax:
            side.spines["top"].set_visible(ax.spines["top"].get_visible())
    ax.set_xlabel("epoch")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.25)
    if right:  # matplotlib would look for a free spot among one side's curves only
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "frameon": False}
        _legend(ax, entries, ncols=len(metrics), **below)
    elif len(entries) > 1:
        _legend(ax, entries)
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
    parameters = None if parameters is None else list(parameters)
    named = path if isinstance(path, Mapping) else {"path": path}
    paths = {name: _points(points, parameters) for name, points in named.items()}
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
        heights = np.ma.masked_invalid(_losses(loss, grid, parameters)).reshape(len(ys), len(xs))
    if not heights.count():
        raise ValueError("The loss is NaN or infinite all around this path.")

    ax = _axes(ax)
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
        (line,) = ax.plot(
            x, y, marker=".", markersize=4, color=_colour(index), label=_literal(name)
        )
        (start,) = ax.plot(x[0], y[0], "o", color=PAPER, markeredgecolor=INK, zorder=3)
        (end,) = ax.plot(x[-1], y[-1], "*", color=_colour(index), mec=INK, ms=13, zorder=3)
        entries.append((line, name))
    _legend(ax, [*entries, (start, "start"), (end, "end")])
    ax.set(xlabel=titles[0], ylabel=titles[1])
    return ax


def _points(path: Any, parameters: list[Value] | None) -> np.ndarray:
    """A path as one array, a point a row."""
    if parameters is not None:
        path = [np.concatenate([_numbers(part).ravel() for part in point]) for point in path]
    points = _numbers(list(path))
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
        return [_numbers(loss(point)).item() for point in points]
    before = [held(parameter, DATA) for parameter in parameters]
    ends = np.cumsum([parameter.size for parameter in parameters])
    found = []
    try:
        for point in points:
            for parameter, part in zip(parameters, np.split(point, ends)):
                parameter.data = part.reshape(parameter.shape)
            found.append(_numbers(loss()).item())
    finally:
        for parameter, data in zip(parameters, before):
            hold(parameter, DATA, data)
    return found


def boundary(
    model: Any, X: Any, y: Any, ax: Axes | None = None, *, threshold: float | None = None
) -> Axes:
    """Plot where a model predicts each class, with the points `X` (N, 2) and their labels `y` (N,).

    `model` is a module or function from (M, 2) to scores. Of scores (M, classes), the largest wins.
    One score (M,) or (M, 1) is cut at `threshold`, which the legend shows. By default that is 0,
    or 0.5 where the scores are probabilities or a fit to the labels 0 and 1 themselves. Labels that
    are not the scores' numbers are paired with them in sorted order.
    """
    check_columns(X, trained_columns(model).get("X"), "X")
    points = _numbers(X)
    with no_grad():
        labels = np.asarray(y.get() if is_on_device(y) else y)
    if labels.ndim == 2:  # a column, or one-hot rows
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    if points.shape[1:] != (2,) or labels.shape != points.shape[:1] or not len(points):
        raise ValueError(
            f"X must have shape (N, 2) and y (N,), but they have {points.shape} and {labels.shape}."
        )
    if not np.isfinite(points).all():
        raise ValueError("X holds NaN or inf. Drop or fill those rows first.")

    margin = 0.15 * np.ptp(points, axis=0)
    margin[margin == 0] = 1
    xs, ys = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, RESOLUTION).T
    scores = _scores(model, np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2))
    scores = scores.reshape(RESOLUTION, RESOLUTION, -1)
    classes = np.unique(labels)
    if len(classes) > max(2, scores.shape[2]):
        raise ValueError(
            f"y has {len(classes)} classes, but the model gives {scores.shape[2]} score(s)."
        )
    # A label that is the number of a score takes that score's colour, even if some are absent.
    slots = range(max(2, scores.shape[2]))
    numbered = all(label in slots for label in classes.tolist())
    indices = classes.astype(int) if numbered else range(len(classes))

    line = None
    if scores.shape[2] == 1:
        if threshold is None:
            fitted = numbered and _estimate_labels(scores, _scores(model, points)[:, 0], labels)
            threshold = 0.5 if fitted else 0.0
        scores = np.concatenate([np.full_like(scores, threshold), scores], axis=2)
        line = f"output = {threshold:g}"

    ax = _axes(ax)
    for index in slots:
        lead = scores[..., index] - np.delete(scores, index, axis=2).max(axis=2)
        if (lead > 0).any():
            ax.contourf(xs, ys, lead, [0, np.inf], colors=[_colour(index)], alpha=0.2)
            if (lead <= 0).any():
                ax.contour(xs, ys, lead, [0], colors=INK, linewidths=1)
    size = float(np.clip(4000 / len(points), 8, 120))
    entries: list[tuple[Any, Any]] = []
    for index, label in zip(indices, classes.tolist()):
        marker = MARKERS[index % len(MARKERS)]
        x1, x2 = points[labels == label].T
        dots = ax.scatter(x1, x2, size, _colour(index), marker=marker, ec=PAPER, lw=0.6, zorder=3)
        entries.append((dots, f"{label:g}" if isinstance(label, float) else label))
    if line:
        entries.append((ax.plot([], [], color=INK, linewidth=1)[0], line))
    _legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    first, second = map(_literal, getattr(X, "columns", ("x₁", "x₂")))
    ax.set(xlabel=first, ylabel=second, xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    return ax


def _scores(model: Any, points: np.ndarray) -> np.ndarray:
    with evaluating(model):
        scores = _numbers(model(moved(points, input_device(model))))
    if scores.ndim not in (1, 2) or len(scores) != len(points):
        raise ValueError(
            f"The model must give a score, or a row of scores, for each row of its input. "
            f"For shape {points.shape} it gave {scores.shape}."
        )
    return scores.reshape(len(points), -1)


def _estimate_labels(everywhere: np.ndarray, at_points: np.ndarray, labels: np.ndarray) -> bool:
    """Whether scores stay within 0 and 1, or are nearer the labels than the labels' mean is.

    Counting which cut gets more points right would hide a model's mistakes.
    """
    probabilities = everywhere.min() >= 0 and everywhere.max() <= 1
    return bool(probabilities or np.mean((at_points - labels) ** 2) < np.var(labels))


def gradients(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the root mean square of each layer's gradient, as `backward()` left it."""
    if not hasattr(model, "named_parameters"):
        raise TypeError(f"Gradients by layer need an nn.Module, not {type(model).__name__}.")
    layers = defaultdict(list)
    for name, parameter in model.named_parameters():
        grad = read(parameter, GRAD)
        flat = np.zeros(parameter.size) if grad is None else _numbers(abs(grad)).ravel()
        layers[name.rpartition(".")[0] or name].append(flat)
    flats = [np.concatenate(parts) for parts in layers.values()]
    # hypot, because the squares of vanishing or exploding gradients leave the range of floats.
    sizes = np.array([np.hypot.reduce(abs(flat)) / sqrt(flat.size or 1) for flat in flats])
    if not sizes.any():
        raise ValueError("This model's gradients are all zero. Call loss.backward() first.")

    ax = _axes(ax)
    usable = np.isfinite(sizes) & (sizes > 0)
    floor, top = (sizes[usable].min() / 5, sizes[usable].max()) if usable.any() else (0.1, 1)
    rows = np.arange(len(sizes))
    bars = ax.barh(rows, np.where(usable, sizes, floor), color=BLUE, height=0.7, log=True)
    stride = ceil(len(sizes) / 24)  # as many names as there is room for
    texts = [number(size, 2) if stride == 1 or not ok else "" for size, ok in zip(sizes, usable)]
    ax.bar_label(bars, texts, padding=3, fontsize=9)
    ax.set_yticks(rows[::stride], [_literal(name) for name in layers][::stride])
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
    array = _numbers(source)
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

    ax = _axes(ax)
    image = ax.imshow(mosaic, cmap="RdBu", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.025, 1)), label="weight")
    ax.set_axis_off()
    if n < len(units):
        ax.set_title(f"the first {n} of {len(units):,} units")
    return ax


def _axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def _legend(ax: Axes, entries: list[tuple[Any, Any]], **options: Any) -> None:
    """A legend of (artist, name) pairs."""
    ax.legend([artist for artist, _ in entries], [_literal(name) for _, name in entries], **options)


def _literal(text: Any) -> str:
    """`text`, kept from being read as a formula."""
    return shorten(text).replace("$", r"\$")


def _numbers(data: Any) -> np.ndarray:
    """A float array of the numbers in an array, a list, a data frame or `Value`s."""
    with no_grad():
        return np.asarray(moved(floats(data), "cpu"), dtype=float)
