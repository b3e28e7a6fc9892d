"""Cholesky and QR factors, eigenvectors and singular values, for stacks of matrices."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, asarray_like, implements
from ..core import Primitive
from .arithmetic import detached, floats
from .batching import leading_axes_rule
from .checks import unsupported
from .constants import is_recorded, numbers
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


def mirrored(a: Array) -> Array:
    """The symmetric matrix that has the lower triangle of `a`."""
    return np.where(asarray_like(np.tri(a.shape[-1], dtype=bool), a), a, a.mT)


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


class ComplexEigenvalues(TypeError):
    """A real matrix may have them, and a `Value` holds real numbers."""


def _real_eig(a: Array) -> tuple[Array, ...]:
    values, vectors = np.linalg.eig(a)
    if values.imag.any():
        raise ComplexEigenvalues(
            "This matrix has complex eigenvalues, and minigrad computes with real numbers. "
            "If it is meant to be symmetric, use np.linalg.eigh."
        )
    return values.real, vectors.real


def _eig_rule(g: Any, out: Any, a: Array) -> Array:
    """It holds for complex results too, whose gradient is dL/dx + i dL/dy."""
    values, vectors = out[0][..., None, :], out[1]
    adjoint = vectors.conj().mT
    inner = np.where(identity_like(a), _filled(g, out)[0][..., None, :], 0)
    if g[1] is not None:
        # Each vector keeps the length 1, and its largest element stays real.
        radial = (vectors.conj() * g[1]).sum(-2, keepdims=True)
        free = g[1] - vectors * radial.real
        if vectors.dtype.kind == "c":
            rows = np.arange(a.shape[-1])[:, None] == abs(vectors).argmax(-2, keepdims=True)
            free = free - 1j * radial.imag * rows / (vectors * rows).sum(-2, keepdims=True)
        inner = inner + _over_gaps(adjoint @ free, values.conj())
    return _kinked_if_repeated(np.linalg.solve(adjoint, inner @ adjoint), g, a, values)


eig = Primitive(_real_eig, _eig_rule, name="eig", batching_rule=leading_axes_rule)


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@implements(np.linalg.eig)
def _eig(a: Array) -> Any:
    try:
        return EigResult(*eig(floats(a)))
    except ComplexEigenvalues:
        if is_recorded(a):
            raise
        return np.linalg.eig(numbers(a))


implements(np.linalg.eigvals)(lambda a: _eig(a).eigenvalues)


def _leading(basis: Array, g: Array, k: int) -> tuple[Array, Array]:
    """The first `k` columns of an orthogonal matrix, and all of its gradient moved onto those.

    One more column follows from them. Several more are an arbitrary choice, with no derivative.
    """
    if basis.shape[-1] == k:
        return basis, g
    first, rest, g_rest = basis[..., :k], basis[..., k:], g[..., k:]
    if rest.shape[-1] > 1:
        g_rest = spare_unused(g_rest * np.nan, g_rest)
    return first, g[..., :k] - rest @ (g_rest.mT @ first)


def _qr_rule(g: Any, out: Any, a: Array, mode: str) -> Array:
    (q, r), (gq, gr), k = out, _filled(g, out), min(a.shape[-2:])
    (q, gq), gr = _leading(q, gq, k), np.triu(gr[..., :k, :])
    if is_wide := a.shape[-1] > k:  # its further columns are q @ r[:, k:]
        further = q @ gr[..., k:]
        gq, gr = gq + a[..., k:] @ gr[..., k:].mT, gr[..., :k]
    r = r[..., :k, :k]
    pulled = gq + q @ mirrored(r @ gr.mT - gq.mT @ q)
    r = np.where(identity_like(r) & (r == 0), np.nan, r)  # dependent columns leave q open
    share = solve_triangular(r, pulled.mT, lower=False).mT
    return np.concatenate([share, further], -1) if is_wide else share


qr = Primitive(
    lambda a, mode: tuple(np.linalg.qr(a, mode)),
    _qr_rule,
    name="qr",
    batching_rule=leading_axes_rule,
)


class QRResult(NamedTuple):
    Q: Array
    R: Array


@implements(np.linalg.qr)
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise unsupported("numpy.linalg.qr with mode='raw'")
    return qr(a, mode="reduced")[1] if mode == "r" else QRResult(*qr(a, mode=mode))


def _svd_rule(g: Any, out: Any, a: Array, full: bool) -> Array:
    s, k = out[1][..., None, :], out[1].shape[-1]
    if g[0] is None and g[2] is None:
        share = (out[0][..., :k] * g[1][..., None, :]) @ out[2][..., :k, :]
        return _kinked_if_repeated(share, g, a, s)
    gu, gs, gvt = _filled(g, out)
    sides = [_leading(out[0], gu, k), _leading(out[2].mT, gvt.mT, k)]
    is_wide = a.shape[-1] > k
    (u, gu), (v, gv) = sides[::-1] if is_wide else sides  # of the tall one of a and a.mT
    left, right = u.mT @ gu, v.mT @ gv
    turns = _over_gaps(np.stack([left * s + s.mT * right, left * s.mT + s * right]), s * s)
    turn = turns[0] + turns[1].mT
    share = u * gs[..., None, :] + u @ turn
    if u.shape[-2] > k:
        outside = gu - u @ left
        share = share + spare_unused(outside / s, outside)
    return _kinked_if_repeated(v @ share.mT if is_wide else share @ v.mT, g, a, s)


svd = Primitive(
    lambda a, full: tuple(np.linalg.svd(a, full_matrices=full)),
    _svd_rule,
    name="svd",
    batching_rule=leading_axes_rule,
)


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@implements(np.linalg.svd)
def _svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        s, u = _eigh(a)
        order = np.argsort(abs(s))[..., ::-1]
        s, u = np.take_along_axis(s, order, -1), np.take_along_axis(u, order[..., None, :], -1)
        vt = np.where(s[..., None] < 0, -u.mT, u.mT)
    else:
        u, s, vt = svd(a, full=bool(full_matrices and compute_uv))
    s = abs(s)  # also gives a value of 0 the slope 0
    return SVDResult(u, s, vt) if compute_uv else s


implements(np.linalg.svdvals)(lambda x: _svd(x, compute_uv=False))
