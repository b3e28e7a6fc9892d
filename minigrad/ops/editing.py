"""Copies with some elements left out, put in or chosen from other arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, as_array, as_operand, asarray_like, implements, in_dtype
from .checks import check
from .constants import numbers
from .selection import take, take_along_axis
from .shapes import as_shape, broadcast_arrays, flat_or_along, joined

# Where elements only move, NumPy's own function moves their positions, and `take` follows.


def _plain_index(index: Any) -> Any:
    is_ready = isinstance(index, slice | int) or (isinstance(index, list | tuple) and not index)
    return index if is_ready else numbers(index)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_along(arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), _plain_index(obj)), axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_along(arr, axis)
    values = asarray_like(in_dtype(values, arr.dtype), arr)
    old, new = np.split(np.arange(arr.size + values.size), [arr.size])
    places = np.insert(old.reshape(arr.shape), _plain_index(obj), new.reshape(values.shape), axis)
    return take(joined([arr, values], None), places)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    a, axis = flat_or_along(a, axis)
    return take(a, np.compress(numbers(condition), np.arange(a.shape[axis])), axis)


implements(np.extract)(lambda condition, arr: _compress(as_array(condition).ravel(), arr))


@implements(np.trim_zeros)
def _trim_zeros(filt: Array, trim: Any = "fb", **axis: Any) -> Array:
    positions = np.arange(1, filt.size + 1).reshape(filt.shape)
    marks = np.trim_zeros(np.where(numbers(filt), positions, 0), trim, **axis)
    if not marks.any():
        return filt[tuple(map(slice, marks.shape))]
    corner = np.argwhere(positions == marks.max())[0] - np.argwhere(marks == marks.max())[0]
    return filt[tuple(map(slice, corner, corner + marks.shape))]


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = as_shape(new_shape)
    if not a.size:
        return np.zeros_like(a, shape=shape)
    return take(a, np.resize(np.arange(a.size), shape))


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one condition or more, and one choice for each.")
    for condition, choice in list(zip(condlist, choicelist))[::-1]:
        if as_array(condition).dtype != bool:
            raise TypeError("The conditions of select must be boolean. Write x != 0.")
        default = np.where(condition, choice, default)
    return default


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    choices = list(map(as_operand, choices))
    dtype = np.result_type(*choices)
    a, *choices = broadcast_arrays(a, *[as_array(choice).astype(dtype) for choice in choices])
    a, n = a.astype(np.intp, casting="safe"), len(choices)
    if mode == "raise":
        a = check(a, (a >= 0) & (a < n), message=f"There is no choice {{}} among {n}.")
    which = take(asarray_like(np.arange(n), a), a, mode=mode)
    return take_along_axis(np.stack(choices), which[None], 0)[0]


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    x, conditions = as_array(x), as_array(condlist) != 0
    if conditions.ndim == x.ndim:
        conditions = conditions[None]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError("piecewise takes a function for each condition, and at most one more.")
    y = np.zeros_like(x)
    for condition, piece in zip([*conditions, ~conditions.any(0)], funclist):
        if callable(piece):  # it sees only its own elements, so their number must be known
            condition = numbers(condition)
            if condition.any():
                y = y.at[condition].set(in_dtype(piece(x[condition], *args, **kw), x.dtype))
        else:
            y = np.where(condition, in_dtype(piece, x.dtype), y)
    return y
