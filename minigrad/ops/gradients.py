"""What the backward pass needs to put a gradient together, whatever the rules were."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..arrays import Array, asarray_like, implements
from ..core import DATA, Patch, Results, Value, held
from .indexing import assemble
from .precision import LONG, long_sum
from .tables import deferred


@implements("unbroadcast")
def _unbroadcast(share: Array, shape: tuple[int, ...], name: str) -> Array:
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


@implements("assemble")
def _with_patches(node: Value, gradient: Array, patches: Sequence[Patch]) -> Array:
    """The gradient of `node`, which may be None so far, plus these patches."""
    if type(results := held(node, DATA)) is Results:
        parts: list[Array] = [None] * len(results)  # which stays for a result that nothing used
        for values, i in patches:
            parts[i] = values if parts[i] is None else parts[i] + values
        return tuple(parts)
    if gradient is None and (sparse := deferred(node, patches)):
        return sparse
    dense = asarray_like(assemble(patches, node.shape), node)
    return dense if gradient is None else gradient + dense
