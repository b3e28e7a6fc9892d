"""A forward pass before training, to find mistakes early and to size up the job.

The sizes choose between eager and compiled steps. A clock never does, so a run repeats exactly.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from .. import random
from ..core import DATA, Interpreter, Primitive, State, Value, read, write
from ..cores import blas_on_one_core
from ..nn import Module
from ..nn.results import check_recomputed
from .data import Dataset
from .step import Step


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


def rehearse(step: Step, data: Dataset, batch_size: int) -> Work:
    """Compute the objective on the rows with the extreme targets, and change nothing.

    If any label is out of range one of those is, and the loss will say so.
    """
    extremes = np.unravel_index([data.y.argmin(), data.y.argmax()], data.y.shape)[0]
    if batch_size >= len(data.X):
        batches = [np.arange(len(data.X))]
    else:
        batches = list(np.resize(extremes, (2 if batch_size == 1 else 1, batch_size)))
    for rows in batches:
        work = Work(step.parameters)
        with harmless(step, batch_size), work:
            terms = step.terms(*data.take(rows))
    with harmless(step, batch_size):
        check_recomputed(terms, step.terms(*data.take(rows)), step.optimizer.params)
    return work


def count_steps(step: Step, data: Dataset, batch_size: int) -> int:
    """The batches in an epoch. A last row that cannot train alone joins the batch before it."""
    whole, left = divmod(len(data.X), batch_size)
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
    with harmless(step, batch_size):
        terms = step.terms(*data.take(np.arange(batch_size) * len(data.X) // batch_size))
    schedule = step.optimizer.schedule
    return [*(term.item() for term in terms), float(schedule(step.optimizer.t)) if schedule else 0]


def check_weights_count(step: Step, data: Dataset, weight: np.ndarray) -> None:
    """For batches of one row, where a weighted mean divides its only weight out again."""
    if len(np.unique(weight[weight > 0])) > 1:
        x, y, _ = data.take(np.arange(1))
        with harmless(step, 1):
            prediction = step.model(step.placed(x)) + 0.5  # off target, so the loss is not zero
            once, twice = (step.loss_of(prediction, y, np.array([w])).item() for w in (1.0, 2.0))
        if once == twice != 0:
            raise ValueError(
                "With batch_size=1 the weights would do nothing, because this loss is a weighted "
                "mean over the batch. Use larger batches, or a loss that sums."
            )


@contextmanager
def harmless(step: Step, rows: int) -> Iterator[None]:
    """Put back the step's `State`s, such as the random generator and running statistics."""
    states = {state: read(state) for state in states_of(step)}
    try:
        with np.errstate(all="ignore"), blas_on_one_core(step.is_large(rows)):
            yield
    finally:
        for state, array in states.items():
            write(state, DATA, array)


def states_of(step: Step) -> list[State]:
    """The generator's, the model's, and those that the loss and the penalty hold or name."""
    owners = [random.counter(), step.model, *_held_by(step.loss), *_held_by(step.penalty)]
    leaves = [leaf for x in owners if isinstance(x, Module) for leaf in x._leaves().values()]
    return [*dict.fromkeys(x for x in [*owners, *leaves] if isinstance(x, State))]


def _held_by(function: Any) -> list[Any]:
    """A function's defaults, closure and globals, or a callable object and its attributes."""
    if isinstance(function, FunctionType):
        named = map(function.__globals__.get, function.__code__.co_names)
        return [*named, *gc.get_referents(function.__defaults__, *function.__closure__ or ())]
    if isinstance(function, partial):
        return [*_held_by(function.func), *function.args, *function.keywords.values()]
    owner = getattr(function, "__self__", function)
    return [owner, *getattr(owner, "__dict__", {}).values()]
