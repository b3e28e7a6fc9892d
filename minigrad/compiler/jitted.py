"""`jit`: find, or make, the compiled code that fits a call."""

from __future__ import annotations

import functools
import gc
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np

from ..core import Interpreter, Value, current, switched
from ..tracing import OnGpu, TraceError, trees
from ..tracing.arguments import NO_PINS, Pins
from ..tracing.capture import capture
from ..transforms.modules import Substitution
from ..transforms.residuals import ResidualFilter
from .llvm import machine
from .runtime.connect import Connector
from .runtime.executable import Compiled, Executable
from .runtime.explain import Report
from .runtime.sharing import Invocation, Shared
from .runtime.shortcut import never
from .scanning import over_rows, scan_calls

MOST_SIGNATURES = 32  # different shapes, dtypes and settings among the arguments
MOST_VARIANTS = 4  # for each of those: train and eval, say
MANY_TRACES = 100

KEEPS_TRACING = (
    "{} has been traced {} times, and each takes longer than running it without jit. A new shape, "
    "integer argument or captured number needs a new trace: pass numbers as floats or arrays."
)
ON_GPU = "it works on the GPU, where CuPy runs each operation."


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a function, which may be a whole training step, to native code.

    The result gives what `function` gives, up to rounding, or raises an error that says why not.
    A function that works on the GPU runs as it is.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}.")
    return Jitted(function)


class Uncompiled:
    """For a call that runs as plain Python. It takes an `Executable`'s place while it `fits()`."""

    ready = staticmethod(never)

    def __init__(self, reason: str, fits: Callable[[], bool] = lambda: True) -> None:
        self.report, self.fits = functools.partial(Report, f"Not compiled: {reason}", []), fits


class _Cache(threading.local):
    """Each thread has its own executables, which own memory. Machine code is shared."""

    def __init__(self) -> None:
        self.variants: dict[Hashable, list[Executable | Uncompiled]] = {}
        self.refused: dict[Hashable, Uncompiled] = {}  # calls that there is another way to make
        self.last: Any = None  # one of those
        self.traces = 0


_shared_by_strict = Shared()


