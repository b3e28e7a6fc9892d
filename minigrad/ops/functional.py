"""A user's function, applied along axes or piece by piece, in a Python loop as in NumPy."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, implements, in_dtype
from .checks import concrete
from .shapes import as_shape


@implements(np.apply_along_axis)
def _apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    *others, n = (moved := np.moveaxis(arr, axis, -1)).shape
    rows = moved.reshape(prod(others), n)
    results = np.stack([as_array(func1d(row, *args, **kwargs)) for row in rows])
    each = results.shape[1:]
    results = results.reshape((*others, *each))
    return np.moveaxis(results, range(-len(each), 0), range(axis, axis + len(each)))


@implements(np.apply_over_axes)
def _apply_over_axes(func: Callable[..., Any], a: Array, axes: Any) -> Array:
    ndim = a.ndim
    for axis in as_shape(axes):
        a = func(a, axis := normalize_axis_index(axis, ndim))
        a = a if a.ndim == ndim else np.expand_dims(a, axis)
        if a.ndim != ndim:
            raise ValueError("The function must keep the axis that it is given, or drop only that.")
    return a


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
            condition = concrete(condition)
            if condition.any():
                y = y.at[condition].set(in_dtype(piece(x[condition], *args, **kw), x.dtype))
        else:
            y = np.where(condition, in_dtype(piece, x.dtype), y)
    return y
