"""Everything that was recorded on the way to some values, gathered for drawing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

import numpy as np

from ..arrays import Array, moved
from ..core import GRAD, Results, State, Value, node, read
from ..nn import MLP, Module, Sequential
from ..ops.arithmetic import copy
from ..ops.lineage import alias, rerouted
from ..ops.singularities import undefined_slope
from .style import is_forgotten

# These repeat their first argument, and are there only to carry derivatives.
CARRIERS = (alias, rerouted, undefined_slope, copy)


@dataclass(eq=False)
class Call:
    """An unbroken run of operations inside one scope. Folding such a run cannot make a cycle."""

    scope: Any  # a module, the range of a scan's steps, or the number of one of them
    name: str

    @property
    def is_scan(self) -> bool:
        return isinstance(self.scope, range)

    @property
    def is_layer(self) -> bool:
        """Whether it is one of minigrad's layers, rather than a container or a user's module."""
        forward: Any = getattr(type(self.scope), "forward", None)
        ours = str(getattr(forward, "__module__", "")).startswith("minigrad.")
        return ours and forward not in (Sequential.forward, MLP.forward)


class Ancestry:
    """The ancestors of the values in `roots`, which gives each a name."""

    def __init__(self, roots: dict[Value, str]) -> None:
        self.roots = roots
        self.labels: dict[Value, str] = {}  # those that were given to a carrier
        # Each operation's arguments: Values and single numbers. A plain array gets a Value here.
        self.arguments: dict[Value, tuple[Any, ...]] = {}
        # Each leaf's numbers, as the forward pass saw them.
        self.leaves: dict[Value, Array] = {}
        # Numbers that a transform has dropped from their own node, and another still holds.
        self.recovered: dict[Value, Array] = {}
        # The modules around each value, outermost first, and the names that they give parameters.
        self.calls: dict[Value, tuple[Call, ...]] = {}
        self.parameter_names: dict[Value, str] = {}
        self._plain: set[Value] = set()
        self._given: set[Value] = set()  # constants that are known to be a layer's input

        self.results = {self._register(root, read(root)): name for root, name in roots.items()}
        for operation in _operations(list(self.results)):
            if len(operation.saved) == 1:  # only its result is known
                raise ValueError(
                    "A jitted function keeps no graph to draw. Draw what the plain function "
                    "returns: for f = mg.jit(function), that is f.__wrapped__(...)."
                )
            self.arguments[operation] = tuple(
                map(self._register, operation.inputs, operation.saved[1:])
            )
        self._find_modules()
        self._place_constants()

    def _register(self, argument: Any, seen: Array) -> Any:
        """What stands in the picture for an argument that had these numbers."""
        if not isinstance(argument, Value):
            if not getattr(seen, "ndim", 0):
                return argument
            self._plain.add(argument := node(seen))
        value = source(argument)
        if argument.label and value is not argument:
            self.labels[value] = argument.label
        if value.primitive is None and "given" in value.params:  # a layer has rearranged it
            value, seen = value.params["given"]
            self._given.add(value)
        if value.primitive is None:
            if value not in self.leaves or is_forgotten(self.leaves[value]):
                self.leaves[value] = read(value) if is_forgotten(seen) else seen
        elif is_forgotten(value.saved[0]) and not is_forgotten(seen):
            self.recovered[value] = seen
        return value

    def parents(self, value: Value) -> list[Value]:
        return [x for x in self.arguments.get(value, ()) if isinstance(x, Value)]

    def named_leaves(self) -> list[Value]:
        return [leaf for leaf in self.leaves if leaf.label or leaf in self.parameter_names]

    def data(self, value: Value) -> Array:
        own = value.saved[0] if value.primitive else self.leaves[value]
        return own if type(own) is Results else moved(self.recovered.get(value, own), "cpu")

    def nan_origins(self) -> Iterator[tuple[Value, str]]:
        """The values where a NaN first appears, each with "data" or "grad"."""
        spoilt = {value for value in (*self.leaves, *self.arguments) if _has_nan(self.data(value))}
        explained: set[Value] = set()  # values that a NaN reaches on the way back
        for value in (*reversed(self.arguments), *self.leaves):
            nan_grad = _has_nan(read(value, GRAD))
            if nan_grad or value in spoilt:
                parents = self.parents(value)
                explained.update(parents)
                if value in spoilt and spoilt.isdisjoint(parents):
                    yield value, "data"
                elif nan_grad and value not in explained and value not in spoilt:
                    yield value, "grad"

    def _find_modules(self) -> None:
        scopes = {id(op.scope): op.scope for op in self.arguments}.values()
        outermost = (next((m for m in scope if isinstance(m, Module)), None) for scope in scopes)
        models = {id(model): model for model in outermost if model is not None}
        names: dict[int, str] = {}
        for position, model in enumerate(models.values(), 1):
            own_name = type(model).__name__ + (str(position) if len(models) > 1 else "")
            prefix = f"{own_name}." if len(models) > 1 else ""
            for name, module in model.named_modules():
                names.setdefault(id(module), prefix + name if name else own_name)
            for name, parameter in model.named_parameters():
                self.parameter_names.setdefault(parameter, prefix + name)

        def name_of(item: Any) -> str:
            if isinstance(item, range | int):
                return "scan" if isinstance(item, range) else f"step {item}"
            return names.get(id(item), type(item).__name__)

        scope: tuple[Any, ...] = ()
        calls: tuple[Call, ...] = ()
        for operation in self.arguments:
            if operation.scope is not scope:
                shared = _in_common(scope, operation.scope)
                again = shared == len(scope) == len(operation.scope)  # each call has its own tuple
                scope, calls = operation.scope, calls[: shared - again]
                calls += tuple(Call(item, name_of(item)) for item in scope[len(calls) :])
            self.calls[operation] = calls
            for parent in self.parents(operation):
                if parent in self.parameter_names:
                    self._enclose(parent, calls)

    def _enclose(self, leaf: Value, calls: tuple[Call, ...]) -> None:
        """A leaf goes in the calls that hold all of its uses."""
        self.calls[leaf] = calls[: _in_common(self.calls.get(leaf, calls), calls)]

    def _place_constants(self) -> None:
        """Put in a layer or a scan the constants of its own, such as dropout's mask.

        A plain array that was passed in looks the same, so a layer with no other input keeps its
        constants outside.
        """
        constants: dict[Call, list[tuple[Value, Value]]] = defaultdict(list)
        fed: set[Call] = set()
        for operation in self.arguments:
            calls = [call for call in self.calls[operation] if call.is_layer or call.is_scan]
            for call, parent in product(calls, self.parents(operation)):
                if parent in self.parameter_names or call in self.calls.get(parent, ()):
                    continue
                made_here = any(item is call.scope for item in parent.scope)
                own = isinstance(parent, State) or made_here or parent in self._plain
                if own and not parent.primitive and parent not in self._given:
                    constants[call].append((parent, operation))
                else:
                    fed.add(call)
        for call, uses in constants.items():
            for leaf, operation in uses if call in fed or call.is_scan else ():
                self._enclose(leaf, self.calls[operation])


def source(value: Value) -> Value:
    """The value that a carrier repeats. A copy with a label is a value in its own right."""
    while value.primitive in CARRIERS and isinstance(value.inputs[0], Value):
        if value.primitive is copy and value.label:
            break
        value = value.inputs[0]
    return value


def _operations(results: list[Value]) -> list[Value]:
    """The operations behind `results`, in the order that they ran."""
    found = [result for result in results if result.primitive]
    known = set(found)
    for operation in found:
        for parent in map(source, operation.parents):
            if parent.primitive and parent not in known:
                known.add(parent)
                found.append(parent)
    return sorted(found, key=lambda operation: operation.birth)


def _in_common(first: Any, second: Any) -> int:
    """For how many items two sequences start alike."""
    return len(list(takewhile(lambda pair: pair[0] is pair[1], zip(first, second))))


def _has_nan(array: Array) -> bool:
    if isinstance(array, tuple):
        return any(map(_has_nan, array))
    if array is None or is_forgotten(array):
        return False
    array = moved(array, "cpu")
    return bool(np.isnan(array).any() if type(array) is np.ndarray else array != array)
