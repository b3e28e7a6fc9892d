"""What a walk found, up to the identity of `Value`s and of the objects that hold them.

Two calls with equal fingerprints read the same settings in the same places. So they have the same
trace, once each `Value` of the one is exchanged for the `Value` at that place in the other.
"""

from __future__ import annotations

import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from functools import lru_cache, partial
from hashlib import blake2b
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ...core import Primitive, Value
from ..program import Program
from .facts import Items
from .kinds import is_library

_BY_VALUE = {type(None), bool, int, str, bytes, range}
_HOLDERS = {list, dict, set, deque, OrderedDict, defaultdict, SimpleNamespace, np.ndarray}
_HOLDERS |= {partial, CellType, type({}.values())}


class Fingerprint:
    """`key` is the fingerprint of some objects, and `values` are the `Value`s in it, in order.

    `key` holds no object that could be exchanged. It has the ids of the others, which are `kept`.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        self.values: list[Value] = []
        self.kept: list[Any] = []
        self._seen: dict[int, tuple[Any, Any]] = {}
        self.key = tuple(map(self._of, objects))
        del self._seen

    def _of(self, x: Any) -> Any:
        kind: Any = type(x)
        if kind in _BY_VALUE:
            return kind, x
        if id(x) in self._seen:
            return self._seen[id(x)][0]
        if kind is Items or kind is frozenset or issubclass(kind, tuple):
            return kind, *map(self._of, x)
        if kind is float or kind is complex or issubclass(kind, np.number | np.bool_):
            return kind, np.asarray(x).tobytes()
        if issubclass(kind, np.dtype):
            return kind, x
        if kind is bytearray:  # an array's contents
            return blake2b(x).digest()
        if kind is MethodType:
            return kind, self._of(x.__func__), self._of(x.__self__)
        if not (
            _is_holder(kind) or (kind is FunctionType and (x.__closure__ or not is_library(x)))
        ):
            self.kept.append(x)
            self._seen[id(x)] = id(x), x
            return id(x)
        name = kind, len(self._seen)
        self._seen[id(x)] = name, x
        return name, self._of(self._details(x))

    def _details(self, holder: Any) -> Any:
        """What the library may read of an object, though no fact tells of it."""
        if isinstance(holder, Value):
            self.values.append(holder)
            return holder.shape, holder.dtype, holder.requires_grad, holder.device, holder.label
        if type(holder) is FunctionType:
            return holder.__code__, holder.__defaults__, *(holder.__kwdefaults__ or {}).values()
        own = getattr(holder, "__dict__", {}) if _is_ours(type(holder)) else {}
        return tuple(pair for pair in own.items() if type(pair[1]) in (bool, int, float, str))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("minigrad.")


@lru_cache(maxsize=1024)
def _is_holder(kind: type) -> bool:
    """Whether an instance means nothing but what is read from it."""
    if kind is object or issubclass(kind, Primitive | Program | enum.Enum):
        return False
    return all(
        base in _HOLDERS
        or _is_ours(base)
        or base.__name__ in ("object", "ABC", "Generic")
        or not is_library(base)
        for base in kind.__mro__
    )
