"""`jit`: find, or make, the compiled code that fits a call."""

from __future__ import annotations

import functools
import gc
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from ..mode import current
from ..value import Value, as_array
from . import machine
from .arguments import describe, rebuild
from .capture import capture
from .executable import Executable, never

MOST_SIGNATURES = 32  # different shapes, dtypes and settings among the arguments
MOST_VARIANTS = 4  # for each of those: train and eval, say


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a function, which may be a whole training step, to native code.

    The result gives what `function` gives, up to rounding, or raises an error that says why not.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not a {type(function).__name__}.")
    return Jitted(function)


class _Cache(threading.local):
    """Each thread has its own executables, which own memory. Machine code is shared."""

    def __init__(self) -> None:
        self.variants: dict[Hashable, list[Executable]] = {}
        self.last: Executable | None = None
        self.traces = 0


class Jitted:
    """A function under `jit`. It traces on the first call, and again when the trace no longer fits."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._cache = function, _Cache()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last = self._cache.last
        if last is not None and not kwargs and last.ready(args, current()):
            return last.launch(args)
        leaves: list[Any] = []
        executable = self._find(args, kwargs, leaves)
        if executable is None:
            return self.__wrapped__(*args, **kwargs)
        if executable is last and executable.ready is never and not kwargs:
            executable.write_shortcut(args)
        return executable(leaves)

    def scan(self, *stacks: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Call `f(*(stack[i] for stack in stacks), *shared)` for each `i`, in one native loop.

        Returns the results as plain arrays, stacked along a new first axis. If a call raises, the
        earlier ones keep their effects.
        """
        arrays = [as_array(stack) for stack in stacks]
        lengths = {array.shape[:1] for array in arrays}
        if len(lengths) != 1 or lengths <= {(), (0,)}:
            found = [array.shape for array in arrays]
            raise ValueError(f"scan needs arrays of one length, not zero; got shapes {found}.")
        leaves: list[Any] = []
        plain = all(type(array) is np.ndarray for array in arrays)
        executable = self._find((*[a[0] for a in arrays], *shared), {}, leaves) if plain else None
        if executable is None:
            return _stacked([self.__wrapped__(*row, *shared) for row in zip(*arrays)])
        return executable.scan(leaves, arrays)

    def explain(self) -> str:
        """How this thread's last call ran: what was fused, what NumPy ran, and the compile time."""
        cache = self._cache
        if cache.last is None:
            return "Nothing has been compiled yet: call the function first."
        return cache.last.report.text(cache.traces)

    def _find(
        self, args: Any, kwargs: Any, leaves: list[Any], pin: bool = False
    ) -> Executable | None:
        """The executable for this call, or None if the call must run as plain Python."""
        mode = current()
        if mode.trace or mode.watch:  # an outer jit compiles it; detect_nan must see each step
            return None
        key = (mode.recording, pin, *[describe(arg, leaves, pin) for arg in args])
        if kwargs:
            key += (None, describe(kwargs, leaves, pin))
        values = [leaf for leaf in leaves if isinstance(leaf, Value)]
        if values and mode.recording and any(value._op for value in values):
            return None  # their graph goes on through the function

        cache = self._cache
        for executable in cache.variants.get(key, ()):
            if executable.fits():
                break
        else:
            executable = self._compile(key, args, kwargs, pin)
        if values and len({*values, *executable.captured}) < len(values) + len(executable.captured):
            leaves.clear()  # one Value under two names: only a trace for these very ones is right
            return self._find(args, kwargs, leaves, pin=True)
        cache.last = executable
        return executable

    def _compile(self, key: Hashable, args: Any, kwargs: Any, pin: bool) -> Executable:
        machine.host()  # without llvmlite, fail before the function runs
        with _collector_paused():
            executable = Executable(capture(self.__wrapped__, args, kwargs, pin))
        cache = self._cache
        cache.traces += 1
        cache.variants[key] = [executable, *cache.variants.pop(key, [])][:MOST_VARIANTS]
        if len(cache.variants) > MOST_SIGNATURES:
            del cache.variants[next(iter(cache.variants))]
        return executable

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # a decorated function pickles by name, as it would undecorated
        return Jitted, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _stacked(results: list[Any]) -> Any:
    columns: list[list[Any]] = [[] for _ in results]
    for column, result in zip(columns, results):
        rebuild(result, column.append)
    parts = iter(zip(*columns))

    def stack(first: Any) -> Any:
        items = [item.data if isinstance(item, Value) else item for item in next(parts)]
        return None if first is None else np.stack(items)

    return rebuild(results[0], stack)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A long trace makes millions of objects that all stay alive; looking for garbage doubles it."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
