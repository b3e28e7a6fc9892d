"""A compiled trace, and how one call's arrays and `Value`s are connected to its slots."""

from __future__ import annotations

import time
from collections.abc import Callable
from operator import attrgetter, is_
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..mode import current
from ..storage import Buffer
from ..value import Primitive, Value, node
from . import machine
from .arguments import is_container, rebuild
from .capture import Capture
from .errors import TraceError
from .explain import Report, summarize
from .lower import Lowering
from .memory import Memory, View, aligned, fresh
from .plan import plan
from .program import Program
from .trace import Tracer, contents

COPY_BELOW = 16_384  # bytes: copying a small argument is quicker than asking for its address
MOST_WRITTEN_OUT = 500  # Values, past which writing out a shortcut takes longer than it saves

Reader = Callable[[list[Any]], Any]  # makes a part of the result, given the call's leaves


def _no_gradient(*args: Any) -> NoReturn:
    raise RuntimeError(
        "A jitted function keeps no graph, so no gradient can be taken through its result. "
        "Move backward() or mg.grad inside the jitted function."
    )


def never(*args: Any) -> bool:
    return False


_JITTED = Primitive(_no_gradient, joint_rule=_no_gradient, name="jit")
_UNBOUND = object()
_data, _grad, _needs_grad = attrgetter("_data"), attrgetter("_grad"), attrgetter("_needs_grad")


class Field(NamedTuple):
    """The data or gradient of a `Value`: one that was captured, or the leaf with this number."""

    owner: Value | int
    name: str
    slot: int
    written: bool


