"""Weighted means and measures of spread."""

from math import prod
from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from .arithmetic import detached, floats, root
from .reductions import axes_of


@implements(np.var)
def _var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Array:
    if ddof and correction:
        raise ValueError("ddof and correction mean the same. Give only one of them.")
    a = floats(a) if dtype is None else a.astype(dtype)
    axes = axes_of(a, axis)
    squares = np.square(a - a.mean(axes, keepdims=True)).sum(axes, keepdims=keepdims)
    return squares / max(prod(a.shape[i] for i in axes) - float(ddof or correction), 0)


@implements(np.std)
def _std(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Array:
    a = floats(a) if dtype is None else a.astype(dtype)
    axes = axes_of(a, axis)
    # Measured from the first element, equal numbers have no spread even if their mean is rounded.
    first = detached(a)[tuple(slice(1 if i in axes else None) for i in range(a.ndim))]
    return root(_var(a - first, axes, ddof=ddof, keepdims=keepdims, correction=correction))
