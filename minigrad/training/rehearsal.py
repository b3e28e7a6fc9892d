"""A forward pass before training, to find mistakes early and to size up the job.

The sizes choose between eager and compiled steps. A clock never does, so a run repeats exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from ..core import DATA, Interpreter, Primitive, State, Value, read, write
from ..cores import blas_on_one_core
from ..nn.results import check_recomputed
from ..tracing import trees
from .data import Dataset, called, each
from .rows import FILL, first_gap
from .step import NAMED_LOSSES, Step

NOT_SKIPPED = "{} has {}, which the loss does not skip. {} Or give it weight 0, or use np.nanmean."
ONE_TARGET = (
    "The built-in {} takes one array of targets, but y holds several. Write a function of "
    "(outputs, targets) that applies it to each."
)


class Work(Interpreter):
    """What a forward pass computes, and from that, rough costs of a whole step in nanoseconds."""

    def __init__(self, parameters: tuple[Value, ...]) -> None:
        self.operations = len(parameters)
        self.elements = sum(parameter.size for parameter in parameters)
        self.products = 0

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        out = super().apply(op, args, params)
        if isinstance(out, Value):
            self.operations += 1
            self.elements += out.size
            if op.name in ("matmul", "affine"):
                self.products += out.size * np.shape(args[0])[-1]
        return out

    @property
    def eager(self) -> float:
        return 6500 * self.operations + 0.9 * self.elements + 0.015 * self.products

    @property
    def compiled(self) -> float:
        return 50 * self.operations + 0.2 * self.elements + 0.015 * self.products

    def repays_compiling(self, steps: int, shapes: int) -> bool:
        """Whether `steps` steps win back the compile time for that many shapes of batch."""
        return steps * (self.eager - self.compiled) > 1.2e8 + shapes * 5e6 * self.operations


def rehearse(step: Step, data: Dataset, batch_size: int, name: str = "y") -> Work:
    """Compute the objective on the rows with the extreme targets, and change nothing.

    If any label is out of range one of those is, and the loss will say so.
    """
    if trees.is_branch(data.y) and step.loss in NAMED_LOSSES.values():
        raise TypeError(ONE_TARGET.format(f"loss {step.loss.__name__}"))
    _check_gaps_are_skipped(step, data, batch_size, name)
    if batch_size >= data.rows:
        batches = [np.arange(data.rows)]
    else:
        arrays = [y for y in trees.leaves(data.y) if type(y) is np.ndarray]
        extremes = [i * len(y) // y.size for y in arrays for i in (y.argmin(), y.argmax())]
        shape = (2 if batch_size == 1 else 1, batch_size)
        batches = list(
            np.array(extremes or 0).take(np.arange(prod(shape)), mode="wrap").reshape(shape)
        )
    for rows in batches:
        work = Work(step.parameters)
        with harmless(step, batch_size), work:
            terms = step.terms(*data.take(rows))
    with harmless(step, batch_size):
        check_recomputed(terms, step.terms(*data.take(rows)), step.optimizer.params)
    return work


def _check_gaps_are_skipped(step: Step, data: Dataset, batch_size: int, name: str) -> None:
    """Let the loss judge each target's first gap now, while its row in the data is known."""
    for i, target in enumerate(trees.leaves(data.y)):
        if not (gap := first_gap(target, data.weight)):
            continue
        size = min(batch_size, data.rows)
        x, y, weight = data.take((gap[0] + np.arange(size) * data.rows // size) % data.rows)
        parts = [a if j == i else np.nan_to_num(a) for j, a in enumerate(trees.leaves(y))]
        try:
            with harmless(step, size):
                if np.isfinite(step.terms(x, trees.rebuilt(y, parts), weight)[0].item()):
                    continue
        except ValueError as error:
            if "has a gap" not in str(error):
                raise
        raise ValueError(NOT_SKIPPED.format(name + trees.paths(y)[i], gap[1], FILL))


@contextmanager
def noting_gaps(data: Dataset) -> Iterator[None]:
    """A loss that skips gaps may still turn NaN on a batch that has nothing else."""
    try:
        yield
    except FloatingPointError as error:
        if any(first_gap(y, data.weight) for y in trees.leaves(data.y)):
            error.add_note("y has gaps, and np.nanmean of a batch of nothing but gaps is NaN too.")
        raise


def scores_like_targets(step: Step, data: Dataset) -> bool:
    """Whether the model's output has the shape of the targets, as it has for one-hot rows."""
    x, y, _ = data.take(np.arange(2) % data.rows)
    with harmless(step, 2):
        return getattr(trees.leaves(called(step.model, step.placed(x)))[0], "shape", ()) == y.shape


def count_steps(step: Step, data: Dataset, batch_size: int) -> int:
    """The batches in an epoch. A last row that cannot train alone joins the batch before it."""
    whole, left = divmod(data.rows, batch_size)
    if left != 1:
        return whole + (left > 0)
    try:
        with harmless(step, 1):
            terms = step.terms(*data.take(np.arange(1)))
    except ValueError:  # as from a BatchNorm
        return whole
    return whole + all(np.isfinite(term.item()) for term in terms)


def signature(step: Step, data: Dataset, batch_size: int) -> list[float]:
    """Numbers that tell one model, loss, penalty or schedule from another, even among lambdas."""
    step.states = step.find_states(step.model._leaves())  # a callback may have brought new ones
    with harmless(step, batch_size):
        terms = step.terms(*data.take(np.arange(batch_size) * data.rows // batch_size))
    schedule = step.optimizer.schedule
    return [*(term.item() for term in terms), float(schedule(step.optimizer.t)) if schedule else 0]


def check_weights_count(step: Step, data: Dataset, weight: np.ndarray) -> None:
    """For batches of one row, where a weighted mean divides its only weight out again."""
    if weight.ndim == 1 and len(np.unique(weight[weight > 0])) > 1:
        x, y, _ = data.take(np.arange(1))
        with harmless(step, 1):
            # Off target, so that the loss is not zero.
            prediction = each(lambda out: out + 0.5, called(step.model, step.placed(x)))
            ones = np.ones_like(weight[:1])
            once, twice = (step.loss_of(prediction, y, w * ones).item() for w in (1, 2))
        if once == twice != 0:
            raise ValueError(
                "With batch_size=1 the weights would do nothing, because this loss is a weighted "
                "mean over the batch. Use larger batches, or a loss that sums."
            )


@contextmanager
def harmless(step: Step, rows: int) -> Iterator[None]:
    """Put back the step's `State`s, such as the random generator and running statistics."""
    with restoring(step.states), np.errstate(all="ignore"), blas_on_one_core(step.is_large(rows)):
        yield


@contextmanager
def restoring(states: list[State], only_on_error: bool = False) -> Iterator[None]:
    before = {state: read(state) for state in states}
    try:
        yield
        if only_on_error:
            before.clear()
    finally:
        for state, array in before.items():
            write(state, DATA, array)
