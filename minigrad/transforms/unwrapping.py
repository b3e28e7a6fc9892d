"""What `vmap` and `jvp` have in common: each primitive runs again below, on what tracers wrap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..arrays import Array, ArrayLike, latest
from ..core import (
    DATA,
    GRAD,
    MODE,
    Interpreter,
    Mode,
    Primitive,
    Value,
    current,
    held,
    next_birth,
    node,
    read,
    result,
    stop_gradient,
)
from ..tracing import Tracer, are_bare, refusal, running
from .ancestors import KEEPS_PARAMETER, keeps_a_parameter

ELSEWHERE = (
    "This array belongs to a vmap or jvp that has ended, or that runs in another thread. Return it "
    "from the function, and do all of that function's work in the thread that calls it."
)
BACKWARD_LEAVES = (
    "backward() within vmap or jvp cannot reach the trainable Values from outside that this result "
    "depends on. Use mg.grad within, or return the result and call backward() outside."
)


class Wrapper(Tracer):
    """A tracer around `inner`: an array, another tracer, or a `Value` of the world outside."""

    __slots__ = ("inner",)
    interpreter: Unwrapping
    inner: Array

    def __contents__(self) -> Array:
        return self.inner

    def require_running(self) -> None:
        if self.interpreter not in running():
            raise refusal(ELSEWHERE)

    @property
    def has_derivative(self) -> bool:
        """Whether a transform or a graph outside may differentiate through it."""
        return isinstance(self.inner, Value) or getattr(self.inner, "has_derivative", False)


class Unwrapping(Interpreter):
    """The graph that counts is recorded below it. Inside, an older `Value` is a mere constant.

    So a `grad` inside records a graph of its own, whose numbers are tracers.
    """

    is_transform = True

    def __enter__(self) -> Self:
        self.start, self.running = next_birth(), True
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self.running = False
        super().__exit__(*error)

    def wrap(self, value: Array) -> Wrapper:
        """A tracer for what this transform does not vary."""
        raise NotImplementedError

    def process(
        self, op: Primitive, arrays: list[Array], params: dict[str, Any], inside: Mode
    ) -> Any:
        """The primitive's result, where some arrays are our tracers. This runs below."""
        raise NotImplementedError

    def owns(self, x: Any) -> bool:
        return getattr(x, "interpreter", None) is self

    def numbers(self, x: Any) -> Array:
        """What stands for `x` in here: for a `Value`, a tracer or a plain array."""
        if not isinstance(x := latest(x), Value):
            return x
        if x.birth < self.start and self.requires_grad(x):
            return self.wrap(x)
        return self.read(x, DATA)

    def results(self, leaves: list[Any]) -> list[Array]:
        """The `numbers` of the function's results. The graph in here ends with them."""
        if self.outside.recording and keeps_a_parameter(self.start, leaves):
            raise refusal(KEEPS_PARAMETER.format("vmap or jvp"))
        return list(map(self.numbers, leaves))

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if are_bare(args):
            return self.evaluate(op, args, params)
        start = self.start
        args = [
            node(self.numbers(x)) if isinstance(x, Value) and x.birth < start else x for x in args
        ]
        return op.record(args, params, self)

    def evaluate(self, op: Primitive, arrays: Any, params: dict[str, Any]) -> Any:
        if op is result and isinstance(arrays[0], tuple):  # of a node that was made in here
            return op.forward(*arrays, **params)
        inside, ours = current(), False
        for x in arrays:
            ours = ours or (isinstance(x, Wrapper) and x.interpreter is self)
        token = MODE.set(
            Mode(self.outside.recording and inside.recording, self.below, inside.scope)
        )
        try:
            return self.process(op, arrays, params, inside) if ours else op(*arrays, **params)
        finally:
            MODE.reset(token)

    def write(self, value: Value, field: str, array: Array) -> None:
        array = latest(array)
        if field == GRAD and value.primitive and _has_graph_outside(held(value, DATA)):
            raise refusal(BACKWARD_LEAVES)
        if value.birth < self.start and self.owns(array):
            array = self.leaving(stop_gradient(array))
        super().write(value, field, array)

    def leaving(self, array: Array) -> Array:
        """What to write to an older `Value`, given an array that has no derivative."""
        return array

    def lend(self, value: Value, field: str) -> Array:
        if not self.owns(numbers := held(value, field)):
            return super().lend(value, field)
        if self.owns(numbers := stop_gradient(numbers)):
            return (
                np.broadcast_to(numbers, numbers.shape) if numbers.shape else numbers
            )  # read-only
        lent = super().lend(node(numbers), DATA)
        if type(lent) is np.ndarray:
            lent.flags.writeable = False  # it is a copy, so a write would be lost
        return lent


def _has_graph_outside(numbers: Array) -> bool:
    while isinstance(numbers, Wrapper):
        numbers = numbers.inner
    return isinstance(numbers, Value)


def unless_constant(x: Array) -> Array:
    """A result from below: a `Value` only if it needs a gradient, or else its numbers."""
    return read(x) if isinstance(x, Value) and not x.requires_grad else x


def is_plain(x: Array) -> bool:
    return not isinstance(x, ArrayLike) or x.__is_plain__()


def outward(x: Array, use: str) -> Array:
    """The plain numbers of what a tracer wraps."""
    return x.__plain__(use) if isinstance(x, ArrayLike) else x
