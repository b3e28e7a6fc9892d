"""A tape's whole Jacobian, by the cheapest of three routes: rows, columns, or either in batches."""

from contextlib import suppress

import numpy as np

from ..devices import beside, is_cupy, on_one_device
from ..mode import current
from ..storage import Array
from ..value import Value
from .batching import replay
from .tape import Tape

# Recording a backward pass and running it again costs about as much as this many plain passes.
_OVERHEAD = 5
# The most elements for a batch: in one array, so that it stays in the cache, and in all together.
_IN_ONE_ARRAY, _IN_ALL = 2**16, 2**25


def matrix(tape: Tape) -> Array:
    """The Jacobian as (outputs, inputs), where both count elements."""
    shape = tape.output.size, sum([x.size for x in tape.inputs])
    if shape[0] > shape[1] + _OVERHEAD // 2:
        # A user's rule may work on plain arrays only. If it fails on those too, the rows say so.
        with suppress(Exception):
            return _rows(tape.transposed(), shape[::-1]).T
    return _rows(tape, shape)


def _rows(tape: Tape, shape: tuple[int, ...]) -> Array:
    if 0 in shape or not tape.nodes:
        return beside(np.zeros(shape), tape.output)
    if shape[0] > _OVERHEAD and not current().watch:
        with suppress(Exception):
            columns = _in_batches(tape, shape[0])
            # NaN may come from a branch that only some rows do not take: look at each on its own.
            if columns is not None and not _holds_nan(columns):
                return columns.reshape(shape[::-1]).T
    rows, seed = [], np.zeros(tape.output.shape, tape.output.dtype)
    elements = seed.ravel()
    for i in range(shape[0]):
        elements[i] = 1
        rows += tape.pull(seed.copy())
        elements[i] = 0
    return np.concatenate(on_one_device(rows), axis=None).reshape(shape)


def _in_batches(tape: Tape, count: int) -> Array | None:
    """Each output element's gradient, along a last axis. None if batches would not be quicker."""
    sizes = [value.size for value in tape.nodes]
    step = min(_IN_ONE_ARRAY // max(sizes), _IN_ALL // sum(sizes))
    if step <= _OVERHEAD or not (backward := tape.transposed()).nodes:
        return None
    output, batches = tape.output, []
    for first in range(0, count, step):
        seeds = np.eye(count, min(step, count - first), -first, output.dtype)
        batches.append(replay(backward, beside(seeds.reshape(*output.shape, -1), output)))
    return np.concatenate(batches, -1)


def _holds_nan(rows: Array) -> bool:
    array = rows._data if isinstance(rows, Value) else rows
    # A trace has no numbers to look at, and for that reason guards every branch.
    return (type(array) is np.ndarray or is_cupy(array)) and bool(np.isnan(array).any())
