"""New arrays that take their shape or their ends from others."""

from typing import Any

import numpy as np

from ..arrays import Array, as_array, as_operand, asarray_like, implements
from ..core import Value, node
from .shapes import broadcast_arrays, broadcast_to


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    fill = asarray_like(as_array(fill_value).astype(a.dtype if dtype is None else dtype), a)
    if isinstance(a, Value) and not isinstance(fill, Value):
        fill = node(fill)  # a Value, so that `.at` can fill it in
    return broadcast_to(fill, a.shape if shape is None else shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Array:
    start, stop = as_operand(start), as_operand(stop)
    span = 1.0 * (stop - start)
    shares = np.linspace(0, 1, num, endpoint, dtype=span.dtype).reshape(num, *[1] * span.ndim)
    shares = asarray_like(shares, span)
    return np.where(shares == 1, stop, start + shares * span)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        as_array(x).reshape([np.size(x) if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes)
    )
    return grids if sparse else broadcast_arrays(*grids)
