"""What the running thread does with each operation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(slots=True)
class Mode:
    """Replaced as a whole, never changed, so one thread cannot disturb another."""

    recording: Any = True  # false under `no_grad`
    interpreter: Any = None  # the innermost `Interpreter`, if a transform is running
    scope: tuple[Any, ...] = ()  # the modules whose `forward` is running, outermost first
    transformed: bool = False  # within `grad` or its kin, where a `Value` passes for an array


MODE = ContextVar("mode", default=Mode())  # noqa: B039
current = MODE.get


@contextmanager
def switched(**changes: Any) -> Iterator[None]:
    token = MODE.set(replace(current(), **changes))
    try:
        yield
    finally:
        MODE.reset(token)
