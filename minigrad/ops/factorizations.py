"""Cholesky factors, eigenvectors and singular values, for stacks of matrices."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, asarray_like, implements
from ..core import Primitive
from .arithmetic import detached
from .batching import leading_axes_rule
from .kinks import kinked, needs_grad
from .linalg import identity_like, solve_triangular
from .logic import spare_unused


def _lower_half(a: Array) -> Array:
    """The lower triangle with half of the diagonal, so that `a + a.mT` restores a symmetric `a`."""
    i = asarray_like(np.arange(a.shape[-1], dtype=a.dtype), a)
    return a * ((np.sign(i[:, None] - i) + 1) / 2)


def _onto_lower(gradient: Array) -> Array:
    """NumPy reads only the lower triangle, where each element also stands for its mirror image."""
    return _lower_half(gradient + gradient.mT)


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    half = solve_triangular(out.mT, _lower_half(out.mT @ np.tril(g)), lower=False)
    return _onto_lower(solve_triangular(out.mT, half.mT, lower=False))


cholesky = Primitive(np.linalg.cholesky, _cholesky_rule, batching_rule=leading_axes_rule)


@implements(np.linalg.cholesky)
def _cholesky(a: Array, *, upper: bool = False) -> Array:
    return cholesky(a.mT).mT if upper else cholesky(a)


def _are_equal(values: Array) -> Array:
    """Which pairs of `values`, of shape (..., 1, n), are equal up to rounding."""
    values = detached(values)
    noise = 4 * np.finfo(values.dtype).eps * abs(values).sum(-1, keepdims=True)
    return abs(values - values.mT) <= noise


def _kinked_if_repeated(share: Array, g: Any, a: Array, values: Array) -> Array:
    """Equal values have a kink, as in `sort`. With a constant `g`, `_over_gaps` finds it."""
    moving = [part for part in g if needs_grad(part)]
    if not (moving and needs_grad(a)):
        return share
    return kinked(
        share, moving[0], a, _are_equal(values).sum((-2, -1), keepdims=True) == values.shape[-1]
    )


def _over_gaps(overlap: Array, values: Array) -> Array:
    """overlap[i, j] / (values[j] - values[i]) off the diagonal, for `values` of shape (..., 1, n).

    Vectors whose values are equal, up to rounding, have no derivative. Those unused need none.
    """
    gaps = values - values.mT
    gaps = np.where(identity_like(gaps), np.inf, np.where(_are_equal(values), np.nan, gaps))
    return spare_unused(overlap / gaps, overlap)


def _filled(g: tuple[Array, ...], out: tuple[Array, ...]) -> list[Array]:
    """The gradients of several results, with zeros for those that nothing used."""
    return [asarray_like(np.zeros(y.shape, y.dtype), y) if x is None else x for x, y in zip(g, out)]


def _eigh_rule(g: Any, out: Any, a: Array, triangle: str) -> Array:
    (values, vectors), (g_values, g_vectors) = out, _filled(g, out)
    values, g_values = values[..., None, :], g_values[..., None, :]
    turned = vectors @ _over_gaps(vectors.mT @ g_vectors, values)
    lower = _onto_lower((vectors * g_values + turned) @ vectors.mT)
    return _kinked_if_repeated(lower if triangle == "L" else lower.mT, g, a, values)


eigh = Primitive(
    lambda a, triangle: tuple(np.linalg.eigh(a, triangle)),
    _eigh_rule,
    name="eigh",
    batching_rule=leading_axes_rule,
)


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@implements(np.linalg.eigh)
def _eigh(a: Array, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}.")
    return EighResult(*eigh(a, triangle=UPLO.upper()))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


def _svd_rule(g: Any, out: Any, tall: Array) -> Array:
    (u, s, v), (gu, gs, gv) = ((u, s[..., None, :], vt.mT) for u, s, vt in (out, _filled(g, out)))
    left, right = u.mT @ gu, v.mT @ gv
    turn = _over_gaps(left * s + s.mT * right, s * s)
    turn = turn + _over_gaps(left * s.mT + s * right, s * s).mT
    outside = gu - u @ left
    share = (u * gs + u @ turn + spare_unused(outside / s, outside)) @ v.mT
    return _kinked_if_repeated(share, g, tall, s)


svd = Primitive(
    lambda tall: tuple(np.linalg.svd(tall, full_matrices=False)),
    _svd_rule,
    name="svd",
    batching_rule=leading_axes_rule,
)


@implements(np.linalg.svdvals)
def _svdvals(x: Array) -> Array:
    values = svd(x if x.shape[-2] >= x.shape[-1] else x.mT)[1]
    return abs(values)  # changes no number, but gives a value of 0 the slope 0
