"""`checkpoint`: trade time for memory, by running a function again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ..arrays import Array, contents, settled, to_numpy
from ..core import Interpreter, Primitive, Value, current, next_birth, read, switched
from ..ops.arithmetic import copy
from ..tracing import example_of, recomputed, trees
from .ancestors import keeps_a_parameter
from .conventions import as_results, as_value, named_after, needs_grad, own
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
        computed = {i: y for i, y in enumerate(parts) if needs_grad(y) and y.primitive}
        made = [i for i, y in computed.items() if y.birth > witness.start]
        if not made or keeps_a_parameter(witness.start, parts):  # a second run would not make it
            return output
        outs = [recomputed(read(parts[i])) for i in made]
        before, count = witness.before, len(parts)

        def call() -> Any:
            args, kwargs = trees.mapped(own, kept)
            return _with_own_closure(as_it_was)(*args, **kwargs)

        def again(*numbers: Array) -> list[Array]:
            # Nodes of their own, since the function may assign to their `data`.
            stand_ins = {value: copy(as_value(x)) for value, x in zip(before, numbers)}
            found = trees.leaves(Substitution(stand_ins).run(call))
            if len(found) != count or not all(_agree(found[i], y) for i, y in zip(made, outs)):
                raise RuntimeError(NOT_REPEATED.format(getattr(f, "__name__", f)))
            return [found[i] for i in made]

        op = Primitive(
            again, joint_rule=lambda g, out, *xs: pull_back(again, xs, g), name="checkpoint"
        )
        inputs = tuple(before.values())
        for i, y in zip(made, as_results(op, inputs, list(map(read, inputs)), outs)):
            parts[i] = y
        return trees.rebuilt(output, parts)

    return checkpointed


class _Witness(Substitution):
    """Replaces nothing, but notes each older `Value` that is touched, as it was `before` that."""

    is_transform, requires_grad = True, Interpreter.requires_grad

    def __init__(self) -> None:
        self.start = next_birth()
        self.before: dict[Value, Value] = {}

    def stand_in(self, x: Any) -> Any:
        if isinstance(x, Value) and x.birth < self.start and x not in self.before:
            with switched(recording=True):
                self.before[x] = Interpreter.apply(self, copy, (x,), {})
        return x


def _with_own_closure(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with what the variables of the functions around it now name."""
    if type(f) is not FunctionType or not f.__closure__:
        return f
    empty = CellType()
    cells = tuple(cell if cell == empty else CellType(cell.cell_contents) for cell in f.__closure__)
    twin = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, cells)
    twin.__kwdefaults__ = f.__kwdefaults__
    return twin


def _agree(new: Array, old: Array) -> bool:
    """Under jit, the numbers of the first call must do."""
    known = contents(new) is not None and contents(old) is not None
    new, old = (to_numpy(contents(x) if known else example_of(x)) for x in (new, old))
    noise = 1e-6 * np.max(abs(old), initial=0, where=np.isfinite(old))
    return new.shape == old.shape and np.allclose(new, old, 1e-4, noise, equal_nan=True)
