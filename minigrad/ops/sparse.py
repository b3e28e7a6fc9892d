"""The product of a constant matrix from `scipy.sparse` and a dense array."""

from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, implements
from ..core import Primitive
from .batching import first_axis_rule

ONLY_PRODUCTS = (
    "A sparse matrix cannot hold a Value's numbers, so only its product with a vector or a matrix "
    "is supported. Write k * (A @ v) for k * A @ v, or make it dense with A.toarray()."
)


def _product(x: Array, matrix: Any) -> Array:
    columns = x.reshape(len(x), prod(x.shape[1:])) if x.ndim > 2 else x
    return (matrix @ columns).reshape(matrix.shape[0], *x.shape[1:])


# `matrix` times the first axis of x.
sparse_matmul: Primitive = Primitive(
    _product,
    lambda g, out, x, matrix: sparse_matmul(g, matrix=matrix.T),
    name="sparse_matmul",
    linear=True,
    batching_rule=first_axis_rule,
)


@implements("sparse_product")
def _sparse_product(operator: np.ufunc, matrix: Any, x: Array, sparse_first: bool) -> Array:
    if not x.shape and operator is not np.matmul and x.__is_plain__():  # such as a grid's step
        return matrix / x.item() if operator is np.divide else matrix * x.item()
    # To the older classes, such as csr_matrix, `*` means `@`.
    is_product = operator is np.matmul or (operator is np.multiply and hasattr(matrix, "getH"))
    if not (is_product and x.ndim and matrix.ndim == 2):
        raise TypeError(ONLY_PRODUCTS)
    axis = max(x.ndim - 2, 0) if sparse_first else x.ndim - 1
    if x.shape[axis] != matrix.shape[sparse_first]:
        raise ValueError(f"A sparse matrix of shape {matrix.shape} does not match {x.shape}.")
    # A copy, since its owner may change it before the backward pass.
    matrix = (matrix if sparse_first else matrix.T).tocsr(copy=True)
    if axis == 0:
        return sparse_matmul(x, matrix=matrix)
    return sparse_matmul(x.swapaxes(0, axis), matrix=matrix).swapaxes(0, axis)
