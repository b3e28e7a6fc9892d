"""Functions that pick, repeat, drop or insert elements: indexing under other names."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import Array, as_array, as_operand, asarray_like, implements, in_dtype
from ..core import Primitive
from .batching import axis_rule
from .checks import check, concrete
from .indexing import pick
from .shapes import (
    Shape,
    along,
    as_shape,
    broadcast_arrays,
    broadcast_to,
    flat_or_along,
    joined,
    reshaped,
)


@implements(np.take)
def take(a: Array, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = flat_or_along(a, axis)
    indices = as_array(indices)
    if indices.dtype == bool or not indices.size:  # NumPy takes True as 1, not as a mask
        indices = indices.astype(np.intp)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    return pick(a, along(axis, indices))


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = flat_or_along(arr, axis)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must hold integers, not {indices.dtype}.")
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices must have {arr.ndim} axes like the array, not {indices.ndim}.")
    return pick(arr, index_along(arr.shape, indices, axis))


def index_along(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that uses `indices` on one axis and keeps each element's place on the others."""
    return tuple([indices if i == axis else places(shape, i) for i in range(len(shape))])


def places(shape: Shape, axis: int) -> np.ndarray:
    """Each element's position along `axis`, in a form that broadcasts to `shape`."""
    return np.arange(shape[axis]).reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def merged(x: Array, axes: Shape) -> Array:
    """`x` with these axes merged into one, which comes first."""
    moved = np.moveaxis(x, axes, range(len(axes)))
    return reshaped(moved, (prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))


@implements(np.repeat)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = flat_or_along(a, axis)
    if np.ndim(repeats):
        counts = as_array(repeats).tolist()
        return take(a, np.arange(a.shape[axis]).repeat(counts), axis)
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = broadcast_to(a.reshape(*before, n, 1, *after), (*before, n, repeats, *after))
    return copies.reshape((*before, n * repeats, *after))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Array:
    a, reps = as_array(A), as_shape(reps)
    pairs = list(zip_longest(reps[::-1], a.shape[::-1], fillvalue=1))[::-1]
    spaced = a if len(pairs) == 1 else a.reshape([size for _, n in pairs for size in (1, n)])
    copies = broadcast_to(spaced, [size for pair in pairs for size in pair])
    return copies.reshape([times * n for times, n in pairs])


implements(np.flipud)(lambda m: np.flip(m, 0))
implements(np.fliplr)(lambda m: np.flip(m, 1))


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    if k % 2 == 0:
        return np.flip(m, (first, second) if k % 4 else ())
    return np.flip(m, second if k % 4 == 1 else first).swapaxes(first, second)


def _rolled(x: Array, steps: int, axis: int) -> Array:
    start = -steps % max(x.shape[axis], 1)
    return np.concatenate([x[along(axis, slice(start, None))], x[along(axis, slice(start))]], axis)


roll: Primitive = Primitive(
    _rolled,
    lambda g, out, x, steps, axis: roll(g, steps=-steps, axis=axis),
    name="roll",
    linear=True,
    inline=True,
    batching_rule=axis_rule,
)


@implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshaped(_roll(reshaped(a, (a.size,)), shift, 0), a.shape)
    for steps, which in np.broadcast(shift, axis):
        a = roll(a, steps=int(steps), axis=normalize_axis_index(which, a.ndim))
    return a


# Where elements only move, NumPy's own function moves their positions, and `take` follows.


def _plain_index(index: Any) -> Any:
    is_ready = isinstance(index, slice | int) or (isinstance(index, list | tuple) and not index)
    return index if is_ready else concrete(index)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_along(arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), _plain_index(obj)), axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_along(arr, axis)
    values = asarray_like(in_dtype(values, arr.dtype), arr)
    old, new = np.split(np.arange(arr.size + values.size), [arr.size])
    places = np.insert(old.reshape(arr.shape), _plain_index(obj), new.reshape(values.shape), axis)
    return take(joined([arr, values], None), places)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    a, axis = flat_or_along(a, axis)
    return take(a, np.compress(concrete(condition), np.arange(a.shape[axis])), axis)


implements(np.extract)(lambda condition, arr: _compress(as_array(condition).ravel(), arr))


@implements(np.trim_zeros)
def _trim_zeros(filt: Array, trim: Any = "fb", **axis: Any) -> Array:
    positions = np.arange(1, filt.size + 1).reshape(filt.shape)
    marks = np.trim_zeros(np.where(concrete(filt), positions, 0), trim, **axis)
    if not marks.any():
        return filt[tuple(map(slice, marks.shape))]
    corner = np.argwhere(positions == marks.max())[0] - np.argwhere(marks == marks.max())[0]
    return filt[tuple(map(slice, corner, corner + marks.shape))]


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = as_shape(new_shape)
    if not a.size:
        return np.zeros_like(a, shape=shape)
    return take(a, np.resize(np.arange(a.size), shape))


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one condition or more, and one choice for each.")
    for condition, choice in list(zip(condlist, choicelist))[::-1]:
        if as_array(condition).dtype != bool:
            raise TypeError("The conditions of select must be boolean. Write x != 0.")
        default = np.where(condition, choice, default)
    return default


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    choices = list(map(as_operand, choices))
    dtype = np.result_type(*choices)
    a, *choices = broadcast_arrays(a, *[as_array(choice).astype(dtype) for choice in choices])
    a, n = a.astype(np.intp, casting="safe"), len(choices)
    if mode == "raise":
        a = check(a, (a >= 0) & (a < n), message=f"There is no choice {{}} among {n}.")
    which = take(asarray_like(np.arange(n), a), a, mode=mode)
    return take_along_axis(np.stack(choices), which[None], 0)[0]
