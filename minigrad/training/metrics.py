"""What is measured after each epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..core import node
from .data import Dataset
from .prediction import BATCH_SIZE, outputs
from .step import Step, named_loss

Metric = Callable[[np.ndarray, np.ndarray], Any]
Metrics = Iterable[str | Metric] | Mapping[str, str | Metric]


class Measures:
    """The validation loss, and the metrics on both sets of rows. `names` lists their curves."""

    def __init__(
        self, step: Step, metrics: Metrics, data: Dataset, held_out: Dataset | None, batch_size: int
    ) -> None:
        self.step, self.data, self.held_out = step, data, held_out
        # With no graph to keep, larger batches fit in the memory that training needs.
        self.batch_size = max(batch_size, min(16 * batch_size, BATCH_SIZE))
        named = _named(metrics)
        self.metrics = {
            name: partial(accuracy, step) if metric == "accuracy" else named_loss(metric)
            for name, metric in named
        }
        titles = [name for name, _ in named]
        validated = [] if held_out is None else [f"val_{name}" for name in ["loss", *titles]]
        self.names = titles + validated
        if len({"loss", *self.names}) <= len(self.names):
            raise ValueError(
                f"Curves need distinct names, not {['loss', *self.names]}. "
                'Name the metrics with a dict: metrics={"name": function}.'
            )

    @np.errstate(all="ignore")
    def __call__(self) -> dict[str, float]:
        found: dict[str, float] = {}
        if self.metrics:
            found |= self._metrics("", self._predict(self.data), self.data.y)
        if self.held_out is not None:
            prediction, (_, y, weight) = self._predict(self.held_out), self.held_out
            loss = self.step.loss_of(node(self.step.placed(prediction)), y.copy(), weight)
            found["val_loss"] = loss.item()
            found |= self._metrics("val_", prediction, y)
        return found

    def _predict(self, data: Dataset) -> np.ndarray:
        return outputs(self.step.model, data.X, self.batch_size)

    def _metrics(self, prefix: str, prediction: np.ndarray, y: np.ndarray) -> dict[str, float]:
        found = {}
        for name, metric in self.metrics.items():
            result = np.asarray(metric(prediction.copy(), y.copy()))
            if result.size != 1 or result.dtype.kind not in "fiub":
                raise TypeError(f"The metric {name} must return one number, not {result!r:.80}.")
            found[prefix + name] = float(result.item())
        return found


def accuracy(step: Step, scores: np.ndarray, y: np.ndarray) -> float:
    """The share of right answers, for class numbers, one-hot rows, or one score a binary label."""
    if scores.size != y.size:
        return float(np.mean(scores.argmax(axis=-1).ravel() == y.ravel()))
    if y.ndim > 1 and y.shape[-1] > 1 and y.min() >= 0 and np.allclose(y.sum(axis=-1), 1):
        return float(np.mean(scores.argmax(axis=-1) == y.argmax(axis=-1)))
    if not np.isin(y, (-1, 0, 1)).all():
        raise ValueError('"accuracy" with one score a label needs the labels 0 and 1, or -1 and 1.')
    cut = 0.0 if y.min() < 0 else _threshold(step, scores[:1], y[:1])
    return float(np.mean((scores.ravel() > cut) == (y.ravel() > 0)))


def _threshold(step: Step, scores: np.ndarray, y: np.ndarray) -> float:
    """0 for logits and margins, 0.5 for estimates of the label: the loss tells which they are."""
    quarter = node(step.placed(np.full_like(scores, 0.25)))
    as_zero, as_one = (step.loss_of(quarter, np.full_like(y, label)).item() for label in (0, 1))
    return 0.0 if as_one < as_zero else 0.5


def _named(metrics: Metrics | None) -> list[tuple[str, str | Metric]]:
    if metrics is None:
        return []
    if isinstance(metrics, Mapping):
        return [(str(name), metric) for name, metric in metrics.items()]
    listed: Any = (
        metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    )
    return [(m if isinstance(m, str) else getattr(m, "__name__", "metric"), m) for m in listed]
