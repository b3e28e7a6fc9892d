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
from ...ops import scans, signals, sorting, windows
from ...ops.selection import places
from ...tracing import trees
from ...transforms.scanning import scan

MOST_UNROLLED = 16  # steps. So few need no loop, and can join the body of a loop around them.
MOST_COMPARISONS, MOST_TAPS = 64**2, 512  # of a sort, and of a full convolution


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


def recurrence(a: Array, b: Array) -> Array:
    a = np.concatenate([np.zeros_like(b[:1]), a])
    return _running(lambda s, a, b: a * s + b, np.zeros(b.shape[1:], np.result_type(a, b)), a, b)


def _precedes(a: Array, b: Array) -> Array:
    """`a < b`, with NaN last."""
    return (a < b) | ((b != b) & (a == a))


def _by_counting(recipe: Callable[[Array], Any]) -> Callable[..., Any]:
    """For a `recipe` that works along the first axis, by comparing each element with each."""

    def along(x: Array, axis: int, **method: Any) -> Any:
        if not x.shape or (x.shape[axis] > 4 and x.shape[axis] * x.size > MOST_COMPARISONS):
            return NotImplemented
        return trees.mapped(lambda y: np.moveaxis(y, 0, axis), recipe(np.moveaxis(x, axis, 0)))

    return along


def _goes_to(x: Array) -> Array:
    """At [i, j], whether a stable sort moves element i to place j."""
    i, other = places(x.shape, 0), x[:, None]
    place = np.where(i[:, None] < i, ~_precedes(x, other), _precedes(other, x)).sum(0)
    return place[:, None] == i


def sort(x: Array) -> Array:
    return np.take_along_axis(x, argsort(x), 0)


def argsort(x: Array) -> Array:
    return np.where(_goes_to(x), places(x.shape, 0)[:, None], 0).sum(0)


def ranks(x: Array) -> tuple[Array, ...]:
    """Each NaN is tied with no other."""
    i = places(x.shape, 0)
    smaller = (_precedes(x[:, None], x) | ((i[:, None] < i) & (x != x))).sum(0)
    return smaller, np.where(_goes_to(x), smaller[:, None], 0).sum(0)


def searchsorted(a: Array, v: Array, side: str) -> Array:
    """A binary search, which takes the same steps for all of `v`."""
    start, length = np.zeros(v.shape, int), len(a)

    def is_before(place: Array) -> Array:
        return _precedes(a[place], v) if side == "left" else ~_precedes(v, a[place])

    while half := length // 2:
        start, length = np.where(is_before(start + half), start + half, start), length - half
    return start + is_before(start)


def convolve(a: Array, v: Array, mode: str) -> Array:
    v, a = sorted([a, v], key=len)
    if (mode == "full" and len(v) > MOST_TAPS) or np.result_type(a, v).kind == "b":
        return NotImplemented
    layout, k = {"size": v.shape, "stride": (1,), "dilation": (1,)}, len(v) - 1
    middle = v[::-1] @ windows.windows(a, **layout)
    if mode == "valid" or not k:
        return middle
    # Not by padding with zeros, which would make NaN of an infinite tap.
    ends = windows.overlap_add(
        v[:, None] * np.stack([a[:k], a[-k:]])[:, None], shape=(2, 2 * k), **layout
    )
    return np.concatenate([ends[0, :k], middle, ends[1, k:]])


RECIPES: dict[Primitive, Callable[..., Any]] = {
    scans.cumsum: partial(_accumulated, np.add, -0.0),
    scans.cumprod: partial(_accumulated, np.multiply, 1),
    scans.product: product,
    scans.recurrence: recurrence,
    sorting.sort: _by_counting(sort),
    sorting.argsort: _by_counting(argsort),
    sorting.ranks: _by_counting(ranks),
    sorting.searchsorted: searchsorted,
    signals.convolve: convolve,
}
