"""What the running thread does with each operation: record it, trace it, watch it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(slots=True)
class Mode:
    """Replaced as a whole, never changed, so one thread cannot disturb another."""

    recording: bool = True
    # The `Trace` that `jit` is taking, if any.
    trace: Any = None
    # Told of every step: `watch.forward(op, arrays, value)` after an operation, and
    # `watch.backward(node, position, upstream, share)` after a rule.
    watch: Any = None
    # The modules whose `forward` is running, outermost first. Pictures group nodes by it.
    scope: tuple[Any, ...] = ()


MODE = ContextVar("mode", default=Mode())  # noqa: B039
current = MODE.get


@contextmanager
def switched(**changes: Any) -> Iterator[None]:
    token = MODE.set(replace(current(), **changes))
    try:
        yield
    finally:
        MODE.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no graph in this thread: `with mg.no_grad():`, or `@mg.no_grad()` on a function."""
    with switched(recording=False):
        yield
