"""The methods of ufuncs, such as `np.subtract.outer` and `np.add.reduce`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, implements
from .activations import logsumexp
from .shapes import reshaped


@implements("outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return ufunc(reshaped(a, a.shape + (1,) * b.ndim), b)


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
