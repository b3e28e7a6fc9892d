"""Epochs of shuffled batches: native code takes the steps that it can, and Python the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import DATA, read, write
from .data import Dataset
from .rehearsal import Work, count_steps
from .step import Step

Tick = Callable[[int], Any]

PIECE = 3e7  # the work between two looks at Ctrl-C and the progress bar, in `Work`'s nanoseconds
MOST_ROWS = 2**16  # shuffled ahead of time, unless one epoch has more
MOST_EPOCHS = 2**12  # in one call of compiled code

HOWEVER_SHORT = "auto, however short the job"  # as `jit`, for a caller that fits again and again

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


def compiled_version(method: Callable[..., Any]) -> Any:
    from ..compiler.jitted import Jitted  # not at the top: a short job never loads it

    return Jitted(method, strict=True)


def why_not_compile(step: Step, work: Work, jit: Any, steps: int, shapes: int) -> str | None:
    """The reason, if any, to leave so many `steps`, on so many `shapes` of batch, to Python."""
    if not jit:
        return "jit=False was given."
    if step.uses_gpu():
        return ON_GPU
    return TOO_SHORT if jit == "auto" and not work.repays_compiling(steps, shapes) else None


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
        self.step, self.data, self.batch_size, self.work = step, tuple(data), batch_size, work
        self.rows, self.seed = data.rows, seed
        self.weight = None if data.weight is None else data.weight.reshape(self.rows, -1).sum(1)
        self.steps = count_steps(step, data, batch_size)  # in an epoch
        if self.steps == 1:
            self.batch_size = self.rows
        self._starts = np.arange(self.steps) * self.batch_size
        self._sizes = np.full(self.steps, self.batch_size)
        self._sizes[-1] = self.rows - self._starts[-1]
        self._shares = self._sizes / self.rows
        self._uneven = self.rows % self.batch_size > 0
        # Rows are shuffled for many epochs at a time, even if Python runs after each. These are
        # the numbers of those epochs, which count from 1, and their orders.
        self.epochs, self._numbers, self._ahead = epochs, np.arange(0), np.arange(0)
        self._length = 1  # the epochs that compiled code is traced for
        self._scanned: Any = None
        self._optional = isinstance(jit, str)
        self._choose(why_not_compile(step, work, jit, epochs * self.steps, 1 + self._uneven))

    def run(self, first: int, count: int, tick: Tick) -> list[float]:
        """The mean losses of `count` epochs after the `first` ones. `tick` hears of steps done."""
        start = first + 1 - int(self._numbers[0]) if len(self._numbers) else -1
        if not 0 <= start <= len(self._numbers) - count:
            # Compiled code always gets as many, so that it serves a fit of any length.
            start, most = 0, self.epochs_at_once
            most = max(count, most if self.compiled and self.epochs > 1 else min(most, self.epochs))
            self._numbers, self._ahead = first + 1 + np.arange(most), self._orders(first, most)
        span = slice(start, start + count)

        # A call of compiled code either succeeds, with finite losses, or changes nothing. So NaN
        # marks the steps that are still to be taken, wherever it has stopped.
        losses, failure = np.full((count, self.steps), np.nan), None
        if self.compiled:
            try:
                self._run_compiled(losses, span, tick)
            except Exception as error:
                failure = error
        if failure and self._optional:
            self._choose(f"{type(failure).__name__}: {failure}")
        elif failure:  # stop at the very step that fails, as uncompiled code does
            self._run_singly(compiled_version(self.step.on_rows), losses, span, tick)
            raise failure
        if not self.compiled:
            self._run_singly(self.step.on_rows, losses, span, tick)

        # A batch counts by its rows, or by their weights.
        if self.weight is None or self.steps == 1:
            return (losses * self._shares).sum(axis=1).tolist()
        shares = np.add.reduceat(self.weight[self._ahead[span]], self._starts, axis=1)
        return (losses * (shares / shares.sum(axis=-1, keepdims=True))).sum(axis=1).tolist()

    def _choose(self, why_not_compiled: str | None) -> None:
        self.why_not_compiled = why_not_compiled
        self.compiled = compiled = why_not_compiled is None
        self._piece = max(1, int(PIECE / (self.work.compiled if compiled else self.work.eager)))
        if compiled and not self.step.repeatable:
            self._piece = 1
        most = MOST_EPOCHS if compiled and self.steps == 1 else MOST_ROWS // self.rows
        self.epochs_at_once = max(1, min(self._piece // self.steps, most, MOST_EPOCHS))

    def _orders(self, first: int, count: int) -> np.ndarray:
        if self.seed is None:
            order = np.broadcast_to(np.arange(self.rows), (count, self.rows))
            return order if self.steps == 1 else order.copy()  # or each compiled call would copy it
        return shuffles(self.seed, first, count, self.rows)

    @np.errstate(all="ignore")  # the step has its own errors for numbers that are not finite
    def _run_singly(self, on_rows: Any, losses: np.ndarray, span: slice, tick: Tick) -> None:
        """Take each step that has no loss yet."""
        numbers, order = self._numbers[span], self._ahead[span]
        for i, batch in np.argwhere(np.isnan(losses)).tolist():
            # Even a full batch is gathered, since `forward` may write to its input.
            rows = order[i, batch * self.batch_size :][: self._sizes[batch]]
            before = list(map(read, self.step.states))
            try:
                losses[i, batch] = on_rows(numbers[i], rows, *self.data)
            except Exception:
                for state, array in zip(self.step.states, before):
                    write(state, DATA, array)
                raise
            tick(1)

    def _run_compiled(self, losses: np.ndarray, span: slice, tick: Tick) -> None:
        """Fill in `losses`, (epochs, steps), as far as compiled code gets."""
        whole, size = self.steps - self._uneven, self.batch_size
        if self.steps <= self._piece:  # a scan over epochs
            if len(losses) > 1:  # a scan of one epoch needs no copy of the weights to go back to
                self._length = len(self._numbers)
            stacks = [self._numbers] if self.steps == 1 else [self._numbers, self._ahead]
            self._scan(losses, tick, stacks, whole, span.start, self._length)
            return
        for number, order, row in zip(self._numbers[span], self._ahead[span], losses):
            batches, last = order[: whole * size].reshape(whole, size), order[whole * size :]
            stacks, length = [number.repeat(whole), batches], min(self._piece, whole)
            for i in range(0, whole, length):  # a scan over part of a long epoch
                self._scan(row[i : min(i + length, whole)], tick, stacks, 1, i, length)
            if len(last):
                self._scan(row[whole:], tick, [number[None], last[None]], 0, 0, 1)

    def _scan(
        self, losses: np.ndarray, tick: Tick, stacks: Any, whole: int, start: int, length: int
    ) -> None:
        """Run `len(losses)` rows of the stacks from `start`. Each holds `whole` whole batches."""
        if self._scanned is None:
            method = self.step.on_batch if self.steps == 1 else self.step.on_batches
            self._scanned = compiled_version(method).scanned()
        shared = self.data if self.steps == 1 else (whole, self.batch_size, *self.data)
        stop = start + len(losses)
        if self.compiled and (found := self._scanned.rows(stacks, shared, start, stop, length)):
            losses[...] = found[0].reshape(losses.shape)
            tick(losses.size)
        else:
            self._choose(LEFT_TO_PYTHON)
