"""From data as people hold it (numbers, lists, data frames) to something that acts as an array."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray

from .devices import DEVICES, Array, is_on_device
from .dispatch import FUNCTIONS, ArrayLike, latest


def as_array(data: Any) -> Array:
    """`data` as something with a shape and a real dtype. A list that holds Values is stacked."""
    if type(data) is ndarray and data.dtype.kind in "fiub":
        return data
    if hasattr(type(data), "__as_array__"):
        return data.__as_array__()
    if is_on_device(data):
        return real(data)
    if isinstance(data, list | tuple) and _holds_values(data):
        return FUNCTIONS[np.stack](data)
    if isinstance(data, ndarray) and np.any(getattr(data, "mask", False)):
        raise TypeError("A masked array has gaps. Fill them first, with array.filled(number).")
    array = np.asarray(data)
    if array.dtype.kind == "O":  # as pandas gives for mixed columns
        if _holds_values(items := array.ravel().tolist()):
            return as_array(items).reshape(array.shape)
        array = np.array(array.tolist())
        if array.dtype.kind == "O" and all(isinstance(item, Real) for item in items):
            array = array.astype(float)  # fractions, and integers too large for int64
    return real(array)


def as_operand(data: Any) -> Array:
    """Like `as_array`, but Python numbers stay as they are, and so do not widen float32."""
    if type(data) is ndarray and data.dtype.kind in "fiub":
        return data
    if isinstance(data, np.matrix):
        raise TypeError("np.matrix gives * and ** other meanings. Use np.asarray(matrix) and @.")
    is_ready = type(data) in (float, int, bool) or isinstance(
        data, (ArrayLike, np.number, np.bool_)
    )
    return latest(data) if is_ready and not isinstance(data, complex) else as_array(data)


def in_dtype(x: Any, dtype: np.dtype) -> Array:
    """`x` as an array or `Value` of this dtype, with no new node if it has it already."""
    x = as_array(x)
    return x if x.dtype == dtype else x.astype(dtype)


def _holds_values(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, ArrayLike) or kind.__module__ in DEVICES for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return nested and any(_holds_values(i) for i in items if isinstance(i, list | tuple))


def real(array: Array) -> Array:
    if array.dtype.kind not in "fiub":
        found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind)
        raise TypeError(f"minigrad computes with real numbers, but got {found or repr(array)}.")
    return array
