"""One recorded call of a function, through which gradients can be pulled back.

Each argument enters through a new node, and the backward pass stops there. That keeps nested
derivatives apart: in `grad(lambda x: x * grad(lambda y: x + y)(x))`, `y` holds the numbers of `x`,
but the inner pass asks only about the node `y`, and the outer pass goes through it to `x`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, Audit, asarray_like, settled
from ..core import (
    FLAG,
    Primitive,
    Results,
    Value,
    current,
    next_birth,
    node,
    propagate,
    read,
    stop_gradient,
    switched,
)
from ..ops.arithmetic import copy, inexact
from ..ops.lineage import as_seen
from ..tracing import trees
from ..tracing.trees import Tree
from .ancestors import keeps_a_parameter
from .conventions import (
    as_value,
    flattened,
    holds_floats,
    is_module,
    needs_grad,
    numbers_of,
    own,
    released,
    split_aux,
    zeros_like,
)
from .modules import of_parameters
from .residuals import keeping_residuals

_PLAIN = {np.ndarray, np.float64}
# The root of a tape with several outputs: its gradient is a tuple of theirs.
_outputs = Primitive(lambda *ys: ys, joint_rule=lambda g, *saved: g, name="outputs")


class Tape:
    """Calls `function(arguments)`, where both the arguments and the result are trees.

    `inputs` and `outputs` are their leaves, and `nodes` lie between them. `unflatten` nests a list
    as the arguments are. `is_nested` says that something outside needs the result's gradient too,
    so that what is pulled back must itself record a graph.
    """

    __slots__ = ("aux", "inputs", "is_nested", "nodes", "outputs", "result", "root", "unflatten")

    def __init__(self, function: Callable[[Tree], Tree], arguments: Tree, has_aux: bool = False):
        start, recording = next_birth(), current().recording
        given, self.unflatten = flattened(arguments)
        if any(map(is_module, given)):
            function, arguments = of_parameters(function, arguments)
            given, self.unflatten = flattened(arguments)
        self.inputs = list(map(_entry, given))
        with keeping_residuals() if recording else _recording_again(), Audit():
            result, aux = split_aux(function(self.unflatten(self.inputs)), has_aux)
            self.result = trees.mapped(as_value, result)
            self.aux = trees.mapped(settled, aux) if has_aux else None
        self.outputs = ys = trees.leaves(self.result)
        self.root = ys[0] if len(ys) == 1 else node(Results(), _outputs, ys)
        self.nodes, self.is_nested = self._ancestry(self.root, start)
        if has_aux:
            self.aux = trees.mapped(lambda item: self._release_aux(item, start), self.aux)

    def _release_aux(self, item: Any, start: int) -> Any:
        return released(item, self._ancestry(item, start)[1]) if isinstance(item, Value) else item

    def _ancestry(self, root: Value, start: int) -> tuple[set[Any], bool]:
        """The nodes on a path from an input to `root`, and whether `root` is nested."""
        nodes, is_nested, has_dead_end = _between(self.inputs, root, start)
        if not current().recording:
            return nodes, False
        if has_dead_end and not is_nested:
            is_nested = keeps_a_parameter(start, [self.root, *trees.leaves(self.aux)])
        return nodes, is_nested

    def pull(self, seeds: Sequence[Array]) -> list[Array]:
        """The gradient of each input, when these arrive at the outputs. None stands for zero."""
        saved_by: Any = None
        if self.is_nested or not _PLAIN.issuperset(map(type, seeds)):
            if current().recording and (self.is_nested or any(map(needs_grad, seeds))):
                saved_by = as_graph if self.is_nested else _as_constants
            convert = as_value if saved_by else numbers_of
            seeds = [g if g is None else convert(g) for g in seeds]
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


@contextmanager
def _recording_again() -> Iterator[None]:
    with switched(recording=True), keeping_residuals():
        yield


def _entry(x: Any) -> Value:
    """The node through which an argument enters."""
    if type(x) is float:
        x = np.float64(x)
    elif isinstance(x := inexact(x), ArrayLike):
        # An operation, and not a read, since an interpreter may know better what `x` is.
        x = copy(x) if current().recording else stop_gradient(x)
        if isinstance(x, Value) and x.primitive:
            return x if x.primitive is copy else node(read(x), copy, (x,), (read(x),) * 2)
        x = numbers_of(x)
    else:
        x = own(x, "K")
    # An inner node even so, since `deepcopy` and `jit` take a leaf for something with no graph.
    return node(x, copy, (x,), (x, x), {}, current().scope)


def _between(inputs: list[Value], root: Value, start: int) -> tuple[set[Any], bool, bool]:
    """The nodes on a path from an input to `root`, whether a Value older than `start` needs the
    gradient of an input or of `root` too, and whether any of its paths starts elsewhere."""
    entries, reaches_older, has_dead_end = set(inputs), False, False
    for entry in inputs:
        reaches_older = reaches_older or isinstance(entry.inputs[0], Value)
    found = {root} if root.requires_grad else set()
    waiting = list(found)
    for value in waiting:
        if value.birth < start:
            reaches_older = has_dead_end = True
        elif value not in entries:
            leads_on = False
            for parent in value.inputs:
                # As it was recorded, whatever has been written to it since.
                if getattr(parent, FLAG, False):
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
    return found, reaches_older, has_dead_end


def _as_constants(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw. Arrays are wrapped, or each use in a graph would copy them."""
    return tuple([node(x) if type(x) is np.ndarray else x for x in value.saved])


def as_graph(value: Value) -> tuple[Any, ...]:
    """What the forward pass saw, as Values through which gradients flow on."""
    return tuple(map(as_seen, (value, *value.inputs), value.saved))
