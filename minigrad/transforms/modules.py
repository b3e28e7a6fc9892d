"""A module as an argument of a transform: a dict of its parameters, for which others stand in."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from ..arrays import Array
from ..core import Interpreter, Primitive, Value
from ..tracing import trees
from ..tracing.trees import Tree
from .results import is_module

OTHER_THREAD = (
    "A module that is an argument of a transform ran in another thread, where the transform cannot "
    "follow it. Call it in the thread that calls the function."
)


class Substitution(Interpreter):
    """While it runs, each of some `Value`s means its stand-in, however the code reaches it."""

    def __init__(self, stand_ins: dict[Value, Value]) -> None:
        self.stand_ins = stand_ins

    @classmethod
    def of(cls, stand_ins: dict[Value, Value]) -> Any:
        return cls(stand_ins) if stand_ins else nullcontext()

    @staticmethod
    def resolved(tree: Tree, stand_ins: dict[Value, Value]) -> Tree:
        """For a result, which may be one of those `Value`s itself."""
        if not stand_ins:
            return tree
        _require_none_missed(trees.leaves(tree), stand_ins)
        return trees.mapped(lambda x: stand_ins.get(x, x) if isinstance(x, Value) else x, tree)

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        find = self.stand_ins.get
        return super().apply(op, [find(x, x) if isinstance(x, Value) else x for x in args], params)

    def read(self, value: Value, field: str) -> Array:
        return super().read(self.stand_ins.get(value, value), field)

    def write(self, value: Value, field: str, array: Array) -> None:
        super().write(self.stand_ins.get(value, value), field, array)

    def lend(self, value: Value, field: str) -> Array:
        return super().lend(self.stand_ins.get(value, value), field)

    def requires_grad(self, value: Value) -> bool:
        return super().requires_grad(self.stand_ins.get(value, value))


def _require_none_missed(results: list[Any], stand_ins: dict[Value, Value]) -> None:
    """Another thread knows of no stand-ins, and the derivative of its work would count as zero."""
    start = max(value.birth for value in stand_ins.values())
    waiting = [y for y in results if isinstance(y, Value) and y.birth > start]
    seen = set(waiting)
    for value in waiting:
        for parent in value.parents:
            if parent in stand_ins:
                raise RuntimeError(OTHER_THREAD)
            if parent.birth > start and parent not in seen:
                seen.add(parent)
                waiting.append(parent)


def parameters_in(tree: Tree) -> Tree:
    """`tree`, with a dict of its parameters in place of each module."""
    return trees.mapped(lambda x: dict(x.named_parameters()) if is_module(x) else x, tree)


def with_modules(tree: Tree, changed: Tree) -> tuple[Tree, dict[Value, Value]]:
    """`changed`, shaped like `parameters_in(tree)`, with the modules back; and their stand-ins."""
    arguments, stand_ins = [], {}
    for original, new in zip(trees.leaves(tree), trees.aligned(changed, tree, "The arguments")):
        arguments.append(original if is_module(original) else new)
        for name, parameter in original.named_parameters() if is_module(original) else ():
            if parameter in stand_ins:
                raise ValueError(
                    f"Two of the modules share the parameter {name}. Put them in one module, "
                    "which then lists it once."
                )
            stand_ins[parameter] = new[name]
    return trees.rebuilt(tree, arguments), stand_ins
