"""Parameters are a program's inputs, so models of one shape share a trace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ... import random
from ...core import Value
from ...tracing.arguments import Pins
from ...tracing.capture import Capture
from ...tracing.guards import Guards
from .executable import Compiled, Executable
from .gradient import foreign_in

MOST_SHARED = 32


class Invocation(NamedTuple):
    function: Callable[..., Any]
    args: Any
    kwargs: Any
    pins: Pins

    def outline(self) -> Hashable:
        """What a trace assumes of the call, apart from which objects are in it."""
        function, args, kwargs, pins = self
        anonymous = pins.mapped(lambda x: ... if pins.is_object(x) else x, (args, kwargs))
        return getattr(function, "__code__", None), pins, pins.describe(anonymous, [])


class _Entry(NamedTuple):
    key: Hashable
    events: Any
    fingerprint: Hashable
    kept: list[Any]  # whose ids are in the fingerprint
    compiled: Compiled
    others: list[Value]  # which the guards do not meet


class Shared(threading.local):
    """The latest traces, by the fingerprints of their guards. It holds no model."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # the latest used first

    def find(self, key: Hashable, call: Invocation, strict: bool) -> Executable | None:
        """An earlier trace that is this call's too, bound to this call's `Value`s."""
        tried: dict[Any, Guards | None] = {}
        for i, entry in enumerate(self._entries):
            if entry.key != key:
                continue
            if entry.events not in tried:
                fresh = Guards(call.function, call.args, call.kwargs, strict, call.pins)
                tried[entry.events] = fresh if fresh.replay(entry.events) else None
            guards = tried[entry.events]
            if (
                guards
                and guards.fingerprint.key == entry.fingerprint
                and set(entry.others).isdisjoint(guards.values)
            ):
                self._entries.insert(0, self._entries.pop(i))
                return Executable(entry.compiled, guards, [*guards.values, *entry.others])
        return None

    def add(
        self, key: Hashable, compiled: Compiled, captured: Capture, values: list[Value]
    ) -> None:
        """Keep a trace, unless it is tied to something that its fingerprint does not tell of."""
        guards, others = captured.guards, values[len(captured.guards.values) :]
        # A primitive that the function makes itself may close over this very model.
        made = not guards.primitives.issuperset(foreign_in(captured.trace.equations))
        if not (made or guards.prints) and set(others) <= {random.counter()}:
            found = guards.fingerprint
            self._entries.insert(
                0, _Entry(key, guards.events, found.key, found.kept, compiled, others)
            )
            del self._entries[MOST_SHARED:]
