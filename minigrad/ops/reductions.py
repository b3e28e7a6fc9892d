"""Sums, means and extremes over axes."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import Array, as_array, asarray_like, implements, in_dtype
from ..arrays.precision import long_sum
from ..core import Primitive, Rule
from .batching import axis_rule
from .checks import check
from .shapes import as_shape, broadcast
from .singularities import zeroed

Axes = tuple[int, ...]


def axes_of(x: Array, axis: Any) -> Axes:
    """NumPy's `axis` argument as a tuple of axes that are not negative."""
    if axis is None:
        return tuple(range(x.ndim))
    if type(axis) is not int:
        return normalize_axis_tuple(axis, x.ndim)
    # NumPy lets a scalar be reduced along axis 0 or -1.
    return (normalize_axis_index(axis, x.ndim or 1),)[: x.ndim]


def kept(reduced: Array, x: Array, axis: Axes) -> Array:
    """The result of reducing `x`, in a shape that broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if i in axis else n for i, n in enumerate(x.shape)])


def summed_rule(rule: Rule) -> Rule:
    """A reduction's forward rule, where `rule` scales `g` element by element.

    Transposing the rule would give the same tangent, but would not know where it has a kink.
    """

    def forward(
        tangents: Any, out: Array, x: Array, axis: Axes, keepdims: bool, **more: Any
    ) -> Any:
        return rule(tangents[0], out, x, axis, keepdims, **more).sum(axis, keepdims=keepdims)

    return forward


def reduction(name: str, function: np.ufunc, rule: Rule) -> Primitive:
    return Primitive(
        lambda x, axis, keepdims: function.reduce(x, axis, keepdims=keepdims),
        rule,
        name=name,
        linear=function is np.add,
        batching_rule=axis_rule,
    )


def _sum_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return broadcast(kept(g, x, axis), shape=x.shape)


def _extreme_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    winners = (x == kept(out, x, axis)) | np.isnan(x)
    count = long_sum(winners.astype(x.dtype), axis, keepdims=True)
    return zeroed(kept(g, x, axis) / count, ~winners)  # ties share evenly


total = reduction("sum", np.add, _sum_rule)
largest = reduction("max", np.maximum, _extreme_rule)
smallest = reduction("min", np.minimum, _extreme_rule)
# The commonest loss. As three steps, it would take a sixth of a small network's time.
mean_square = Primitive(
    lambda x: x.ravel() @ x.ravel() / x.size,
    lambda g, out, x: g * (2 / x.size) * x,
    name="mean_square",
    inline=True,
    batching_rule=lambda op, _, x: (x * x).mean(tuple(range(1, x.ndim))),
)


def only(where: Any, a: Array, neutral: Any) -> Array:
    """For NumPy's `where=`: `a`, with a `neutral` number in the places that are left out."""
    if where is True:
        return a
    return np.where(_mask(where, a), a, a.dtype.type(neutral))


def _mask(where: Any, a: Array) -> Array:
    return broadcast(asarray_like(as_array(where), a), shape=a.shape)


def count_of(where: Any, a: Array, axes: Axes, keepdims: bool) -> Array:
    """How many elements a reduction takes, in the dtype of `a`."""
    return total(_mask(where, a), axis=axes, keepdims=keepdims).astype(a.dtype)


def folded(
    op: Primitive,
    function: np.ufunc,
    /,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The sum or the product: `op` is the reduction by `function`."""
    if dtype is not None:
        a = a.astype(dtype)
    if where is not True:
        a = only(where, a, function.identity)
    out = op(a, axis=axes_of(a, axis), keepdims=keepdims)
    if initial is not None:
        out = function(out, in_dtype(initial, out.dtype))
    return out if dtype is None else out.astype(dtype)


_sum = implements(np.sum)(partial(folded, total, np.add))


@implements(np.mean)
def _mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    axes = axes_of(a, axis)
    if dtype is not None or a.dtype.kind not in "fc":
        a = a.astype(np.float64 if dtype is None else dtype)
    n = prod([a.shape[i] for i in axes]) if where is True else count_of(where, a, axes, keepdims)
    mean = total(only(where, a, 0), axis=axes, keepdims=keepdims) / n
    return mean if dtype is None else mean.astype(dtype)


def _extreme(
    op: Primitive,
    /,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    axes = axes_of(a, axis)
    if initial is None:
        if where is not True:
            raise ValueError("With where=, max and min need initial=, in case no element is left.")
        return op(a, axis=axes, keepdims=keepdims)
    initial = in_dtype(initial, a.dtype)
    if not a.size:
        return _sum(a, axes, a.dtype, keepdims=keepdims, initial=initial)
    choose, loser = (np.maximum, -np.inf) if op is largest else (np.minimum, np.inf)
    if where is not True:
        a = np.where(_mask(where, a), a, loser if a.dtype.kind == "f" else initial)
    return choose(op(a, axis=axes, keepdims=keepdims), initial)


implements(np.max, np.amax)(partial(_extreme, largest))
implements(np.min, np.amin)(partial(_extreme, smallest))


@implements(np.any)
def _any(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _sum(a != 0, axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
def _all(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _sum(a == 0, axis, keepdims=keepdims, where=where) == 0


@implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _sum(a != 0, axis, keepdims=keepdims)


def _batched_place(
    op: Primitive, batched: list[bool], x: Array, axis: Any, keepdims: bool
) -> Array:
    if axis is not None and x.ndim > 1:
        return op(x, axis=normalize_axis_index(axis, x.ndim - 1) + 1, keepdims=keepdims)
    found = op(x.reshape(len(x), prod(x.shape[1:])), axis=1, keepdims=False)
    return found.reshape(len(x), *[1] * (x.ndim - 1)) if keepdims else found


place_of_largest = Primitive(np.argmax, batching_rule=_batched_place)
place_of_smallest = Primitive(np.argmin, batching_rule=_batched_place)


@implements(np.argmax)
def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return place_of_largest(a, axis=axis, keepdims=keepdims)


@implements(np.argmin)
def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return place_of_smallest(a, axis=axis, keepdims=keepdims)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    shape, flat = as_shape(shape), as_array(indices).astype(np.intp, casting="same_kind")
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}.")
    inside = (flat >= 0) & (flat < prod(shape))
    flat = check(flat, inside, message=f"Index {{}} is out of bounds for shape {shape}.")
    steps = [prod(shape[i + 1 :] if order == "C" else shape[:i]) for i in range(len(shape))]
    return tuple(flat // step % n for step, n in zip(steps, shape))
