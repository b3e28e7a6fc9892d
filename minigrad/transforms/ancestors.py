"""The part of the graph that a function recorded, and the trainable `Value`s that it made."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core import DATA, FLAG, Value, held
from ..tracing import Tracer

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

    Whatever keeps a leaf owns a reference, so none is missed. One that a debugger or garbage holds
    may pass for kept. That costs a `Value` in place of an array, or an error, and never a number.
    """
    if not (nodes := recorded_since(start, results)):
        return False
    holders = {id(each): each for value in nodes for each in (value.inputs, value.origin or ())}
    uses = Counter(x for each in holders.values() for x in each if _is_new_parameter(x, start))
    for y in results:
        if isinstance(y, Value) and isinstance(held(y, DATA), Tracer):
            del uses[y]  # made of an argument, and the caller gets only its numbers
    if not uses or not _has_other_references(uses):
        return False
    with _weak_scopes(nodes):  # a temporary module dies, and lets go of its weights
        # Garbage is as young as the leaves, and searching the rest takes tens of milliseconds.
        young = {id(x) for generation in (0, 1) for x in gc.get_objects(generation)}
        gc.collect(1 if young.issuperset(map(id, uses)) else 2)
        return _has_other_references(uses)


def _has_other_references(uses: Counter[Any]) -> bool:
    """Whether any key has more references than its count. A new object shows what asking adds."""
    uses[object()] = 0
    *others, none = [sys.getrefcount(x) - count for x, count in uses.items()]
    uses.popitem()
    return max(others) > none


@contextmanager
def _weak_scopes(nodes: list[Value]) -> Iterator[None]:
    scopes = [[*map(weakref.ref, value.scope)] for value in nodes]
    for value in nodes:
        value.scope = ()
    try:
        yield
    finally:
        for value, scope in zip(nodes, scopes):
            value.scope = tuple([module for link in scope if (module := link()) is not None])


def _is_new_parameter(x: Any, start: int) -> bool:
    return isinstance(x, Value) and x.birth > start and not x.primitive and held(x, FLAG)
