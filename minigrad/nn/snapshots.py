"""The `state_dict()` of a model or an optimizer: named `Value`s to plain arrays, and back.

A module's own plain arrays, such as a random basis, are saved too. Unlike parameters they come and
go: `forward` may keep one, or a method may measure one from data. So their names bear a mark, and a
state need not have the same ones as the model that loads it.
"""

from collections.abc import Mapping
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import moved
from ..core import DATA, Value, read, shaped_like, write
from .draws import drawn_numbers
from .members import Member, is_numbers, replace

MARK = ":array"


def snapshot(values: Mapping[str, Value]) -> dict[str, np.ndarray]:
    """A C-contiguous copy of each value's numbers, on the CPU."""
    return {name: np.array(moved(read(v), "cpu"), order="C") for name, v in values.items()}


def restore(values: Mapping[str, Value], state: Mapping[str, Any]) -> None:
    """Copy `state` into `values`: all of it or, if any part does not fit, nothing."""
    if not isinstance(state, Mapping):
        raise TypeError(f"Expected a dict such as state_dict() gives, not {type(state).__name__}.")
    missing = [name for name in values if name not in state]
    unexpected = [name for name in state if name not in values]
    if missing or unexpected:
        raise ValueError(
            f"This state has another structure: missing {missing}, unexpected {unexpected}. "
            "Load it into a model or optimizer built like the one that it came from."
        )
    arrays = {}
    for name, value in values.items():
        if (shape := np.shape(state[name])) != value.shape:
            raise ValueError(f"{name} has shape {value.shape}, but the state holds {shape} for it.")
        arrays[name] = shaped_like(value, state[name], name)
    for name, value in values.items():
        write(value, DATA, arrays[name])


def arrays_of(held: list[Member]) -> dict[str, np.ndarray]:
    """A copy of each array among these members, and of the numbers that constructors drew."""
    found = {m.path: m.item for m in held if is_numbers(m.item) or _is_series(m.item)}
    return {k + MARK: np.array(x, order="C") for k, x in (found | drawn_numbers(held)).items()}


def put_arrays(held: list[Member], arrays: Mapping[str, np.ndarray]) -> None:
    """Put copies in the places of these paths. An old array may be shared, so it is not written."""
    places = {member.path: member for member in held}
    for path, array in arrays.items():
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
