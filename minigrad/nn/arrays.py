"""The plain NumPy arrays that a module holds, such as a random basis, in its `state_dict()`.

Unlike parameters they come and go: `forward` may keep one, or a method may measure one from data.
So their names bear a mark, and a state need not have the same ones as the model that loads it.
"""

from collections.abc import Mapping
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from ..core import Value
from .members import Member, is_numbers, replace

MARK = ":array"


def arrays_of(held: list[Member]) -> dict[str, np.ndarray]:
    """A copy of each array among these members."""
    return {m.path + MARK: np.array(m.item, order="C") for m in held if _is_saved(m.item)}


def put_arrays(held: list[Member], arrays: Mapping[str, np.ndarray]) -> None:
    """Put copies in the places of these names. An old array may be shared, so it is not written."""
    places = {member.path: member for member in held}
    for name, array in arrays.items():
        path = name.removesuffix(MARK)
        above, _, key = path.rpartition(".")
        if (place := places.get(path)) is None:
            if above in places and _has_room(places[above].item, key):
                replace(places[above], key, array.copy()[()])
        elif _is_series(old := place.item):
            if old.shape == array.shape and not np.array_equal(array, old, equal_nan=True):
                new = type(old)(array.copy(), index=old.index, name=old.name)
                replace(place.holder, place.key, new)
        elif is_numbers(old):
            floats = old.dtype.kind == array.dtype.kind == "f"
            new = array.astype(old.dtype if floats else array.dtype)
            if not np.array_equal(new, old, equal_nan=True):
                replace(place.holder, place.key, new[()] if isinstance(old, np.generic) else new)


def _is_saved(item: Any) -> bool:
    return is_numbers(item) or _is_series(item)


def _is_series(item: Any) -> bool:
    """Whether it is a pandas series of numbers, such as `frame.mean()`."""
    dtype = getattr(item, "dtype", None) if hasattr(type(item), "iloc") else None
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _has_room(holder: Any, key: str) -> bool:
    """Whether this place is empty, or holds a stand-in for an array that is yet to be measured."""
    if isinstance(holder, dict):
        return key.isidentifier() and isinstance(holder.get(key), Real | None)
    is_open = hasattr(holder, "__dict__") and not isinstance(holder, type | ModuleType | Value)
    return is_open and key.isidentifier() and isinstance(getattr(holder, key, None), Real | None)
