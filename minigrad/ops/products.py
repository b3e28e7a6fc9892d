"""The matrix product, and the other products, which are made of it or of multiplication."""

import operator
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays import Array, as_array, conjugate, implements
from ..arrays.precision import long_product
from ..core import Primitive, unchanged
from .batching import aligned
from .shapes import flattened, reshaped, transposed


def as_matrix(x: Array) -> Array:
    """`x` with all axes but the last merged into one."""
    return x if x.ndim == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


def _left_rule(g: Array, out: Array, a: Array, b: Array, *bias: Array) -> Array:
    if b.ndim == 2:
        return long_product(g, b.T)
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return long_product(b, g[..., None])[..., 0]
    return long_product(g, b.mT)


def _right_rule(g: Array, out: Array, a: Array, b: Array, *bias: Array) -> Array:
    if a.ndim == b.ndim == 2:
        return long_product(a.T, g)
    if b.ndim == 1:
        return long_product(g.ravel(), as_matrix(a))
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if b.ndim == 2:  # one product over the whole batch, instead of a stack of them to be summed
        return long_product(as_matrix(a).T, as_matrix(g))
    return long_product(a.mT, g)


def _batched_matmul(op: Primitive, batched: list[bool], a: Array, b: Array) -> Array:
    left, right = batched
    a_rank, b_rank = a.ndim - left, b.ndim - right
    if not (a_rank and b_rank):
        raise ValueError("matmul needs arrays of at least one axis. For a scalar, use *.")
    if not right and b_rank <= 2:  # the batch is only more rows
        rows = as_matrix(a) @ b
        return reshaped(rows, a.shape[:-1] + rows.shape[1:])
    if not left and a_rank <= 2 and b_rank == 1:
        return b @ a.T
    # Vectors become matrices, and the batch is one more axis of a stack of them.
    a, b = a[..., None, :] if a_rank == 1 else a, b[..., None] if b_rank == 1 else b
    a, b = aligned([a, b], batched)
    out = a * b if a.shape[-1] == b.shape[-2] == 1 else a @ b  # NumPy's stacks of those are slow
    return out[..., 0 if a_rank == 1 else slice(None), 0 if b_rank == 1 else slice(None)]


def _product_rule(tangents: Any, out: Array, a: Array, b: Array, *bias: Array) -> Array:
    da, db, *terms = tangents
    terms += [da if da is None else da @ b, db if db is None else a @ db]
    return reduce(operator.add, [term for term in terms if term is not None])


matmul = Primitive(
    np.matmul, _left_rule, _right_rule, batching_rule=_batched_matmul, forward_rule=_product_rule
)
implements(np.matmul)(matmul)


def _affine(x: Array, weight: Array, bias: Array) -> Array:
    out = long_product(x, weight) if type(x) is type(weight) is np.ndarray else x @ weight
    if type(out) is type(bias) is np.ndarray and bias.ndim == 1 and out.dtype is bias.dtype:
        out += bias
        return out
    return out + bias


def _batched_affine(
    op: Primitive, batched: list[bool], x: Array, weight: Array, bias: Array
) -> Any:
    has_batch = any(batched[:2])
    out = _batched_matmul(matmul, batched[:2], x, weight) if has_batch else x @ weight
    return operator.add(*aligned([out, bias], [has_batch, batched[2]]))


# What a layer computes. As one step, it makes one array and one node where two steps make two.
affine = Primitive(
    _affine,
    *(_left_rule, _right_rule, unchanged),
    name="affine",
    inline=True,
    batching_rule=_batched_affine,
    forward_rule=_product_rule,
)

implements(np.outer)(lambda a, b: flattened(a, 1) * flattened(b))
implements(np.vdot)(lambda a, b: conjugate(flattened(a)) @ flattened(b))


@implements(np.vecdot)
def _vecdot(a: Any, b: Any) -> Array:
    out = conjugate(as_array(a))[..., None, :] @ as_array(b)[..., None]
    return reshaped(out, out.shape[:-2])


if hasattr(np, "matvec"):  # new in NumPy 2.2
    implements(np.matvec)(lambda a, b: (as_array(a) @ as_array(b)[..., None])[..., 0])
    implements(np.vecmat)(
        lambda a, b: (conjugate(as_array(a))[..., None, :] @ as_array(b))[..., 0, :]
    )


@implements(np.dot)
def _dot(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if not (a.shape and b.shape):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return _tensordot(a, b, (-1, -1)) if a.shape and b.shape else a * b


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    inner = [a.shape[i] for i in of_a]
    if inner != [b.shape[i] for i in of_b]:
        raise ValueError(f"Axes {of_a} of shape {a.shape} and {of_b} of {b.shape} do not match.")
    a = transposed(a, (*[i for i in range(a.ndim) if i not in of_a], *of_a))
    b = transposed(b, (*of_b, *[i for i in range(b.ndim) if i not in of_b]))
    rows, columns = a.shape[: a.ndim - len(inner)], b.shape[len(inner) :]
    left = (prod(rows), prod(inner)) if rows else (prod(inner),)
    right = (prod(inner), prod(columns)) if columns else (prod(inner),)
    return reshaped(reshaped(a, left) @ reshaped(b, right), rows + columns)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape))
    a = a.reshape([size for m, _ in pairs for size in (m, 1)])
    b = b.reshape([size for _, n in pairs for size in (1, n)])
    return (a * b).reshape([m * n for m, n in pairs])


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of 2 or 3, not {a.shape[-1]} and {b.shape[-1]}.")
    (a0, a1, a2), (b0, b1, b2) = ([*np.moveaxis(x, -1, 0), 0][:3] for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return a0 * b1 - a1 * b0
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axisc)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Array:
    arrays = list(map(as_array, arrays))
    if len(arrays) == 2:
        return _dot(*arrays)
    ranks = [a.ndim for a in arrays]
    if len(arrays) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes matrices, with at most a vector at each end.")
    sizes = [prod(arrays[0].shape[:-1]), *map(len, arrays[1:]), prod(arrays[-1].shape[1:])]

    @cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The multiplications that arrays[i:j] need, and where to split them for that."""
        costs = (
            (cheapest(i, k)[0] + cheapest(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k)
            for k in range(i + 1, j)
        )
        return min(costs, default=(0, i))

    def product(i: int, j: int) -> Array:
        k = cheapest(i, j)[1]
        return arrays[i] if k == i else product(i, k) @ product(k, j)

    return product(0, len(arrays))


# The array API's names, which take fewer shapes than NumPy's older ones.

implements(np.linalg.matmul)(matmul)
implements(np.linalg.tensordot)(_tensordot)
implements(np.linalg.vecdot)(
    lambda x1, x2, *, axis=-1: _vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))
)


@implements(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("np.linalg.outer takes two vectors. np.outer flattens other shapes.")
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("np.linalg.cross takes vectors of 3 elements.")
    return _cross(x1, x2, axis=axis)
