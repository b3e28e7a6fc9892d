"""Cholesky and QR factors, eigenvectors and singular values, for stacks of matrices."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, asarray_like, conjugate, contents, implements, is_complex
from ..core import Primitive
from .arithmetic import detached, inexact
from .batching import leading_axes_rule
from .checks import unsupported
from .complexes import adjoint, on_gradients
from .linalg import identity_like, solve_triangular
from .lineage import may_hold_zero
from .logic import spare_unused
from .singularities import kinked, needs_grad


def _lower_half(a: Array) -> Array:
    """The lower triangle with half of the diagonal, so that `a + a.mT` restores a symmetric `a`."""
    i = asarray_like(np.arange(a.shape[-1], dtype=np.finfo(a.dtype).dtype), a)
    return a * ((np.sign(i[:, None] - i) + 1) / 2)


def _onto_lower(gradient: Array) -> Array:
    """NumPy reads only the lower triangle, where each element also stands for its mirror image."""
    return _lower_half(gradient + adjoint(gradient))


def mirrored(a: Array) -> Array:
    """The symmetric or Hermitian matrix that has the lower triangle of `a`."""
    a = np.where(asarray_like(np.tri(a.shape[-1], dtype=bool), a), a, adjoint(a))
    return np.where(identity_like(a), a.real, a) if is_complex(a) else a


@on_gradients
def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    upper = adjoint(out)
    half = solve_triangular(upper, _lower_half(upper @ np.tril(g)), lower=False)
    return _onto_lower(solve_triangular(upper, adjoint(half), lower=False))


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


def _with_real_row(g: Array, vectors: Array, row: Any, turn: Array) -> Array:
    """The gradient of complex `vectors` whose phase is such that the element in `row` stays real.

    `turn` is the slope by that phase. An element of 0 fixes no phase, so then it must not matter.
    """
    chosen = asarray_like(np.arange(g.shape[-2])[:, None], g) == row
    pivot, noise = (vectors.real * chosen).sum(-2, keepdims=True), np.finfo(g.dtype).eps ** 0.5
    ratio = turn / np.where(abs(pivot) < noise, np.inf, pivot)
    matters = abs(turn) > noise * (1 + abs(g).sum(-2, keepdims=True))
    lost = turn * np.where((abs(pivot) < noise) & matters, np.nan, pivot.dtype.type(0))
    return g - 1j * (np.where(chosen, ratio, 0) + lost)


def _along(vectors: Array, g: Array) -> Array:
    """The component of each column of `g` along its vector, in the shape (..., 1, n)."""
    return (conjugate(vectors) * g).sum(-2, keepdims=True)


@on_gradients
def _eigh_rule(g: Any, out: Any, a: Array, triangle: str) -> Array:
    (values, vectors), (g_values, g_vectors) = out, _filled(g, out)
    values, g_values = values[..., None, :], g_values[..., None, :]
    if is_complex(a) and g[1] is not None:
        row = 0 if triangle == "L" else a.shape[-1] - 1  # which LAPACK leaves real
        g_vectors = _with_real_row(g_vectors, vectors, row, _along(vectors, g_vectors).imag)
    turned = vectors @ _over_gaps(adjoint(vectors) @ g_vectors, values)
    lower = _onto_lower((vectors * g_values + turned) @ adjoint(vectors))
    return _kinked_if_repeated(lower if triangle == "L" else adjoint(lower), g, a, values)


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


def _eig_forward(a: Array, always_complex: bool) -> tuple[Array, ...]:
    found = np.linalg.eig(a)
    return tuple(x.astype(np.result_type(x, 1j)) if always_complex else x for x in found)


@on_gradients
def _eig_rule(g: Any, out: Any, a: Array, always_complex: bool) -> Array:
    values, vectors = out[0][..., None, :], out[1]
    back = adjoint(vectors)
    inner = np.where(identity_like(a), _filled(g, out)[0][..., None, :], 0)
    if g[1] is not None:
        # Each vector keeps the length 1, and its largest element stays real.
        radial = _along(vectors, g[1])
        free = g[1] - vectors * radial.real
        if is_complex(vectors):
            row = np.where(vectors.imag == 0, abs(vectors), 0).argmax(-2, keepdims=True)
            free = _with_real_row(free, vectors, row, radial.imag)
        inner = inner + _over_gaps(back @ free, conjugate(values))
    return _kinked_if_repeated(np.linalg.solve(back, inner @ back), g, a, values)


eig = Primitive(_eig_forward, _eig_rule, name="eig", batching_rule=leading_axes_rule)


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@implements(np.linalg.eig)
def _eig(a: Array) -> Any:
    # NumPy may choose the dtype by the numbers, which a trace does not have.
    return EigResult(*eig(inexact(a), always_complex=contents(a) is None))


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
    elif is_complex(rest):  # no row fixes its phase
        g_rest = _with_real_row(g_rest, rest, -1, _along(rest, g_rest).imag)
    return first, g[..., :k] - rest @ (adjoint(g_rest) @ first)


@on_gradients
def _qr_rule(g: Any, out: Any, a: Array, mode: str) -> Array:
    (q, r), (gq, gr), k = out, _filled(g, out), min(a.shape[-2:])
    (q, gq), gr = _leading(q, gq, k), np.triu(gr[..., :k, :])
    if is_wide := a.shape[-1] > k:  # its further columns are q @ r[:, k:]
        further = q @ gr[..., k:]
        gq, gr = gq + a[..., k:] @ adjoint(gr[..., k:]), gr[..., :k]
    r = r[..., :k, :k]
    pulled = gq + q @ mirrored(r @ adjoint(gr) - adjoint(gq) @ q)
    r = np.where(identity_like(r) & (r == 0), np.nan, r)  # dependent columns leave q open
    share = adjoint(solve_triangular(r, adjoint(pulled), lower=False))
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


@on_gradients
def _svd_rule(g: Any, out: Any, a: Array, full: bool) -> Array:
    s, k = out[1][..., None, :], out[1].shape[-1]
    if g[0] is None and g[2] is None:
        share = (out[0][..., :k] * g[1][..., None, :]) @ out[2][..., :k, :]
        return _kinked_if_repeated(share, g, a, s)
    gu, gs, gvt = _filled(g, out)
    sides = [_leading(out[0], gu, k), _leading(adjoint(out[2]), adjoint(gvt), k)]
    is_wide = a.shape[-1] > k
    (u, gu), (v, gv) = sides[::-1] if is_wide else sides  # of the tall one of a and a.mT
    if is_complex(a):  # a pair of vectors may turn together, and `u` alone turns with `a`
        turn = _along(u, gu).imag
        gv = _with_real_row(gv, v, 0, turn + _along(v, gv).imag)
        gs = gs + 1j * spare_unused(turn / s, turn)[..., 0, :]
    left, right = adjoint(u) @ gu, adjoint(v) @ gv
    turns = _over_gaps(np.stack([left * s + s.mT * right, left * s.mT + s * right]), s * s)
    turn = turns[0] + adjoint(turns[1])
    share = u * gs[..., None, :] + u @ turn
    if u.shape[-2] > k:
        outside = gu - u @ left
        share = share + spare_unused(outside / s, outside)
    return _kinked_if_repeated(v @ adjoint(share) if is_wide else share @ adjoint(v), g, a, s)


def _svd_forward(a: Array, full: bool) -> tuple[Array, ...]:
    u, s, vt = np.linalg.svd(a, full_matrices=full)
    if is_complex(a) and a.size:
        # The shorter vectors start with a real element, as LAPACK's do unless `a` is very wide.
        k, is_wide = s.shape[-1], a.shape[-1] > a.shape[-2]
        first = u[..., 0, :] if is_wide else vt[..., :, 0].conj()
        phase = np.exp(1j * np.angle(np.where(first.real < 0, -first, first)))
        u[..., :k] /= phase[..., None, :]
        vt[..., :k, :] *= phase[..., None]
    return u, s, vt


svd = Primitive(_svd_forward, _svd_rule, name="svd", batching_rule=leading_axes_rule)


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
        vt = np.where(s[..., None] < 0, -adjoint(u), adjoint(u))
    else:
        u, s, vt = svd(a, full=bool(full_matrices and compute_uv))
    if hermitian or may_hold_zero(s):
        s = abs(s)  # also gives a value of 0 the slope 0
    return SVDResult(u, s, vt) if compute_uv else s


implements(np.linalg.svdvals)(lambda x: _svd(x, compute_uv=False))
