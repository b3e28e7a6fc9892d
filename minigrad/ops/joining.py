"""NumPy's other names for concatenating, and splitting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, as_array, implements
from .shapes import cut, joined


@implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Array:
    return joined([a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(as_array, tup)], 1)


implements(np.append)(lambda arr, values, axis=None: joined([arr, values], axis))


@implements(np.block)
def _block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("np.block takes nested lists, not tuples.")
        if not isinstance(item, list):
            return 0
        if len(depths := set(map(depth, item))) != 1:
            raise ValueError("The lists in np.block must be equally deep, and none may be empty.")
        return depths.pop() + 1

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else np.ndim(item)

    def built(item: Any, axis: int) -> Array:
        if axis:
            return joined([built(part, axis + 1) for part in item], axis)
        return np.expand_dims(as_array(item), tuple(range(ndim - np.ndim(item))))

    ndim = max(levels := depth(arrays), rank(arrays))
    return built(arrays, -levels)


@implements(np.array_split)
def _array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        return cut(ary, [0, *indices_or_sections, None], axis)
    if (count := int(indices_or_sections)) < 1:
        raise ValueError(f"The number of sections must be larger than 0, not {count}.")
    each, extra = divmod(ary.shape[axis], count)  # the first parts take one more
    return cut(ary, [i * each + min(i, extra) for i in range(count + 1)], axis)


@implements(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = _array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"{ary.shape[axis]} elements make no {len(parts)} equal parts. Use np.array_split."
        )
    return parts
