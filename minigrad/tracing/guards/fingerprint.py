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
from .facts import Definitions, Items
from .kinds import is_library, is_ours

_BY_VALUE = {type(None), bool, int, str, bytes}
_SETTINGS = {*_BY_VALUE, float}
_HOLDERS = {list, dict, set, deque, OrderedDict, defaultdict, SimpleNamespace, np.ndarray}
_HOLDERS |= {partial, CellType}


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
        if kind is range or issubclass(kind, np.dtype):
            return repr(x) if kind is range else (kind, x)
        if kind is Definitions:
            self.kept += x
            return tuple(map(id, x))
        if kind is bytearray:  # an array's contents
            return blake2b(x).digest()
        if kind is MethodType:
            return kind, self._of(x.__func__), self._of(x.__self__)
        if not ((x.__closure__ or not is_library(x)) if kind is FunctionType else _is_holder(kind)):
            self.kept.append(x)
            self._seen[id(x)] = id(x), x
            return id(x)
        name = kind, len(self._seen)
        self._seen[id(x)] = name, x
        if not issubclass(kind, Value):
            return name, self._of(_details(x))
        self.values.append(x)
        graph = x.primitive and x.birth  # `backward()` goes on into it, so it is like no other
        return name, x.shape, x.dtype, x.requires_grad, x.device, self._of(x.label), graph


def _details(x: Any) -> Any:
    """What a library may read of an object, though no fact tells."""
    if type(x) is FunctionType:
        return x.__name__, x.__code__, x.__defaults__, *(x.__kwdefaults__ or {}).values()
    if isinstance(x, deque):
        return x.maxlen
    return tuple(pair for pair in getattr(x, "__dict__", {}).items() if type(pair[1]) in _SETTINGS)


@lru_cache(maxsize=1024)
def _is_holder(kind: type) -> bool:
    """Whether an instance means nothing but what is read from it."""
    if kind is object or issubclass(kind, Primitive | Program | enum.Enum):
        return False
    others = [base for base in kind.__mro__ if is_library(base) and not is_ours(base)]
    return all(base in _HOLDERS or base.__name__ in ("object", "ABC", "Generic") for base in others)
