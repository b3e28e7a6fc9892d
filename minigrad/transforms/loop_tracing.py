"""The body of a compiled loop: a Python function, traced into a `Program` with what it touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import random
from ..arrays import Array, as_array
from ..core import DATA, GRAD, Primitive, Value, held, node, read, write
from ..ops.arithmetic import copy
from ..tracing import (
    Equation,
    Loop,
    Program,
    Trace,
    Var,
    example_of,
    is_number,
    number,
    refusal,
    trees,
)
from ..tracing.guards import changing_nothing
from ..tracing.trees import Tree
from .ancestors import KEEPS_PARAMETER, keeps_a_parameter
from .conventions import as_value, flattened, is_module, needs_grad, numbers_of, zeros_like

CHANGES_DTYPE = "The carry{} goes in as {} and comes out as {}. Convert it to one of those."
BACKWARD_LEAVES_STEP = (
    "backward() in the body of a compiled loop cannot reach earlier steps, or the loop's inputs. "
    "Use detach() on what the body is given, or call backward() after the loop."
)

Step = Callable[[list[Array], list[Array]], tuple[list[Array], list[Array]]]


def arrays_in(tree: Tree, name: str) -> list[Array]:
    """The leaves of a loop's carry or results: arrays, `Value`s and Python numbers."""
    found = flattened(tree)[0]
    if any(map(is_module, found)):
        raise TypeError(f"{name} holds a module. Call it from the body without passing it.")
    return [x if is_number(x) else as_array(x) for x in found]


def next_carry(new: Tree, like: Tree, old: Sequence[Array]) -> list[Array]:
    """The leaves of the carry that a body returned, if they match those that it was given."""
    try:
        parts = trees.aligned(new, like, "It")
    except ValueError as error:
        raise TypeError(f"The carry must keep its nesting from step to step. {error}") from None
    if len(trees.leaves(new)) != len(parts) or any(map(trees.is_branch, parts)):
        raise TypeError("The carry must keep its nesting from step to step: start it in full.")
    parts = arrays_in(parts, "The carry")
    for i, (before, after) in enumerate(zip(old, parts)):
        if (was := getattr(before, "shape", ())) != (now := getattr(after, "shape", ())):
            raise TypeError(
                f"The carry{trees.paths(like)[i]} goes in with shape {was} and comes out with "
                f"{now}. It must keep its shape: start it with the one that it will have."
            )
    return parts


class Kind(NamedTuple):
    """What a trace assumes of an array, besides its shape. Each step may widen it."""

    dtype: np.dtype
    is_number: bool
    is_value: bool
    needs_grad: bool

    @classmethod
    def of(cls, x: Array) -> Kind:
        dtype = x.dtype if hasattr(x, "dtype") else np.dtype(type(x))
        return cls(dtype, is_number(x), isinstance(x, Value), needs_grad(x))

    def widened(self, new: Kind, path: str) -> Kind:
        if self.is_number and not new.is_number:
            dtype = np.result_type(self.dtype.type(0).item(), new.dtype)
        elif new.is_number and not self.is_number:
            dtype = np.result_type(self.dtype, new.dtype.type(0).item())
        else:
            dtype = np.promote_types(self.dtype, new.dtype)
        if dtype != new.dtype and not new.is_number:
            raise refusal(CHANGES_DTYPE.format(path, self.dtype, new.dtype))
        is_value, needs = self.is_value or new.is_value, self.needs_grad or new.needs_grad
        return Kind(dtype, self.is_number and new.is_number, is_value, needs)

    def array(self, x: Array) -> Array:
        """`x` in this dtype, and no Python number."""
        x = as_array(x)
        return x if x.dtype == self.dtype else x.astype(self.dtype)

    def going_in(self, tracer: Array) -> Array:
        if self.needs_grad:
            return node(tracer, copy, (tracer,), (tracer, tracer))
        return node(tracer) if self.is_value else number(tracer) if self.is_number else tracer

    def coming_out(self, x: Array) -> Array:
        if self.is_value:
            return as_value(x)
        return number(x) if self.is_number else numbers_of(x)


