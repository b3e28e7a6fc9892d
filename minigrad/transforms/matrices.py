"""A tape's whole Jacobian, by the cheapest of three routes: rows, columns, or either in batches."""

from contextlib import suppress

import numpy as np

from ..mode import current
from ..storage import Array
from ..value import Value
from .batching import replay
from .tape import Tape, packed

# Recording a backward pass and running it again costs about as much as this many plain passes.
_OVERHEAD = 6
# A batch is cut so that its largest array has about this many elements, and stays in the cache.
_BATCH_ELEMENTS = 2**16


def matrix(tape: Tape) -> Array:
    """The Jacobian as (outputs, inputs), where both count elements."""
    if tape.output.size > sum(x.size for x in tape.inputs) + _OVERHEAD // 2:
        # A user's rule may work on plain arrays only. If it fails on those too, the rows say so.
        with suppress(Exception):
            return _rows(tape.transposed()).T
    return _rows(tape)


def _rows(tape: Tape) -> Array:
    count = tape.output.size
    if not (count and tape.nodes):
        return np.zeros((count, sum(x.size for x in tape.inputs)))
    if count > _OVERHEAD and not current().watch:
        with suppress(Exception):
            rows = _batched_rows(tape)
            # NaN may come from a branch that only some rows do not take: look at each on its own.
            if rows is not None and not _holds_nan(rows):
                return rows
    return np.stack([packed(tape.pull(_units(tape, i, 1)[..., 0])).ravel() for i in range(count)])


def _batched_rows(tape: Tape) -> Array | None:
    count = tape.output.size
    step = _BATCH_ELEMENTS // max(value.size for value in tape.nodes)
    if step <= _OVERHEAD or not (backward := tape.transposed()).nodes:
        return None
    batches = [
        replay(backward, _units(tape, i, min(step, count - i))) for i in range(0, count, step)
    ]
    return np.concatenate(batches, -1).reshape(backward.output.size, count).T


def _units(tape: Tape, first: int, count: int) -> np.ndarray:
    """Seeds that each pick one element of the output, along a last axis."""
    output = tape.output
    return np.eye(output.size, count, -first, output.dtype).reshape(*output.shape, count)


def _holds_nan(rows: Array) -> bool:
    array = rows._data if isinstance(rows, Value) else rows
    # A trace has no numbers to look at, and for that reason guards every branch.
    return type(array) is np.ndarray and bool(np.isnan(array).any())
