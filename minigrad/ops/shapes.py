"""Rearranging elements: new shapes, new orders of axes, joining."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..dispatch import implements
from ..storage import Array
from ..value import Primitive, as_array

Shape = tuple[int, ...]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one axis, which is not negative."""
    return (slice(None),) * axis + (index,)


def _as_tuple(sizes: Any) -> Shape:
    return tuple(map(int, sizes)) if np.iterable(sizes) else (int(sizes),)


def _broadcast(x: Array, shape: Shape) -> Array:
    out = np.empty(shape, x.dtype)
    if out.size > 4096 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out[...] = x  # for a small result, this is several times as fast as making a view
    return out


reshape = Primitive(
    lambda x, shape: x.reshape(shape), lambda g, out, x, shape: g.reshape(x.shape), name="reshape"
)
transpose = Primitive(
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose([axes.index(i) for i in range(len(axes))]),
    name="transpose",
)
# The backward pass itself undoes broadcasting.
broadcast = Primitive(_broadcast, lambda g, out, x, shape: g, name="broadcast_to")


def _concatenate_rule(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    ends = accumulate((part.shape[axis] for part in parts), initial=0)
    return [g[along(axis, slice(start, stop))] for start, stop in pairwise(ends)]


concatenate = Primitive(
    lambda *parts, axis: np.concatenate(parts, axis),
    joint_rule=_concatenate_rule,
    name="concatenate",
)
stack = Primitive(
    lambda *parts, axis: np.stack(parts, axis),
    joint_rule=lambda g, out, *parts, axis: [g[along(axis, i)] for i in range(len(parts))],
    name="stack",
)

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return reshape(a.T, shape=_as_tuple(shape)[::-1]).T
    if order != "C":
        raise TypeError(f"minigrad supports order='C' and order='F', not order={order!r}.")
    return reshape(a, shape=_as_tuple(shape))


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    return _reshape(a, a.size, order)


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


@implements(np.matrix_transpose)
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    # NumPy works out the order for us, on an empty array whose sizes name its axes.
    return transpose(a, axes=np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@implements(np.expand_dims)
def _expand_dims(a: Array, axis: Any) -> Array:
    return reshape(a, shape=np.expand_dims(np.broadcast_to(0, a.shape), axis).shape)


@implements(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    return reshape(a, shape=np.broadcast_to(0, a.shape).squeeze(axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    return broadcast(array, shape=_as_tuple(shape))


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        return concatenate(*(part.ravel() for part in parts), axis=0)
    return concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    parts = [as_array(part) for part in arrays]
    return stack(*parts, axis=normalize_axis_index(axis, parts[0].ndim + 1))
