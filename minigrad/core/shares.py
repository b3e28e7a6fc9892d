"""Forms that a rule's result can take. A first reading can skip this."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..arrays.precision import LONG, long_sum


def unchanged(g: Array, *saved: Array, **params: Any) -> Array:
    """The rule for an argument whose slope is 1. It is so common that the loop saves the call."""
    return g


class Results(tuple[Array, ...]):
    """What the node of a primitive with several results holds."""

    shape, dtype = (), np.dtype(object)


class Patch(NamedTuple):
    """A gradient that is zero outside `index`.

    Patches are added up in one go, so that reading n elements one by one costs O(n), not O(n²).
    `total(patches, gradient, x)` adds them to the rest of the gradient of `x`, which may be None.
    """

    values: Array
    index: Any
    total: Any = None


def of_each_result(patches: Sequence[Patch], gradient: None, x: Any) -> tuple[Array, ...]:
    """The gradient of a node that holds `Results`. It has None for a result that nothing used."""
    parts: list[Array] = [None] * len(x._data)
    for values, i, _ in patches:
        parts[i] = values if parts[i] is None else parts[i] + values
    return tuple(parts)


def unbroadcast(share: Array, shape: tuple[int, ...], name: str) -> Array:
    """Sum over the axes along which an argument of this shape was repeated."""
    if type(share) is np.ndarray and share.ndim == 2 and len(share) <= LONG:
        rows, columns = share.shape
        if shape == (columns,):  # a bias: BLAS sums rows much faster
            return _ones(rows, share.dtype.char).dot(share)
    summed = long_sum(share, _repeated_axes(share.shape, shape, name))
    return summed if summed.shape == shape else summed.reshape(shape)


@lru_cache(maxsize=256)
def _repeated_axes(full: tuple[int, ...], shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    extra = len(full) - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, full[extra:])):
        raise ValueError(
            f"A rule of {name} returned a gradient of shape {full} "
            f"for an argument of shape {shape}."
        )
    return (*range(extra), *[i for i, n in enumerate(shape, extra) if n != full[i]])


@lru_cache(maxsize=8)
def _ones(n: int, dtype: str) -> np.ndarray:
    return np.ones(n, dtype)
