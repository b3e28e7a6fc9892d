"""`checkpoint`: trade time for memory, by running a function again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ..arrays import Array, contents, settled, to_numpy
from ..core import (
    Interpreter,
    Primitive,
    Results,
    Value,
    current,
    next_birth,
    node,
    read,
    result,
    switched,
)
from ..ops.arithmetic import copy
from ..tracing import example_of, recomputed, trees
from .ancestors import keeps_a_parameter
from .conventions import as_value, named_after, needs_grad, own
from .modules import Substitution
from .tape import pull_back

NOT_REPEATED = (
    "{} gave another result when checkpoint ran it again, so its gradient would be wrong. Draw "
    "random numbers from mg.random, pass it a loop's variables as arguments, and change nothing "
    "else that it reads before backward()."
)


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but its graph is one node: the backward pass computes its insides again.

    It then sees the numbers that each `Value` had, and the same draws from `mg.random`.
    """

    @named_after(f)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        kept = trees.mapped(own, (args, kwargs))  # the caller may refill an array
        if not current().recording:
            return f(*kept[0], **kept[1])
        as_it_was = _with_own_closure(f)  # and a loop may go on to its next layer
        with _Witness() as witness:
            args, kwargs = trees.mapped(own, kept)
            output = trees.mapped(settled, f(*args, **kwargs))
        parts = trees.leaves(output)
        made = [i for i, y in enumerate(parts) if needs_grad(y) and y.birth > witness.start]
        if not made or keeps_a_parameter(witness.start, parts):  # a second run would not make it
            return output
        outs = Results(recomputed(read(parts[i])) for i in made)
        before, count = witness.before, len(parts)

        def again(*numbers: Array) -> list[Array]:
            def call() -> Any:
                args, kwargs = trees.mapped(own, kept)
                return _with_own_closure(as_it_was)(*args, **kwargs)

            found = trees.leaves(Substitution(dict(zip(before, map(_stand_in, numbers)))).run(call))
            if len(found) != count or not all(_agree(found[i], y) for i, y in zip(made, outs)):
                raise RuntimeError(NOT_REPEATED.format(getattr(f, "__name__", f)))
            return [found[i] for i in made]

        op = Primitive(
            again, joint_rule=lambda g, out, *xs: pull_back(again, xs, g), name="checkpoint"
        )
        inputs, scope = tuple(before.values()), current().scope
        whole = node(outs, op, inputs, (outs, *map(read, inputs)), scope=scope)
        for index, i in enumerate(made):
            parts[i] = node(
                outs[index], result, (whole,), (outs[index], outs), {"index": index}, scope
            )
        return trees.rebuilt(output, parts)

    return checkpointed


class _Witness(Interpreter):
    """Notes each older `Value` that a function touches, as it was `before` the function did."""

    is_transform = True

    def __init__(self) -> None:
        self.start = next_birth()
        self.before: dict[Value, Value] = {}

    def _note(self, value: Any) -> None:
        if isinstance(value, Value) and value.birth < self.start and value not in self.before:
            with switched(recording=True):
                self.before[value] = super().apply(copy, (value,), {})

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        for arg in args:
            self._note(arg)
        return super().apply(op, args, params)

    def read(self, value: Value, field: str) -> Array:
        self._note(value)
        return super().read(value, field)

    def write(self, value: Value, field: str, array: Array) -> None:
        self._note(value)
        super().write(value, field, array)

    def lend(self, value: Value, field: str) -> Array:
        self._note(value)
        return super().lend(value, field)


def _with_own_closure(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with what the variables of the functions around it now name."""
    if type(f) is not FunctionType or not f.__closure__:
        return f
    empty = CellType()
    cells = tuple(cell if cell == empty else CellType(cell.cell_contents) for cell in f.__closure__)
    twin = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, cells)
    twin.__kwdefaults__ = f.__kwdefaults__
    return twin


def _stand_in(numbers: Array) -> Value:
    """A node of its own, since the function may assign to its `data`."""
    return copy(as_value(numbers))


def _agree(new: Array, old: Array) -> bool:
    """Under jit, the numbers of the first call must do."""
    known = contents(new) is not None and contents(old) is not None
    new, old = (to_numpy(contents(x) if known else example_of(x)) for x in (new, old))
    noise = 1e-6 * np.max(abs(old), initial=0, where=np.isfinite(old))
    return new.shape == old.shape and np.allclose(new, old, 1e-4, noise, equal_nan=True)
