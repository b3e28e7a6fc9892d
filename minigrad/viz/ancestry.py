"""Everything that was recorded on the way to a value, gathered for drawing."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from ..arrays import Array, moved
from ..core import GRAD, Value, node, read


@dataclass(eq=False)
class Call:
    """An unbroken run of operations inside one module. Folding such a run cannot make a cycle."""

    module: Any
    name: str


class Ancestry:
    """The ancestors of `result`."""

    def __init__(self, result: Value) -> None:
        self.result = result
        # Each operation's arguments: Values and single numbers. A plain array gets a Value here.
        self.arguments: dict[Value, tuple[Any, ...]] = {}
        # Each leaf's numbers, as the forward pass saw them.
        self.leaves: dict[Value, Array] = {} if result.primitive else {result: read(result)}
        # The modules around each value, outermost first, and the names that they give parameters.
        self.calls: dict[Value, tuple[Call, ...]] = {}
        self.parameter_names: dict[Value, str] = {}

        for operation in _operations(result):
            arguments = operation.inputs
            if len(operation.saved) == 1:  # only its result is known
                raise ValueError(
                    "A jitted function keeps no graph to draw. Draw what the plain function "
                    "returns: for f = mg.jit(function), that is f.__wrapped__(...)."
                )
            for position, argument in enumerate(arguments):
                seen = operation.saved[position + 1]
                if not isinstance(argument, Value):
                    if not getattr(seen, "ndim", 0):
                        continue
                    argument = node(seen)
                    arguments = (*arguments[:position], argument, *arguments[position + 1 :])
                if argument.primitive is None:
                    self.leaves.setdefault(argument, seen)
            self.arguments[operation] = arguments
        self._find_modules()

    def parents(self, operation: Value) -> list[Value]:
        return [argument for argument in self.arguments[operation] if isinstance(argument, Value)]

    def named_leaves(self) -> list[Value]:
        return [leaf for leaf in self.leaves if leaf.label or leaf in self.parameter_names]

    def data(self, value: Value) -> Array:
        return moved(value.saved[0] if value.primitive else self.leaves[value], "cpu")

    def nan_origins(self) -> Iterator[tuple[Value, str]]:
        """The values where a NaN first appears, each with "data" or "grad"."""
        spoilt = {value for value in (*self.leaves, *self.arguments) if _has_nan(self.data(value))}
        explained: set[Value] = set()  # values that a NaN reaches on the way back
        for value in (*reversed(self.arguments), *self.leaves):
            nan_grad = _has_nan(read(value, GRAD))
            if nan_grad or value in spoilt:
                parents = self.parents(value) if value.primitive else []
                explained.update(parents)
                if value in spoilt and spoilt.isdisjoint(parents):
                    yield value, "data"
                elif nan_grad and value not in explained and value not in spoilt:
                    yield value, "grad"

    def _find_modules(self) -> None:
        models = {id(op.scope[0]): op.scope[0] for op in self.arguments if op.scope}
        if not models:
            return
        names: dict[int, str] = {}
        for position, model in enumerate(models.values(), 1):
            own_name = type(model).__name__ + (str(position) if len(models) > 1 else "")
            prefix = f"{own_name}." if len(models) > 1 else ""
            for name, module in model.named_modules():
                names.setdefault(id(module), prefix + name if name else own_name)
            for name, parameter in dict(model.named_parameters()).items():
                self.parameter_names.setdefault(parameter, prefix + name)

        scope: tuple[Any, ...] = ()
        calls: tuple[Call, ...] = ()
        for operation in self.arguments:
            if operation.scope is not scope:
                scope = operation.scope
                calls = calls[: _in_common([call.module for call in calls], scope)]
                for module in scope[len(calls) :]:
                    calls += (Call(module, names.get(id(module), type(module).__name__)),)
            self.calls[operation] = calls
            for parent in self.parents(operation):
                if parent in self.parameter_names:  # it goes in the calls that hold all of its uses
                    before = self.calls.get(parent, calls)
                    self.calls[parent] = calls[: _in_common(before, calls)]


def _operations(result: Value) -> list[Value]:
    """The operations behind `result`, in the order that they ran."""
    found = [result] if result.primitive else []
    known = set(found)
    for operation in found:
        for parent in operation.inputs:
            if getattr(parent, "primitive", None) and parent not in known:
                known.add(parent)
                found.append(parent)
    return sorted(found, key=lambda operation: operation.birth)


def _in_common(first: Any, second: Any) -> int:
    """For how many items two sequences start alike."""
    return len(list(takewhile(lambda pair: pair[0] is pair[1], zip(first, second))))


def _has_nan(array: Array) -> bool:
    array = moved(array, "cpu")
    return bool(np.isnan(array).any() if type(array) is np.ndarray else array != array)
