"""All that is checked before a call, written out as one expression for calls like the last one.

That saves a third of a small step's time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from ...core import FLAG, Value
from ...tracing.arguments import PLAIN, Pins

MOST_TERMS = 2000  # past which writing it out takes longer than it saves


def never(*args: Any) -> Any:
    return None


class Shortcut:
    """Collects `terms`, which are Python expressions, and the names of a call's leaves."""

    def __init__(self, pins: Pins) -> None:
        self._pins = pins
        self.terms: list[str] = []
        self.values: list[str] = []  # the leaves that are Values
        self._leaves: list[str] = []
        self._names: dict[str, Any] = {}
        self._possible = True

    def name(self, item: Any) -> str:
        self._names[name := f"_{len(self._names)}"] = item
        return name

    def expect_items(self, items: Any, at: str) -> None:
        """The list, tuple or dict `at` is like `items`, as `Pins.describe` would tell."""
        is_dict = isinstance(items, dict)
        keys = list(items) if is_dict else range(len(items))
        if not keys:
            return self.terms.append(f"not {at}")
        self.terms.append(
            f"[*{at}] == {self.name(keys)}" if is_dict else f"len({at}) == {len(keys)}"
        )
        for key in keys:
            self._expect(items[key], f"{at}[{self.name(key) if is_dict else key}]")

    def _expect(self, item: Any, place: str) -> None:
        kind, x, name = type(item), f"x{len(self.terms)}", self.name
        self.terms.append(f"type({x} := {place}) is {name(kind)}")
        if kind is np.ndarray or kind is Value:
            self.terms.append(f"{x}.shape == {item.shape} and {x}.dtype is {name(item.dtype)}")
            self._leaves.append(x)
            if kind is Value:
                self.terms.append(f"{x}.{FLAG} is {item.requires_grad} and {x}.device == 'cpu'")
                self.terms.append(f"{x}.label == {name(item.label)}")
                self.values.append(x)
        elif kind is float or isinstance(item, np.number | np.bool_):
            self._leaves.append(x)
        elif isinstance(item, PLAIN):
            self.terms.append(f"{x} == {name(item)}")
        elif isinstance(item, list | tuple | dict) and self._pins.is_branch(item):
            self.expect_items(item, x)
        elif self._pins.is_object(item):
            self.terms.append(f"id({x}) == {name(id(item))}")
        else:
            self._possible = False

    def function(self, parameters: str) -> Callable[..., Any]:
        """It gives the call's leaves and one item more, or None."""
        if not self._possible or len(self.terms) > MOST_TERMS:
            return lambda *args: None
        leaves = ", ".join([*self._leaves, "None,"])
        test = " and ".join(self.terms)
        ready = eval(_compiled(f"lambda {parameters}: ({leaves}) if {test} else None"), self._names)
        ready.__code__ = ready.__code__.replace()  # its own copy, which Python specialises for it
        return ready


@lru_cache(maxsize=32)
def _compiled(source: str) -> CodeType:
    return compile(source, "<shortcut>", "eval")
