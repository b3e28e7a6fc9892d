"""Epochs of batches. Compiled code scans over as many as it can, and Python feeds it the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..core import DATA, current, read, write
from ..tracing import Trace, innermost, trees
from ..transforms.scanning import partial_scan
from .cost import Cost
from .data.batches import Batches
from .data.dataset import Dataset, check_some_weight
from .dry_runs import count_steps
from .step import Step

Tick = Callable[[int], Any]

PIECE = 1e8  # the nanoseconds of work in one compiled call, which Ctrl-C or an error undoes
MOST_ROWS = 2**18  # shuffled at once, unless one epoch has more
MOST_EPOCHS = 2**12  # in one compiled call
MOST_SHAPES = 8  # of batches, that "auto" compiles

HOWEVER_SHORT = "auto, however short the job"  # as `jit`, for a caller that fits again and again

ON_GPU = "The model is on the GPU, and only what runs on the CPU is compiled."
TOO_SHORT = "The job is too short to repay compiling."
LEFT_TO_PYTHON = "The step uses the GPU, or runs under mg.detect_nan()."
MANY_SHAPES = "The batches have many shapes, and each would be compiled. Pad them to a few."


class Loop:
    """Runs a step over the data. `seed` fixes the shuffles; None keeps the rows in order."""

    def __init__(
        self,
        step: Step,
        data: Dataset | Batches,
        batch_size: int,
        cost: Cost,
        seed: int | None,
        epochs: int,
        jit: bool | str,
    ) -> None:
        self.step, self.cost, self.seed, self.epochs, self.jit = step, cost, seed, epochs, jit
        self.data = data.near(step.device) if isinstance(data, Dataset) else data
        self.steps = count_steps(step, data, batch_size)  # in an epoch
        self.rows = data.first.rows
        if self.steps == 1:  # also where a last row has joined the only whole batch
            batch_size, self.seed = self.rows, None
        self.batch_size = batch_size
        self._uneven = isinstance(data, Batches) or self.rows % self.batch_size > 0
        self._edges = np.append(np.arange(self.steps) * self.batch_size, self.rows)
        self._scans = isinstance(data, Dataset) and data.in_memory and step.repeatable
        self._orders: Any = None  # room for those of as many epochs as compiled code is traced for
        self._bits: Any = None  # the generator of the shuffles
        self._shapes: set[Any] = set()
        self._jitted: dict[Any, Any] = {}
        self.why_not_compiled = self._why_not_compile(epochs)

    @property
    def compiled(self) -> bool:
        return self.why_not_compiled is None

    def run(self, done: int, most: int, tick: Tick) -> list[float]:
        """The mean losses of from 1 to `most` epochs after those `done`. `tick` counts steps."""
        if self.compiled and current().interpreter:  # which must see each step
            self.why_not_compiled = LEFT_TO_PYTHON
        if isinstance(data := self.data, Batches):
            return [self._run_batches(data, done, tick)]
        count = min(most, self._epochs_at_once())
        if self.seed is None:
            orders = np.broadcast_to(np.arange(self.rows), (count, self.rows))
        else:
            self._bits = self._bits or np.random.PCG64(self.seed).advance(done * self.rows)
            orders = shuffles(self._bits, count, self.rows)

        # A compiled call either succeeds, with finite losses, or changes nothing. So NaN marks the
        # steps that are still to be taken, wherever it has stopped.
        losses, failure = np.full((count, self.steps), np.nan), None
        if self.compiled and self._scans:
            try:
                self._scan(losses, done, orders, tick)
            except Exception as error:
                failure = None if self._falls_back(error) else error
        with np.errstate(all="ignore"):  # the step has its own errors for NaN and inf
            for i, j in np.argwhere(np.isnan(losses)).tolist():
                # Even a full batch is copied, since `forward` may write to its input.
                batch = data.take(orders[i, self._edges[j] : self._edges[j + 1]])
                losses[i, j] = self._take_step(done + i + 1, j, batch)
                tick(1)
        if failure:  # had one of those steps caused it, that step would have raised
            raise failure

        # A batch counts by its rows, or by their weights.
        shares = self._edges[1:] - self._edges[:-1]
        if data.weight is not None and self.steps > 1:
            weights = data.weight.reshape(self.rows, -1).sum(axis=1)
            shares = np.add.reduceat(weights[orders], self._edges[:-1], axis=1)
        return (losses * (shares / shares.sum(axis=-1, keepdims=True))).sum(axis=1).tolist()

    def _run_batches(self, batches: Batches, done: int, tick: Tick) -> float:
        if self.why_not_compiled == TOO_SHORT:  # a source with no len() has been counted by now
            self.why_not_compiled = self._why_not_compile(self.epochs - done)
        losses, shares = [], []
        for j, batch in enumerate(batches):
            shares.append(batch.total_weight)
            with np.errstate(all="ignore"):
                losses.append(self._take_step(done + 1, j, batch))
            tick(1)
        self.steps = len(losses)
        check_some_weight(np.array(shares))
        return float(np.average(losses, weights=shares))

    def _take_step(self, epoch: int, number: int, batch: Dataset) -> float:
        """The loss of one batch. A step that raises changes no `State`."""
        if (compiled := self.compiled) and isinstance(self.jit, str):
            self._shapes.add(tuple(array.shape for array in trees.leaves(batch)))
            if len(self._shapes) > MOST_SHAPES:
                self.why_not_compiled, compiled = MANY_SHAPES, False
        before = [] if compiled else [(state, read(state)) for state in self.step.states]
        try:
            run = self._compile(self.step.run) if compiled else self.step.run
            return float(run(np.int64(epoch), *batch))
        except Exception as error:
            for state, array in before:
                write(state, DATA, array)
            if not (compiled and self._falls_back(error)):
                error.add_note(f"This was in batch {number} of epoch {epoch}.")
                raise
        return self._take_step(epoch, number, batch)

    def _scan(self, losses: np.ndarray, done: int, orders: np.ndarray, tick: Tick) -> None:
        """Fill in `losses`, (epochs, steps), a piece at a time."""
        # One trace serves any number of epochs. Until several are asked for it has room for one,
        # which makes no loop, and so needs no copy of the weights to go back to.
        count = len(orders)
        if self._orders is None or count > len(self._orders):
            shape = self._epochs_at_once() if count > 1 else 1, self.rows * (self.steps > 1)
            self._orders = np.zeros(shape, np.int64)
        stacks = [np.arange(done + 1, done + 1 + len(self._orders))]
        if self.steps > 1:
            self._orders[:count] = orders
            stacks.append(self._orders)

        whole, piece = self.steps - self._uneven, self._piece()
        pieces = [(0, self.steps)]
        if self.steps > piece:  # a short last batch then has a call of its own
            pieces = [(i, min(i + piece, whole)) for i in range(0, whole, piece)]
            pieces += [(whole, self.steps)] * self._uneven
        for first, stop in pieces:
            spans = np.array([[0, count], [first, min(stop, whole)]])
            batches = self.batch_size, whole, first < whole, stop > whole
            found = self._compile(_scan_epochs)(self.step, self.data, stacks, spans, *batches)
            if found is None:
                self.why_not_compiled = LEFT_TO_PYTHON
                return
            columns = slice(first, stop) if first < whole else slice(None)
            losses[:, first:stop] = found[:count, columns]
            tick(count * (stop - first))

    def _epochs_at_once(self) -> int:
        most = MOST_EPOCHS if self.steps == 1 else min(MOST_EPOCHS, MOST_ROWS // self.rows)
        return max(1, min(self._piece() // self.steps, most))

    def _piece(self) -> int:
        return max(1, int(PIECE / self.cost.of_step(self.compiled)))

    def _compile(self, function: Callable[..., Any]) -> Any:
        if function not in self._jitted:
            from ..compiler.jitted import Jitted  # not at the top: a short job never loads it

            self._jitted[function] = Jitted(function, strict=True)
        return self._jitted[function]

    def _why_not_compile(self, epochs: int) -> str | None:
        if not self.jit:
            return "jit=False was given."
        if self.step.uses_gpu():
            return ON_GPU
        pays = self.cost.repays_compiling(epochs * self.steps, 1 + self._uneven)
        return TOO_SHORT if self.jit == "auto" and not pays else None

    def _falls_back(self, error: Exception) -> bool:
        """Go on eagerly after this error of compiled code, unless compiling was demanded."""
        if isinstance(self.jit, str):
            self.why_not_compiled = f"{type(error).__name__}: {error}"
        return not self.compiled


def _scan_epochs(
    step: Step,
    data: Dataset,
    stacks: list[Array],
    spans: Array,
    size: int,
    whole: int,
    runs_whole: bool,
    runs_last: bool,
) -> Array:
    """What is compiled. It gives losses, (epochs, steps), or None if it is not being traced.

    `stacks` has the epochs' numbers and, unless one batch holds all rows, their orders. An epoch
    has `whole` batches of `size` rows, and a last one of what is left. Only the epochs in
    `spans[0]` are run, and of their whole batches, those in `spans[1]`.
    """

    def run_epoch(epoch: Array, order: Array = None) -> Array:
        if order is None:
            return step.run(epoch, *data).reshape(1)

        def run_batch(rows: Array) -> Array:
            return step.run(epoch, *data.take(rows))

        batches, last = order[: whole * size].reshape(whole, size), order[whole * size :]
        losses = [partial_scan(lambda x: run_batch(*x), [batches], *spans[1])] if runs_whole else []
        return np.concatenate([*losses, run_batch(last).reshape(1)] if runs_last else losses)

    return partial_scan(lambda x: run_epoch(*x), stacks, *spans[0]) if innermost(Trace) else None


def shuffles(bits: np.random.PCG64, count: int, n: int) -> np.ndarray:
    """The order of n rows, (count, n), in `count` epochs. Each takes n draws.

    Sorting random keys, each with its row's number in the low bits, is two to three times as fast
    as NumPy's shuffle.
    """
    keys = bits.random_raw((count, n)).view(np.int64)
    keys <<= n.bit_length()
    keys |= np.arange(n)
    keys.sort(axis=1)
    keys &= (1 << n.bit_length()) - 1
    return keys
