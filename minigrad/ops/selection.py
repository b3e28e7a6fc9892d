"""Functions that pick, repeat or surround elements: indexing under other names."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..dispatch import implements
from ..storage import Array
from ..value import as_array
from .checks import unsupported
from .indexing import pick, scatter
from .shapes import along, broadcast_to


def flat_or_along(a: Any, axis: int | None) -> tuple[Array, int]:
    """The array and the axis to work on, where `axis=None` means the flattened array."""
    a = as_array(a)
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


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
    others = np.indices(arr.shape, sparse=True)
    return pick(arr, (*others[:axis], indices, *others[axis + 1 :]))


@implements(np.pad)
def _pad(array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(i, array.ndim): w for i, w in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(i, 0), 2) for i in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers that are not negative, not {pad_width}.")
    if mode == "constant":
        return _pad_with(array, widths.tolist(), constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise unsupported(f"numpy.pad with mode={mode!r}")
    for axis, width in enumerate(widths):
        array = take(array, np.pad(np.arange(array.shape[axis]), width, mode), axis)
    return array


def _pad_with(array: Array, widths: list[list[int]], fill: Any) -> Array:
    if type(fill) is int and fill == 0:
        inside = tuple(slice(before, before + n) for (before, _), n in zip(widths, array.shape))
        shape = tuple(n + sum(width) for width, n in zip(widths, array.shape))
        return scatter(array, keys=(inside,), shape=shape)
    fill = broadcast_to(as_array(fill).astype(array.dtype), (array.ndim, 2))
    for axis, width in enumerate(widths):
        before, after = (
            broadcast_to(fill[axis, side], (*array.shape[:axis], n, *array.shape[axis + 1 :]))
            for side, n in enumerate(width)
        )
        array = np.concatenate([before, array, after], axis)
    return array
