"""Rearranging elements: new shapes, new orders of axes, joining."""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import FUNCTIONS, Array, ArrayLike, as_array, implements, in_dtype
from ..core import Primitive, unchanged
from .batching import axis_rule, with_rank
from .checks import unsupported
from .views import Aliased, Reshaping, Selection, is_contiguous

Shape = tuple[int, ...]
NO_BYTES = np.dtype([])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis, which is not negative."""
    return (slice(None),) * axis + (index,)


def flat_or_along(a: Any, axis: int | None) -> tuple[Array, int]:
    """The array and the axis to work on, where `axis=None` means the flattened array."""
    a = as_array(a)
    if axis is None or not a.ndim:
        a = flattened(a)
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def reshaped(x: Array, shape: Shape) -> Array:
    """`x` in this shape, with no step added to the graph if it has it already. () is a scalar."""
    if x.shape == shape:
        return x
    return reshape(x, shape=shape) if isinstance(x, ArrayLike) else x.reshape(shape)


def flattened(a: Any, *more: int) -> Array:
    """The elements of `a` along one axis, which `more` axes of size 1 may follow."""
    a = as_array(a)
    return reshaped(a, (a.size, *more))


def transposed(x: Array, axes: Shape) -> Array:
    """`x` with its axes in this order, with no step added to the graph if they are already."""
    return x if axes == tuple(range(len(axes))) else transpose(x, axes=axes)


def cut(x: Array, ends: Iterable[Any], axis: int) -> list[Array]:
    """The parts of `x` from each of these positions to the next."""
    return [x[along(axis, slice(start, stop))] for start, stop in pairwise(ends)]


def as_shape(sizes: Any) -> Shape:
    if type(sizes) is int or not (type(sizes) is tuple or np.iterable(sizes)):
        return (operator.index(sizes),)
    return tuple(map(operator.index, sizes))


def _broadcast(x: Array, shape: Shape) -> Array:
    if prod(shape) > 4096 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)
    out[...] = x  # for a small result, this is several times as fast as making a view
    return out


def _batched_reshape(op: Primitive, batched: list[bool], x: Array, shape: Shape) -> Array:
    if -1 in shape:  # which an empty batch would leave open
        shape = np.empty(x.shape[1:], NO_BYTES).reshape(shape).shape
    return op(x, shape=(len(x), *shape))


reshape = Reshaping(
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    name="reshape",
    linear=True,
    batching_rule=_batched_reshape,
    put=lambda x, part, shape: part.reshape(x.shape),
)
transpose = Selection(
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose([axes.index(i) for i in range(len(axes))]),
    name="transpose",
    linear=True,
    batching_rule=lambda op, _, x, axes: op(x, axes=(0, *[i + 1 for i in axes])),
    put=lambda x, part, axes: part.transpose([axes.index(i) for i in range(len(axes))]),
)
broadcast = Selection(
    _broadcast,
    unchanged,  # the backward pass itself undoes broadcasting
    name="broadcast_to",
    linear=True,
    batching_rule=lambda op, _, x, shape: op(with_rank(x, len(shape)), shape=(len(x), *shape)),
)


def _concatenate_rule(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    return cut(g, accumulate((part.shape[axis] for part in parts), initial=0), axis)


concatenate = Primitive(
    lambda *parts, axis: np.concatenate(parts, axis),
    joint_rule=_concatenate_rule,
    name="concatenate",
    linear=True,
    batching_rule=axis_rule,
)
stack = Primitive(
    lambda *parts, axis: np.stack(parts, axis),
    joint_rule=lambda g, out, *parts, axis: [g[along(axis, i)] for i in range(len(parts))],
    name="stack",
    linear=True,
    batching_rule=axis_rule,
)

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(np.empty(a.shape, NO_BYTES), axis))
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
implements(np.copy)(lambda a, order="K", subok=False: a.copy(order))


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> np.dtype:
    dtypes = (as_array(a).dtype if isinstance(a, ArrayLike) else a for a in arrays_and_dtypes)
    return np.result_type(*dtypes)


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return reshape(a.T, shape=as_shape(shape)[::-1]).T
    if order != "C":
        raise unsupported(f"numpy.reshape or numpy.ravel with order={order!r}")
    return reshape(a, shape=as_shape(shape) or Aliased())


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    flat = _reshape(a, a.size, order)
    if isinstance(a, ArrayLike) and a.origin and not is_contiguous(flat):
        return flat.copy()  # unlike reshape, ravel never gives a view with gaps
    return flat


@implements("copy")
def _copy(a: Array, order: str | None) -> Array:
    """The order decides only which reshapes of the copy are views."""
    if a.ndim > 1 and order == "F":
        return FUNCTIONS[np.positive](_copy(a.T, "C").T)
    if a.ndim > 1 and order == "C" and not is_contiguous(a):
        a = a.reshape(a.size).reshape(a.shape)
    return FUNCTIONS[np.positive](a)


@implements(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    axes = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=tuple(axes))


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes=tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@lru_cache(maxsize=256)
def _order_after_move(ndim: int, source: Shape, destination: Shape) -> Shape:
    # NumPy works it out for us, on an empty array whose sizes name its axes.
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return transposed(a, _order_after_move(a.ndim, as_shape(source), as_shape(destination)))


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return transposed(a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


def _shaped_by(function: Any, a: Array, *args: Any) -> Array:
    """`a` in the shape that NumPy's function gives to a stand-in which takes no memory."""
    return reshaped(a, function(np.empty(a.shape, NO_BYTES), *args).shape or Aliased())


def _for_each(function: Any, *arrays: Any) -> Any:
    results = tuple(
        _shaped_by(function, a if isinstance(a, ArrayLike) else as_array(a)) for a in arrays
    )
    return results[0] if len(results) == 1 else results


implements(np.expand_dims)(lambda a, axis: _shaped_by(np.expand_dims, a, axis))
implements(np.squeeze)(lambda a, axis=None: _shaped_by(np.squeeze, a, axis))
implements(np.atleast_1d)(lambda *arys: _for_each(np.atleast_1d, *arys))
implements(np.atleast_2d)(lambda *arys: _for_each(np.atleast_2d, *arys))
implements(np.atleast_3d)(lambda *arys: _for_each(np.atleast_3d, *arys))


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    return broadcast(array, shape=as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast(a, shape=shape) for a in arrays)


def converted(arrays: Iterable[Any], dtype: Any, casting: str) -> list[Array]:
    """The arguments of a function that takes `dtype=` and `casting=`."""
    parts = [as_array(part) for part in arrays]
    if dtype is None and casting not in ("no", "equiv"):  # any other allows promotion
        if len({part.dtype.kind for part in parts}) > 1:  # forward mode takes integers for indices
            dtype = np.result_type(*[part.dtype for part in parts])
            return [in_dtype(part, dtype) for part in parts]
        return parts
    dtype = np.result_type(*parts) if dtype is None else dtype
    return [part.astype(dtype, casting=casting) for part in parts]


@implements(np.concatenate)
def joined(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    parts = converted(arrays, dtype, casting)
    if axis is None:
        return concatenate(*(part.ravel() for part in parts), axis=0)
    return concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))


@implements(np.stack)
def _stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    parts = converted(arrays, dtype, casting)
    return stack(*parts, axis=normalize_axis_index(axis, parts[0].ndim + 1))
