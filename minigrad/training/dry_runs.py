"""Forward passes that change nothing, by which `fit` finds mistakes early and sizes up the job."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..arrays import Array
from ..core import DATA, Interpreter, State, Value, read, write
from ..cores import blas_on_one_core
from ..nn.results import check_recomputed
from ..tracing import trees
from .cost import Cost
from .data.arrays import FILL, first_gap
from .data.batches import Batches
from .data.dataset import Dataset, called, copied, placed
from .step import NAMED_LOSSES, Step

NOT_SKIPPED = "{} has {}, which the loss does not skip. {} Or give it weight 0, or use np.nanmean."
ONE_TARGET = (
    "The built-in {} takes one array of targets, but y holds several. Write a function of "
    "(outputs, targets) that applies it to each."
)


class _Journal(Interpreter):
    """Keeps the numbers that each `State` had before it was first changed."""

    def __init__(self, states: list[State]) -> None:
        self.before = {state: read(state) for state in states}

    def write(self, value: Value, field: str, array: Array) -> None:
        self._note(value)
        super().write(value, field, array)

    def lend(self, value: Value, field: str) -> Array:
        self._note(value)
        return super().lend(value, field)

    def _note(self, value: Value) -> None:
        if isinstance(value, State) and value not in self.before:
            self.before[value] = self.read(value, DATA)


@contextmanager
def dry_run(step: Step, rows: int) -> Iterator[None]:
    """Afterwards, put back every `State`, such as the random generator and running statistics."""
    journal = _Journal(step.states)
    try:
        with journal, np.errstate(all="ignore"), blas_on_one_core(step.is_large(rows)):
            yield
    finally:
        step.states = list(journal.before)
        for state, array in journal.before.items():
            write(state, DATA, array)


def _sample(data: Dataset, rows: np.ndarray) -> Dataset:
    """These rows. A batch that cannot be cut, such as a graph, comes whole."""
    return copied(data) if len({*map(len, trees.leaves(data))}) > 1 else data.take(rows)


def check_step(step: Step, data: Dataset, batch_size: int, name: str = "y") -> Cost:
    """Compute the objective on the rows with the extreme targets, and say what a step costs.

    If any label is out of range one of those is, and the loss will say so.
    """
    if trees.is_branch(data.y) and step.loss in NAMED_LOSSES.values():
        raise TypeError(ONE_TARGET.format(f"loss {step.loss.__name__}"))
    _check_gaps_are_skipped(step, data, batch_size, name)
    rows = others = np.arange(min(batch_size, data.rows))
    arrays = [y for y in trees.leaves(data.y) if type(y) is np.ndarray]
    if arrays and batch_size < data.rows:
        extremes = [i * len(y) // y.size for y in arrays for i in (y.argmin(), y.argmax())]
        rows, others = np.array(extremes)[np.array([rows, rows + 1]) % len(extremes)]
    with dry_run(step, batch_size):
        with Cost(step.parameters) as cost:
            first = step.terms(*_sample(data, rows))
        check_recomputed(first, step.terms(*_sample(data, others)), step.optimizer.params)
    return cost


def _check_gaps_are_skipped(step: Step, data: Dataset, batch_size: int, name: str) -> None:
    """Let the loss judge each target's first gap now, while its row in the data is known."""
    for i, target in enumerate(trees.leaves(data.y)):
        if not (gap := first_gap(target, data.weight)):
            continue
        size = min(batch_size, data.rows)
        x, y, weight = _sample(data, (gap[0] + np.arange(size) * data.rows // size) % data.rows)
        parts = [a if j == i else np.nan_to_num(a) for j, a in enumerate(trees.leaves(y))]
        try:
            with dry_run(step, size):
                if np.isfinite(step.terms(x, trees.rebuilt(y, parts), weight)[0].item()):
                    continue
        except ValueError as error:
            if "has a gap" not in str(error):
                raise
        raise ValueError(NOT_SKIPPED.format(name + trees.paths(y)[i], gap[1], FILL))


def scores_like_targets(step: Step, data: Dataset) -> bool:
    """Whether the model's output has the shape of the targets, as it has for one-hot rows."""
    x, y, _ = _sample(data, np.arange(2) % data.rows)
    with dry_run(step, 2):
        return (
            getattr(trees.leaves(called(step.model, placed(x, step.device)))[0], "shape", ())
            == y.shape
        )


def count_steps(step: Step, data: Dataset | Batches, batch_size: int) -> int:
    """The batches in an epoch. A last row that cannot train alone joins the batch before it."""
    if isinstance(data, Batches):
        return data.steps
    whole, left = divmod(data.rows, batch_size)
    if left != 1:
        return whole + (left > 0)
    try:
        with dry_run(step, 1):
            terms = step.terms(*_sample(data, np.arange(1)))
    except ValueError:  # as from a BatchNorm
        return whole
    return whole + all(np.isfinite(term.item()) for term in terms)


def signature(step: Step, data: Dataset, batch_size: int) -> list[float]:
    """Numbers that tell one model, loss, penalty or schedule from another, even among lambdas."""
    with dry_run(step, batch_size):
        terms = step.terms(*_sample(data, np.arange(batch_size) * data.rows // batch_size))
    schedule = step.optimizer.schedule
    return [*(term.item() for term in terms), float(schedule(step.optimizer.t)) if schedule else 0]


def check_weights_count(step: Step, data: Dataset, weight: np.ndarray) -> None:
    """For batches of one row, where a weighted mean divides its only weight out again."""
    if weight.ndim == 1 and len(np.unique(weight[weight > 0])) > 1:
        x, y, _ = _sample(data, np.arange(1))
        with dry_run(step, 1):
            # Off target, so that the loss is not zero.
            prediction = trees.mapped(
                lambda out: out + 0.5, called(step.model, placed(x, step.device))
            )
            ones = np.ones_like(weight[:1])
            once, twice = (step.loss_of(prediction, y, w * ones).item() for w in (1, 2))
        if once == twice != 0:
            raise ValueError(
                "With batch_size=1 the weights would do nothing, because this loss is a weighted "
                "mean over the batch. Use larger batches, or a loss that sums."
            )
