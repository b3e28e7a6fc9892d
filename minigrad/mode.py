"""What the running thread does with each operation: record it, trace it, watch it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction, isgeneratorfunction
from typing import Any, Never, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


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


class no_grad:
    """Record no graph in this thread: `with mg.no_grad():`, or `@mg.no_grad()` on a function."""

    def __init__(self, *function: Never) -> None:
        if function:
            raise TypeError("no_grad needs its parentheses: write @mg.no_grad().")

    def __enter__(self) -> None:
        self._token = MODE.set(replace(current(), recording=False))

    def __exit__(self, *error: Any) -> None:
        MODE.reset(self._token)

    def __call__(self, function: Function) -> Function:
        if isgeneratorfunction(function) or iscoroutinefunction(function):
            raise TypeError("This function runs after it returns. Use `with mg.no_grad():` in it.")
        return switched(recording=False)(function)
