"""Compile a captured call, and note how its arguments, `Value`s and results meet the slots."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core import DATA, FLAG, GRAD, Buffer, Value, held, hold, node
from ...tracing import Traced, TraceError, Var, trees
from ...tracing.arguments import NO_PINS
from ...tracing.capture import Capture
from ..kernels.plan import plan
from ..llvm.machine import Target
from ..lowering.lower import lower
from ..lowering.memory import Memory, View, fresh
from ..lowering.sparse import is_sparse
from .gradient import UPDATES, Derivative, Owner, Source, resolve

CANNOT_RETURN = (
    "A jitted function cannot return a {}. Return arrays, Values, numbers or text, in tuples, "
    "lists, dicts and dataclasses that hold nothing but their fields."
)
COPY_BELOW = 2**17  # bytes: to copy a small result is quicker than to find new memory for the next
# Makes a part of the result, from the call's results, its new nodes, its leaves and its Values.
Reader = Callable[[Any, Any, Any, Any], Any]


class Field(NamedTuple):
    """The data or the gradient of a `Value`."""

    owner: Owner
    name: str
    slot: int
    written: bool


class Port(NamedTuple):
    """An argument or a result."""

    slot: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Connections(NamedTuple):
    """It holds no `Value`, so that it serves any model of the shape that was traced."""

    slots: int
    inputs: dict[int, Port]  # by leaf
    results: list[Port]
    given_away: list[int]  # the results that get new memory at each call, instead of being copied
    read_result: Reader
    fields: list[Field]
    cleared: list[Owner]  # whose gradient ends up zero
    deferred: list[tuple[Owner, Reader]]  # whose gradient is mostly zeros, and is made on demand
    lent: list[int]  # the results from which those are made
    derivative: Derivative | None
    recorded: list[int]  # the results that it takes
    trains: bool  # whether it writes a gradient or a parameter, which an outer graph must see


class Connector:
    """Lowers and plans a trace. Its `plan` and `connections` are all that running it needs.

    `values` are those that the function reaches by itself. `jit` is for the backward pass.
    """

    def __init__(self, captured: Capture, target: Target, jit: Callable[..., Any]) -> None:
        self.trace = trace = captured.trace
        twins = {x: i for i, x in enumerate(captured.inputs) if type(x) is not Traced}
        returned = dict.fromkeys(x for x in trees.leaves(captured.result) if isinstance(x, Value))
        inner = [y for y in returned if not trace.is_older(y) and y.primitive]
        reached = dict.fromkeys([*captured.guards.values, *trace.needs_grad])
        self.values = [value for value in reached if value not in twins]
        self.owners = twins | {value: ~i for i, value in enumerate(self.values)}

        updates = any(name == DATA and held(value, FLAG) for value, name in trace.writes)
        trains = updates or any(name == GRAD for _, name in trace.writes)
        self.nodes = {} if updates else {y: i for i, y in enumerate(inner)}
        self.passed, derivative, recorded = list(twins.values()), None, []
        if inner and not updates:
            derivative = Derivative(trace, inner, self._sources(captured), jit)
            recorded = [*map(trace.atom, inner), *derivative.kept]

        program = trace.program(_outputs(captured))
        self.ir = lower(
            replace(program, outputs=[*program.outputs, *recorded]).decomposed(), target
        )
        self.slots = 1
        self.outputs: list[tuple[Memory, View]] = []
        self.results: list[Port] = []
        self.given_away: list[int] = []
        self.deferred: list[tuple[Owner, Reader]] = []
        self.lent: list[int] = []
        inputs = {
            i: Port(self._slot(self.ir.view(x.variable)), x.shape, x.dtype)
            for i, x in enumerate(captured.inputs)
            if type(x) is Traced
        }
        taken = list(map(self._result, recorded))
        read_result = self._reader(captured.result)
        fields, cleared = self._fields()
        self.plan = plan(self.ir.statements, self.outputs, self.ir.target)
        self.connections = Connections(
            self.slots,
            inputs,
            self.results,
            self.given_away,
            read_result,
            fields,
            cleared,
            self.deferred,
            self.lent,
            derivative,
            taken,
            trains,
        )

    def _sources(self, captured: Capture) -> dict[Var, Source]:
        found = {x.variable: Source(i) for i, x in enumerate(captured.inputs) if type(x) is Traced}
        for (value, name), x in self.trace.reads.items():
            found[x.variable] = Source(self.owners[value], name, (value, name) in self.trace.writes)
        return found

    def _slot(self, view: View) -> int:
        view.memory.slot = slot = self.slots
        self.slots += 1
        return slot

    def _fields(self) -> tuple[list[Field], list[Owner]]:
        reads, writes = self.trace.reads, self.trace.writes
        fields, cleared = [], []
        for key in {**reads, **writes}:
            value, name = key
            owner, old = self.owners[value], reads.get(key)
            new = writes.get(key, old)
            if old is None and new is None:
                cleared.append(owner)
                continue
            if name == GRAD and old is None and (reader := self._sparse_reader(new)):
                self.deferred.append((owner, reader))
                continue
            view = fresh(value.shape, value.dtype) if old is None else self.ir.view(old.variable)
            fields.append(Field(owner, name, self._slot(view), written=new is not old))
            if new is not old:
                source = self.ir.view(0 if new is None else self.trace.atom(new), view.dtype)
                source = self.ir.cast(source, view.dtype).broadcast(view.shape)
                self.outputs.append((view.memory, source))
        return fields, cleared

    def _sparse_reader(self, gradient: Any) -> Reader | None:
        """To write out all of an embedding's gradient would take longer than the whole step."""
        maker = self.ir.makers.get(gradient.variable) if type(gradient) is Traced else None
        if maker is None or not is_sparse(maker):
            return None
        self.lent += (parts := list(map(self._result, maker.args)))
        like = np.broadcast_to(maker.dtype.type(0), maker.shape)
        scatter = partial(maker.op.forward, **maker.params)
        return lambda boxes, *_: Buffer.deferred(partial(scatter, *[boxes[i] for i in parts]), like)

    def _reader(self, item: Any) -> Reader:
        if type(item) in (tuple, list):
            kind, parts = type(item), list(map(self._reader, item))
            return lambda *call: kind([read(*call) for read in parts])
        if item is not None and trees.is_branch(item):
            if not NO_PINS.is_branch(item):
                raise TraceError(CANNOT_RETURN.format(type(item).__name__))
            parts = list(map(self._reader, trees.children(item).values()))
            empty = trees.with_children(item, [None] * len(parts))
            return lambda *call: trees.with_children(empty, [read(*call) for read in parts])
        if isinstance(item, Value):
            return self._value_reader(item)
        if type(item) is Traced and item.is_number:
            i = self._result(self.trace.atom(item))
            return lambda boxes, nodes, leaves, values: boxes[i].item()
        if isinstance(item, Traced | np.ndarray | np.generic):
            return self._array_reader(self.trace.atom(item))
        if isinstance(item, float | complex | int | str | bytes | np.dtype | None):
            return _always(item)
        raise TraceError(CANNOT_RETURN.format(type(item).__name__))

    def _value_reader(self, value: Value) -> Reader:
        if self.trace.is_older(value):
            owner = self.owners[value]
            return lambda boxes, nodes, leaves, values: resolve(owner, leaves, values)
        # A loss's own gradient is a known number, and need not be fetched.
        grad, label, needs_grad = held(value, GRAD), value.label, value.requires_grad
        read_grad = None if isinstance(grad, np.generic | None) else self._reader(grad)
        known = None if read_grad else grad
        index, is_inner, passed = self.nodes.get(value), bool(value.primitive), self.passed
        read_data: Any = self._array_reader(self.trace.atom(value)) if index is None else None
        grad_is_set = grad is not None

        def read(boxes: Any, nodes: Any, leaves: Any, values: Any) -> Value:
            if index is not None:
                result = nodes[index]
            else:
                data = read_data(boxes, nodes, leaves, values)
                if is_inner:  # it has all Values as parents, so a backward pass is sure to meet it
                    inputs = (*values, *map(leaves.__getitem__, passed)) if passed else values
                    result = node(data, UPDATES, inputs, (data,))
                else:
                    result = node(data)
                    if needs_grad:
                        hold(result, FLAG, True)
            if grad_is_set:
                hold(result, GRAD, read_grad(boxes, nodes, leaves, values) if read_grad else known)
            result.label = label
            return result

        return read

    def _array_reader(self, atom: Any) -> Reader:
        i = self._result(atom)
        if not atom.shape:
            return lambda boxes, nodes, leaves, values: boxes[i][()]
        if atom.size * atom.dtype.itemsize < COPY_BELOW:
            return lambda boxes, nodes, leaves, values: boxes[i].copy()
        self.given_away.append(i)
        return lambda boxes, nodes, leaves, values: boxes[i]

    def _result(self, atom: Any) -> int:
        destination = fresh(atom.shape, atom.dtype)
        self.outputs.append((destination.memory, self.ir.view(atom)))
        self.results.append(Port(self._slot(destination), atom.shape, atom.dtype))
        return len(self.results) - 1


def _outputs(captured: Capture) -> list[Any]:
    """Every array that a call hands back or leaves in a `Value`."""
    found = list(captured.trace.writes.values())
    for item in trees.leaves(captured.result):
        is_new = isinstance(item, Value) and not captured.trace.is_older(item)
        found += [held(item, DATA), held(item, GRAD)] if is_new else [item]
    return [x for x in found if isinstance(x, Traced)]


def _always(item: Any) -> Reader:
    return lambda *call: item
