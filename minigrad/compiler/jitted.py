"""`jit`: find, or make, the compiled code that fits a call."""

from __future__ import annotations

import functools
import gc
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from ..arrays import devices_in_use
from ..core import Value, current
from ..tracing import OnGpu, TraceError, trees
from ..tracing.arguments import describe
from ..tracing.capture import capture
from .llvm import machine
from .runtime.executable import Executable, never
from .runtime.uncompiled import Uncompiled
from .scanning import over_rows, scan_calls

MOST_SIGNATURES = 32  # different shapes, dtypes and settings among the arguments
MOST_VARIANTS = 4  # for each of those: train and eval, say
MANY_TRACES = 100

KEEPS_TRACING = (
    "{} has been traced {} times, and each takes longer than running it without jit. A new shape, "
    "integer argument or captured number needs a new trace: pass numbers as floats or arrays."
)
KEEPS_VALUE = "The function makes a Value and keeps it for later calls. Make it beforehand."


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a function, which may be a whole training step, to native code.

    The result gives what `function` gives, up to rounding, or raises an error that says why not.
    A function that works on the GPU runs as it is.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}.")
    return Jitted(function)


class _Cache(threading.local):
    """Each thread has its own executables, which own memory. Machine code is shared."""

    def __init__(self) -> None:
        self.variants: dict[Hashable, list[Executable | Uncompiled]] = {}
        self.last: Any = None  # one of those
        self.traces = 0


