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
    is_bias = type(share) is np.ndarray and share.shape[1:] == shape and len(shape) == 1
    if is_bias and len(share) <= LONG:
        return _ones(len(share), share.dtype).dot(share)  # BLAS sums rows much faster
    extra = share.ndim - len(shape)
    stretched = [i for i, n in enumerate(shape, extra) if i < 0 or n != share.shape[i]]
    if extra < 0 or any(shape[i - extra] != 1 for i in stretched):
        raise ValueError(
            f"A rule of {name} returned a gradient of shape {share.shape} "
            f"for an argument of shape {shape}."
        )
    summed = long_sum(share, (*range(extra), *stretched))
    return summed.reshape(shape) if stretched else summed


@lru_cache(maxsize=8)
def _ones(n: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(n, dtype)
