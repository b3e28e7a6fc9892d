"""A compiled trace, and what each call does around the native code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter, is_
from typing import Any, NamedTuple

import numpy as np

from ...arrays import devices_in_use, latest
from ...core import FLAG, GRAD, Buffer, State, Value, current, hold
from ...tracing import peek
from ...tracing.arguments import Pins
from ...tracing.guards import Guards
from ..kernels.plan import Plan
from ..llvm.machine import Target
from ..lowering.memory import aligned
from .connect import Connections, Field
from .explain import summarize
from .gradient import resolve
from .runner import Runner
from .shortcut import Shortcut, never

COPY_BELOW = 16_384  # bytes: copying a small argument is quicker than asking for its address
KEEP_BELOW = 2**22  # bytes of scratch memory, for the next model: a short fit saves setting it up

_needs_grad, _gradient = attrgetter(FLAG), attrgetter(GRAD)


class Compiled(NamedTuple):
    """A trace, ready to be bound to `Value`s."""

    plan: Plan
    connections: Connections
    target: Target
    seconds: float
    idle: list[Runner]  # one that an earlier model has left


class Executable:
    """Compiled code with memory of its own, for the `values` that `guards` watch over."""

    def __init__(self, compiled: Compiled, guards: Guards, values: Sequence[Value]) -> None:
        plan, wires, target, seconds, idle = compiled
        self.connections, self.guards, self.values = wires, guards, tuple(values)
        self.runner = idle.pop() if idle else Runner(plan, wires.slots, target)
        if plan.arena_bytes < KEEP_BELOW:
            self._leave = weakref.finalize(self, _leave, self.runner, wires.slots, idle)
            self._leave.atexit = False
        self.report = partial(
            summarize,
            plan,
            self.runner.threads,
            self.runner.compiled_now,
            guards.snapshots,
            target,
            seconds,
        )
        self.reached = frozenset(values)

        self._boxes = [self._box(*port) for port in wires.results]
        self._recorded = [self._boxes[i] for i in wires.recorded]
        self._given_away = wires.given_away
        self._gradients: list[Any] = []  # the deferred ones of the last call, which read our boxes
        self._copied, self._pointed = [], []
        for i, port in wires.inputs.items():
            if np.prod(port.shape) * port.dtype.itemsize < COPY_BELOW:
                self._copied.append((i, self._box(*port)))
            else:
                self._pointed.append((i, port.slot))
        self._passed = [field for field in wires.fields if field.owner >= 0]
        self._fields = [field for field in wires.fields if field.owner < 0]
        self._owners = [values[~field.owner] for field in self._fields]
        self._names = [field.name for field in self._fields]
        self._bound: list[Any] = [never] * len(self._fields)  # what each held when last attached
        self._flags = list(map(_needs_grad, values))
        self._cleared, self._read_result = wires.cleared, wires.read_result
        self._derivative, self._deferred = wires.derivative, wires.deferred
        self.ready: Callable[..., Any] = never
        expire = partial(Executable._expire, weakref.ref(self))  # a cycle would delay freeing us
        self._watched: Any = [weakref.ref(each(), expire) for each in guards.weak]

    def _box(self, slot: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        self.runner.point(slot, box := aligned(shape, dtype, np.empty))
        return box

    def _renew(self, results: list[int]) -> None:
        for i in results:
            self._boxes[i] = self._box(*self.connections.results[i])

    @staticmethod
    def _expire(reference: Callable[[], Any], _: Any) -> None:
        """An argument has died, such as the model: let go of its parameters too."""
        if executable := reference():
            getattr(executable, "_leave", never)()
            executable.__dict__ = {"report": executable.report, "ready": never, "_watched": None}

    def fits(self) -> bool:
        """Whether everything that the function read from outside is still as it was traced."""
        if self._watched is None or list(map(_needs_grad, self.values)) != self._flags:
            return False
        if any(latest(value) is not value for value in self.values):  # written to in place since
            return False
        moved = devices_in_use() and any(value.device != "cpu" for value in self.values)
        return not (moved or self.runner.paused) and self.guards.hold()

    def write_shortcut(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], owner: Hashable, pins: Pins
    ) -> None:
        """Make `ready` give the leaves of a call like this one, if it can go straight to `launch`.

        It checks what `Jitted`, `fits` and `bind` would.
        """
        shortcut = Shortcut(pins)
        terms, name = shortcut.terms, shortcut.name
        terms.append("mode.recording" if current().recording else "not mode.recording")
        terms.append(f"owner == {owner} and not (mode.interpreter or {name(self.runner)}.paused)")
        shortcut.expect_items(args, "args")
        shortcut.expect_items(kwargs, "kwargs")
        if passed := shortcut.values:
            terms.append(f"len(passed := {{{', '.join(passed)}}}) == {len(passed)}")
            terms.append(f"passed.isdisjoint({name(self.reached)})")
            terms += [f"not {x}.successor" for x in passed]
            terms += [f"{x}.primitive is None" for x in passed if self.connections.trains]
        for value, flag in zip(self.values, self._flags):
            if isinstance(value, State):  # which never needs a gradient
                continue
            terms.append(f"{name(value)}.{FLAG} is {flag}")
            if not flag or value.primitive or value.origin:  # a write to a parameter is an update
                terms.append(f"not {name(value)}.successor")
        bound = name(self._bound)
        for i, (value, field) in enumerate(zip(self._owners, self._names)):
            terms.append(f"{name(value)}.{field} is {bound}[{i}]")
        terms.append(f"{name(self.guards.hold)}()")
        self.ready = shortcut.function("args, kwargs, owner, mode")

    def bind(self, values: Sequence[Value] | None = None) -> None:
        """Point the slots at the numbers that our `Value`s, or others in their place, hold now."""
        owners = self._owners if values is None else [values[~f.owner] for f in self._fields]
        held = list(map(getattr, owners, self._names))
        if not all(map(is_, held, self._bound)):
            for i, field in enumerate(self._fields):
                if held[i] is not self._bound[i]:
                    self._bound[i] = self._attach(field, owners[i])

    def launch(self, leaves: Any, values: Any) -> Any:
        for i, box in self._copied:
            box[...] = leaves[i]
        if self._pointed or self._passed or self._given_away:  # even empty loops take time
            self._renew(self._given_away)
            for i, slot in self._pointed:
                self.runner.point(slot, _dense(leaves[i]))
            for field in self._passed:
                self._attach(field, leaves[field.owner])
        if self._gradients:  # unless this call replaces them, they must keep their numbers
            owners = [resolve(owner, leaves, values) for owner, _ in self._deferred]
            if not all(map(is_, map(_gradient, owners), self._gradients)):
                self._renew(self.connections.lent)
        nodes = None
        if self._derivative:
            nodes = self._derivative.record(self.runner.run, leaves, values, self._recorded)
        else:
            self.runner.run()
        if self._cleared or self._deferred:
            for owner in self._cleared:
                hold(leaves[owner] if owner >= 0 else values[~owner], GRAD, None)
            self._gradients = [make(self._boxes, None, None, None) for _, make in self._deferred]
            for (owner, _), gradient in zip(self._deferred, self._gradients):
                hold(leaves[owner] if owner >= 0 else values[~owner], GRAD, gradient)
        return self._read_result(self._boxes, nodes, leaves, values)

    def release(self) -> None:
        """Hold on to none of the caller's arrays."""
        self.runner.release([slot for _, slot in self._pointed])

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


def _leave(runner: Runner, slots: int, idle: list[Runner]) -> None:
    runner.release(list(range(1, slots)))
    runner.compiled_now, idle[:] = 0, [runner]


def _dense(array: Any) -> np.ndarray:
    """The array itself if native code can read it as it lies, or else a copy."""
    flags = array.flags
    if type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")
