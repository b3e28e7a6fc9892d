"""The methods of ufuncs, such as `np.subtract.outer` and `np.add.reduce`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, as_operand, implements, in_dtype
from .activations import logsumexp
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


def _along_first_axis(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda array, axis=0, keepdims=False: function(array, axis, keepdims=keepdims)


def _running(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda array, axis=0: function(array, normalize_axis_index(axis, array.ndim))


implements(np.add.reduce)(_along_first_axis(np.sum))
implements(np.multiply.reduce)(_along_first_axis(np.prod))
implements(np.maximum.reduce)(_along_first_axis(np.max))
implements(np.minimum.reduce)(_along_first_axis(np.min))
implements(np.logaddexp.reduce)(_along_first_axis(logsumexp))
implements(np.add.accumulate)(_running(np.cumsum))
implements(np.multiply.accumulate)(_running(np.cumprod))
