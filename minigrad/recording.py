"""`no_grad`, which holds in its own block and nowhere else: not past a `yield`, nor in a thread."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import Any, NamedTuple, Never, TypeVar

from .core import MODE, Mode, current

Function = TypeVar("Function", bound=Callable[..., Any])

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}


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


class _Unless(NamedTuple):
    """A mode's `recording`: false while one of the `blocks` is running, and else `otherwise`."""

    blocks: list[_Block]
    otherwise: bool

    def __bool__(self) -> bool:
        for block in self.blocks:
            if block.is_running():
                return False
        return self.otherwise


def _blocks() -> list[_Block]:
    return getattr(current().recording, "blocks", [])


def _set_blocks(blocks: list[_Block]) -> None:
    mode, blocks = current(), [block for block in blocks if block.thread]
    otherwise = getattr(mode.recording, "otherwise", mode.recording)
    recording = _Unless(blocks, otherwise) if blocks else otherwise
    MODE.set(Mode(recording, mode.interpreter, mode.scope, mode.transformed))


class no_grad:
    """Record no graph in this thread: `with mg.no_grad():`, or `@mg.no_grad()` on a function.

    When a generator yields from inside it, the generator's caller goes on recording.
    """

    def __init__(self, *function: Never) -> None:
        if function:
            raise TypeError("no_grad needs its parentheses: write @mg.no_grad().")
        self._open: list[_Block] = []

    def __enter__(self) -> None:
        self._open.append(block := _Block(sys._getframe(1)))
        _set_blocks([*_blocks(), block])

    def __exit__(self, *error: Any) -> None:
        blocks = _blocks()
        # Several threads, tasks or generators may enter one object, and leave in any order.
        ours = [block for block in blocks if block in self._open and block.is_running()]
        block = (ours or self._open)[-1]
        self._open.remove(block)
        block.thread = block.generator = None
        _set_blocks(blocks)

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
