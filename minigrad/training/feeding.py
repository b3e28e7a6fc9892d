"""Epochs whose batches Python must fetch: from a loader, a file or a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import current
from ..tracing import trees
from .batches import Batches
from .data import Dataset, check_some_weight
from .loop import LEFT_TO_PYTHON, TOO_SHORT, Tick, compiled_version, shuffles, why_not_compile
from .rehearsal import Work, count_steps, restoring
from .step import Step

MOST_SHAPES = 8  # that "auto" compiles
MANY_SHAPES = "The batches have many shapes, and each would be compiled. Pad them to a few."


class Feeder:
    """`Loop`'s counterpart, which hands the step one batch at a time, compiled or not."""

    epochs_at_once = 1

    def __init__(
        self,
        step: Step,
        data: Dataset | Batches,
        batch_size: int,
        work: Work,
        seed: int | None,
        epochs: int,
        jit: bool | str,
    ) -> None:
        self.step, self.data, self.batch_size, self.work = step, data, batch_size, work
        self.seed, self.epochs, self.jit = seed, epochs, jit
        self.steps = (
            data.steps if isinstance(data, Batches) else count_steps(step, data, batch_size)
        )
        self.why_not_compiled = why_not_compile(step, work, jit, epochs * self.steps, 2)
        self._jitted: Any = None
        self._shapes: set[Any] = set()

    @property
    def compiled(self) -> bool:
        return self.why_not_compiled is None

    def run(self, first: int, count: int, tick: Tick) -> list[float]:
        """The mean loss of the epoch after the `first` ones. A batch counts by its weights."""
        if self.why_not_compiled == TOO_SHORT:  # a source with no len() has been counted by now
            left = (self.epochs - first) * self.steps
            self.why_not_compiled = why_not_compile(self.step, self.work, self.jit, left, 2)
        losses, shares = [], []
        for batch in self._batches(first):
            shares.append(batch.rows if batch.weight is None else batch.weight.sum())
            try:
                losses.append(self._take_step(np.int64(first + 1), batch))
            except Exception as error:
                error.add_note(f"This was in batch {len(losses)} of epoch {first + 1}.")
                raise
            tick(1)
        self.steps = len(losses)
        check_some_weight(np.array(shares))
        return [float(np.average(losses, weights=shares))]

    def _batches(self, epoch: int) -> Iterator[Dataset]:
        if isinstance(self.data, Batches):
            return iter(self.data)
        rows = self.data.rows
        order = np.arange(rows) if self.seed is None else shuffles(self.seed, epoch, 1, rows)[0]
        return map(self.data.take, np.split(order, np.arange(1, self.steps) * self.batch_size))

    @np.errstate(all="ignore")  # the step has its own errors for numbers that are not finite
    def _take_step(self, epoch: Any, batch: Dataset) -> float:
        optional = isinstance(self.jit, str)
        if self.compiled and optional:
            self._shapes.add(tuple(array.shape for array in trees.leaves(batch)))
            if len(self._shapes) > MOST_SHAPES:
                self.why_not_compiled = MANY_SHAPES
        if self.compiled and current().interpreter:
            self.why_not_compiled = LEFT_TO_PYTHON
        if self.compiled:
            try:  # a call of compiled code either succeeds or changes nothing
                self._jitted = self._jitted or compiled_version(self.step.on_batch)
                return float(self._jitted(epoch, *batch))
            except Exception as error:
                if not optional:
                    raise
                self.why_not_compiled = f"{type(error).__name__}: {error}"
        with restoring(self.step.states, only_on_error=True):
            return float(self.step.on_batch(epoch, *batch))
