"""A user's function, applied along axes. As in NumPy, it is called in a Python loop."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, implements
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