class Jitted:
    """A function under `jit`. It traces at its first call, and again when no trace fits.

    `strict` refuses `print`, logging and warnings too, which otherwise run only while tracing.
    """

    def __init__(self, function: Callable[..., Any], strict: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._strict, self._cache = function, strict, _Cache()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last = self._cache.last
        if last is not None and not kwargs and last.ready(args, current()):
            return last.launch(args)
        executable, leaves = self._find(args, kwargs)
        if executable is None:
            return self.__wrapped__(*args, **kwargs)
        if executable is last and executable.ready is never and not kwargs:
            executable.write_shortcut(args)
        return executable.launch(leaves)

    def scan(self, *stacks: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Call `f(*(stack[i] for stack in stacks), *shared)` for each `i`, in one native loop.

        Returns the results as plain arrays, stacked along a new first axis. If a call raises, the
        earlier ones keep their effects.
        """
        return scan_calls(self.__wrapped__, self.scanned().rows, stacks, shared)

    def scanned(self) -> _Scanned:
        """The compiled loop behind `scan` and `fit`."""
        return _Scanned(self)

    def explain(self) -> str:
        """How this thread's last call ran: what was fused, what NumPy ran, and the compile time."""
        cache = self._cache
        if cache.last is None:
            return "Nothing has been compiled yet: call the function first."
        return cache.last.report.text(cache.traces)

    def _find(
        self, args: Any, kwargs: Any, pin: bool = False
    ) -> tuple[Executable | None, list[Any]]:
        """The executable for a call, bound, and its leaves. None if it must run as plain Python."""
        mode, cache = current(), self._cache
        leaves: list[Any] = []
        if mode.interpreter:  # which must see each step
            return None, leaves
        signature = describe((args, kwargs) if kwargs else args, leaves, pin)
        key = (self._identity(), bool(mode.recording), pin, bool(kwargs), signature)
        values = [leaf for leaf in leaves if isinstance(leaf, Value)]
        if values and mode.recording and any(value.primitive for value in values):
            return None, leaves  # their graph goes on through the function

        executable = next(filter(_fits, cache.variants.get(key, ())), None)
        if executable is None:
            executable = self._compile(args, kwargs, pin)
            cache.variants[key] = [executable, *cache.variants.pop(key, [])][:MOST_VARIANTS]
            if len(cache.variants) > MOST_SIGNATURES:
                del cache.variants[next(iter(cache.variants))]
        if isinstance(executable, Uncompiled):
            cache.last = executable
            return None, leaves
        reached = executable.connections.needs_grad
        if values and (len(set(values)) < len(values) or any(v in reached for v in values)):
            # One Value under two names: only a trace for these very ones is right.
            return self._find(args, kwargs, pin=True)
        executable.bind(leaves)
        cache.last = executable
        return executable, leaves

    def _identity(self) -> Hashable:
        """What tells this function from others that share its cache."""
        return None

    def _compile(self, args: Any, kwargs: Any, pin: bool) -> Executable | Uncompiled:
        machine.host()  # without llvmlite, fail before the function runs
        self._cache.traces += 1
        if self._cache.traces == MANY_TRACES:
            warnings.warn(KEEPS_TRACING.format(self, MANY_TRACES), stacklevel=4)
        # A Value that the function makes and keeps, as a cache does, is an input the second time.
        for _ in range(2):
            with _collector_paused():
                try:
                    captured = capture(self.__wrapped__, args, kwargs, pin, self._strict)
                except OnGpu as found:
                    self._cache.traces -= 1
                    return Uncompiled(found)
                executable, made = Executable(captured), captured.trace.made
                captured.trace.equations.clear()
                del captured
            if made:
                gc.collect()  # `made` is weak, so only the Values that were kept stay in it
            if not made:
                return executable
        raise TraceError(KEEPS_VALUE)

    def __get__(self, instance: Any, owner: type | None = None) -> Jitted:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # a decorated function pickles by name, as it would undecorated
        return Jitted, (self.__wrapped__, self._strict)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class _Method(Jitted):
    """A jitted method of one object. It keeps its executables in the function's cache."""

    def __init__(self, jitted: Jitted, instance: Any) -> None:
        self.__wrapped__, self._cache = MethodType(jitted.__wrapped__, instance), jitted._cache
        self._strict = jitted._strict

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        executable, leaves = self._find(args, kwargs)  # no shortcut: the last may be another's
        return (
            self.__wrapped__(*args, **kwargs) if executable is None else executable.launch(leaves)
        )

    def _identity(self) -> Hashable:
        return id(self.__wrapped__.__self__)  # type: ignore[attr-defined]

    def __get__(self, instance: Any, owner: type | None = None) -> Jitted:
        return self


class _Scanned(Jitted):
    """A jitted function in a loop over rows. It keeps its executables in the function's cache."""

    def __init__(self, jitted: Jitted) -> None:
        self.__wrapped__ = functools.partial(over_rows, jitted.__wrapped__)
        self._cache, self._strict, self._of = jitted._cache, jitted._strict, jitted._identity()

    def rows(self, stacks: Any, shared: Any, start: int, stop: int, length: int) -> Any:
        """Run rows `start:stop` by a trace for `length` rows. Gives `(results,)`, or else None."""
        first = min(start, len(stacks[0]) - length)
        start, stop = start - first, stop - first
        assert 0 <= start < stop <= length, "native code would read past the stacks"
        parts = [stack[first : first + length] for stack in stacks]
        executable, leaves = self._find((np.array([start, stop]), parts, *shared), {})
        if executable is None:
            return None
        try:
            found = executable.launch(leaves)
        finally:
            executable.release()
        return (found if stop - start == length else trees.mapped(lambda y: y[start:stop], found),)

    def _identity(self) -> Hashable:
        return "scan", self._of


def _fits(variant: Executable | Uncompiled) -> bool:
    """Since it was compiled, `model.to` may have taken its `Value`s to the GPU."""
    reached = variant.connections.needs_grad if isinstance(variant, Executable) else ()
    return not (devices_in_use() and any(v.device != "cpu" for v in reached)) and variant.fits()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A long trace makes millions of objects that stay alive. Searching them doubles its time."""
    was_running = gc.isenabled()
    if was_running:  # or another thread's `enable` might come between, and be undone for good
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
