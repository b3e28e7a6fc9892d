"""Our versions of the functions that make arrays, on which NumPy has nothing to dispatch."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, as_array, holds_values
from ..core import Value, current, node
from ..tracing import Trace, innermost
from .wrapping import gathered, wrapped


def _writable(function: Callable[..., Any], is_blank: bool) -> Callable[..., Any]:
    """`function`, whose result takes a `Value` or a tracer wherever one may be written to it.

    A blank array is made to be filled, so it may be of integers, and may serve `backward()` too.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        array, mode = function(*args, **kwargs), current()
        if type(array) is not np.ndarray:
            return array
        if array.dtype.kind not in ("fciub" if is_blank else "fc"):
            return array
        if mode.transformed or (is_blank and mode.recording and _holds_a_value(sys._getframe(1))):
            return _as_an_array(node(array if array.shape else array[()]))
        return trace.wrap(array) if (trace := innermost(Trace)) else array

    return call


def _as_an_array(x: Array) -> Array:
    """Unlike a scalar, an array with no axes can be written to."""
    x.views = {}
    return x


def _holds_a_value(frame: Any) -> bool:
    return Value in map(type, frame.f_locals.values())


def _converting(function: Callable[..., Any], copies: bool, fewest: int = 0) -> Callable[..., Any]:
    """`np.array` or one of its kin."""

    @functools.wraps(function)
    def call(a: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not holds_values([a]) or (dtype is not None and np.dtype(dtype) == object):
            array = function(a, dtype, *args, **kwargs)
            # Array-API code makes its constants so, and will not mix two libraries' arrays.
            is_number = type(a) in (bool, int, float) and array.dtype.kind in "fiub"
            if is_number and current().transformed and not array.shape:
                return _as_an_array(node(array[()]))
            return array
        x: Any = a if isinstance(a, ArrayLike) else as_array(a)
        is_scalar = not x.shape and x.views is None
        if dtype is not None and x.dtype != dtype:
            x = x.astype(dtype)
        elif is_scalar or (x is a and kwargs.get("copy", copies)):
            x = x.copy(kwargs.get("order") or "K")
        if not x.shape and isinstance(x, ArrayLike):
            _as_an_array(x)
        missing = kwargs.get("ndmin", fewest) - x.ndim
        return x.reshape((1,) * missing + x.shape) if missing > 0 else x

    return call


@functools.wraps(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Array:
    if not isinstance(fill := gathered(fill_value), ArrayLike):
        return np.full(shape, fill, dtype, *args, **kwargs)
    return np.full_like(fill, fill, dtype, shape=shape)


@functools.wraps(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: int = -1, **kwargs: Any) -> Array:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter)]
    if holds_values(items):
        return as_array(items).astype(dtype)
    return np.fromiter(items, dtype, count, **kwargs)


class _Joiner:
    """`np.r_` or `np.c_`. NumPy arranges the positions of the elements, and we pick them."""

    def __init__(self, joiner: Any) -> None:
        self.joiner = joiner

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        if not holds_values(items):
            return self.joiner[key]
        directive = [items.pop(0)] if isinstance(items[0], str) else []
        parts = [np.r_[x] if isinstance(x, slice) else as_array(x) for x in items]
        ends = np.cumsum([part.size for part in parts])
        places = [np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(parts, ends)]
        dtype = np.result_type(*[x if np.isscalar(x) else p for x, p in zip(items, parts)])
        flat = np.concatenate([part.ravel() for part in parts]).astype(dtype)
        return flat[self.joiner[(*directive, *places)]]


OURS: dict[str, Any] = {
    "array": _writable(_converting(np.array, copies=True), is_blank=False),
    "asarray": _converting(np.asarray, copies=False),
    "asanyarray": _converting(np.asanyarray, copies=False),
    "asarray_chkfinite": _converting(np.asarray_chkfinite, copies=False),
    "ascontiguousarray": _converting(np.ascontiguousarray, copies=False, fewest=1),
    "asfortranarray": _converting(np.asfortranarray, copies=False, fewest=1),
    "full": _writable(_full, is_blank=True),
    "fromiter": _fromiter,
    "r_": _Joiner(np.r_),
    "c_": _Joiner(np.c_),
}
for _name in (
    *("zeros", "ones", "empty", "eye", "identity"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
):
    OURS[_name] = _writable(wrapped(getattr(np, _name)), is_blank=True)
for _name in ("arange", "linspace", "copy", "diag", "tile"):
    OURS[_name] = _writable(wrapped(getattr(np, _name)), is_blank=False)
