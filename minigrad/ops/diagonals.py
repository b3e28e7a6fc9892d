"""The diagonals and triangles of matrices."""

import operator
from typing import Any

import numpy as np

from ..arrays import Array, asarray_like, implements
from ..core import Primitive
from .batching import leading_axes_rule
from .indexing import placed
from .shapes import Shape, reshape
from .views import Aliased


def _stretch(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    row, column, step = max(-offset, 0), max(offset, 0), columns + 1
    start, count = row * columns + column, max(min(rows - row, columns - column), 0)
    return slice(start, start + count * step, step)


def _as_last_axes(a: Array, axis1: int, axis2: int) -> Array:
    return a if (axis1, axis2, a.ndim) == (0, 1, 2) else np.moveaxis(a, (axis1, axis2), (-2, -1))


def _on_diagonal(values: Array, shape: Shape, offset: int) -> Array:
    """Zeros of this shape, with `values` on a diagonal of the last two axes."""
    *batch, rows, columns = shape
    index = ..., _stretch(rows, columns, offset)
    return placed((*batch, rows * columns), (values, index)).reshape(shape)


@implements(np.diagonal)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = _as_last_axes(a, axis1, axis2)
    *batch, rows, columns = a.shape
    return reshape(a, shape=Aliased((*batch, rows * columns)))[..., _stretch(rows, columns, offset)]


trace = Primitive(
    lambda a, offset: a.diagonal(offset, -2, -1).sum(-1),
    lambda g, out, a, offset: _on_diagonal(g[..., None], a.shape, offset),
    name="trace",
    linear=True,
    inline=True,
    batching_rule=leading_axes_rule,
)


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    if dtype is not None:
        return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)
    return trace(_as_last_axes(a, axis1, axis2), offset=operator.index(offset))


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return _diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"np.diag takes a vector or a matrix, not shape {v.shape}.")
    return _on_diagonal(v, (len(v) + abs(k),) * 2, k)


def _on_or_below(m: Array, k: int) -> Array:
    rows = m.shape[-2:][0]  # a vector is repeated as rows
    return asarray_like(np.tri(rows, m.shape[-1], k, bool), m)


implements(np.tril)(lambda m, k=0: np.where(_on_or_below(m, k), m, m.dtype.type(0)))
implements(np.triu)(lambda m, k=0: np.where(_on_or_below(m, k - 1), m.dtype.type(0), m))

implements(np.diagflat)(lambda v, k=0: _diag(v.ravel(), k))
