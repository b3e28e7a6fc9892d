"""Linear algebra on small matrices, in elementwise operations and sums.

The axes of a stack go last, so that a vector's lanes hold one element of several matrices. Each
step of an elimination updates whole matrices, also the parts that will never be read again. That
is more arithmetic, but all steps have the same shapes, and so share their machine code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...ops import factorizations, linalg
from ...ops.checks import check
from ...transforms.scanning import scan

# LAPACK is worth the trip only for matrices of more rows, that take more updates of an element.
FEW_ROWS, FEW_UPDATES = 6, 16**3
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


def _chosen_row(a: Array, chosen: Array) -> Array:
    return np.where(chosen[:, None], a, 0).sum(0)


def _eliminate(a: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Gaussian elimination with partial pivoting, in which rows are marked instead of swapped.

    Each step gives masks of the rows left and of the one chosen, that row, and the multiples of it
    that the others lose.
    """
    numbers, left = _row_numbers(a), np.ones(a.shape[1:], bool)
    for k in range(len(a)):
        is_last = k == len(a) - 1
        chosen = left if is_last else numbers == np.where(left, abs(a[:, k]), -1).argmax(0)
        row = _chosen_row(a, chosen)
        multiples = a[:, k] / np.where(row[k] == 0, 1, row[k])
        yield left, chosen, row, multiples
        a, left = a - multiples[:, None] * row, left & ~chosen


def _nonsingular(triangle: Array, b: Array) -> Array:
    return _require(b, np.all(np.diagonal(triangle) != 0), message="Singular matrix")


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    x = {}
    for k in range(len(a))[:: 1 if lower else -1]:
        x[k] = b[k] / a[k, k]
        b = b - a[:, k, None] * x[k]
    return np.stack([x[k] for k in sorted(x)])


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
    (a, b), upper, right = _stacks_last(a, b), [], []
    for _, chosen, row, multiples in _eliminate(a):
        upper.append(row)
        right.append(_chosen_row(b, chosen))
        b = b - multiples[:, None] * right[-1]
    a, b = np.stack(upper), np.stack(right)
    return _stacks_first(_substitute(a, _nonsingular(a, b), lower=False))


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    is_small, (a, b) = _is_small(a), _stacks_last(a, b)
    if not (is_small or (a.ndim == 2 and max(a.size, b.size) <= IN_CACHE)):
        return NotImplemented
    b = np.broadcast_to(b, b.shape[:2] + np.broadcast_shapes(a.shape[2:], b.shape[2:]))
    substitute = _substitute if is_small else _substitute_by_blocks
    return _stacks_first(substitute(a, _nonsingular(a, b), lower))


def slogdet(a: Array) -> tuple[Array, Array]:
    (a,), pivots = _stacks_last(a), []
    for k, (left, chosen, row, _) in enumerate(_eliminate(a)):
        # To move the chosen row to the top is to swap it with each one that is left above it.
        swaps = (left & (_row_numbers(a) < (chosen * _row_numbers(a)).sum(0))).sum(0)
        pivots.append(np.where(swaps & 1, -row[k], row[k]))
    signed = np.stack(pivots)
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
    (a,), columns = _stacks_last(a), []
    numbers, failed = _row_numbers(a), False
    for k in range(len(a)):
        root, failed = np.sqrt(a[k, k]), failed | (a[k, k] <= 0)
        columns.append(np.where(numbers > k, a[:, k] / root, np.where(numbers == k, root, 0)))
        a = a - columns[k][:, None] * columns[k]
    lower = _stacks_first(np.stack(columns, 1))
    return _require(lower, ~np.any(failed), message="Matrix is not positive definite")


def qr(a: Array, mode: str) -> Any:
    """By Householder's reflections, with LAPACK's signs."""
    (m, n), (r,) = a.shape[-2:], _stacks_last(a)
    if not 1 < m <= 2 * FEW_ROWS:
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


def _is_small(a: Array) -> bool:
    return a.shape[-1] <= FEW_ROWS or a.shape[-1] * a.size <= FEW_UPDATES


def _if_small(recipe: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *rest, **params: recipe(a, *rest, **params) if _is_small(a) else NotImplemented


RECIPES: dict[Any, Callable[..., Any]] = {
    linalg.solve: _if_small(solve),
    linalg.inv: _if_small(lambda a: solve(a, np.eye(a.shape[-1]))),
    linalg.solve_triangular: solve_triangular,
    linalg.slogdet: _if_small(slogdet),
    linalg.det: _if_small(det),
    linalg.cofactors: cofactors,
    factorizations.qr: _if_small(qr),
    factorizations.cholesky: _if_small(cholesky),
}
RAISING = {linalg.solve, linalg.inv, linalg.solve_triangular, factorizations.cholesky}
