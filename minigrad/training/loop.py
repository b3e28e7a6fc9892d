"""Epochs of shuffled batches, handed to native code many steps at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .data import Dataset
from .rehearsal import Work
from .step import Step

PIECE = 3e7  # the work between two looks at Ctrl-C and the progress bar, in `Work`'s nanoseconds
MOST_ROWS = 2**16  # shuffled ahead of time, unless one epoch has more


def shuffles(seed: int, first: int, count: int, n: int) -> np.ndarray:
    """The order of n rows, (count, n), in `count` epochs after the `first` ones.

    It depends on the seed and the epoch alone. Sorting random keys, each with its row's number in
    the low bits, is two to three times as fast as NumPy's shuffle.
    """
    keys = np.random.PCG64(seed).advance(first * n).random_raw((count, n)).view(np.int64)
    keys <<= n.bit_length()
    keys |= np.arange(n)
    keys.sort(axis=1)
    keys &= (1 << n.bit_length()) - 1
    return keys


class Eager:
    """What `jit(function)` offers, uncompiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @np.errstate(all="ignore")  # the step has its own error for a loss that is not finite
    def scan(self, *stacked: np.ndarray, shared: tuple[Any, ...]) -> np.ndarray:
        return np.array([self.function(*arguments, *shared) for arguments in zip(*stacked)])


class Loop:
    """Runs a step over the data. `seed` fixes the shuffles; None keeps the rows in order."""

    def __init__(
        self,
        step: Step,
        data: Dataset,
        batch_size: int,
        work: Work,
        seed: int | None,
        epochs: int,
        jit: bool | str,
    ) -> None:
        self.step, self.data, self.batch_size, self.work = step, data, batch_size, work
        self.seed, self._optional = seed, jit == "auto"
        self._whole_batches, self._left_over = divmod(len(data.X), batch_size)
        self.steps = self._whole_batches + bool(self._left_over)  # in an epoch
        pays = work.repays_compiling(epochs * self.steps, shapes=1 + bool(self._left_over))
        self._choose(compiled=pays if self._optional else bool(jit))

    def _choose(self, compiled: bool) -> None:
        self.compiled = compiled
        # Eager code gathers even a full batch, since `forward` may write to its input.
        self._gathers = not compiled or self.steps > 1
        function = self.step.on_rows if self._gathers else self.step.on_batch
        if compiled:
            from ..compiler import jit

            self._run: Any = jit(function)
        else:
            self._run = Eager(function)
        self._piece = max(1, int(PIECE / (self.work.compiled if compiled else self.work.eager)))
        self.epochs_at_once = max(1, self._piece // self.steps)
        if self._gathers:
            self.epochs_at_once = min(self.epochs_at_once, MOST_ROWS // len(self.data.X) + 1)

    def run(self, first: int, count: int, tick: Callable[[int], Any]) -> list[float]:
        """The mean losses of `count` epochs after the `first` ones. `tick` hears of steps done."""
        if self.compiled and self._optional:
            from ..compiler import TraceError

            before = self.step.optimizer.t
            try:
                return self._epochs(first, count, tick)
            except TraceError:
                if self.step.optimizer.t != before:
                    raise
                self._choose(compiled=False)
        return self._epochs(first, count, tick)

    def _epochs(self, first: int, count: int, tick: Callable[[int], Any]) -> list[float]:
        epochs = np.arange(first + 1, first + count + 1)
        if not self._gathers:
            return self._scan(tick, epochs).tolist()

        n, size, whole = len(self.data.X), self.batch_size, self._whole_batches
        if self.seed is None:
            order = np.tile(np.arange(n), (count, 1))
        else:
            order = shuffles(self.seed, first, count, n)
        if not self._left_over:
            losses = self._scan(tick, epochs.repeat(whole), order.reshape(-1, size))
        else:
            parts = []
            for epoch, rows in zip(epochs.repeat(whole).reshape(count, whole), order):
                parts.append(self._scan(tick, epoch, rows[: whole * size].reshape(whole, size)))
                parts.append(self._scan(tick, epoch[:1], rows[None, whole * size :]))
            losses = np.concatenate(parts)

        # A batch counts by its rows, or by their weights.
        starts, weight = np.arange(0, n, size), self.data.weight
        if weight is None:
            shares = np.minimum(n - starts, size)
        else:
            shares = np.add.reduceat(weight[order], starts, axis=1)
        return (
            (losses.reshape(count, -1) * (shares / shares.sum(-1, keepdims=True))).sum(1).tolist()
        )

    def _scan(self, tick: Callable[[int], Any], *stacked: np.ndarray) -> np.ndarray:
        losses = []
        for start in range(0, len(stacked[0]), self._piece):
            piece = [stack[start : start + self._piece] for stack in stacked]
            losses.append(self._run.scan(*piece, shared=tuple(self.data)))
            tick(len(piece[0]))
        return np.concatenate(losses)
