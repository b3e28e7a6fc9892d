"""The diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from .indexing import placed


def _diagonal_index(rows: int, columns: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    i = np.arange(max(-offset, 0), min(rows, columns - offset))
    return i, i + offset


@implements(np.diagonal)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    return a[(..., *_diagonal_index(a.shape[-2], a.shape[-1], offset))]


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return _diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"np.diag takes a vector or a matrix, not shape {v.shape}.")
    n = len(v) + abs(k)
    return placed((n, n), (v, _diagonal_index(n, n, k)))


def _on_or_below(m: Array, k: int) -> np.ndarray:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)  # a vector is repeated as rows


implements(np.tril)(lambda m, k=0: np.where(_on_or_below(m, k), m, m.dtype.type(0)))
implements(np.triu)(lambda m, k=0: np.where(_on_or_below(m, k - 1), m.dtype.type(0), m))
