"""`scipy.linalg`. Nothing is ever overwritten, which the `overwrite_` settings only allow."""

from typing import Any

import numpy as np
from scipy import linalg

from ..arrays import Array, conjugate
from ..core import Primitive
from ..ops import linalg as ops
from ..ops.arithmetic import detached, inexact
from ..ops.batching import aligned, leading_axes_rule
from ..ops.checks import bare, check, is_nowhere
from .borrowing import other_names, unless_plain

__getattr__ = other_names(linalg)


def _operand(x: Any, check_finite: bool) -> Array:
    x = inexact(x)
    if not check_finite or is_nowhere(~(ok := np.isfinite(bare(x)))):
        return x
    return check(x, ok, message="The array must not contain infs or NaNs, but holds {}.")


def _as_columns(b: Array) -> Array:
    return b.reshape(len(b), 1) if b.ndim == 1 else b


def _like(b: Array, x: Array) -> Array:
    """The solution for `_as_columns(b)`, as that for `b`."""
    return x.reshape(x.shape[:-1]) if b.ndim == 1 else x


def _square(a: Any, check_finite: bool = False) -> Array:
    a = _operand(a, check_finite)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"Expected a square matrix, or a stack of them, not shape {a.shape}.")
    return a


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    if type(a) is type(b) is np.ndarray and b.size:
        return linalg.solve_triangular(a, b, lower=lower, check_finite=False)
    return ops.solve_triangular(a, b[:, None], lower=lower)[:, 0]


def _pulled(g: Array, out: Array, a: Array, b: Array, lower: bool) -> Array:
    return _for_vector(a.T, g, lower=not lower)


def _triangle_rule(g: Array, out: Array, a: Array, b: Array, lower: bool) -> Array:
    return (np.tril if lower else np.triu)(-_pulled(g, out, a, b, lower)[:, None] * out)


def _batched_for_vector(op: Primitive, batched: list[bool], a: Array, b: Array, lower: bool) -> Any:
    return ops.solve_triangular(*aligned([a, b[..., None]], batched), lower=lower)[..., 0]


# For one matrix and one vector, LAPACK is several times as quick as substitution by halves.
_for_vector: Primitive = Primitive(
    _substitute,
    *(_triangle_rule, _pulled),
    name="solve_triangular",
    inline=True,
    batching_rule=_batched_for_vector,
)


@unless_plain
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """x with `a @ x = b`, or `a.T @ x = b` with `trans`. It reads one triangle of `a`."""
    a, b = _square(a, check_finite), _operand(b, check_finite)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if b.shape[-2:][:1] != a.shape[-1:]:
        raise ValueError(f"The shapes of a {a.shape} and b {b.shape} do not match.")
    if unit_diagonal:
        a = np.where(ops.identity_like(a), 1, a)
    if trans not in (0, "N"):
        a, lower = (a if trans in (1, "T") else conjugate(a)).mT, not lower
    if (a.ndim, b.ndim) == (2, 1):
        return _for_vector(a, b, lower=bool(lower))
    return _like(b, ops.solve_triangular(a, _as_columns(b), lower=bool(lower)))


@unless_plain
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper factor U with `U.T @ U = a`, or its transpose. It reads that triangle of `a`."""
    return np.linalg.cholesky(_square(a, check_finite), upper=not lower)


@unless_plain
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor and `lower`, for `cho_solve`."""
    return cholesky(a, lower, check_finite=check_finite), lower


@unless_plain
def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """x with `a @ x = b`, given `cho_factor(a)`."""
    c, lower = c_and_lower
    b = inexact(b)
    x = b if np.ndim(c) == 2 else _as_columns(b)
    x = solve_triangular(c, x, "N" if lower else "C", lower, check_finite=check_finite)
    x = solve_triangular(c, x, "C" if lower else "N", lower, check_finite=False)
    return x if np.ndim(c) == 2 else _like(b, x)


