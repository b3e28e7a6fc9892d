"""The pseudo-inverse, and the rank and least-squares solutions that go with it."""

from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, implements, in_dtype
from ..core import Primitive
from .arithmetic import detached, doubles, inexact
from .batching import elementwise_rule
from .checks import is_traced
from .complexes import adjoint, on_gradients
from .factorizations import mirrored, svd


def _pinv_rule(g: Array, out: Array, a: Array, cutoff: Array, truncates: bool) -> Array:
    """Golub and Pereyra's, for a constant rank. No product is larger than `a`."""
    if a.shape[-2] < a.shape[-1]:
        return _pinv_rule(g.mT, out.mT, a.mT, cutoff, truncates).mT
    back = adjoint(out)
    columns, rows = adjoint(g) @ (out @ back), out @ adjoint(g)
    share = columns - a @ (out @ columns) + back @ (rows - rows @ (out @ a) - adjoint(rows))
    return share + _through_dropped(g, a, cutoff) if truncates else share


def _through_dropped(g: Array, a: Array, cutoff: Array) -> Array:
    """What the rule lacks where the singular values that were dropped are not zero."""
    u, s, vt = svd(a, full=False)
    s = s[..., None, :]
    keeps = s > cutoff * s[..., :1]
    pairs = keeps & ~keeps.mT
    large, small = np.where(pairs, s, 1), np.where(pairs, s.mT, 0)
    weight = small / (large * large * (large * large - small * small))
    own, mirror = weight * small, weight * large
    turned = adjoint(vt @ g @ u)
    return u @ ((own + own.mT) * turned + (mirror + mirror.mT) * adjoint(turned)) @ vt


pinv = Primitive(
    lambda a, cutoff, truncates: np.linalg.pinv(a, cutoff[..., 0, 0]),
    on_gradients(_pinv_rule),
    None,
    name="pinv",
    batching_rule=elementwise_rule,  # stacks broadcast
)


def _rounding(a: Array) -> float:
    """The size, relative to the largest, of a singular value that may be only a rounding error."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    if rcond is not None and rtol is not ...:
        raise ValueError("rcond and rtol mean the same. Give only one of them.")
    a, given = inexact(a), rcond if rtol is ... else rtol
    default = 1e-15 if rtol is ... else _rounding(a)
    cutoff = asarray_like(as_array(default if given is None else given)[..., None, None], a)
    return pinv(mirrored(a) if hermitian else a, cutoff, truncates=given is not None)


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("Give matrix_rank either tol or rtol, not both.")
    a = detached(inexact(A))
    if a.ndim < 2:
        return np.any(a).astype(np.intp)
    s = np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (_rounding(a) if rtol is None else rtol)
    return (s > as_array(tol)[..., None]).sum(-1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, ...]:
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq takes shapes (m, n) and (m,) or (m, k), not {a.shape} and {b.shape}."
        )
    dtype, (m, n) = np.result_type(a.dtype, b.dtype), a.shape
    a, b = doubles(a), doubles(b)  # as NumPy does
    if rcond is not None and not 0 < rcond < 1:  # LAPACK's way to ask for the machine's precision
        rcond = 2.0**-53
    inverse, s = _pinv(a, rtol=rcond), np.linalg.svdvals(a)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # adds zero, but for the digits that an inverse loses
    rank = (s > (rcond or _rounding(a)) * s[:1]).sum(dtype=np.int32)
    squares = np.atleast_1d((abs(b - a @ x) ** 2).sum(0))
    if m > n and is_traced(rank):  # no shape can depend on it
        squares = np.where(rank == n, squares, np.nan)
    elif m <= n or rank < n:
        squares = squares[:0]
    real = np.finfo(dtype).dtype
    return in_dtype(x, dtype), in_dtype(squares, real), rank, in_dtype(s, real)
