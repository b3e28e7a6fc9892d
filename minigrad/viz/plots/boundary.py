"""A classifier's regions in the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import is_on_device, moved
from ...nn.columns import check_columns, trained_columns
from ...nn.evaluation import evaluating
from ...nn.module import input_device
from ...recording import no_grad
from ..style import INK, PAPER
from . import axes, colour, legend, literal, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "os^DvPX<>p"
RESOLUTION = 200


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
    points = numbers(X)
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

    ax = axes(ax)
    for index in slots:
        lead = scores[..., index] - np.delete(scores, index, axis=2).max(axis=2)
        if (lead > 0).any():
            ax.contourf(xs, ys, lead, [0, np.inf], colors=[colour(index)], alpha=0.2)
            if (lead <= 0).any():
                ax.contour(xs, ys, lead, [0], colors=INK, linewidths=1)
    size = float(np.clip(4000 / len(points), 8, 120))
    entries: list[tuple[Any, Any]] = []
    for index, label in zip(indices, classes.tolist()):
        marker = MARKERS[index % len(MARKERS)]
        x1, x2 = points[labels == label].T
        dots = ax.scatter(x1, x2, size, colour(index), marker=marker, ec=PAPER, lw=0.6, zorder=3)
        entries.append((dots, f"{label:g}" if isinstance(label, float) else label))
    if line:
        entries.append((ax.plot([], [], color=INK, linewidth=1)[0], line))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    first, second = map(literal, getattr(X, "columns", ("x₁", "x₂")))
    ax.set(xlabel=first, ylabel=second, xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    return ax


def _scores(model: Any, points: np.ndarray) -> np.ndarray:
    with evaluating(model):
        scores = numbers(model(moved(points, input_device(model))))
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
