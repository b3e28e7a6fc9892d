"""The plain NumPy arrays that a module holds, such as a random basis, in its `state_dict()`.

Unlike parameters they come and go: `forward` may keep one, or a method may measure one from data.
So their names bear a mark, and a state need not have the same ones as the model that loads it.
The Python numbers that a constructor drew are saved as such arrays too.
"""

from collections.abc import Mapping
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from ..core import Value
from ..tracing import trees
from .draws import drawn_attributes
from .members import Member, Model, is_numbers, replace

MARK = ":array"
_PYTHONS = (bool, int, float)


def arrays_of(held: list[Member]) -> dict[str, np.ndarray]:
    """A copy of each array among these members."""
    found = {m.path: m.item for m in held if _is_saved(m.item)}
    found |= {path: _python_numbers(vars(m.item)[key]) for path, (m, key) in _drawn(held).items()}
    return {path + MARK: np.array(numbers, order="C") for path, numbers in found.items()}


def take_draws(held: list[Member], arrays: dict[str, np.ndarray]) -> list[tuple[Member, str, Any]]:
    """Take the drawn numbers out of `arrays`, as arguments for `replace`. Nothing is changed."""
    found = []
    for path, (module, key) in _drawn(held).items():
        if (array := arrays.pop(path + MARK, None)) is None:
            continue
        old, numbers = vars(module.item)[key], array.ravel().tolist()
        if type(old) in (list, tuple) and all(type(x) in _PYTHONS for x in old):
            if len(old) != len(numbers):  # its length was drawn too
                old = type(old)(numbers)
        elif (n := len(_python_numbers(old))) != len(numbers):
            raise ValueError(f"{path} holds {n} drawn numbers, but the state has {len(numbers)}.")
        rest = iter(numbers)
        new = [type(x)(next(rest)) if type(x) in _PYTHONS else x for x in trees.leaves(old)]
        found.append((module, key, trees.rebuilt(old, new)))
    return found


def _drawn(held: list[Member]) -> dict[str, tuple[Member, str]]:
    """The places of drawn Python numbers, or of containers of them, by path."""
    places = {}
    for member in held:
        kind: type = type(member.item)
        if isinstance(member.item, Model):
            for key in sorted(drawn_attributes(kind) & vars(member.item).keys()):
                if _python_numbers(vars(member.item)[key]):
                    places[f"{member.path}.{key}".lstrip(".")] = member, key
    return places


def _python_numbers(tree: Any) -> list[Any]:
    return [x for x in trees.leaves(tree) if type(x) in _PYTHONS]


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
