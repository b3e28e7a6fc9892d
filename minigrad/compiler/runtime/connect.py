"""Compile a captured call, and note how its arguments, `Value`s and results meet the slots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...core import DATA, FLAG, GRAD, Primitive, Value, held, hold, node
from ...tracing import Traced, TraceError, trees
from ...tracing.arguments import is_container, rebuild
from ...tracing.capture import Capture
from ..kernels.plan import plan
from ..llvm.machine import Target
from ..lowering.lower import lower
from ..lowering.memory import Memory, View, aligned, fresh

COPY_BELOW = 16_384  # bytes: copying a small argument is quicker than asking for its address

Owner = Value | int  # a Value that the function reaches by itself, or the leaf with this number
Reader = Callable[[Any], Any]  # makes a part of the result, given the call's leaves


def _no_gradient(*args: Any) -> NoReturn:
    raise RuntimeError(
        "A jitted function keeps no graph, so no gradient can be taken through its result. "
        "Move backward() or mg.grad inside the jitted function."
    )


_JITTED = Primitive(_no_gradient, joint_rule=_no_gradient, name="jit")


class Field(NamedTuple):
    """The data or the gradient of a `Value`."""

    owner: Any  # an `Owner`
    name: str
    slot: int
    written: bool


class Port(NamedTuple):
    """An argument or a result. `box` is memory of the program's own that holds it, if any does."""

    slot: int
    box: Any


class Connections(NamedTuple):
    slots: int
    inputs: dict[int, Port]  # by leaf
    results: list[Port]
    read_result: Reader
    fields: list[Field]
    cleared: list[Owner]  # whose gradient ends up zero
    needs_grad: dict[Value, bool]  # of each Value that the function reaches by itself


def resolve(owner: Owner, leaves: Any) -> Value:
    return leaves[owner] if isinstance(owner, int) else owner


class Connector:
    """Lowers and plans a trace. Its `plan` and `connections` are all that running it needs."""

    def __init__(self, captured: Capture, target: Target) -> None:
        self.trace = captured.trace
        self.ir = lower(self.trace.program(_outputs(captured)).decomposed(), target)
        self.slots = 1
        self.outputs: list[tuple[Memory, View]] = []
        self.results: list[Port] = []
        self.twins = {x: i for i, x in enumerate(captured.inputs) if type(x) is not Traced}

        inputs = {i: self._input(x) for i, x in enumerate(captured.inputs) if type(x) is Traced}
        read_result = self._reader(captured.result)
        fields, cleared = self._fields()
        flags = {value: value.requires_grad for value in captured.guards.values}
        flags |= {v: flag for v, flag in self.trace.needs_grad.items() if v not in self.twins}
        self.plan = plan(self.ir.statements, self.outputs)
        self.connections = Connections(
            self.slots, inputs, self.results, read_result, fields, cleared, flags
        )

    def _slot(self, view: View) -> int:
        view.memory.slot = slot = self.slots
        self.slots += 1
        return slot

    def _input(self, tracer: Traced) -> Port:
        small = tracer.size * tracer.dtype.itemsize < COPY_BELOW
        box = aligned(tracer.shape, tracer.dtype) if small else None
        return Port(self._slot(self.ir.view(tracer.variable)), box)

    def _fields(self) -> tuple[list[Field], list[Owner]]:
        reads, writes = self.trace.reads, self.trace.writes
        fields, cleared = [], []
        for key in {**reads, **writes}:
            value, name = key
            owner, old = self.twins.get(value, value), reads.get(key)
            new = writes.get(key, old)
            if old is None and new is None:
                cleared.append(owner)
                continue
            view = fresh(value.shape, value.dtype) if old is None else self.ir.view(old.variable)
            fields.append(Field(owner, name, self._slot(view), written=new is not old))
            if new is not old:
                source = self.ir.view(0 if new is None else self.trace.atom(new), value.dtype)
                source = self.ir.cast(source, value.dtype).broadcast(value.shape)
                self.outputs.append((view.memory, source))
        return fields, cleared

    def _reader(self, item: Any) -> Reader:
        if is_container(item):
            readers = rebuild(item, self._reader)
            return lambda leaves: rebuild(readers, lambda read: read(leaves))
        if isinstance(item, Value):
            return self._value_reader(item)
        if isinstance(item, Traced | np.ndarray | np.generic):
            box = self._result(item)
            if type(item) is Traced and item.is_number:
                return lambda leaves: box.item()
            return (lambda leaves: box.copy()) if box.shape else lambda leaves: box[()]
        if isinstance(item, float | int | str | bytes | np.dtype | None):
            return _always(item)
        raise TraceError(
            f"A jitted function cannot return a {type(item).__name__}. Return arrays, Values, "
            "numbers or text, in tuples, lists and dicts."
        )

    def _value_reader(self, value: Value) -> Reader:
        if self.trace.is_older(value):
            owner = self.twins.get(value, value)
            return lambda leaves: resolve(owner, leaves)
        # A loss's own gradient is a known number, and need not be fetched.
        grad = held(value, GRAD)
        read_data = self._reader(held(value, DATA))
        read_grad = _always(grad) if isinstance(grad, np.generic | None) else self._reader(grad)
        label, needs_grad, inner = value.label, value.requires_grad, value.primitive is not None
        # Its parents are all that it may depend on, so that a backward pass is sure to meet it.
        trainable = [v for v, flag in self.trace.needs_grad.items() if flag and inner]
        reached = tuple(v for v in trainable if v not in self.twins)
        passed = [self.twins[v] for v in trainable if v in self.twins]

        def read(leaves: Any) -> Value:
            data = read_data(leaves)
            if inner:
                inputs = (*reached, *[leaves[i] for i in passed]) if passed else reached
                result = node(data, _JITTED, inputs, (data,))
            else:
                hold(result := node(data), FLAG, needs_grad)
            hold(result, GRAD, read_grad(leaves))
            result.label = label
            return result

        return read

    def _result(self, array: Any) -> np.ndarray:
        destination, box = fresh(array.shape, array.dtype), aligned(array.shape, array.dtype)
        self.outputs.append((destination.memory, self.ir.view(self.trace.atom(array))))
        self.results.append(Port(self._slot(destination), box))
        return box


def _outputs(captured: Capture) -> list[Any]:
    """Every array that a call hands back or leaves in a `Value`."""
    found = list(captured.trace.writes.values())
    for item in trees.leaves(captured.result):
        is_new = isinstance(item, Value) and not captured.trace.is_older(item)
        found += [held(item, DATA), held(item, GRAD)] if is_new else [item]
    return [x for x in found if isinstance(x, Traced)]


def _always(item: Any) -> Reader:
    return lambda leaves: item