def run_traced(
    op: Loop,
    step: Step,
    init: list[Array],
    xs: list[Array],
    paths: list[str],
    functions: Sequence[Callable[..., Any]],
    **params: Any,
) -> tuple[list[Array], list[Array]]:
    """Trace `step(carry, rows) -> (carry, ys)`, and apply `op` to it. Gives (carry, stacked ys).

    What the body assigns to, such as a `State` or a parameter, is carried along too. The last ys of
    a loop over `xs` are each step's carry, from which its gradient starts. `functions` are the
    user's, which `step` calls.
    """
    random.counter()  # a thread's is made at its first use, and must be older than the trace
    kinds, row_kinds = [Kind.of(x) for x in init], [Kind.of(x) for x in xs]
    while True:
        start = [kind.array(x) for kind, x in zip(kinds, init)]
        examples = [*map(example_of, start), *[example_of(x)[0] for x in xs]]
        with changing_nothing(*functions), Trace(nested=True) as trace:
            inputs = [trace.input(example) for example in examples]
            given = [kind.going_in(x) for kind, x in zip(kinds + row_kinds, inputs)]
            carry, ys = step(given[: len(init)], given[len(init) :])
            if any(isinstance(x, Value) and held(x, GRAD) is not None for x in given):
                raise refusal(BACKWARD_LEAVES_STEP)
            if keeps_a_parameter(trace.start, [*carry, *ys]):
                raise refusal(KEEPS_PARAMETER.format("a compiled loop"))
            wider = [kind.widened(Kind.of(x), path) for kind, x, path in zip(kinds, carry, paths)]
            if wider == kinds:
                carry = [kind.array(x) for kind, x in zip(kinds, carry)]
                ys = list(map(as_array, ys))
                y_kinds = list(map(Kind.of, ys))
                outputs = [trace.atom(x) for x in (*carry, *ys)]
                state = _State(trace)
                break
        kinds = wider
    trace.check_not_overwritten(inputs)

    fixed = {var: source for var, source in trace.captured() if var not in state.inputs}
    variables = [x.variable for x in inputs]
    carried = [*variables[: len(init)], *state.inputs]
    history = carried if op.has_history else []
    body = Program(
        [*fixed, *carried, *variables[len(init) :]],
        trace.equations,
        [*outputs[: len(init)], *state.outputs, *outputs[len(init) :], *history],
    )
    constants = list(fixed.values())
    if not op.steered and any(map(needs_grad, constants)):
        # Done before the loop, such work as `softplus(W)` is also differentiated only once.
        early, body = body.split(len(constants), _is_repeatable)
        constants = early(*constants)
    args = [*constants, *start, *state.before(), *xs]
    found = op(*args, body=body, fixed=len(constants), carried=len(carried), **params)
    state.assign(found[len(init) : len(carried)])
    results = [*found[: len(init)], *found[len(carried) : len(found) - len(history)]]
    results = [kind.coming_out(x) for kind, x in zip(kinds + y_kinds, results)]
    if trained := state.parameters():
        results = [
            _after_updates(x, *trained) if kind.needs_grad else x
            for kind, x in zip(kinds + y_kinds, results)
        ]
    return results[: len(init)], results[len(init) :]


def _is_repeatable(equation: Equation) -> bool:
    """A user's primitive may give another result each time, also within a loop."""
    return not Program([], [equation], []).any(lambda part: part.op.foreign)


class _State:
    """The fields of older `Value`s that a body assigns to."""

    def __init__(self, trace: Trace) -> None:
        writes, reads = trace.writes, trace.reads
        self.cleared = [field for field, array in writes.items() if array is None]
        self.fields = [
            field for field, array in writes.items() if array is not None or field in reads
        ]
        self.inputs = [
            reads[value, name].variable if (value, name) in reads else Var(value.shape, value.dtype)
            for value, name in self.fields
        ]
        self.outputs = [
            trace.atom(zeros_like(field[0]) if writes[field] is None else writes[field])
            for field in self.fields
        ]

    def before(self) -> list[Array]:
        found = [read(*field) for field in self.fields]
        return [zeros_like(value) if x is None else x for x, (value, _) in zip(found, self.fields)]

    def assign(self, arrays: Sequence[Array]) -> None:
        for (value, name), array in zip(self.fields, arrays):
            write(value, name, numbers_of(array))
        for value, name in self.cleared:
            write(value, name, None)

    def parameters(self) -> list[Value]:
        return [value for value, name in self.fields if name == DATA and value.requires_grad]


def _no_gradient(*args: Any) -> NoReturn:
    raise RuntimeError(
        "This compiled loop updates parameters, so no gradient can be taken through its result. "
        "Pass the numbers that change in the carry instead."
    )


_after_updates = Primitive(lambda x, *_: x, joint_rule=_no_gradient, name="updated", inline=True)
