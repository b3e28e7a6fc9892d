"""Epochs of shuffled batches, handed to native code many steps at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .data import Dataset
from .rehearsal import Work, count_steps
from .step import Step

Tick = Callable[[int], Any]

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
    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def scan(self, *stacked: np.ndarray, shared: tuple[Any, ...]) -> np.ndarray:
        return np.array([self(*arguments, *shared) for arguments in zip(*stacked)])


class Traces:
    """As `fit`'s `jit`, it means True, and keeps the traces for a later fit of the same objects."""

    def __init__(self) -> None:
        self._key: Any = None
        self._jitted: Any = None  # it keeps alive the objects whose ids are in the key

    def jit(self, step: Step, method: str) -> Any:
        from ..compiler import jit

        parts = (step.model, step.loss, step.optimizer, step.penalty, *step.parameters)
        key = (type(step), method, step.clip_norm, *map(id, parts))
        if key != self._key:
            self._key, self._jitted = key, jit(getattr(step, method))
        return self._jitted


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
        jit: bool | str | Traces,
    ) -> None:
        self.step, self.data, self.batch_size, self.work = step, tuple(data), batch_size, work
        self.rows, self.weight, self.seed = len(data.X), data.weight, seed
        self.steps = count_steps(step, data, batch_size)  # in an epoch
        if self.steps == 1:
            self.batch_size = self.rows
        self._starts = np.arange(self.steps) * self.batch_size
        self._sizes = np.diff(self._starts, append=self.rows)
        self._uneven, self._optional = self.rows % self.batch_size > 0, jit == "auto"
        # Epochs are prepared many at a time, even if Python runs after each: those done, the
        # order of the rows in the next ones, and the scans that are under way on them.
        self.epochs, self._done, self._ahead = epochs, 0, np.arange(0)
        self._turns: Any = None
        self._traces = jit if isinstance(jit, Traces) else Traces()
        pays = work.repays_compiling(epochs * self.steps, shapes=1 + self._uneven)
        if step.uses_gpu():
            self._choose("The model is on the GPU, and only what runs on the CPU is compiled.")
        elif self._optional and not pays:
            self._choose("The job is too short to repay compiling.")
        else:
            self._choose(None if jit else "jit=False was given.")

    def run(self, first: int, count: int, tick: Tick) -> list[float]:
        """The mean losses of `count` epochs after the `first` ones. `tick` hears of steps done."""
        if first != self._done or count > len(self._ahead):
            most = min(self.epochs_at_once, MOST_ROWS // self.rows, self.epochs - first)
            self._done, self._turns = first, None
            self._ahead = self._orders(first, max(count, most))
        order, before = self._ahead[:count], self.step.optimizer.t
        try:
            losses = self._in_turns(count, tick)
            if losses is None:
                epochs = np.arange(first + 1, first + count + 1)
                losses = self._losses(epochs, order, tick).reshape(count, self.steps)
        except TypeError as error:
            if not (self._optional and _untraceable(error) and self.step.optimizer.t == before):
                raise
            self._optional = False
            self._choose(str(error))
            return self.run(first, count, tick)
        self._done, self._ahead = first + count, self._ahead[count:]

        # A batch counts by its rows, or by their weights.
        if self.weight is None or self.steps == 1:
            shares = self._sizes
        else:
            shares = np.add.reduceat(self.weight[order], self._starts, axis=1)
        return (losses * (shares / shares.sum(axis=-1, keepdims=True))).sum(axis=1).tolist()

    def _choose(self, why_not_compiled: str | None) -> None:
        self.why_not_compiled = why_not_compiled
        self.compiled = compiled = why_not_compiled is None
        self._piece = max(1, int(PIECE / (self.work.compiled if compiled else self.work.eager)))
        self.epochs_at_once = max(1, min(self._piece // self.steps, MOST_ROWS // self.rows))
        self._step: Any
        if not compiled:  # even a full batch is gathered, since `forward` may write to its input
            self._step = Eager(self.step.on_rows)
        elif self.steps == 1:
            self._step, self.epochs_at_once = self._traces.jit(self.step, "on_batch"), self._piece
        else:
            self._step = self._traces.jit(self.step, "on_rows")

    def _orders(self, first: int, count: int) -> np.ndarray:
        if self.seed is None:
            return np.broadcast_to(np.arange(self.rows), (count, self.rows))
        return shuffles(self.seed, first, count, self.rows)

    def _in_turns(self, count: int, tick: Tick) -> np.ndarray | None:
        """The losses, (count, steps), of short compiled epochs. For others, None."""
        if not (self.compiled and 1 < self.steps <= self._piece):
            return None
        if not (found := self._turns and self._turns.take(count)):
            total, whole = len(self._ahead), self.steps - self._uneven
            epochs, cut = self._done + 1 + np.arange(total), whole * self.batch_size
            jobs = [[epochs.repeat(whole), self._ahead[:, :cut].reshape(total * whole, -1)]]
            jobs += [[epochs, self._ahead[:, cut:]]] * self._uneven
            self._turns = self._step._turns(jobs, total, self.data)
            if self._turns is None:
                return None
            found = self._turns.take(count)
        tick(count * self.steps)
        return np.concatenate([losses.reshape(count, -1) for losses in found], axis=1)

    def _losses(self, epochs: np.ndarray, order: np.ndarray, tick: Tick) -> np.ndarray:
        """Run the epochs with these numbers, each on its row of `order`. One loss a step."""
        if self.compiled and self.steps == 1:
            return self._scan(tick, epochs)
        if not self._uneven:
            return self._scan(tick, epochs.repeat(self.steps), order.reshape(-1, self.batch_size))
        # The last batch has another shape, so it is a call of its own.
        losses, whole = np.empty((len(epochs), self.steps)), self.steps - 1
        batches, last = np.split(order, [whole * self.batch_size], axis=1)
        for i, epoch in enumerate(epochs):
            losses[i, :-1] = self._scan(tick, epoch.repeat(whole), batches[i].reshape(whole, -1))
            losses[i, -1] = self._step(epoch, last[i], *self.data)
            tick(1)
        return losses

    def _scan(self, tick: Tick, *stacked: np.ndarray) -> np.ndarray:
        losses = []
        for start in range(0, len(stacked[0]), self._piece):
            piece = [stack[start : start + self._piece] for stack in stacked]
            losses.append(self._step.scan(*piece, shared=self.data))
            tick(len(piece[0]))
        return np.concatenate(losses)


def _untraceable(error: Exception) -> bool:
    from ..compiler import TraceError  # not at the top: a short job never loads the compiler

    return isinstance(error, TraceError)
