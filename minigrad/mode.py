"""What the running thread does with each operation: record it, trace it, watch it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import wraps
from threading import get_ident
from typing import Any, Never, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}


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


class _Block:
    """One `with no_grad()`. A copy of the context may outlive it, or go to another thread."""

    def __init__(self, frame: Any) -> None:
        # A context manager that enters no_grad, be it a generator, does so for its caller.
        while (driver := frame.f_back) and (
            frame.f_code.co_name in _ENTERING
            or (frame.f_code.co_flags & _YIELDS and driver.f_code.co_name in _ENTERING)
        ):
            frame = driver
        self.generator = frame if frame.f_code.co_flags & _YIELDS else None
        self.thread: int | None = get_ident()  # None once the block has ended

    def is_running(self) -> bool:
        # A generator that has yielded has no caller.
        return self.thread == get_ident() and not (self.generator and not self.generator.f_back)


class _Paused(Mode):
    """The mode `base`, except that nothing is recorded while one of the `blocks` is running."""

    __slots__ = ("base", "blocks")

    def __init__(self, base: Mode, blocks: list[_Block]) -> None:
        self.base, self.blocks = base, blocks
        self.trace, self.watch, self.scope = base.trace, base.watch, base.scope

    @property
    def recording(self) -> bool:  # type: ignore[override]
        for block in self.blocks:
            if block.is_running():
                return False
        return self.base.recording


def _parts() -> tuple[Mode, list[_Block]]:
    mode = current()
    return (mode.base, mode.blocks) if type(mode) is _Paused else (mode, [])


def _joined(base: Mode, blocks: list[_Block]) -> Mode:
    blocks = [block for block in blocks if block.thread]
    return _Paused(base, blocks) if blocks else base


@contextmanager
def switched(**changes: Any) -> Iterator[None]:
    base, blocks = _parts()
    if changes.get("recording"):
        blocks = [block for block in blocks if not block.is_running()]
    token = MODE.set(_joined(replace(base, **changes), blocks))
    try:
        yield
    finally:
        MODE.reset(token)


class no_grad:
    """Record no graph in this thread: `with mg.no_grad():`, or `@mg.no_grad()` on a function.

    When a generator yields from inside it, the generator's caller goes on recording.
    """

    def __init__(self, *function: Never) -> None:
        if function:
            raise TypeError("no_grad needs its parentheses: write @mg.no_grad().")
        self._open: list[_Block] = []

    def __enter__(self) -> None:
        base, blocks = _parts()
        self._open.append(block := _Block(sys._getframe(1)))
        MODE.set(_joined(base, [*blocks, block]))

    def __exit__(self, *error: Any) -> None:
        base, blocks = _parts()
        # Several threads, tasks or generators may enter one object, and leave in any order.
        ours = [block for block in blocks if block in self._open and block.is_running()]
        block = (ours or self._open)[-1]
        self._open.remove(block)
        block.thread = block.generator = None
        MODE.set(_joined(base, blocks))

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return await function(*args, **kwargs)

        # A generator gets a block for each step, since anyone may ask for the next.
        def generator(*args: Any, **kwargs: Any) -> Any:
            steps = function(*args, **kwargs)
            resume, message = steps.send, None
            while True:
                try:
                    with no_grad():
                        item = resume(message)
                except StopIteration as end:
                    return end.value
                try:
                    resume, message = steps.send, (yield item)
                except BaseException as error:
                    resume, message = steps.throw, error

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            steps = function(*args, **kwargs)
            resume, message = steps.asend, None
            while True:
                try:
                    with no_grad():
                        item = await resume(message)
                except StopAsyncIteration:
                    return
                try:
                    resume, message = steps.asend, (yield item)
                except BaseException as error:
                    resume, message = steps.athrow, error

        wrapper: Any = call
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return wraps(function)(wrapper)  # type: ignore[return-value]
