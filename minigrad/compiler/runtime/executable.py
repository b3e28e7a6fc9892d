"""A compiled trace, and what each call does around the native code."""

from __future__ import annotations

import time
from collections.abc import Callable
from operator import attrgetter, is_
from typing import Any

import numpy as np

from ...core import FLAG, GRAD, Buffer, State, current, hold
from ...tracing import peek
from ...tracing.capture import Capture
from ..llvm import machine
from ..lowering.memory import aligned
from .connect import Connector, Field, resolve
from .explain import summarize
from .runner import Runner

MOST_WRITTEN_OUT = 500  # Values, past which writing out a shortcut takes longer than it saves

_needs_grad = attrgetter(FLAG)


def never(*args: Any) -> bool:
    return False


class Executable:
    def __init__(self, captured: Capture) -> None:
        started, target = time.perf_counter(), machine.host()
        connector = Connector(captured, target)
        self.connections = wires = connector.connections
        self.runner = Runner(connector.plan, wires.slots, target)
        self.guards, self._assumed = captured.guards, captured.assumed
        seconds = time.perf_counter() - started
        self.report = summarize(connector.plan, self.runner, self.guards, target, seconds)

        for slot, box in [*wires.inputs.values(), *wires.results]:
            if box is not None:
                self.runner.point(slot, box)
        self._copied = [(i, box) for i, (_, box) in wires.inputs.items() if box is not None]
        self._pointed = [(i, slot) for i, (slot, box) in wires.inputs.items() if box is None]
        self._passed = [field for field in wires.fields if type(field.owner) is int]
        self._fields = [field for field in wires.fields if type(field.owner) is not int]
        self._owners, self._names = [f.owner for f in self._fields], [f.name for f in self._fields]
        self._bound: list[Any] = [never] * len(self._fields)  # what each held when last attached
        self._flags = list(wires.needs_grad.values())
        self._cleared, self._read_result = wires.cleared, wires.read_result
        self.ready: Callable[..., bool] = never

    def fits(self) -> bool:
        """Whether everything that the function read from outside is still as it was traced."""
        flags = list(map(_needs_grad, self.connections.needs_grad))
        return flags == self._flags and not self.runner.paused and self.guards.hold()

    def write_shortcut(self, args: tuple[Any, ...]) -> None:
        """Make `ready(args, mode)` say whether a call like this one can go straight to `launch`.

        It is what `Jitted`, `fits` and `bind` check, written out as one expression: a third of a
        small step's time is saved.
        """
        flags = self.connections.needs_grad
        if len(flags) > MOST_WRITTEN_OUT or any(type(a) not in (np.ndarray, float) for a in args):
            return
        names = {"bound": self._bound, "runner": self.runner, "hold": self.guards.hold}
        terms = [
            f"len(args) == {len(args)}",
            "mode.recording" if current().recording else "not mode.recording",
        ]
        for i, arg in enumerate(args):
            names[f"type{i}"] = type(arg)
            terms.append(f"type(arg := args[{i}]) is type{i}")
            if type(arg) is np.ndarray:
                names[f"dtype{i}"] = arg.dtype
                terms.append(f"arg.shape == {arg.shape} and arg.dtype is dtype{i}")
        for i, (value, flag) in enumerate(flags.items()):
            if not isinstance(value, State):  # which never needs a gradient
                names[f"value{i}"] = value
                terms.append(f"value{i}.{FLAG} is {flag}")
        for i, field in enumerate(self._fields):
            names[f"owner{i}"] = field.owner
            terms.append(f"owner{i}.{field.name} is bound[{i}]")
        terms += ["not (mode.interpreter or runner.paused)", "hold()"]
        self.ready = eval(f"lambda args, mode: {' and '.join(terms)}", names)

    def bind(self, leaves: list[Any]) -> None:
        """Point the slots at the numbers that the `Value`s hold now."""
        held = list(map(getattr, self._owners, self._names))
        if not all(map(is_, held, self._bound)):
            for i, field in enumerate(self._fields):
                if held[i] is not self._bound[i]:
                    self._bound[i] = self._attach(field, field.owner)
        for field in self._passed:
            self._attach(field, leaves[field.owner])

    def launch(self, leaves: Any) -> Any:
        self.load(leaves)
        self.runner.run()
        for owner in self._cleared:
            hold(resolve(owner, leaves), GRAD, None)
        return self._read_result(leaves)

    def release(self) -> None:
        """Hold on to none of the caller's arrays."""
        self.runner.release([slot for _, slot in self._pointed])

    def load(self, leaves: Any) -> None:
        for i, box in self._copied:
            box[...] = leaves[i]
        for i, slot in self._pointed:
            self.runner.point(slot, _dense(leaves[i]))

    def _attach(self, field: Field, owner: Any) -> Any:
        """Point a slot at a field's numbers. Returns what the field holds while that is right."""
        held = getattr(owner, field.name)
        if type(held) is Buffer and not (field.written and held.loan() is not None):
            array = held.array
        elif field.written:  # a graph or the user has these numbers: write to a copy
            array = aligned(owner.shape, owner.dtype)
            array[...] = peek(owner, field.name)
            setattr(owner, field.name, held := Buffer(array))
        else:
            array = _dense(peek(owner, field.name))
        self.runner.point(field.slot, array)
        return held


def _dense(array: Any) -> np.ndarray:
    """The array itself if native code can read it as it lies, or else a copy."""
    flags = array.flags
    if type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")
