"""One recorded call of a function, through which gradients can be pulled back.

Each argument enters through a new node, and the backward pass stops there. That keeps nested
derivatives apart: in `grad(lambda x: x * grad(lambda y: x + y)(x))`, `y` holds the numbers of `x`,
but the inner pass asks only about the node `y`, and the outer pass goes through it to `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..backward import propagate, unchanged
from ..conversion import as_array
from ..devices import beside, is_cupy, moved, on_one_device
from ..mode import current, switched
from ..ops.arithmetic import copy, detached, floats
from ..ops.shapes import reshaped
from ..storage import Array, read
from ..value import Primitive, Value, next_birth, node
from .trees import Tree, leaves, mapped, rebuilt

NOT_LINEAR = (
    "Forward mode differentiates the rule of {} by its gradient g, but that rule reads g's "
    "numbers. Write it in NumPy calls on g itself."
)

# A Value as it was: the gradient goes to the first argument, the numbers come from the second.
_earlier = Primitive(lambda value, numbers: numbers, unchanged, None, name="earlier", inline=True)


class Tape:
    """Calls `function(arguments)`, where both the arguments and the result are trees.

    `inputs` are the arguments' leaves, and `output` holds the result's leaves, joined into a
    vector if there are several. `is_nested` says that something outside needs the result's
    gradient too, so that what is pulled back must itself record a graph.
    """

    __slots__ = ("arguments", "aux", "inputs", "is_nested", "nodes", "output", "result")
    aux: Tree
    output: Value

    def __init__(self, function: Callable[[Tree], Tree], arguments: Tree, has_aux: bool = False):
        start, recording = next_birth(), current().recording
        if recording:
            self._call(function, arguments, has_aux, _entry)
        else:
            with switched(recording=True):
                self._call(function, arguments, has_aux, lambda x: _entry(detached(x)))
        self.nodes, reaches_outside = _between(self.inputs, self.output, start)
        self.is_nested = recording and reaches_outside
        if has_aux:
            self.aux = mapped(lambda item: self._release_aux(item, start, recording), self.aux)

    def _call(self, function: Any, arguments: Tree, has_aux: bool, enter: Any) -> None:
        self.arguments = given = mapped(enter, arguments)
        self.inputs = leaves(given)
        # The function gets lists and dicts of its own, which it may change.
        result = function(given if type(given) is Value else rebuilt(given, self.inputs))
        if has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("With has_aux=True, the function must return (result, aux).")
            result, self.aux = result
        self.result = self.output = result
        if type(result) is not Value:
            self.result = mapped(as_value, result)
            if not (parts := leaves(self.result)):
                raise TypeError(f"The function must return numbers, but returned {result!r}.")
            self.output = packed(parts)

    def _release_aux(self, item: Any, start: int, recording: bool) -> Any:
        if not isinstance(item, Value):
            return item
        return released(item, recording and _between(self.inputs, item, start)[1])

    def pull(self, seed: Array) -> list[Array]:
        """The gradient of each input, when `seed` arrives at the output."""
        seen_by: Any = None
        seed = beside(seed, self.output)
        if self.is_nested and current().recording:
            seed, seen_by = as_value(seed), _as_graph
        elif isinstance(seed, Value):
            if seed._needs_grad and current().recording:
                seen_by = _as_constants
            else:
                seed = read(seed, "_data")
        found = propagate(self.output, seed, self.nodes, seen_by) if self.nodes else {}
        return [
            found[x] if x in found else beside(np.zeros(x.shape, x.dtype), x) for x in self.inputs
        ]

    def transposed(self) -> Tape:
        """A tape of `pull`. That is linear in its seed, so pulling through it pushes forward."""
        # Any seed would do, unless it made a gradient zero: that would pass for an unused branch.
        seed = 2 + np.sin(np.arange(self.output.size)).reshape(self.output.shape)
        seed = beside(seed.astype(floats(self.output).dtype), self.output)
        if current().watch or not any(value._op.foreign for value in self.nodes):
            return Tape(self.pull, seed)
        with switched(watch=_Linearity()):
            return Tape(self.pull, seed)


class _Linearity:
    """Watches for a user's rule that takes `g.item()`, which would give a derivative of zero."""

    def forward(self, *step: Any) -> None:
        pass

    def backward(self, value: Any, position: int, g: Array, share: Array) -> None:
        if value._op.foreign and needs_grad(g) and not needs_grad(share) and np.any(share):
            raise TypeError(NOT_LINEAR.format(value.op))


