"""Epochs of shuffled batches: native code takes the steps that it can, and Python the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import DATA, read, write
from .data import Dataset
from .rehearsal import Work, count_steps, states_of
from .step import Step

Tick = Callable[[int], Any]

PIECE = 3e7  # the work between two looks at Ctrl-C and the progress bar, in `Work`'s nanoseconds
MOST_ROWS = 2**16  # shuffled ahead of time, unless one epoch has more

ON_GPU = "The model is on the GPU, and only what runs on the CPU is compiled."
TOO_SHORT = "The job is too short to repay compiling."
LEFT_TO_PYTHON = "The step uses the GPU, or runs under mg.detect_nan()."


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


class Traces:
    """As `fit`'s `jit`: "auto" for a job of any length, with the traces kept for a later fit."""

    def __init__(self) -> None:
        self._key: Any = None
        self._jitted: Any = None  # it keeps alive the objects whose ids are in the key

    def jit(self, step: Step, method: str) -> Any:
        from ..compiler.jitted import Jitted  # not at the top: a short job never loads it

        parts = (step.model, step.loss, step.optimizer, step.penalty, *step.parameters)
        key = (type(step), method, step.clip_norm, *map(id, parts))
        if key != self._key:
            self._key, self._jitted = key, Jitted(getattr(step, method), strict=True)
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
        self._uneven = self.rows % self.batch_size > 0
        self._states = states_of(step)
        # Epochs are prepared many at a time, even if Python runs after each: those done, the
        # order of the rows in the next ones, and the scans that are under way on them.
        self.epochs, self._done, self._ahead = epochs, 0, np.arange(0)
        self._turns: Any = None
        self._traces = jit if isinstance(jit, Traces) else Traces()
        self._optional = isinstance(jit, str | Traces)
        if not jit:
            self._choose("jit=False was given.")
        elif step.uses_gpu():
            self._choose(ON_GPU)
        elif jit == "auto" and not work.repays_compiling(epochs * self.steps, 1 + self._uneven):
            self._choose(TOO_SHORT)
        else:
            self._choose(None)

    def run(self, first: int, count: int, tick: Tick) -> list[float]:
        """The mean losses of `count` epochs after the `first` ones. `tick` hears of steps done."""
        if first != self._done or count > len(self._ahead):
            most = min(self.epochs_at_once, MOST_ROWS // self.rows, self.epochs - first)
            self._done, self._turns = first, None
            self._ahead = self._orders(first, max(count, most))
        order = self._ahead[:count]

        # A step either succeeds, with a finite loss, or changes nothing. So NaN marks the steps
        # that are still to be taken, wherever compiled code has stopped.
        losses = np.full((count, self.steps), np.nan)
        if self.compiled:
            try:
                self._run_compiled(losses, order, tick)
            except Exception as error:
                if not self._optional:
                    raise
                self._choose(f"{type(error).__name__}: {error}")
        if not self.compiled:
            self._run_eagerly(losses, order, tick)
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
        if compiled and self.steps == 1:
            self.epochs_at_once = self._piece

    def _orders(self, first: int, count: int) -> np.ndarray:
        if self.seed is None:
            return np.broadcast_to(np.arange(self.rows), (count, self.rows))
        return shuffles(self.seed, first, count, self.rows)

    @np.errstate(all="ignore")  # the step has its own errors for numbers that are not finite
    def _run_eagerly(self, losses: np.ndarray, order: np.ndarray, tick: Tick) -> None:
        """Take each step that has no loss yet."""
        for i, batch in np.argwhere(np.isnan(losses)).tolist():
            # Even a full batch is gathered, since `forward` may write to its input.
            rows = order[i, batch * self.batch_size :][: self._sizes[batch]]
            before = list(map(read, self._states))
            try:
                losses[i, batch] = self.step.on_rows(np.int64(self._done + 1 + i), rows, *self.data)
            except Exception:
                for state, array in zip(self._states, before):
                    write(state, DATA, array)
                raise
            tick(1)

    def _run_compiled(self, losses: np.ndarray, order: np.ndarray, tick: Tick) -> None:
        """Fill in `losses`, (epochs, steps), as far as compiled code gets."""
        if 1 < self.steps <= self._piece and self._in_turns(losses, tick):
            return
        epochs, whole = self._done + 1 + np.arange(len(losses)), self.steps - self._uneven
        if self.steps == 1:
            self._scan(losses[:, 0], tick, epochs)
            return
        for epoch, rows, row in zip(epochs, order, losses):
            batches, last = np.split(rows, [whole * self.batch_size])
            self._scan(row[:whole], tick, epoch.repeat(whole), batches.reshape(whole, -1))
            if self._uneven:  # the last batch has another shape, so it is a scan of its own
                self._scan(row[whole:], tick, epoch.repeat(1), last[None])

    def _in_turns(self, losses: np.ndarray, tick: Tick) -> bool:
        """Run short epochs without coming back to Python after each, if that can be done."""
        if not (self._turns and self._take(self._turns, losses)):
            total, whole = len(self._ahead), self.steps - self._uneven
            epochs, cut = self._done + 1 + np.arange(total), whole * self.batch_size
            jobs = [[epochs.repeat(whole), self._ahead[:, :cut].reshape(total * whole, -1)]]
            jobs += [[epochs, self._ahead[:, cut:]]] * self._uneven
            self._turns = self._start(jobs, total)
            if self._turns is None:
                return False
            self._take(self._turns, losses)
        tick(losses.size)
        return True

    def _scan(self, losses: np.ndarray, tick: Tick, *stacked: np.ndarray) -> None:
        for start in range(0, len(losses), self._piece):
            found, *piece = [stack[start : start + self._piece] for stack in (losses, *stacked)]
            if not (self.compiled and (turns := self._start([piece], 1))):
                self._choose(LEFT_TO_PYTHON)
                return
            self._take(turns, found[None])
            tick(len(found))

    def _start(self, jobs: list[list[np.ndarray]], total: int) -> Any:
        jitted = self._traces.jit(self.step, "on_batch" if self.steps == 1 else "on_rows")
        turns = jitted._turns(jobs, total, self.data)
        for result in turns.results if turns else ():
            result.fill(np.nan)
        return turns

    @staticmethod
    def _take(turns: Any, losses: np.ndarray) -> bool:
        """Run a turn for each row of `losses`, and fill in those that succeed."""
        wanted = turns.upcoming(len(losses))
        try:
            return turns.take(len(losses)) is not None
        finally:
            np.concatenate([found.reshape(len(losses), -1) for found in wanted], 1, out=losses)
