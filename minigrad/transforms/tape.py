"""One recorded call of a function, through which gradients can be pulled back.

Each argument enters through a new node, and the backward pass stops there. That keeps nested
derivatives apart: in `grad(lambda x: x * grad(lambda y: x + y)(x))`, `y` holds the numbers of `x`,
but the inner pass asks only about the node `y`, and the outer pass goes through it to `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import numpy as np

from ..arrays import Array, asarray_like, settled
from ..core import (
    Primitive,
    Results,
    Value,
    current,
    next_birth,
    node,
    propagate,
    read,
    switched,
)
from ..ops.arithmetic import copy, detached, inexact
from ..ops.lineage import as_seen
from ..tracing import Trace, innermost, trees
from ..tracing.trees import Tree
from .forgetting import Forgetting
from .modules import Substitution, parameters_in, with_modules
from .results import (
    as_value,
    holds_floats,
    is_module,
    needs_grad,
    own,
    released,
    require_only_fields,
    split_aux,
    zeros_like,
)

# The root of a tape with several outputs: its gradient is a tuple of theirs.
_outputs = Primitive(lambda *ys: ys, joint_rule=lambda g, *saved: g, name="outputs")


class Tape:
    """Calls `function(arguments)`, where both the arguments and the result are trees.

    `inputs` and `outputs` are their leaves, and `nodes` lie between them. `is_nested` says that
    something outside needs the result's gradient too, so that what is pulled back must itself
    record a graph.
    """

    __slots__ = ("arguments", "aux", "inputs", "is_nested", "nodes", "outputs", "result", "root")

    def __init__(self, function: Callable[[Tree], Tree], arguments: Tree, has_aux: bool = False):
        start, mode = next_birth(), current()
        require_only_fields(arguments)
        has_modules = any(map(is_module, trees.leaves(arguments)))
        point = parameters_in(arguments) if has_modules else arguments
        self.arguments = trees.mapped(_entry, point)
        self.inputs = trees.leaves(self.arguments)
        # The function gets lists and dicts of its own, which it may change.
        if has_modules:
            given, stand_ins = with_modules(arguments, self.arguments)
        else:
            given, stand_ins = trees.rebuilt(point, self.inputs), {}
        # A trace holds no arrays to begin with, and whoever watches the shares wants them all.
        top = mode.interpreter
        forgets = not (top and (type(top) is Forgetting or top.on_share or innermost(Trace)))
        with (
            nullcontext() if mode.recording else switched(recording=True),
            Forgetting() if forgets else switched(transformed=True),
            Substitution.of(stand_ins),
        ):
            result, aux = split_aux(Substitution.resolved(function(given), stand_ins), has_aux)
            self.result = trees.mapped(as_value, result)
            aux = trees.mapped(settled, aux) if has_aux else None
        self.outputs = trees.leaves(self.result)
        self.root = self.outputs[0]
        if len(self.outputs) > 1:
            self.root = node(Results(), _outputs, self.outputs)
        self.nodes, reaches_outside = _between(self.inputs, self.root, start)
        self.is_nested = reaches_outside and bool(mode.recording)
        self.aux = trees.mapped(lambda item: self._release_aux(item, start), aux)

    def _release_aux(self, item: Any, start: int) -> Any:
        if not isinstance(item, Value):
            return item
        return released(item, _between(self.inputs, item, start)[1])

    def pull(self, seeds: Sequence[Array]) -> list[Array]:
        """The gradient of each input, when these arrive at the outputs. None stands for zero."""
        saved_by: Any = None
        if current().recording and (self.is_nested or any(map(needs_grad, seeds))):
            saved_by = as_graph if self.is_nested else _as_constants
            seeds = [g if g is None else as_value(g) for g in seeds]
        else:
            seeds = [read(g) if isinstance(g, Value) else g for g in seeds]
        seed = tuple(seeds) if len(seeds) > 1 else asarray_like(seeds[0], self.root)
        reaches = self.nodes and seed is not None
        found = propagate(self.root, seed, self.nodes, saved_by) if reaches else {}
        return [found[x] if x in found else zeros_like(x) for x in self.inputs]


def pull_back(
    function: Callable[..., Any], args: Sequence[Array], seeds: Sequence[Array]
) -> list[Array]:
    """For a rule: each argument's gradient, when `seeds` arrive at the list that `function` gives.

    A seed of None stands for zero, and an argument that holds no floats gets None.
    """
    is_float = [holds_floats(x) for x in args]

    def call(entries: list[Value]) -> list[Array]:
        outputs = function(*[entry if f else x for entry, x, f in zip(entries, args, is_float)])
        return [y for y, g in zip(outputs, seeds) if g is not None]

    if all(g is None for g in seeds):
        return [zeros_like(x) if f else None for x, f in zip(args, is_float)]
    tape = Tape(call, [x if f else None for x, f in zip(args, is_float)])
    found = iter(tape.pull([g for g in seeds if g is not None]))
    return [next(found) if f else None for f in is_float]


def _entry(argument: Any) -> Value:
    x = np.float64(argument) if type(argument) is float else inexact(argument)
    if not current().recording:
        x = detached(x)
    # An operation, and not a read, since an interpreter may know better what `x` is.
    if isinstance(x, Value) and (x := copy(x)).primitive:
        return x if x.primitive is copy else node(read(x), copy, (x,), (read(x),) * 2)
    numbers = read(x) if isinstance(x, Value) else own(x)
    # An inner node even so, since `deepcopy` and `jit` take a leaf for something with no graph.
    return node(numbers, copy, (numbers,), (numbers, numbers), scope=current().scope)


def _between(inputs: list[Value], root: Value, start: int) -> tuple[set[Any], bool]:
    """The nodes on a path from an input to `root`, and whether a Value older than `start` needs
    the gradient of an input or of `root` too."""
    entries, has_dead_end = set(inputs), False
    is_outside = any(isinstance(entry.inputs[0], Value) for entry in inputs)
    found = {root} if root.requires_grad else set()
    waiting = list(found)
    for value in waiting:
        if value.birth < start:
            is_outside = has_dead_end = True
        elif value not in entries:
            leads_on = False
            for parent in value.inputs:
                if isinstance(parent, Value) and _passes_gradient(parent):
                    leads_on = True
                    if parent not in found:
                        found.add(parent)
                        waiting.append(parent)
            has_dead_end = has_dead_end or not leads_on
    if has_dead_end:
        found = entries & found
        for value in sorted(waiting, key=attrgetter("birth")):
            if value.birth > start and not found.isdisjoint(value.parents):
                found.add(value)
    return found, is_outside


def _passes_gradient(parent: Value) -> bool:
    """As it was recorded, whatever has been written to it since."""
    return parent.successor.recorded is not None if parent.successor else parent.requires_grad


def _as_constants(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw. Arrays are wrapped, or each use in a graph would copy them."""
    return tuple([node(x) if type(x) is np.ndarray else x for x in value.saved])


def as_graph(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw, as Values through which gradients flow on."""
    return tuple(map(as_seen, (value, *value.inputs), value.saved))