def needs_grad(x: Any) -> bool:
    return isinstance(x, Value) and x._needs_grad


def as_value(x: Any) -> Value:
    if isinstance(x, Value):
        return x
    array = as_array(x)
    return array if isinstance(array, Value) else node(_own(array))


def packed(parts: Sequence[Array]) -> Array:
    """One array as it is, or several joined into a vector."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(on_one_device([reshaped(part, (part.size,)) for part in parts]))


def released(x: Array, keep_graph: bool) -> Array:
    """`x` for the caller: a `Value`, or else plain numbers that share no memory."""
    if keep_graph:
        return as_value(x)
    numbers = read(x, "_data") if isinstance(x, Value) else x
    if not numbers.shape and is_cupy(numbers):
        return moved(numbers, "cpu")  # a number, as `v.data` gives and SciPy wants
    return _own(numbers)


def _own(array: Array) -> Array:
    if type(array) is not np.ndarray:  # nobody can write to a scalar or a tracer
        return array.copy() if is_cupy(array) else array
    return array.copy() if array.shape else array[()]


def _entry(argument: Any) -> Value:
    x = np.float64(argument) if type(argument) is float else floats(argument)
    if isinstance(x, Value):
        if x._needs_grad:
            return copy(x)
        numbers = read(x, "_data")
    else:
        numbers = _own(x)
    # An inner node even so, since `deepcopy` and `jit` take a leaf for something with no graph.
    entry = node(numbers)
    entry._op, entry._inputs, entry._needs_grad = copy, (numbers,), True
    entry._seen, entry._params, entry._scope = (numbers, numbers), {}, current().scope
    return entry


def _between(inputs: list[Value], output: Value, start: int) -> tuple[set[Any], bool]:
    """The nodes on a path from an input to the output, and whether a Value older than `start`
    needs the gradient of an input or of the output too."""
    entries, is_outside, has_dead_end = set(inputs), False, False
    for entry in inputs:
        is_outside = is_outside or isinstance(entry._inputs[0], Value)
    found = {output} if output._needs_grad else set()
    waiting = list(found)
    for value in waiting:
        if value._birth < start:
            is_outside = has_dead_end = True
            continue
        leads_on = False
        for parent in value._inputs:
            if isinstance(parent, Value) and parent._needs_grad:
                leads_on = True
                if parent not in found:
                    found.add(parent)
                    waiting.append(parent)
        if not leads_on and value not in entries:
            has_dead_end = True
    if has_dead_end:
        found = entries & found
        for value in sorted(waiting, key=attrgetter("_birth")):
            if value._birth > start and not found.isdisjoint(value.parents):
                found.add(value)
    return found, is_outside


def _as_constants(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw. Arrays are wrapped, or each use in a graph would copy them."""
    return tuple([node(x) if type(x) is np.ndarray else x for x in value._seen])


def _as_graph(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw, as Values through which gradients flow on."""
    return tuple(map(as_seen, (value, *value._inputs), value._seen))


def as_seen(source: Any, numbers: Array) -> Any:
    """`source` with the numbers that it had when an operation used it."""
    if not (isinstance(source, Value) and source._needs_grad):
        return node(numbers) if type(numbers) is np.ndarray else numbers
    return source if read(source, "_data") is numbers else _earlier(source, node(numbers))
