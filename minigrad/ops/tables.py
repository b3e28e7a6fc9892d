"""A large table of which an uncompiled step uses few rows, at the cost of those rows.

Its gradient is made only if someone reads it, and its rows are updated in place. That is safe
while the table is in a `Buffer`: whoever wants to keep the array takes it out of there first.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import narrowed, widened
from ..core import DATA, GRAD, Buffer, Value, current, held, hold, node
from .indexing import ARRAY, FewRows, getitem


def look_up(table: Value, rows: Array) -> Array:
    """`table[rows]`, with a graph that does not keep the table. Nobody may write to `rows`."""
    mode = current()
    is_plain = type(table) is Value and not (table.successor or mode.interpreter)
    array = stored.array if is_plain and type(stored := held(table, DATA)) is Buffer else None
    if not (type(array) is type(rows) is np.ndarray and rows.ndim):
        return table[rows]
    out = array.take(rows, 0)
    if not (table.requires_grad and mode.recording):
        return node(out, scope=mode.scope)
    forgotten = np.broadcast_to(out.dtype.type(np.nan), table.shape)  # the rule does not read it
    return node(out, getitem, (table, rows), (out, forgotten, rows), {"key": (ARRAY,)}, mode.scope)


def used_rows(table: Value) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The rows outside which the gradient is zero, their numbers and their gradient, if known."""
    gradient = getattr(held(table, GRAD), "make", None)
    if type(gradient) is not FewRows or gradient.is_made:
        return None
    named = np.concatenate([patch.index[1][0].ravel() for patch in gradient.patches], dtype=int)
    parts = [g.reshape(-1, *table.shape[1:]) for g, *_ in gradient.patches]
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    # Sorting row and place as one number is several times as quick as np.unique.
    n, terms = len(named), widened(values, len(values))
    rows, order = np.divmod(np.sort(named % len(table) * n + np.arange(n)), n)
    is_first = np.concatenate([[True], rows[1:] != rows[:-1]])[:n]
    total, repeats = terms.take(order[is_first], 0), np.flatnonzero(~is_first)
    if repeats.size:  # `at` is slow, so only for those
        np.add.at(total, repeats - np.arange(1, len(repeats) + 1), terms[order[repeats]])
    rows = rows[is_first]
    return rows, _array(table).take(rows, 0), narrowed(total, values)


def set_rows(table: Value, rows: np.ndarray, new: np.ndarray) -> None:
    """Replace these rows: in a copy, if a graph or the user may hold the table's array."""
    is_ours = type(stored := held(table, DATA)) is Buffer and stored.loan() is None
    array = stored.array if is_ours else _array(table).copy()
    array[rows] = new
    hold(table, DATA, Buffer(array))


def _array(table: Value) -> Any:
    return stored.array if type(stored := held(table, DATA)) is Buffer else stored
