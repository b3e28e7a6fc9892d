"""A module as a function of its parameters, for which other `Value`s stand in while it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, settled, to_numpy
from ..core import Interpreter, Primitive, Value, next_birth, read
from ..ops.shapes import cut
from ..tracing import trees
from ..tracing.trees import Tree
from .ancestors import recorded_since
from .conventions import as_value, is_module, released

OTHER_THREAD = (
    "A module that is an argument of a transform ran in another thread, where the transform cannot "
    "follow it. Call it in the thread that calls the function."
)
SHARED = (
    "Two of the modules share the parameter {}. Put them in one module, which then lists it once."
)


class Substitution(Interpreter):
    """While it runs, each of some `Value`s means its stand-in, however the code reaches it."""

    def __init__(self, stand_ins: dict[Value, Value]) -> None:
        self.stand_ins = stand_ins

    def run(self, function: Callable[..., Tree], /, *args: Any, **kwargs: Any) -> Tree:
        start = next_birth()
        with self:
            result = trees.mapped(settled, function(*args, **kwargs))
        # Another thread knows of no stand-ins, and the derivative of its work would count as zero.
        for value in recorded_since(start, trees.leaves(result)):
            if not self.stand_ins.keys().isdisjoint(value.parents):
                raise RuntimeError(OTHER_THREAD)
        return trees.mapped(self.stand_in, result)

    def stand_in(self, x: Any) -> Any:
        return self.stand_ins.get(x, x) if isinstance(x, Value) else x

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        return super().apply(op, list(map(self.stand_in, args)), params)

    def read(self, value: Value, field: str) -> Array:
        return super().read(self.stand_in(value), field)

    def write(self, value: Value, field: str, array: Array) -> None:
        super().write(self.stand_in(value), field, array)

    def lend(self, value: Value, field: str) -> Array:
        return super().lend(self.stand_in(value), field)

    def requires_grad(self, value: Value) -> bool:
        return super().requires_grad(self.stand_in(value))


def of_parameters(function: Callable[[Tree], Tree], arguments: Tree) -> tuple[Any, Tree]:
    """The same function and arguments, but with a dict of its parameters for each module."""

    def call(point: Tree) -> Tree:
        stand_ins: dict[Value, Value] = {}
        parts = trees.aligned(point, arguments, "The arguments")
        for i, original in enumerate(trees.leaves(arguments)):
            if is_module(original):
                for name, parameter in original.named_parameters():
                    if parameter in stand_ins:
                        raise ValueError(SHARED.format(name))
                    stand_ins[parameter] = parts[i][name]
                parts[i] = original
        return Substitution(stand_ins).run(function, trees.rebuilt(arguments, parts))

    return call, trees.mapped(
        lambda x: dict(x.named_parameters()) if is_module(x) else x, arguments
    )


def flatten(model: Any) -> tuple[np.ndarray, Callable[..., Any]]:
    """A model's parameters as one vector of shape (n,), and `call(vector, *args)`.

    `call` gives what `model(*args)` would give with those parameters, and is differentiable by
    `vector`. It leaves the parameters as they were. For a plain vector, its result is plain.
    """
    if not hasattr(model, "parameters"):
        raise TypeError(f"flatten takes a model with parameters(), not {type(model).__name__}.")
    parameters = list(dict.fromkeys(model.parameters()))
    if not parameters:
        raise ValueError(f"This {type(model).__name__} has no parameters to flatten.")
    ends = list(accumulate((p.size for p in parameters), initial=0))

    def call(vector: Any, *args: Any, **kwargs: Any) -> Any:
        vector = as_array(vector)
        if vector.shape != (ends[-1],):
            raise ValueError(f"The vector must have shape ({ends[-1]},), not {vector.shape}.")
        parts = zip(parameters, cut(as_value(vector), ends, 0))
        pieces = {p: asarray_like(part.reshape(p.shape).astype(p.dtype), p) for p, part in parts}
        result = Substitution(pieces).run(model, *args, **kwargs)
        return result if isinstance(vector, Value) else trees.mapped(_plain_if_constant, result)

    return np.concatenate([to_numpy(read(p)).ravel() for p in parameters]), call


def _plain_if_constant(y: Any) -> Any:
    return released(y, False) if isinstance(y, Value) and not y.requires_grad else y
