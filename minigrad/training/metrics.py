"""What is measured after each epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..core import node
from ..nn.evaluation import evaluating
from ..tracing import trees
from .data.batches import Batches
from .data.dataset import Dataset, copied, placed
from .dry_runs import ONE_TARGET
from .prediction import BATCH_SIZE, NoRows, can_join, joined, output, outputs
from .step import Step, named_loss

Metric = Callable[[Any, Any], Any]
Metrics = Iterable[str | Metric] | Mapping[str, str | Metric]

ONE_OUTPUT = (
    "A built-in metric takes one array of scores, but the model gives several. Write a function of "
    "(outputs, target) that picks one."
)


class Evaluator:
    """The validation loss, and the metrics on both sets of rows. `names` lists their curves."""

    def __init__(
        self,
        step: Step,
        metrics: Metrics,
        data: Dataset | Batches,
        held_out: Dataset | Batches | None,
        batch_size: int,
    ) -> None:
        self.step, self.data, self.held_out = step, data, held_out
        # With no graph to keep, larger batches fit in the memory that training needs.
        self.batch_size = max(batch_size, min(16 * batch_size, BATCH_SIZE))
        named = _named(metrics)
        self.metrics = {
            name: partial(accuracy, step) if metric == "accuracy" else named_loss(metric)
            for name, metric in named
        }
        self._built_in = [name for name, metric in named if isinstance(metric, str)]
        if self._built_in and trees.is_branch(data.first.y):
            raise TypeError(ONE_TARGET.format(f"metric {self._built_in[0]}"))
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
            found |= self._metrics("", self._predict(self.data))
        if self.held_out is not None:
            parts = self._predict(self.held_out)
            found["val_loss"] = _averaged(self._loss, parts)
            found |= self._metrics("val_", parts)
        return found

    def _predict(self, data: Dataset | Batches) -> list[Dataset]:
        """The data with predictions in place of inputs: one part, if the batches can be joined."""
        model, size, parts = self.step.model, self.batch_size, []
        batches: Any = data  # which may add noise or take gradients, as they do for training
        if isinstance(data, Dataset):
            with suppress(NoRows):
                y = trees.mapped(lambda rows: rows[:], data.y)
                return [Dataset(outputs(model, data.X, size), y, data.weight)]
            batches = (copied(data, slice(i, i + size)) for i in range(0, data.rows, size))
        for batch in batches:
            with evaluating(model):
                parts.append(batch._replace(X=output(model, batch.X, self.step.device)))
        by_row = all(x.shape[:1] == (part.rows,) for part in parts for x in trees.leaves(part.X))
        return [joined(parts)] if by_row and can_join(parts) else parts

    def _loss(self, prediction: Any, y: Any, weight: Any) -> float:
        prediction = trees.mapped(node, placed(prediction, self.step.device))
        return self.step.loss_of(prediction, trees.mapped(np.copy, y), weight).item()

    def _metrics(self, prefix: str, parts: list[Dataset]) -> dict[str, float]:
        found, ignored = {}, getattr(self.step.loss, "keywords", {}).get("ignore_index")
        for name in self.metrics:
            known = [_known(part, ignored) for part in parts] if name in self._built_in else parts
            unweighted = [part._replace(weight=None) for part in known if part.rows]
            found[prefix + name] = _averaged(partial(self._metric, name), unweighted)
        return found

    def _metric(self, name: str, prediction: Any, y: Any, weight: None) -> float:
        result = np.asarray(
            self.metrics[name](trees.mapped(np.copy, prediction), trees.mapped(np.copy, y))
        )
        if result.size != 1 or result.dtype.kind not in "fiub":
            raise TypeError(f"The metric {name} must return one number, not {result!r:.80}.")
        return float(result.item())


def _averaged(measure: Callable[..., float], parts: list[Dataset]) -> float:
    """Each part counts by its rows, or by their weights."""
    if len(parts) < 2:
        return measure(*parts[0]) if parts else np.nan
    shares = [part.total_weight for part in parts]
    return float(np.average([measure(*part) for part in parts], weights=shares))


def _known(part: Dataset, ignored: int | None) -> Dataset:
    """Without what the loss leaves out: gaps, samples of weight 0, and the labels of padding."""
    prediction, y, weight = part
    if trees.is_branch(prediction):
        raise TypeError(ONE_OUTPUT)
    kept = np.isfinite(y)
    if prediction.size > y.size:  # class numbers
        kept &= (y >= 0) & (y < prediction.shape[-1]) & (y != ignored)
    if weight is not None:
        kept[weight == 0] = False
    if kept.all():
        return part
    # Whole samples where that will do, so that a one-hot row stays a row.
    axes = 1 if weight is None else weight.ndim
    while kept.ndim > axes and (kept == kept[..., :1]).all():
        kept = kept[..., 0]
    return Dataset(prediction[kept], y[kept])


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
    quarter = node(placed(np.full_like(scores, 0.25), step.device))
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
