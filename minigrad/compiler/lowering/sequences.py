"""Running sums and products, sorting, searching and convolution, in simpler primitives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ...arrays import Array
from ...core import Primitive
from ...ops import scans
from ...transforms.scanning import scan

MOST_UNROLLED = 16  # steps. So few need no loop, and can join the body of a loop around them.


def _running(step: Callable[..., Array], first: Array, *rows: Array) -> Array:
    """Each `carry = step(carry, *row)` in turn, so that it rounds and overflows as NumPy does."""
    if len(rows[0]) <= MOST_UNROLLED:
        carries = accumulate(zip(*rows), lambda carry, row: step(carry, *row), initial=first)
        return np.stack(list(carries)[1:])
    return scan(lambda carry, row: (step(carry, *row),) * 2, first, rows)[1]


def _accumulated(function: np.ufunc, identity: float, x: Array, axis: int) -> Array:
    dtype = np.zeros(1, x.dtype).cumsum().dtype  # small integers are widened
    x = np.moveaxis(x, axis, 0)
    return np.moveaxis(_running(function, np.full(x.shape[1:], identity, dtype), x), 0, axis)


def product(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    shape = [1 if i in axis else n for i, n in enumerate(x.shape) if keepdims or i not in axis]
    factors = np.moveaxis(x, sorted(axis), range(len(axis))).reshape(-1, prod(shape))
    return _accumulated(np.multiply, 1, factors, 0)[-1].reshape(shape)


RECIPES: dict[Primitive, Callable[..., Any]] = {
    scans.cumsum: partial(_accumulated, np.add, -0.0),
    scans.cumprod: partial(_accumulated, np.multiply, 1),
    scans.product: product,
}
