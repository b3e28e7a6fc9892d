"""Linear algebra on small matrices, in elementwise operations and sums.

The axes of a stack go last, so that a vector's lanes hold one element of several matrices. Each
step of an elimination updates whole matrices, also the parts that will never be read again. That
is more arithmetic, but all steps have the same shapes, and so share their machine code.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...ops import factorizations, least_squares, linalg
from ...ops.checks import check
from ...transforms.scanning import scan

# LAPACK is worth the trip only for matrices of more rows, that take more updates of an element.
FEW_ROWS, FEW_UPDATES = 6, 16**3
MOST_ROWS = 32  # of a lone matrix, which is done in a loop
BLOCK, IN_CACHE = 8, 2**19  # rows of a larger triangle that are taken together, and its elements

_require = partial(check, error=np.linalg.LinAlgError)


def _stacks_last(*matrices: Array) -> list[Array]:
    """With equally many axes, and in float64: NumPy, too, computes in nothing less."""
    rank = max(a.ndim for a in matrices)
    padded = [a.astype(float)[(None,) * (rank - a.ndim)] for a in matrices]
    return [np.moveaxis(a, (-2, -1), (0, 1)) for a in padded]


def _stacks_first(a: Array) -> Array:
    return np.moveaxis(a, (0, 1), (-2, -1))


def _row_numbers(a: Array) -> np.ndarray:
    return np.arange(len(a)).reshape(-1, *[1] * (a.ndim - 2))


def _each_row(
    step: Callable[..., Any], carry: Any, n: int, loops: bool, reverse: bool = False
) -> Any:
    """The stacked results of `carry, results = step(carry, k)`, by a scan or written out."""
    if loops:
        return scan(step, carry, np.arange(n), reverse=reverse)[1]
    found: list[Any] = [None] * n
    for k in range(n)[:: -1 if reverse else 1]:
        carry, found[k] = step(carry, k)
    return [np.stack(parts) for parts in zip(*found)]


def _eliminate(a: Array, b: Array) -> list[Array]:
    """Gaussian elimination with partial pivoting, in which rows are marked instead of swapped.

    Gives the chosen rows of `a` and of `b`, and the pivots with the signs that swaps would add.
    """
    n, numbers = len(a), _row_numbers(a)
    loops = a.ndim == 2 and n > BLOCK
    if loops:  # whole vectors are quicker to update in place
        a = np.pad(a, ((0, 0), (0, -n % BLOCK)))

    def step(carry: Any, k: Any) -> Any:
        a, b, left = carry
        column, is_last = a[:, k], not loops and k == n - 1
        place = np.where(left, abs(column), -1).argmax(0)
        chosen = left if is_last else numbers == place
        if loops:
            row, right, pivot = a[place], b[place], column[place]
        else:
            row, right = (np.where(chosen[:, None], x, 0).sum(0) for x in (a, b))
            pivot = row[k]
        # To move the chosen row to the top is to swap it with each one that is left above it.
        is_odd = not is_last and (left & (numbers < place)).sum(0) & 1
        multiples = (column / np.where(pivot == 0, 1, pivot))[:, None]
        following = a - multiples * row, b - multiples * right, left & ~chosen
        return following, (row[:n], right, np.where(is_odd, -pivot, pivot))

    return _each_row(step, (a, b, np.ones((n, *a.shape[2:]), bool)), n, loops)


def _nonsingular(triangle: Array, b: Array) -> Array:
    return _require(b, np.all(np.diagonal(triangle) != 0), message="Singular matrix")


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    def step(b: Array, k: Any) -> Any:
        x = b[k] / a[k, k]
        return b - a[:, k, None] * x, (x,)

    return _each_row(step, b, len(a), len(a) > 2 * BLOCK, reverse=not lower)[0]


def _substitute_by_blocks(a: Array, b: Array, lower: bool) -> Array:
    """A few rows at a time, so that nearly all of the work is a product with those found so far."""
    (n, width), extra = b.shape, -len(b) % BLOCK
    numbers, own = np.arange((n + extra) // BLOCK), np.arange(n) // BLOCK
    places = np.arange(n + extra).reshape(-1, BLOCK, 1)
    corners = a[places % n, places.mT % n]
    corners = np.where((places < n) & (places.mT < n), corners, np.eye(BLOCK))
    # Without the corners, or an infinity there would meet the zero of an unknown.
    a = np.pad(np.where(own[:, None] > own if lower else own[:, None] < own, a, 0), (0, extra))
    b = np.pad(b, ((0, extra), (0, 0))).reshape(-1, BLOCK, width)

    def step(x: Array, row: Array) -> tuple[Array, None]:
        number, rows, corner, right = row
        found = _substitute(corner, right - rows @ x.reshape(-1, width), lower)
        return x.at[number].set(found), None

    rows = numbers, a.reshape(len(numbers), BLOCK, -1), corners, b
    return scan(step, np.zeros_like(b), rows, reverse=not lower)[0].reshape(-1, width)[:n]


def solve(a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    a, b, _ = _eliminate(*_stacks_last(a, b))
    return _stacks_first(_substitute(a, _nonsingular(a, b), lower=False))


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    is_small, (a, b) = _is_small(a), _stacks_last(a, b)
    if not (is_small or (a.ndim == 2 and max(a.size, b.size) <= IN_CACHE)):
        return NotImplemented
    b = np.broadcast_to(b, b.shape[:2] + np.broadcast_shapes(a.shape[2:], b.shape[2:]))
    substitute = _substitute if is_small else _substitute_by_blocks
    return _stacks_first(substitute(a, _nonsingular(a, b), lower))


def slogdet(a: Array) -> tuple[Array, Array]:
    (a,) = _stacks_last(a)
    _, _, signed = _eliminate(a, a[:, :1])
    sign = np.where(np.any(signed == 0, 0), 0.0, 1.0 - 2 * ((signed < 0).sum(0) & 1))
    return sign, np.where(sign == 0, -np.inf, np.log(abs(signed)).sum(0))


def det(a: Array) -> Array:
    sign, logarithm = slogdet(a)
    return sign * np.exp(logarithm)  # as in NumPy: a product of pivots could overflow on its way


def cofactors(a: Array, determinant: Array) -> Array:
    """By their definition, which holds for a singular matrix too."""
    n, i = a.shape[-1], np.arange(a.shape[-1])
    if n == 1 or (n > 4 and a.size * n**3 > 8 * FEW_UPDATES):
        return NotImplemented
    others = i[:-1] + (i[:-1] >= i[:, None])
    return det(a[..., others[:, None, :, None], others[:, None, :]]) * (-1.0) ** (i + i[:, None])


def cholesky(a: Array) -> Array:
    (a,) = _stacks_last(a)
    numbers = _row_numbers(a)

    def step(a: Array, k: Any) -> Any:
        square, root = a[k, k], np.sqrt(a[k, k])
        column = np.where(numbers > k, a[:, k] / root, np.where(numbers == k, root, 0))
        return a - column[:, None] * column, (column, square <= 0)

    columns, failed = _each_row(step, a, len(a), len(a) > 2 * BLOCK)
    lower = _stacks_first(columns).mT
    return _require(lower, ~np.any(failed), message="Matrix is not positive definite")


def qr(a: Array, mode: str) -> Any:
    """By Householder's reflections, with LAPACK's signs."""
    (m, n), (r,) = a.shape[-2:], _stacks_last(a)
    if not (1 < m <= 2 * FEW_ROWS and _is_small(a)):
        return NotImplemented
    numbers = _row_numbers(r)
    back = np.broadcast_to(numbers[:, None] == numbers, (m, m, *r.shape[2:]))  # becomes q.T
    for k in range(min(m - 1, n)):
        column = np.where(numbers >= k, r[:, k], 0)
        is_done = np.all((column == 0) | (numbers == k), 0)
        column = column / abs(column).max(0)  # so that its squares neither overflow nor vanish
        length = np.copysign(np.sqrt((column * column).sum(0)), column[k])
        normal = np.where(is_done, 0, np.where(numbers == k, column + length, column))
        step = np.where(is_done, 0, normal / (length * normal[k]))[:, None]
        r, back = (x - step * (normal[:, None] * x).sum(0) for x in (r, back))
    kept = m if mode == "complete" else min(m, n)
    return _stacks_first(back[:kept]).mT, np.triu(_stacks_first(r[:kept]))


def pinv(a: Array, cutoff: Array, truncates: bool) -> Array:
    """NumPy's own takes twice as long as the factorization of a small matrix."""
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    s = s[..., None, :]
    return vt.mT * np.where(s > cutoff * s[..., :1], 1 / s, 0) @ u.mT


def _is_small(a: Array) -> bool:
    return a.shape[-1] <= FEW_ROWS or a.shape[-1] * a.size <= FEW_UPDATES


def _if_small(recipe: Callable[..., Any]) -> Callable[..., Any]:
    def limited(a: Array, *rest: Array, **params: Any) -> Any:
        is_lone = all(x.ndim <= 2 and max(x.shape) <= MOST_ROWS for x in (a, *rest))
        return recipe(a, *rest, **params) if is_lone or _is_small(a) else NotImplemented

    return limited


RECIPES: dict[Any, Callable[..., Any]] = {
    linalg.solve: _if_small(solve),
    linalg.inv: _if_small(lambda a: solve(a, np.eye(a.shape[-1]))),
    linalg.solve_triangular: solve_triangular,
    linalg.slogdet: _if_small(slogdet),
    linalg.det: _if_small(det),
    linalg.cofactors: cofactors,
    least_squares.pinv: pinv,
    factorizations.qr: qr,
    factorizations.cholesky: _if_small(cholesky),
}
RAISING = {
    linalg.solve,
    linalg.inv,
    linalg.solve_triangular,
    factorizations.cholesky,
    least_squares.pinv,
}
