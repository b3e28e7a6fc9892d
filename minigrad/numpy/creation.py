"""Our versions of the functions that make arrays, on which NumPy has nothing to dispatch."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, as_array, holds_values
from ..core import Value, current, node
from ..ops.views import is_contiguous
from ..tracing import Trace, innermost
from .wrapping import gathered, wrapped


def _writable(function: Callable[..., Any], is_blank: bool) -> Callable[..., Any]:
    """`function`, whose result takes a `Value` or a tracer wherever one may be written to it.

    A blank array is made to be filled, so it may be of integers.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        array, mode = function(*args, **kwargs), current()
        if type(array) is not np.ndarray or array.dtype.kind not in ("fciub" if is_blank else "fc"):
            return array
        given = [x for x in (*args, *kwargs.values()) if hasattr(type(x), "__array__")]
        if any(np.may_share_memory(array, x) for x in given if not isinstance(x, ArrayLike)):
            return array  # no new array: a write must show in the argument
        if mode.transformed or (mode.recording and _is_for_a_graph(sys._getframe(1), is_blank)):
            return _as_an_array(node(array if array.shape else array[()]))
        trace = innermost(Trace)
        return trace.wrap(array) if trace else array

    return call


def _as_an_array(x: Array) -> Array:
    """Unlike a scalar, an array with no axes can be written to."""
    x.views = x.views or {}
    return x


def _is_for_a_graph(frame: Any, is_blank: bool) -> bool:
    """Nothing marks where a graph for `backward()` begins, so ask whether the running code was
    given a `Value`. A wrong no ends in an error at the write, and a wrong yes in a constant."""
    if current().scope or (is_blank and Value in map(type, frame.f_locals.values())):
        return True
    while frame and frame.f_code.co_name != "<module>":
        code, variables = frame.f_code, frame.f_locals
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            if type(x := variables.get(name)) is Value and x.requires_grad:
                return True
        frame = frame.f_back
    return False


def _layout_differs(x: Array, order: str | None) -> bool:
    return order in ("C", "F") and not is_contiguous(x if order == "C" else x.T)


def _converting(function: Callable[..., Any], **defaults: Any) -> Callable[..., Any]:
    """`np.array` or one of its kin, which stands for `np.asarray` with these settings."""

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
        settings = defaults | dict(zip(["order"], args)) | kwargs
        is_scalar, order = not x.shape and x.views is None, settings.get("order")
        if dtype is not None and x.dtype != dtype:
            x = x.astype(dtype)
        if is_scalar or (x is a and settings.get("copy")) or _layout_differs(x, order):
            x = x.copy(order or "K")
        if not x.shape and isinstance(x, ArrayLike):
            _as_an_array(x)
        missing = settings.get("ndmin", 0) - x.ndim
        return x.reshape((1,) * missing + x.shape) if missing > 0 else x

    return _writable(call, is_blank=False)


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


def _ndenumerate(arr: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each index with its element, as it is when its turn comes."""
    if not isinstance(x := gathered(arr), ArrayLike):
        return np.ndenumerate(x)
    return ((index, x[index]) for index in np.ndindex(x.shape))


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
    "array": _converting(np.array, copy=True),
    "asarray": _converting(np.asarray),
    "asanyarray": _converting(np.asanyarray),
    "asarray_chkfinite": _converting(np.asarray_chkfinite),
    "ascontiguousarray": _converting(np.ascontiguousarray, order="C", ndmin=1),
    "asfortranarray": _converting(np.asfortranarray, order="F", ndmin=1),
    "full": _writable(_full, is_blank=True),
    "fromiter": _fromiter,
    "ndenumerate": _ndenumerate,
    "r_": _Joiner(np.r_),
    "c_": _Joiner(np.c_),
}
for _name in (
    *("zeros", "ones", "empty", "eye", "identity"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
):
    OURS[_name] = _writable(wrapped(getattr(np, _name)), is_blank=True)
for _name in (
    *("arange", "linspace", "logspace", "geomspace", "copy", "diag", "tile", "repeat", "outer"),
    *("concatenate", "stack", "hstack", "vstack", "column_stack", "pad", "where"),
):
    OURS[_name] = _writable(wrapped(getattr(np, _name)), is_blank=False)
