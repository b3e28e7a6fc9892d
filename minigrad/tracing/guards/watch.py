"""Run a function under `sys.settrace`, and tell a `Walk` of each line before it runs."""

from __future__ import annotations

import inspect
import random
import sys
from collections.abc import Callable, Iterable
from contextvars import copy_context
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, NoReturn

import numpy as np

from ...arrays import ArrayLike
from ...core import Value
from ..tracer import TraceError, refusal
from .bytecode import EVERY_NAME, Path
from .facts import MISSING
from .kinds import DRAWS
from .walk import Walk

ASKS_TYPE = (
    "{}() might answer otherwise under jit, where arrays and numbers are tracers. "
    "Ask isinstance(x, np.ndarray) or np.ndim(x)."
)
CATCHES = (
    "The function catches an error, which may depend on the data or come from tracing. "
    "Compiled code cannot do that: choose with np.where, or catch it outside."
)
# Python's numbers raise these where compiled code gives inf or NaN.
_ARITHMETIC = {"ArithmeticError", "FloatingPointError", "OverflowError", "ZeroDivisionError"}
_ENTROPY = random.SystemRandom.getrandbits.__code__  # where NumPy gets a seed if it is given none


class _Stop(BaseException):
    """Carries a refusal past the function's own `except Exception`."""


class Watcher:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._names = walk, walk.code_names
        self._names.add(_ENTROPY.co_qualname)
        self._hooks: dict[int, Callable[..., Any]] = {}
        self._catches = False  # whether any code with an `except` clause has run
        self._outside = copy_context()  # the walk itself is no part of the trace

    def run(self, call: Callable[[], Any]) -> Any:
        if self._walk.refusals:
            raise TraceError(self._walk.refusals[0])
        previous = sys.gettrace()  # a debugger's, say
        sys.settrace(self._on_call)
        try:
            result = sys.call_tracing(call, ())  # which works at a debugger's prompt too
        except _Stop as stop:
            raise stop.args[0] from None
        finally:
            sys.settrace(previous)
        # Compiled code raises every error that plain code does, but for those of `errstate`.
        if self._catches and self._walk.strict and id(np.errstate) in self._walk.met:
            raise TraceError(CATCHES)
        return result

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if code.co_qualname not in self._names:
            return None
        if id(code) not in self._hooks:
            self._hooks[id(code)] = self._hook_for(code)
        return self._hooks[id(code)]

    def _hook_for(self, code: CodeType) -> Callable[..., Any]:
        """Check code that is about to start, and make the hook for its lines."""
        walk = self._walk
        if code is _ENTROPY:
            self._stop(DRAWS.format("a generator with no seed"))
        self._tell(walk.tell, (code, 0))
        catches = (code, 0) in walk.statements
        self._catches |= catches
        if catches and not _ARITHMETIC.isdisjoint(code.co_names):
            self._stop(CATCHES)
        probes: dict[int, Iterable[Path]] = {}  # of each line that has run

        def hook(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "line":
                if (number := frame.f_lineno) not in probes:
                    self._tell(walk.tell, (code, number))
                    probes[number] = walk.statements[code, number]
                for probe in probes[number]:
                    self._probe(probe, frame)
            elif event == "exception" and catches and _may_come_from_tracing(arg[1]):
                refusal(CATCHES)  # which stands if the function goes on and returns
            return hook

        return hook

    def _probe(self, probe: Path, frame: FrameType) -> None:
        """Check a call of `type`, `hasattr` or `getattr`, and tell the walk what name it reads."""
        subject, name, *_ = [*(_look_up(path, frame) for path in probe.steps), MISSING, MISSING]
        traced = isinstance(subject, ArrayLike) and not isinstance(subject, Value)
        if probe.name == "type":
            name, differs = "__class__", traced or subject is MISSING
        elif type(name) is str:
            # A tracer has more methods than an array, such as `at`, for code that asks to use.
            differs = traced and hasattr(ArrayLike, name) and not hasattr(subject.example, name)
            differs = differs and (self._walk.strict or subject.is_number)
        else:
            name, differs = EVERY_NAME, False
        self._tell(self._walk.look_up, subject, name)
        if differs:
            self._stop(ASKS_TYPE.format(probe.name))

    def _tell(self, method: Callable[..., None], *news: Any) -> None:
        self._outside.run(method, *news)
        if self._walk.refusals:
            self._stop(self._walk.refusals[0])

    def _stop(self, message: str) -> NoReturn:
        raise _Stop(refusal(message))


def _look_up(path: Path, frame: FrameType) -> Any:
    """What a path leads to, or MISSING if code would have to run to tell."""
    scope = frame.f_globals if path.scope == "global" else frame.f_locals
    value = path.name if path.scope == "constant" else scope.get(path.name, MISSING)
    for kind, key in path.steps:
        found = inspect.getattr_static(value, key, MISSING) if kind == "attr" else MISSING
        if isinstance(found, MemberDescriptorType):
            found = getattr(value, key, MISSING)
        value = MISSING if inspect.isdatadescriptor(found) else found
    return value


def _may_come_from_tracing(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ArrayLike)
    return not isinstance(error, KeyError | ImportError | StopIteration | GeneratorExit)
