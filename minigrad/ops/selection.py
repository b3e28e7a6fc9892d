"""Functions that pick, repeat or surround elements: indexing under other names."""

from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import Array, as_array, asarray_like, implements, in_dtype
from .checks import unsupported
from .indexing import pick, placed
from .reductions import axes_of
from .shapes import Shape, along, as_shape, broadcast_to, flat_or_along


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
    return tuple(indices if i == axis else places(shape, i) for i in range(len(shape)))


def places(shape: Shape, axis: int) -> np.ndarray:
    """Each element's position along `axis`, in a form that broadcasts to `shape`."""
    return np.arange(shape[axis]).reshape(shape[axis], *[1] * (len(shape) - axis - 1))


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
    spaced = a.reshape([size for _, n in pairs for size in (1, n)])
    copies = broadcast_to(spaced, [size for pair in pairs for size in pair])
    return copies.reshape([times * n for times, n in pairs])


@implements(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud)(lambda m: _flip(m, 0))
implements(np.fliplr)(lambda m: _flip(m, 1))


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    if k % 2 == 0:
        return _flip(m, (first, second) if k % 4 else ())
    flipped = m[along(second if k % 4 == 1 else first, slice(None, None, -1))]
    return flipped.swapaxes(first, second)


@implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    for steps, which in np.broadcast(shift, axis):
        i = normalize_axis_index(which, a.ndim)
        start = -int(steps) % max(a.shape[i], 1)
        a = np.concatenate([a[along(i, slice(start, None))], a[along(i, slice(start))]], i)
    return a


_STATISTICS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "maximum": np.max,
    "minimum": np.min,
}
_PAD_SETTINGS = {"constant": "constant_values", "linear_ramp": "end_values"}
_PAD_SETTINGS |= dict.fromkeys(_STATISTICS, "stat_length")


@implements(np.pad)
def _pad(
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    stat_length: Any = None,
) -> Any:
    given = {
        "constant_values": constant_values,
        "end_values": end_values,
        "stat_length": stat_length,
    }
    for name, setting in given.items():
        if setting is not None and name != _PAD_SETTINGS.get(mode):
            raise ValueError(f"{name} does not go with mode={mode!r}.")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(i, array.ndim): w for i, w in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(i, 0), 2) for i in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers that are not negative, not {pad_width}.")
    if mode in ("constant", "empty"):
        return _pad_with(array, widths.tolist(), constant_values)
    if mode in _PAD_SETTINGS:
        return _pad_from_edges(array, widths.tolist(), mode, given[_PAD_SETTINGS[mode]])
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise unsupported(f"numpy.pad with mode={mode!r}")
    for axis, width in enumerate(widths):
        array = take(array, np.pad(np.arange(array.shape[axis]), width, mode), axis)
    return array


def _pad_with(array: Array, widths: list[list[int]], fill: Any) -> Array:
    if fill is None or (isinstance(fill, int | float) and fill == 0):
        inside = tuple(slice(before, before + n) for (before, _), n in zip(widths, array.shape))
        shape = tuple(n + sum(width) for width, n in zip(widths, array.shape))
        return placed(shape, (array, inside))
    fill = broadcast_to(asarray_like(in_dtype(fill, array.dtype), array), (array.ndim, 2))
    for axis, width in enumerate(widths):
        before, after = (
            broadcast_to(fill[axis, side], (*array.shape[:axis], n, *array.shape[axis + 1 :]))
            for side, n in enumerate(width)
        )
        array = np.concatenate([before, array, after], axis)
    return array


def _pad_from_edges(array: Array, widths: list[list[int]], mode: str, setting: Any) -> Array:
    def margin(inward: Array, width: int, axis: int, side: int) -> Array:
        """What precedes the first axis of `inward`."""
        own = (
            setting
            if setting is None
            else np.broadcast_to(as_array(setting), (array.ndim, 2))[axis, side]
        )
        if mode == "linear_ramp":
            end = 0 if own is None else asarray_like(own, array)
            return np.linspace(end, inward[0], width, endpoint=False, dtype=array.dtype)
        found = _STATISTICS[mode](inward[:own], 0)
        found = found if array.dtype.kind in "fc" else np.rint(found)
        return broadcast_to(found.astype(array.dtype), (width, *found.shape))

    for axis, (before, after) in enumerate(widths):
        rows = np.moveaxis(array, axis, 0)
        parts = [margin(rows, before, axis, 0), rows, margin(rows[::-1], after, axis, 1)[::-1]]
        array = np.moveaxis(np.concatenate(parts), 0, axis)
    return array
