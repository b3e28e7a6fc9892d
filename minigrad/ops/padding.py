"""`np.pad`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, asarray_like, implements, in_dtype
from .checks import unsupported
from .indexing import placed
from .selection import take
from .shapes import along, broadcast_to

_STATISTICS: Any = {"mean": np.mean, "median": np.median, "maximum": np.max, "minimum": np.min}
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
    settings = constant_values, end_values, stat_length
    given = dict(zip(("constant_values", "end_values", "stat_length"), settings))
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
    for axis, (before, after) in enumerate(widths.tolist()):
        places = np.pad(np.arange(n := array.shape[axis]), (before, after), mode)
        first, last = (
            _taken(array, ends, axis) for ends in (places[:before], places[before + n :])
        )
        array = np.concatenate([first, array, last], axis)
    return array


def _taken(array: Array, places: np.ndarray, axis: int) -> Array:
    """By a slice if possible, which compiled code fuses with a stencil."""
    start, end = (int(places[0]), int(places[-1])) if len(places) else (0, -1)
    if places.tolist() == [*range(start, end + 1)]:
        return array[along(axis, slice(start, end + 1))]
    return take(array, places, axis)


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
    if setting is not None:
        setting = np.broadcast_to(as_array(setting), (array.ndim, 2))

    def margin(inward: Array, width: int, axis: int, side: int) -> Array:
        """What precedes the first axis of `inward`."""
        own = None if setting is None else setting[axis, side]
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
