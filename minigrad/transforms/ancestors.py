"""The part of the graph that a function recorded, and the trainable `Value`s that it made."""

import gc
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..core import FLAG, Value, held

KEEPS_PARAMETER = (
    "This function makes a trainable Value and keeps it, as a layer that builds its weights at its "
    "first call does. No gradient could reach that Value from outside {}. Make it beforehand, for "
    "example by calling the function once, or give it requires_grad=False."
)


def recorded_since(start: int, results: Iterable[Any]) -> list[Value]:
    """The operations behind these results that are younger than `start`."""
    found, seen = [], set()
    waiting = list(results)
    for x in waiting:
        if isinstance(x, Value) and x.birth > start and x.primitive and x not in seen:
            seen.add(x)
            found.append(x)
            waiting += x.inputs
    return found


def keeps_a_parameter(start: int, results: list[Any]) -> bool:
    """Whether these results depend on a trainable leaf, younger than `start`, that was kept.

    A weight that a layer builds at its first call needs a gradient. The `Value(2.0)` in a formula
    does not, since nobody could read it. So see whether anything but the graph refers to the leaf.
    """
    if not (nodes := recorded_since(start, results)):
        return False
    holders = {id(each): each for value in nodes for each in (value.inputs, value.origin or ())}
    uses = Counter(x for each in holders.values() for x in each if _is_new_parameter(x, start))
    for y in results:
        if isinstance(y, Value):
            del uses[y]  # the caller gets its numbers, and not the leaf itself
    if not uses:
        return False
    for value in nodes:
        value.scope = ()  # which would keep a temporary module alive, and so its weights
    uses[object()] = 0  # to tell how many references the counting itself makes
    for generation in (0, 1, 2, 2):
        *others, none = [sys.getrefcount(x) - count for x, count in uses.items()]
        if max(others) <= none:
            return False
        gc.collect(generation)  # they may be garbage
    return True


def _is_new_parameter(x: Any, start: int) -> bool:
    return isinstance(x, Value) and x.birth > start and not x.primitive and held(x, FLAG)
