"""Split a call's arguments into numbers, which compiled code takes, and what it assumes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..arrays import as_array, latest
from ..core import Value
from . import trees
from .tracer import ONLY_NUMBERS, Tracer, refusal
from .trees import Tree

PLAIN = (int, bool, complex, str, bytes, type(None), range, np.dtype)  # known by value


class Pins(NamedTuple):
    """What a trace knows by its identity, as it does any object, instead of taking it apart."""

    values: bool = False
    dataclasses: bool = False

    def is_branch(self, item: Any) -> bool:
        """A subclass of list or dict may hold more than its items, and so may a dataclass."""
        if isinstance(item, list | tuple | dict):
            return type(item) in (tuple, list, dict, OrderedDict) or hasattr(item, "_make")
        if self.dataclasses or item is None or not trees.is_branch(item):
            return False
        fields = item.__dataclass_fields__.keys()
        return vars(item).keys() == fields if hasattr(item, "__dict__") else True

    def mapped(self, function: Callable[[Any], Any], tree: Tree) -> Tree:
        return trees.mapped(function, tree, self.is_branch)

    def describe(self, item: Any, leaves: list[Any]) -> Any:
        """What a trace assumes about `item`. The numbers in it are appended to `leaves`."""
        kind = type(item)
        if kind is np.ndarray:
            leaves.append(item)
            return item.shape, item.dtype
        if kind is tuple or kind is list:
            return kind, *[self.describe(part, leaves) for part in item]
        if kind is float or isinstance(item, np.number | np.bool_):
            leaves.append(item)
            return kind
        if isinstance(item, Value):
            if self.values or kind is not Value:
                return id(item)
            leaves.append(item := latest(item))
            return kind, item.shape, item.dtype, item.requires_grad, item.label, item.device
        if isinstance(item, PLAIN):
            return kind, item
        if self.is_branch(item):
            parts = trees.children(item).items()
            return kind, *[(key, self.describe(part, leaves)) for key, part in parts]
        if kind is slice:
            return kind, repr(item)
        if is_array_like(item):
            leaves.append(array := as_array(item))
            return kind, array.shape, array.dtype
        return id(item)

    def is_object(self, item: Any) -> bool:
        """Whether this leaf is known by its identity."""
        return type(self.describe(item, [])) is int

    def nodes(self, tree: Tree) -> list[Any]:
        """Every branch and leaf, each before its parts."""
        parts = trees.children(tree).values() if self.is_branch(tree) else ()
        return [tree, *[node for part in parts for node in self.nodes(part)]]

    def dataclasses_in(self, tree: Tree) -> list[Any]:
        branches = filter(self.is_branch, self.nodes(tree))
        return [branch for branch in branches if not isinstance(branch, list | tuple | dict)]

    def outline(self, tree: Tree) -> Any:
        """Something that is equal for the same branches holding the same objects."""
        if not self.is_branch(tree):
            return id(tree)
        return [(key, self.outline(part)) for key, part in trees.children(tree).items()]


NO_PINS = Pins()


def is_array_like(item: Any) -> bool:
    """A data frame, a memory map, or anything else that is an array in all but type."""
    return hasattr(type(item), "__array__")


def is_plain(item: Any) -> bool:
    """Whether its operators and methods are NumPy's own, as an `np.matrix`'s are not."""
    return type(item) in (np.ndarray, np.memmap, float) or isinstance(item, np.generic)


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
