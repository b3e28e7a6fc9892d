"""From data as people hold it (numbers, lists, data frames) to something that acts as an array."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray

from .audit import auditing
from .complexes import require_fit
from .devices import DEVICES, Array, is_on_device
from .dispatch import ArrayLike, latest
from .operators import FUNCTIONS


def as_array(data: Any) -> Array:
    """`data` as something with a shape and a numeric dtype. A list that holds Values is stacked."""
    if type(data) is ndarray and data.dtype.kind in "fiubc":
        return data
    if hasattr(type(data), "__as_array__"):
        return data.__as_array__()
    if is_on_device(data):
        return _numeric(data)
    if isinstance(data, list | tuple) and holds_values(data):
        return FUNCTIONS[np.stack](data)
    if isinstance(data, ndarray) and np.any(getattr(data, "mask", False)):
        raise TypeError("A masked array has gaps. Fill them first, with array.filled(number).")
    array = np.asarray(data)
    if array.dtype.kind == "O":  # as pandas gives for mixed columns
        if holds_values(items := array.ravel().tolist()):
            return as_array(items).reshape(array.shape)
        array = np.array(array.tolist())
        if array.dtype.kind == "O" and all(isinstance(item, Real) for item in items):
            array = array.astype(float)  # fractions, and integers too large for int64
    return _numeric(array)


def as_operand(data: Any) -> Array:
    """Like `as_array`, but Python numbers stay as they are, and so do not widen float32."""
    if type(data) is ndarray and data.dtype.kind in "fiubc":
        return data
    if isinstance(data, np.matrix):
        raise TypeError("np.matrix gives * and ** other meanings. Use np.asarray(matrix) and @.")
    is_ready = type(data) in (float, int, bool) or isinstance(
        data, (ArrayLike, np.number, np.bool_)
    )
    return latest(data) if is_ready else as_array(data)


def as_operands(args: Sequence[Any]) -> list[Array]:
    """Those of one operation. Python's `1j` takes the precision of the others, as in NumPy."""
    found = list(map(as_operand, args))
    for arg in args:
        if hasattr(type(arg), "iloc") and (audit := auditing()):
            audit.meet(arg)
    if complex not in map(type, args):
        return found
    others = [x for x, arg in zip(found, args) if type(arg) is not complex]
    dtype = np.result_type(1j, *[x.dtype for x in others if hasattr(x, "dtype")])
    return [dtype.type(arg) if type(arg) is complex else x for x, arg in zip(found, args)]


def settled(x: Any) -> Any:
    """A part of a function's result: as it is now, and one `Value` for an array of them."""
    return as_array(x) if type(x) is ndarray and holds_values([x]) else latest(x)


def in_dtype(x: Any, dtype: np.dtype) -> Array:
    """`x` as an array or `Value` of this dtype, with no new node if it has it already."""
    x = as_array(x)
    if x.dtype is dtype or x.dtype == dtype:
        return x
    require_fit(x, np.dtype(dtype))
    return x.astype(dtype)


def holds_values(items: Sequence[Any]) -> bool:
    """Whether a `Value` or a tracer is among these items, or in their lists or object arrays."""
    kinds = set(map(type, items))
    if any(issubclass(kind, ArrayLike) or kind.__module__ in DEVICES for kind in kinds):
        return True
    nested = any(issubclass(kind, list | tuple | ndarray) for kind in kinds)
    return nested and any(holds_values(_parts(item)) for item in items)


def _parts(item: Any) -> Sequence[Any]:
    if isinstance(item, ndarray):
        return item.ravel().tolist() if item.dtype == object else ()
    return item if isinstance(item, list | tuple) else ()


def _numeric(array: Array) -> Array:
    if array.dtype.kind not in "fiubc":
        found = "text" if array.dtype.kind in "US" else repr(array)
        raise TypeError(f"minigrad computes with real or complex numbers, but got {found}.")
    return array