class Executable:
    def __init__(self, captured: Capture) -> None:
        started = time.perf_counter()
        trace, inputs, result, self.guards, self._assumed = captured
        self._trace, target = trace, machine.host()
        self._ir = Lowering(target)
        self._ir.lower(trace.tape)
        self._slots = 1
        self._outputs: list[tuple[Memory, View]] = []
        self._twins = {twin: i for i, twin in enumerate(inputs) if isinstance(twin, Value)}

        # Arguments and results get the first slots: `scan` moves those.
        tracers = [(i, x) for i, x in enumerate(inputs) if isinstance(x, Tracer)]
        self._inputs = {i: (self._slot(self._ir.views[x]), _inbox(x)) for i, x in tracers}
        self._results: list[tuple[int, np.ndarray]] = []
        self._result_index: dict[int, int] = {}
        self._trainable = [value for value, flag in trace.needs_grad.items() if flag]
        self._read_result = self._reader(result)
        self._stacked = rebuild(result, self._stack_index)
        self._connect_values()
        self.ready: Callable[..., bool] = never

        layout = plan(self._ir.statements, self._outputs)
        self.program = Program(layout, self._slots, target)
        for slot, array in [*self._inputs.values(), *self._results]:
            if array is not None:
                self.program.point(slot, array)
        self._copied = [(i, box) for i, (_, box) in self._inputs.items() if box is not None]
        self._pointed = [(i, slot) for i, (slot, box) in self._inputs.items() if box is None]
        seconds = time.perf_counter() - started
        self.report: Report = summarize(layout, self.program, self.guards, target, seconds)
        trace.tape.clear()  # with its examples, it is as large as an eager step's graph
        del self._trace, self._ir, self._outputs, self._twins

    def write_shortcut(self, args: tuple[Any, ...]) -> None:
        """Make `ready(args, mode)` say whether a call like this one can go straight to `launch`.

        It is what `Jitted`, `fits` and `_bind` check, written out as one expression.
        """
        if len(self.captured) > MOST_WRITTEN_OUT or any(
            type(a) not in (np.ndarray, float) for a in args
        ):
            return
        names: dict[str, Any] = {
            "bound": self._bound,
            "hold": self.guards.hold,
            "array": np.ndarray,
        }
        terms = [f"len(args) == {len(args)}", "not (mode.trace or mode.watch)"]
        terms.append(f"mode.recording is {current().recording}")
        for i, arg in enumerate(args):
            if type(arg) is float:
                terms.append(f"type(args[{i}]) is float")
            else:
                names[f"dtype{i}"] = arg.dtype
                terms.append(
                    f"type(a := args[{i}]) is array and a.shape == {arg.shape} and a.dtype is dtype{i}"
                )
        for i, (value, flag) in enumerate(self.captured.items()):
            names[f"value{i}"] = value
            terms.append(f"value{i}._needs_grad is {flag}")
        for i, field in enumerate(self._fields):
            names[f"owner{i}"] = field.owner
            terms.append(f"owner{i}.{field.name} is bound[{i}]")
        self.ready = eval(f"lambda args, mode: {' and '.join(terms)} and hold()", names)

    def fits(self) -> bool:
        """Whether everything that the function read from outside is still as it was traced."""
        return self.guards.hold() and list(map(_needs_grad, self.captured)) == self._flags

    def __call__(self, leaves: list[Any]) -> Any:
        self._bind(leaves)
        return self.launch(leaves)

    def launch(self, leaves: Any) -> Any:
        self._load(leaves)
        self.program.run()
        if self._cleared:
            self._clear_gradients(leaves)
        return self._read_result(leaves)

    def scan(self, leaves: list[Any], stacks: list[np.ndarray]) -> Any:
        """Run once for each row of the stacks, whose first rows are the first of the leaves."""
        count = len(stacks[0])
        moving = {self._inputs[i][0]: _dense(stack) for i, stack in enumerate(stacks)}
        results = [np.empty((count, *array.shape), array.dtype) for _, array in self._results]
        moving.update(zip([slot for slot, _ in self._results], results))
        self._bind(leaves)
        self._load(leaves)
        self.program.scan(count, moving)
        self._clear_gradients(leaves)
        return rebuild(self._stacked, lambda index: None if index is None else results[index])

    def _load(self, leaves: Any) -> None:
        for i, inbox in self._copied:
            inbox[...] = leaves[i]
        for i, slot in self._pointed:
            self.program.point(slot, _dense(leaves[i]))

    def _bind(self, leaves: list[Any]) -> None:
        held = [*map(_data, self._with_data), *map(_grad, self._with_grad)]
        if not all(map(is_, held, self._bound)):
            for i, field in enumerate(self._fields):
                if held[i] is not self._bound[i]:
                    self._bound[i] = self._attach(field, field.owner)
        for field in self._leaf_fields:
            self._attach(field, leaves[field.owner])  # type: ignore[index]

    def _attach(self, field: Field, owner: Any) -> Any:
        """Point a slot at a field's numbers. Returns what the field holds while that stays right."""
        held = getattr(owner, field.name)
        if type(held) is Buffer and not (field.written and held.loan() is not None):
            array = held.array
        elif field.written:  # a graph or the user has these numbers: write to a copy
            array = aligned(owner.shape, owner.dtype)
            array[...] = contents(owner, field.name)
            setattr(owner, field.name, held := Buffer(array))
        else:
            array = _dense(contents(owner, field.name))
        self.program.point(field.slot, array)
        return held

    def _clear_gradients(self, leaves: list[Any]) -> None:
        for owner in self._cleared:
            _resolve(owner, leaves)._grad = None

    # The rest runs once, to connect the trace with the world outside it.

    def _slot(self, view: View) -> int:
        view.memory.slot = slot = self._slots
        self._slots += 1
        return slot

    def _connect_values(self) -> None:
        trace = self._trace
        fields, self._cleared = [], []
        for key in {**trace.reads, **trace.writes}:
            value, name = key
            owner = self._twins.get(value, value)
            old, new = trace.reads.get(key), trace.writes.get(key, _UNBOUND)
            if new is None and old is None:
                self._cleared.append(owner)
                continue
            view = fresh(value.shape, value.dtype) if old is None else self._ir.views[old]
            written = new is not _UNBOUND and new is not old
            fields.append(Field(owner, name, self._slot(view), written))
            if written:
                source = self._ir.view(0 if new is None else new, value.dtype)
                source = self._ir.cast(source, value.dtype).broadcast(value.shape)
                self._outputs.append((view.memory, source))
        self._leaf_fields = [field for field in fields if type(field.owner) is int]
        outer = [field for field in fields if type(field.owner) is not int]
        self._fields = sorted(outer, key=attrgetter("name"))
        self._with_data = [field.owner for field in outer if field.name == "_data"]
        self._with_grad = [field.owner for field in outer if field.name == "_grad"]
        self._bound = [_UNBOUND] * len(outer)
        self.captured = {value: flag for value, flag in trace.needs_grad.items()}
        for twin in self._twins:
            self.captured.pop(twin, None)
        self._flags = list(self.captured.values())

    def _reader(self, item: Any) -> Reader:
        if is_container(item):
            readers = rebuild(item, self._reader)
            return lambda leaves: rebuild(readers, lambda read: read(leaves))
        if isinstance(item, Value):
            return self._value_reader(item)
        if isinstance(item, Tracer | np.ndarray | np.generic):
            outbox = self._outbox(item)
            if isinstance(item, Tracer) and item.is_number:
                return lambda leaves: outbox.item()
            return lambda leaves: outbox.copy() if outbox.shape else outbox[()]
        if isinstance(item, float | int | str | bytes | np.dtype | None):
            return lambda leaves: item
        raise TraceError(
            f"A jitted function cannot return a {type(item).__name__}. Return arrays, Values, "
            "numbers or text, in tuples, lists and dicts."
        )

    def _value_reader(self, value: Value) -> Reader:
        if self._trace.is_older(value):
            owner = self._twins.get(value, value)
            return lambda leaves: _resolve(owner, leaves)
        read_data, grad = self._reader(value._data), value._grad
        # A loss's own gradient is a known number, and need not be fetched.
        read_grad = None if grad is None or np.isscalar(grad) else self._reader(grad)
        grad, label, needs_grad = None if read_grad else grad, value.label, value._needs_grad
        # Its parents are all that it may depend on, so that a backward pass is sure to meet it.
        sources = tuple(self._twins.get(v, v) for v in self._trainable) if value._op else ()
        from_leaves = any(type(source) is int for source in sources)
        inner = value._op is not None

        def read(leaves: list[Any]) -> Value:
            result = node(data := read_data(leaves))
            result._grad = read_grad(leaves) if read_grad else grad
            result.label, result._needs_grad = label, needs_grad
            if inner:
                parents: Any = sources
                result._inputs = (
                    (*[_resolve(s, leaves) for s in parents],) if from_leaves else parents
                )
                result._op, result._seen, result._params, result._scope = _JITTED, (data,), {}, ()
            return result

        return read

    def _outbox(self, array: Any) -> np.ndarray:
        if isinstance(array, Tracer):
            self._trace.check_usable(array)
        source, destination = self._ir.view(array), fresh(array.shape, array.dtype)
        self._outputs.append((destination.memory, source))
        self._results.append((self._slot(destination), aligned(array.shape, array.dtype)))
        self._result_index[id(array)] = len(self._results) - 1
        return self._results[-1][1]

    def _stack_index(self, item: Any) -> int | None:
        array = item._data if isinstance(item, Value) else item
        return self._result_index.get(id(array))


def _resolve(owner: Value | int, leaves: list[Any]) -> Value:
    return leaves[owner] if isinstance(owner, int) else owner


def _inbox(tracer: Tracer) -> np.ndarray | None:
    small = tracer.size * tracer.dtype.itemsize < COPY_BELOW
    return aligned(tracer.shape, tracer.dtype) if small else None


def _dense(array: Any) -> np.ndarray:
    """The array itself if native code can read it as it lies, or else a copy."""
    flags = array.flags
    if type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")
