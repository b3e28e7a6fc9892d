"""Split a call's arguments into numbers, which compiled code takes, and what it assumes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..arrays import as_array
from ..core import Value
from .errors import refusal
from .tracer import ONLY_NUMBERS, Tracer

_PLAIN = (int, bool, str, bytes, type(None), range, np.dtype)


def describe(item: Any, leaves: list[Any], pin_values: bool = False) -> Any:
    """What a trace assumes about `item`. The numbers in it are appended to `leaves`.

    A pinned `Value` counts as any other object: the trace is for that one alone.
    """
    kind = type(item)
    if kind is np.ndarray:
        leaves.append(item)
        return item.shape, item.dtype
    if is_container(item):
        if isinstance(item, dict):
            return kind, *[(key, describe(part, leaves, pin_values)) for key, part in item.items()]
        return kind, *[describe(part, leaves, pin_values) for part in item]
    if kind is float or isinstance(item, np.number | np.bool_):
        leaves.append(item)
        return kind
    if isinstance(item, Value):
        if pin_values or kind is not Value:
            return id(item)
        leaves.append(item)
        return kind, item.shape, item.dtype, item.requires_grad, item.label, item.device
    if kind is slice:
        return kind, repr(item)
    if isinstance(item, _PLAIN):
        return kind, item
    if is_array_like(item):
        leaves.append(array := as_array(item))
        return kind, array.shape, array.dtype
    return id(item)


def is_container(item: Any) -> bool:
    return type(item) in (tuple, list, dict, OrderedDict) or (
        isinstance(item, tuple) and hasattr(item, "_make")
    )


def is_array_like(item: Any) -> bool:
    """A data frame, a memory map, or anything else that is an array in all but type."""
    return hasattr(type(item), "__array__")


def is_plain(item: Any) -> bool:
    """Whether its operators and methods are NumPy's own, as an `np.matrix`'s are not."""
    return type(item) in (np.ndarray, np.memmap, float) or isinstance(item, np.generic)


def rebuild(item: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with `replace(x)` for each `x` in them."""
    if not is_container(item):
        return replace(item)
    if isinstance(item, dict):
        return type(item)((key, rebuild(part, replace)) for key, part in item.items())
    parts = [rebuild(part, replace) for part in item]
    return item._make(parts) if hasattr(item, "_make") else type(item)(parts)


def outline(item: Any) -> Any:
    """Something that is equal for the same containers holding the same objects."""
    return rebuild(item, id)


class Table:
    """Stands for a data frame or the like. Its methods differ from an array's, so it has none."""

    def __init__(self, numbers: Tracer) -> None:
        self.values, self.shape, self.ndim = numbers, numbers.shape, numbers.ndim

    def to_numpy(self) -> Tracer:
        return self.values

    __as_array__ = to_numpy

    def __len__(self) -> int:
        return len(self.values)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(ONLY_NUMBERS)

    __getattr__ = __getitem__ = __array__ = __eq__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
