"""Running sums and products, differences, and the product, whose rule is made of them.

No rule here divides by an element that may be zero, so each is exact to any order.
"""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, asarray_like, implements
from ..arrays.precision import narrowed, widened
from ..core import Primitive
from .batching import axis_rule, first_axis_rule
from .indexing import placed
from .reductions import Axes, folded, kept, reduction
from .selection import merged
from .shapes import along, broadcast_to, concatenate, flat_or_along, joined


def _products_before(x: Array) -> Array:
    """Along the first axis, the product of the elements that come before each one."""
    return concatenate(
        asarray_like(np.ones(x[:1].shape, x.dtype), x), cumprod(x[:-1], axis=0), axis=0
    )


def products_of_others(x: Array) -> Array:
    """Along the first axis, the product of all elements but each one."""
    return _products_before(x) * _products_before(x[::-1])[::-1]


def _recurrence(a: Array, b: Array) -> Array:
    """s[i] = a[i - 1] * s[i - 1] + b[i]. Taking two steps at a time halves the problem."""
    if len(b) < 2:
        return b
    odd = _recurrence(a[1:-1:2] * a[2::2], a[::2] * b[:-1:2] + b[1::2])
    even = a[1::2] * odd[: (len(b) - 1) // 2] + b[2::2]
    return placed(b.shape, (b[0], 0), (odd, slice(1, None, 2)), (even, slice(2, None, 2)))


def _recurrence_rule(g: Array, out: Array, a: Array, b: Array) -> list[Array]:
    later = recurrence(a[::-1], g[::-1])[::-1]
    return [later[1:] * out[:-1], later]


# A primitive, because compiled code does better to take one step at a time.
recurrence = Primitive(
    _recurrence, joint_rule=_recurrence_rule, name="recurrence", batching_rule=first_axis_rule
)


def _cumsum_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    backwards = widened(np.flip(g, axis), g.shape[axis])
    return narrowed(np.flip(np.cumsum(backwards, axis), axis), g)


def _cumprod_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    g, out, x = (part.swapaxes(0, axis) for part in (g, out, x))
    later = recurrence(x[:0:-1], g[::-1])[::-1]
    return concatenate(later[:1], out[:-1] * later[1:], axis=0).swapaxes(0, axis)


def _prod_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    # Where only the numbers are wanted, and no zero or overflow is in the way, dividing is quicker.
    if type(x) is np.ndarray and (np.isfinite(out) & (abs(out) >= np.finfo(x.dtype).tiny)).all():
        return kept(g, x, axis) * (kept(out, x, axis) / x)
    moved = np.moveaxis(x, axis, range(len(axis)))
    others = products_of_others(merged(moved, tuple(range(len(axis))))).reshape(moved.shape)
    return kept(g, x, axis) * np.moveaxis(others, range(len(axis)), axis)


cumsum = Primitive(
    lambda x, axis: x.cumsum(axis),
    _cumsum_rule,
    name="cumsum",
    linear=True,
    batching_rule=axis_rule,
)
cumprod = Primitive(
    lambda x, axis: x.cumprod(axis), _cumprod_rule, name="cumprod", batching_rule=axis_rule
)
product = reduction("prod", np.multiply, _prod_rule)


def _scan(op: Primitive, /, a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    if dtype is not None:
        return _scan(op, a.astype(dtype), axis).astype(dtype)
    a, axis = flat_or_along(a, axis)
    return op(a, axis=axis)


implements(np.cumsum)(partial(_scan, cumsum))
implements(np.cumprod)(partial(_scan, cumprod))
implements(np.prod)(partial(folded, product, np.multiply))


def _differences(x: Array, axis: int) -> Array:
    later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
    return later != earlier if x.dtype == bool else later - earlier


def _differences_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    first, last = g[along(axis, slice(1))], g[along(axis, slice(-1, None))]
    inner = g[along(axis, slice(-1))] - g[along(axis, slice(1, None))]
    return np.concatenate([-first, inner, last], axis)


differences = Primitive(
    _differences, _differences_rule, name="diff", linear=True, inline=True, batching_rule=axis_rule
)


def _cumulative(
    op: Primitive, x: Array, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError(f"An array of {x.ndim} axes needs axis=.")
    out = _scan(op, x, axis, dtype)
    if not include_initial:
        return out
    widths = [(int(i == (axis or 0) % out.ndim), 0) for i in range(out.ndim)]
    return np.pad(out, widths, constant_values=int(op is cumprod))


if hasattr(np, "cumulative_sum"):  # new in NumPy 2.1
    implements(np.cumulative_sum)(partial(_cumulative, cumsum))
    implements(np.cumulative_prod)(partial(_cumulative, cumprod))


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if operator.index(n) < 0:
        raise ValueError(f"The order n of a difference cannot be negative, but is {n}.")
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        a = joined([p if p.ndim else broadcast_to(asarray_like(p, a), edge) for p in parts], axis)
    for _ in range(n):
        a = differences(a, axis=axis) if a.shape[axis] > 1 else _differences(a, axis)
    return a


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = _diff(as_array(ary).ravel())
    parts = [asarray_like(as_array(p), steps) for p in (to_begin, steps, to_end) if p is not None]
    return joined(parts, None, dtype=steps.dtype)
