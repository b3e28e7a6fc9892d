"""Putting elements in order, wholly or in part."""

from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, implements
from ..arrays.precision import narrowed, widened
from ..core import Primitive
from .batching import aligned, axis_rule
from .indexing import pick, placed
from .selection import index_along, places, take_along_axis
from .shapes import Shape, along, as_shape, flat_or_along
from .singularities import kinked, needs_grad


def _tied(ascending: Array, axis: int) -> Array:
    """Whether each element after the first equals the one before it."""
    return ascending[along(axis, slice(1, None))] == ascending[along(axis, slice(-1))]


def _count_smaller(x: Array, axis: int) -> tuple[Array, ...]:
    """How many elements are smaller than each: of `x`, and of `x` sorted."""
    order = index_along(x.shape, x.argsort(axis), axis)
    is_new = np.ones(x.shape, bool)
    is_new[along(axis, slice(1, None))] = ~_tied(x[order], axis)
    both = np.empty((2, *x.shape), np.intp)
    both[1] = both[0][order] = np.maximum.accumulate(is_new * places(x.shape, axis), axis)
    return tuple(both)


def _sort_rule(g: Array, out: Array, x: Array, axis: int, **method: Any) -> Array:
    if type(g) is type(out) is np.ndarray and not np.count_nonzero(_tied(out, axis)):
        share = np.empty(x.shape, g.dtype)
        share[index_along(x.shape, x.argsort(axis), axis)] = g
        return share
    before, after = (index_along(x.shape, rank, axis) for rank in ranks(x, axis=axis))
    wide = widened(g, x.shape[axis])
    one = asarray_like(wide.dtype.type(1), x)
    totals, counts = (placed(x.shape, (part, after)) for part in (wide, one))
    sharing = pick(counts, before)
    share = narrowed(pick(totals, before) / sharing, g)  # ties share evenly
    # A constant `g` has no curvature for a tie to hide.
    return kinked(share, g, x, sharing == 1) if needs_grad(g) else share


def _batched_search(op: Primitive, batched: list[bool], a: Array, v: Array, side: str) -> Array:
    if not batched[0]:
        return op(a, v, side=side)
    a, v = aligned([a, as_array(v)[..., None]], batched)  # count what comes before; NaN sorts last
    return ((a < v) | ((v != v) & (a == a)) if side == "left" else (a <= v) | (v != v)).sum(-1)


ranks = Primitive(_count_smaller, name="ranks", batching_rule=axis_rule)
sort = Primitive(np.sort, _sort_rule, batching_rule=axis_rule)
argsort = Primitive(np.argsort, batching_rule=axis_rule)
searchsorted = Primitive(np.searchsorted, batching_rule=_batched_search)


@implements(np.sort)
def _sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis = flat_or_along(a, axis)
    return sort(a, axis=axis, kind=kind, stable=stable)


@implements(np.argsort)
def _argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a, axis = flat_or_along(a, axis)
    return argsort(a, axis=axis, kind=kind, stable=stable)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    a = as_array(a)
    return searchsorted(a if sorter is None else pick(a, sorter), as_array(v), side=side)


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Array:
    first, *others = map(as_array, keys)
    order = _argsort(first, axis, stable=True)
    for key in others:
        within = _argsort(take_along_axis(key, order, axis), axis, stable=True)
        order = take_along_axis(order, within, axis)
    return order


def _partition_rule(g: Array, out: Array, x: Array, kth: Shape, axis: int) -> Array:
    """Sorting the result gives the sorted argument, which tells where each element came from."""
    order = index_along(x.shape, out.argsort(axis), axis)
    if type(g) is type(out) is np.ndarray:
        return _sort_rule(g[order], out[order], x, axis)
    return _sort_rule(pick(g, order), pick(out, order), x, axis)


partition = Primitive(np.partition, _partition_rule, batching_rule=axis_rule)
argpartition = Primitive(np.argpartition, batching_rule=axis_rule)


def _partitioned(
    op: Primitive, a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect"
) -> Array:
    if kind != "introselect":
        raise ValueError(f"kind must be 'introselect', not {kind!r}.")
    a, axis = flat_or_along(a, axis)
    return op(a, kth=as_shape(kth), axis=axis)


implements(np.partition)(partial(_partitioned, partition))
implements(np.argpartition)(partial(_partitioned, argpartition))