class Jitted:
    """A function under `jit`. It traces at its first call, and again when no trace fits.

    `strict` refuses `print`, logging and warnings too, which otherwise run only while tracing.
    That is for the library's own functions, which all share their traces. An `optional` one runs
    as plain Python if it cannot be traced.
    """

    _owner: Hashable = 0  # tells this function from others that share its cache

    def __init__(
        self, function: Callable[..., Any], strict: bool = False, optional: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._strict, self._optional = function, strict, optional
        self._cache, self._shared = _Cache(), _shared_by_strict if strict else Shared()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last, mode = self._cache.last, current()
        if last is not None and (leaves := last.ready(args, kwargs, self._owner, mode)):
            return last.launch(leaves, last.values)
        if mode.interpreter:
            return self._call_under(mode.interpreter, args, kwargs)
        executable, leaves, pins = self._find(args, kwargs, self._optional)
        if executable is None:
            return self.__wrapped__(*args, **kwargs)
        if executable is last and executable.ready is never and not pins.values:
            executable.write_shortcut(args, kwargs, self._owner, pins)
        executable.bind()
        return executable.launch(leaves, executable.values)

    def _call_under(self, interpreter: Interpreter, args: Any, kwargs: Any) -> Any:
        """Under `grad` a call is one node. Other transforms must see each operation."""
        stand_ins = _stand_ins(interpreter)
        if stand_ins is not None:
            given, find = (args, kwargs), stand_ins.get
            if stand_ins and any(x in stand_ins for x in NO_PINS.nodes(given) if type(x) is Value):
                given = NO_PINS.mapped(lambda x: find(x, x) if type(x) is Value else x, given)
            with switched(interpreter=None):
                executable, leaves, _ = self._find(*given, optional=True)
                if executable and not executable.connections.trains:
                    values = [find(value, value) for value in executable.values]
                    if not stand_ins or _can_stand_in(values, executable.values, leaves):
                        executable.bind(values)
                        return executable.launch(leaves, values)
        return self.__wrapped__(*args, **kwargs)

    def scan(self, *stacks: Any, shared: tuple[Any, ...] = ()) -> Any:
        """Call `f(*(stack[i] for stack in stacks), *shared)` for each `i`, in one native loop.

        Returns the results as plain arrays, stacked along a new first axis. If a call raises, the
        earlier ones keep their effects.
        """
        looped = _Derived(self, functools.partial(over_rows, self.__wrapped__), (self._owner,))
        return scan_calls(self.__wrapped__, looped.rows, stacks, shared)

    def explain(self) -> str:
        """How this thread's last call ran: what was fused, what NumPy ran, and the compile time."""
        cache = self._cache
        if cache.last is None:
            return "Nothing has been compiled yet: call the function first."
        return cache.last.report().text(cache.traces)

    def _find(
        self, args: Any, kwargs: Any, optional: bool, pins: Pins = NO_PINS
    ) -> tuple[Executable | None, list[Any], Pins]:
        """The executable for a call, and its leaves. None if it must run as plain Python."""
        recording, cache = bool(current().recording), self._cache
        leaves: list[Any] = []
        signature = pins.describe((args, kwargs) if kwargs else args, leaves)
        key = (self._owner, recording, current().transformed, pins, bool(kwargs), signature)
        values = [leaf for leaf in leaves if type(leaf) is Value]
        has_graph = recording and any(value.primitive for value in values)

        found = next((variant for variant in cache.variants.get(key, ()) if variant.fits()), None)
        if found is None:
            # A dataclass of settings, whose floats decide branches, is one object after all.
            may_pin = bool(pins.dataclasses_in((args, kwargs)))
            caught = Exception if may_pin else TraceError if optional or has_graph else ()
            found = self._add_variant(key, Invocation(self.__wrapped__, args, kwargs, pins), caught)
            if may_pin and isinstance(found, Uncompiled):
                return self._find(args, kwargs, optional, pins._replace(dataclasses=True))
        cache.last = found
        if isinstance(found, Uncompiled) or (has_graph and found.connections.trains):
            return None, leaves, pins
        if values and (len(set(values)) < len(values) or not found.reached.isdisjoint(values)):
            # One Value under two names: only a trace for these very ones is right.
            if has_graph:
                return None, leaves, pins
            return self._find(args, kwargs, optional, pins._replace(values=True))
        return found, leaves, pins

    def _add_variant(self, key: Hashable, call: Invocation, caught: Any) -> Executable | Uncompiled:
        """`caught` are the errors after which there is another way to make the call."""
        cache = self._cache
        if caught and key in cache.refused:
            return cache.refused[key]
        try:
            found = self._compile(call)
        except caught as error:
            found = Uncompiled(str(error))
            if isinstance(error, TraceError):
                _remember(cache.refused, key, found)
        else:
            _remember(cache.variants, key, [found, *cache.variants.pop(key, [])][:MOST_VARIANTS])
        return found

    def _compile(self, call: Invocation) -> Executable | Uncompiled:
        target = machine.host()  # without llvmlite, fail before the function runs
        cache, mode = self._cache, current()
        key = call.outline(), bool(mode.recording), mode.transformed, target
        with _collector_paused():
            if (executable := self._shared.find(key, call, self._strict)) and executable.fits():
                return executable
        cache.traces += 1
        if cache.traces == MANY_TRACES and not (self._strict or self._optional):
            warnings.warn(KEEPS_TRACING.format(self, MANY_TRACES), stacklevel=5)
        with _collector_paused():
            try:
                captured = capture(*call, self._strict)
            except OnGpu as found:
                cache.traces -= 1
                places, hold = [(value, value.device) for value in found.values], found.hold
                return Uncompiled(ON_GPU, lambda: all(v.device == d for v, d in places) and hold())
            started = time.perf_counter()
            connector = Connector(captured, target, functools.partial(Jitted, optional=True))
            seconds = time.perf_counter() - started
            compiled = Compiled(connector.plan, connector.connections, target, seconds, [])
            self._shared.add(key, compiled, captured, connector.values)
            captured.trace.equations.clear()
            return Executable(compiled, captured.guards, connector.values)

    def __get__(self, instance: Any, owner: type | None = None) -> Jitted:
        if instance is None or self._owner:
            return self
        return _Derived(self, MethodType(self.__wrapped__, instance), id(instance))

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # a decorated function pickles by name, as it would undecorated
        return Jitted, (self.__wrapped__, self._strict)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class _Derived(Jitted):
    """A jitted function as the method of one object, or in a loop. It shares its cache."""

    def __init__(self, jitted: Jitted, function: Callable[..., Any], owner: Hashable) -> None:
        self.__wrapped__, self._owner, self._optional = function, owner, False
        self._cache, self._shared, self._strict = jitted._cache, jitted._shared, jitted._strict

    def rows(self, stacks: Any, shared: Any, start: int, stop: int, length: int) -> Any:
        """Run rows `start:stop` by a trace for `length` rows. Gives `(results,)`, or else None."""
        if current().interpreter:  # which must see each step
            return None
        first = min(start, len(stacks[0]) - length)
        start, stop = start - first, stop - first
        assert 0 <= start < stop <= length, "native code would read past the stacks"
        parts = [stack[first : first + length] for stack in stacks]
        executable, leaves, _ = self._find((np.array([start, stop]), parts, *shared), {}, False)
        if executable is None:
            return None
        executable.bind()
        try:
            found = executable.launch(leaves, executable.values)
        finally:
            executable.release()
        return (found if stop - start == length else trees.mapped(lambda y: y[start:stop], found),)


def _remember(table: dict[Hashable, Any], key: Hashable, item: Any) -> None:
    table[key] = item
    if len(table) > MOST_SIGNATURES:
        del table[next(iter(table))]


def _stand_ins(interpreter: Interpreter | None) -> dict[Value, Value] | None:
    """What each `Value` means under these interpreters. None if one of them does more than that."""
    if interpreter is None:
        return {}
    below = _stand_ins(interpreter.below)
    if below is None or type(interpreter) is ResidualFilter:
        return below
    if type(interpreter) is not Substitution:
        return None
    return below | {old: below.get(new, new) for old, new in interpreter.stand_ins.items()}


def _can_stand_in(values: list[Value], traced: tuple[Value, ...], leaves: list[Any]) -> bool:
    every = [*values, *[leaf for leaf in leaves if type(leaf) is Value]]
    kind = attrgetter("shape", "dtype", "requires_grad", "device")
    alike = all(new is old or kind(new) == kind(old) for new, old in zip(values, traced))
    return alike and len(set(every)) == len(every)


_pauses: list[None] = []
if hasattr(os, "register_at_fork"):  # the thread that would end the pause is not in the child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A long trace makes millions of objects that stay alive. Searching them doubles its time."""
    was_running = gc.isenabled()
    if was_running:  # or another thread's `enable` might come between, and be undone for good
        _pauses.append(None)
        gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
            _pauses.pop()
