"""The methods of ufuncs, such as `np.subtract.outer` and `np.add.reduce`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, as_operand, implements, in_dtype
from .activations import logsumexp
from .checks import concrete
from .indexing import pick, placed
from .shapes import reshaped


@implements("outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return ufunc(reshaped(a, a.shape + (1,) * b.ndim), b)


@implements("keywords")
def _with_keywords(ufunc: np.ufunc, *args: Any, dtype: Any = None, **keywords: Any) -> Array:
    """A call such as `np.add(a, b, dtype=np.float32)`. No `order` or `subok` changes a number."""
    operands = [as_operand(x) for x in args]
    # NumPy finds the mistakes for us, such as a cast that `casting` forbids, on single elements.
    ones = [np.ones((1,) * x.ndim, x.dtype) if hasattr(x, "dtype") else x for x in operands]
    with np.errstate(all="ignore"):
        ufunc(*ones, dtype=dtype, **keywords)
    if dtype is not None:
        kinds = tuple(x.dtype if hasattr(x, "dtype") else np.dtype(type(x)) for x in operands)
        wanted = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
        loop = ufunc.resolve_dtypes(
            kinds + (None,) * ufunc.nout, signature=wanted, casting="unsafe"
        )
        operands = list(map(in_dtype, operands, loop))
    if ufunc is not np.vecdot:
        return ufunc(*operands)
    axis = keywords.get("axis", -1)
    out = ufunc(*(np.moveaxis(x, axis, -1) for x in operands))
    return np.expand_dims(out, axis) if keywords.get("keepdims") else out


def _reducing(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(array: Array, axis: Any = 0, dtype: Any = None, **more: Any) -> Array:
        if dtype is None:
            return function(array, axis, **more)
        return function(array.astype(dtype), axis, **more).astype(dtype)

    return reduce


def _running(function: Callable[..., Array]) -> Callable[..., Array]:
    def accumulate(array: Array, axis: int = 0, dtype: Any = None) -> Array:
        return _reducing(function)(array, normalize_axis_index(axis, array.ndim), dtype)

    return accumulate


def _by_doubling(ufunc: np.ufunc, x: Array, axis: int) -> Array:
    """Each pass doubles the number of elements that a result has taken in."""
    x, reach = np.moveaxis(x, axis, 0), 1
    while reach < len(x):
        x, reach = np.concatenate([x[:reach], ufunc(x[:-reach], x[reach:])]), 2 * reach
    return np.moveaxis(x, 0, axis)


implements(np.add.reduce)(_reducing(np.sum))
implements(np.multiply.reduce)(_reducing(np.prod))
implements(np.maximum.reduce)(_reducing(np.max))
implements(np.minimum.reduce)(_reducing(np.min))
implements(np.fmax.reduce)(_reducing(np.nanmax))
implements(np.fmin.reduce)(_reducing(np.nanmin))
implements(np.logical_and.reduce)(_reducing(np.all))
implements(np.logical_or.reduce)(_reducing(np.any))
implements(np.logaddexp.reduce)(
    lambda array, axis=0, keepdims=False: logsumexp(array, axis, keepdims=keepdims)
)
implements(np.add.accumulate)(_running(np.cumsum))
implements(np.multiply.accumulate)(_running(np.cumprod))
for associative in (np.maximum, np.minimum, np.logaddexp):
    implements(associative.accumulate)(_running(partial(_by_doubling, associative)))


@implements(np.add.reduceat)
def _sums_between(array: Any, indices: Any, axis: int = 0) -> Array:
    x, starts = np.moveaxis(as_array(array), axis, 0), concrete(indices)
    counts = np.add.reduceat(np.ones(len(x), int), starts)
    segments = np.arange(len(starts)).repeat(counts)
    rows = np.arange(len(segments)) + (starts + counts - counts.cumsum())[segments]
    terms = pick(x, rows).astype(np.empty(0, x.dtype).sum().dtype)  # small integers widen
    return np.moveaxis(placed((len(starts), *x.shape[1:]), (terms, segments)), 0, axis)
