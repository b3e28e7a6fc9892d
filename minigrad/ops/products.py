"""The matrix product."""

from math import prod

import numpy as np

from ..dispatch import implements
from ..storage import Array
from ..value import Primitive


def as_matrix(x: Array) -> Array:
    """`x` with all axes but the last merged into one."""
    return x if x.ndim == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


def _left_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1 and b.ndim > 2:
        return (b @ g[..., None])[..., 0]
    return g @ b.mT


def _right_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g.ravel() @ as_matrix(a)
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if b.ndim == 2:  # one product over the whole batch, instead of a stack of them to be summed
        return as_matrix(a).T @ as_matrix(g)
    return a.mT @ g


matmul = Primitive(np.matmul, _left_rule, _right_rule)
implements(np.matmul)(matmul)