def _frechet(a: Array, e: Array) -> Array:
    """The derivative of expm at `a` along `e` is a corner of expm([[a, e], [0, a]])."""
    size = abs(detached(e)).sum((-2, -1), keepdims=True)
    size = np.where(size == 0, 1, size)  # a large `e` would cost `a` its accuracy
    rows = np.concatenate([a, e / size], -1), np.concatenate([np.zeros_like(a), a], -1)
    return _expm(np.concatenate(rows, -2))[..., : a.shape[-1], a.shape[-1] :] * size


_expm = Primitive(
    linalg.expm,
    lambda g, out, a: _frechet(a.mT, g),
    batching_rule=leading_axes_rule,
    forward_rule=lambda tangents, out, a: _frechet(a, tangents[0]),
)


@unless_plain
def expm(A: Any) -> Array:
    """The exponential of a matrix."""
    return _expm(_square(A))


def _sylvester_rule(g: Array, out: Array, a: Array, b: Array, q: Array) -> list[Array]:
    pulled = _sylvester(a.mT, b.mT, g)
    return [-pulled @ out.mT, -out.mT @ pulled, pulled]


def _solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    if a is not b or a.ndim != 2 or a.shape != q.shape or a.dtype != q.dtype or not a.size:
        return linalg.solve_sylvester(a, b, q)
    triangle, basis = linalg.schur(a)  # SciPy would find this twice
    (trsyl,), back = linalg.get_lapack_funcs(["trsyl"], [triangle]), basis.conj().T
    x, scale, _ = trsyl(triangle, triangle, back @ q @ basis)
    return basis @ (x / scale) @ back


_sylvester = Primitive(_solve_sylvester, joint_rule=_sylvester_rule, name="solve_sylvester")


@unless_plain
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    """x with `a @ x + x @ b = q`."""
    return _sylvester(_square(a), _square(b), inexact(q))


class ComplexRoot(ValueError):
    """Compiled code cannot change its dtypes, so it raises this where SciPy would turn complex."""


def _root(a: Array, dtype: np.dtype) -> Array:
    root = linalg.sqrtm(a)
    if np.iscomplexobj(root) and dtype.kind != "c":
        raise ComplexRoot("This matrix has no real square root. Under jit, pass A.astype(complex).")
    return root.astype(dtype, copy=False)


_sqrtm = Primitive(_root, lambda g, out, a, dtype: _sylvester(*[out.mT] * 2, g), name="sqrtm")


@unless_plain
def sqrtm(A: Any) -> Array:
    """The principal square root of a matrix. It is complex if an eigenvalue is negative."""
    A = _square(A)
    try:
        return _sqrtm(A, dtype=A.dtype)
    except ComplexRoot:
        return _sqrtm(A, dtype=np.result_type(A.dtype, 1j))


def _banded_rule(g: Array, out: Array, ab: Array, b: Array, bands: Any) -> list[Array]:
    """ab[r, j] is the matrix's element [j + r - above, j], where there is one."""
    (below, above), (count, n) = bands, ab.shape[-2:]
    r, j = np.ogrid[:count, :n]
    transposed = ab[..., count - 1 - r, np.clip(j + r - below, 0, n - 1)]
    pulled = _banded(transposed, g, bands=(above, below))
    i = j + r - above
    share = (pulled[..., np.clip(i, 0, n - 1), :] * out[..., None, :, :]).sum(-1)
    return [np.where((i >= 0) & (i < n), -share, 0), pulled]


_banded = Primitive(
    lambda ab, b, bands: linalg.solve_banded(bands, ab, b, check_finite=False),
    joint_rule=_banded_rule,
    name="solve_banded",
)


@unless_plain
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """x with `a @ x = b`, where `ab[u + i - j, j] = a[i, j]` holds the diagonals of `a`."""
    ab, b = _operand(ab, check_finite), _operand(b, check_finite)
    x = _banded(ab, _as_columns(b), bands=tuple(map(int, l_and_u)))
    return _like(b, x)
