"""Cholesky factors, eigenvectors and singular values, for stacks of matrices.

A primitive has one result, so the parts of a factorization are stacked as rows of one array.
"""

from typing import Any, NamedTuple

import numpy as np

from ..devices import beside
from ..dispatch import implements
from ..storage import Array
from ..value import Primitive
from .arithmetic import detached
from .kinks import kinked, needs_grad
from .linalg import identity_like, inv
from .logic import spare_unused


def _lower_half(a: Array) -> Array:
    """The lower triangle with half of the diagonal, so that `a + a.mT` restores a symmetric `a`."""
    i = beside(np.arange(a.shape[-1], dtype=a.dtype), a)
    return a * ((np.sign(i[:, None] - i) + 1) / 2)


def _onto_lower(gradient: Array) -> Array:
    """NumPy reads only the lower triangle, where each element also stands for its mirror image."""
    return _lower_half(gradient + gradient.mT)


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    inverse = inv(out)
    return _onto_lower(inverse.mT @ _lower_half(out.mT @ np.tril(g)) @ inverse)


cholesky = Primitive(np.linalg.cholesky, _cholesky_rule)


@implements(np.linalg.cholesky)
def _cholesky(a: Array, *, upper: bool = False) -> Array:
    return cholesky(a.mT).mT if upper else cholesky(a)


def _are_equal(values: Array) -> Array:
    """Which pairs of `values`, of shape (..., 1, n), are equal up to rounding."""
    values = detached(values)
    noise = 4 * np.finfo(values.dtype).eps * abs(values).sum(-1, keepdims=True)
    return abs(values - values.mT) <= noise


def _kinked_if_repeated(share: Array, g: Array, a: Array, values: Array) -> Array:
    """Equal values have a kink, as in `sort`. With a constant `g`, `_over_gaps` finds it."""
    if not (needs_grad(g) and needs_grad(a)):
        return share
    return kinked(share, g, a, _are_equal(values).sum((-2, -1), keepdims=True) == values.shape[-1])


def _over_gaps(overlap: Array, values: Array) -> Array:
    """overlap[i, j] / (values[j] - values[i]) off the diagonal, for `values` of shape (..., 1, n).

    Vectors whose values are equal, up to rounding, have no derivative. Those unused need none.
    """
    gaps = values - values.mT
    gaps = np.where(identity_like(gaps), np.inf, np.where(_are_equal(values), np.nan, gaps))
    return spare_unused(overlap / gaps, overlap)


def _eigh_forward(a: Array, triangle: Any) -> Array:
    values, vectors = np.linalg.eigh(a, triangle)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_rule(g: Array, out: Array, a: Array, triangle: str) -> Array:
    values, vectors = out[..., :1, :], out[..., 1:, :]
    turned = vectors @ _over_gaps(vectors.mT @ g[..., 1:, :], values)
    lower = _onto_lower((vectors * g[..., :1, :] + turned) @ vectors.mT)
    return _kinked_if_repeated(lower if triangle == "L" else lower.mT, g, a, values)


eigh = Primitive(_eigh_forward, _eigh_rule, name="eigh")


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@implements(np.linalg.eigh)
def _eigh(a: Array, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}.")
    both = eigh(a, triangle=UPLO.upper())
    return EighResult(both[..., 0, :], both[..., 1:, :])


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


def _svd_forward(tall: Array) -> Array:
    u, s, vt = np.linalg.svd(tall, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vt.mT], -2)


def _svd_rule(g: Array, out: Array, tall: Array) -> Array:
    (s, u, v), (gs, gu, gv) = (np.split(x, [1, 1 + tall.shape[-2]], -2) for x in (out, g))
    left, right = u.mT @ gu, v.mT @ gv
    turn = _over_gaps(left * s + s.mT * right, s * s)
    turn = turn + _over_gaps(left * s.mT + s * right, s * s).mT
    outside = gu - u @ left
    share = (u * gs + u @ turn + spare_unused(outside / s, outside)) @ v.mT
    return _kinked_if_repeated(share, g, tall, s)


svd = Primitive(_svd_forward, _svd_rule, name="svd")


@implements(np.linalg.svdvals)
def _svdvals(x: Array) -> Array:
    values = svd(x if x.shape[-2] >= x.shape[-1] else x.mT)[..., 0, :]
    return abs(values)  # changes no number, but gives a value of 0 the slope 0
