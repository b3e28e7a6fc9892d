"""Linear systems and determinants. Every function takes a stack of matrices, (..., n, n)."""

import operator
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, as_array, asarray_like, conjugate, implements, is_complex
from ..core import Primitive, skip_unused
from .arithmetic import detached
from .batching import aligned, elementwise_rule, leading_axes_rule
from .scans import products_of_others


def identity_like(a: Array) -> Array:
    """Where the diagonal of `a` is."""
    return asarray_like(np.eye(a.shape[-1], dtype=bool), a)


def _solve_rule(g: Array, out: Array, a: Array, b: Array) -> list[Array]:
    pulled = solve(a.mT, g)
    return [-pulled[:, None] * out if out.ndim == 1 else -pulled @ out.mT, pulled]


def _batched_solve(op: Primitive, batched: list[bool], a: Array, b: Array) -> Array:
    is_vector = b.ndim - batched[1] == 1
    if is_vector and not batched[0]:  # one factorization for all
        return op(a, b.T).T
    found = op(*aligned([a, b[..., None] if is_vector else b], batched))
    return found[..., 0] if is_vector else found


solve = Primitive(np.linalg.solve, joint_rule=_solve_rule, batching_rule=_batched_solve)
inv = Primitive(
    np.linalg.inv, lambda g, out, a: -out.mT @ g @ out.mT, batching_rule=leading_axes_rule
)
implements(np.linalg.inv)(lambda a: inv(a))


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 and a.ndim > 2 else solve(a, b)


_on_or_below = lru_cache(maxsize=8)(lambda n: np.tri(n, dtype=bool))


def _triangle(a: Array, lower: bool) -> Array:
    """`np.tril` or `np.triu`, which take longer to make a small mask than LAPACK takes to solve."""
    if type(a) is not np.ndarray or (n := a.shape[-1]) > 64:
        return np.tril(a) if lower else np.triu(a)
    return np.where(_on_or_below(n) if lower else _on_or_below(n).T, a, 0)


def _substitute(a: Array, b: Array, lower: bool, general: Any = np.linalg.solve) -> Array:
    """Substitution by halves, so that nearly all of the work is in matrix products."""
    half = a.shape[-1] // 2
    if half <= 16:
        # NumPy has only the general solver, which finds nothing to eliminate in an upper triangle.
        order = slice(None, None, -1 if lower else 1)
        upper = _triangle(a[..., order, order], lower=False)
        return general(upper, b[..., order, :])[..., order, :]
    first, second = (slice(half), slice(half, None))[:: 1 if lower else -1]
    x = _substitute(a[..., first, first], b[..., first, :], lower, general)
    rest = b[..., second, :] - a[..., second, first] @ x
    y = _substitute(a[..., second, second], rest, lower, general)
    return np.concatenate([x, y] if lower else [y, x], -2)


def _triangular_rule(g: Array, out: Array, a: Array, b: Array, lower: bool) -> list[Array]:
    pulled = solve_triangular(a.mT, g, lower=not lower)
    return [_triangle(-pulled @ out.mT, lower), pulled]


# x with a @ x = b, for b of shape (..., n, k). It reads only the `lower` triangle, or the upper.
solve_triangular = Primitive(
    _substitute,
    joint_rule=_triangular_rule,
    name="solve_triangular",
    batching_rule=elementwise_rule,  # stacks broadcast
)


def _cofactors(a: Array, determinant: Array) -> Array:
    """The derivative of the determinant, which a singular matrix has too."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(a)
        condition = abs(a).max((-2, -1), initial=0) * abs(inverse).max((-2, -1), initial=0)
        in_range = np.isfinite(determinant) & (determinant != 0)
        if (in_range & (condition < np.finfo(a.dtype).eps ** -0.25)).all():
            return determinant[..., None, None] * inverse.mT
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, a, 0))
    others = products_of_others(s.T).T * np.sign(np.linalg.det(u @ vt))[..., None]
    return np.where(finite, (conjugate(u) * others[..., None, :]) @ conjugate(vt), np.nan)


def _cofactors_rule(g: Array, out: Array, a: Array, determinant: Array) -> Array:
    # A cofactor is linear in each row but its own, so put each row of `g` in `a` in turn.
    own_row = identity_like(a)[:, :, None]
    mixed = np.where(own_row, g[..., None, :, :], a[..., None, :, :])
    return np.where(own_row, 0, cofactors(mixed, det(detached(mixed)))).sum(-3)


cofactors = Primitive(
    _cofactors, _cofactors_rule, None, name="cofactors", batching_rule=leading_axes_rule
)
det = Primitive(
    np.linalg.det,
    lambda g, out, a: g[..., None, None] * cofactors(a, detached(out)),
    batching_rule=leading_axes_rule,
)
implements(np.linalg.det)(lambda a: det(a))


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _slogdet_rule(g: Array, out: Array, a: Array) -> Array:
    g_sign, g = g
    if g_sign is not None:  # a complex sign turns with the imaginary part of the logarithm
        turn = np.multiply(1j, (g_sign * out[0]).imag) if is_complex(a) else 0 * g_sign
        g = turn if g is None else g + turn
    g, singular = g[..., None, None], out[0][..., None, None] == 0
    if type(singular) is not np.ndarray or singular.any():
        g = skip_unused(g * np.where(singular, np.nan, a.dtype.type(1)), g)
        a = np.where(singular, identity_like(a), a)
    return g * inv(a).mT


slogdet = Primitive(
    lambda a: tuple(np.linalg.slogdet(a)),
    _slogdet_rule,
    name="slogdet",
    batching_rule=leading_axes_rule,
)


@implements(np.linalg.slogdet)
def _slogdet(a: Array) -> SlogdetResult:
    sign, logarithm = slogdet(a)
    return SlogdetResult(sign if is_complex(a) else detached(sign), logarithm)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power takes square matrices, not shape {a.shape}.")
    if operator.index(n) < 0:
        return _matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.where(identity_like(a), np.ones_like(a), np.zeros_like(a))
    even = _matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


@implements(np.linalg.tensorinv)
def _tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}.")
    return inv(a.reshape(prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(-1, prod(shape)), b.ravel()).reshape(shape)
