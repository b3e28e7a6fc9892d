"""Under `grad`, the graph keeps only its residuals: the large arrays that its rules will read.

A `Value` holds its inputs, and they hold their numbers. So the node of a large result is made
hollow, and the function gets an `alias` of it that has the numbers. Later nodes link to the hollow
one, and the numbers go when the function drops the alias.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..arrays import Array, device_of, moved
from ..core import FLAG, GRAD, Interpreter, Primitive, Value, current, node, switched
from ..ops.lineage import alias, maker
from ..tracing import Trace, innermost, running
from ..tracing.guards.bytecode import LAYOUT, paths

LARGE = 512  # elements
_LAYOUT = {(("attr", name),) for name in LAYOUT}


def keeping_residuals() -> Any:
    """The context in which a function is recorded."""
    if not (top := current().interpreter):
        return ResidualFilter()
    # A trace holds no arrays to begin with, and whoever watches the shares wants them all.
    if type(top) is ResidualFilter or top.on_share or innermost(Trace):
        return switched(transformed=True)
    interpreter = ResidualFilter()
    for each in running():  # under vmap, an array stands for a whole batch of them
        interpreter.large = max(1, interpreter.large // (getattr(each, "batch_size", 1) or 1))
    return interpreter


class ResidualFilter(Interpreter):
    is_transform, large = True, LARGE

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        value = self.below.apply(op, args, params) if self.below else op.record(args, params)
        if type(value) is not Value or value.primitive is not op or op is alias:
            return value
        large = self.large
        for array in (saved := value.saved):
            if getattr(array, "size", 0) > large:
                break
        else:
            return value

        kept, inputs = list(saved), list(value.inputs)
        for position, array in enumerate(saved):
            is_large = getattr(array, "size", 0) > large and array.dtype.kind in "fc"
            if is_large and not _is_read(op, inputs, position + 1):
                kept[position] = _nans(array.shape, array.dtype, device_of(array))
        for position, x in enumerate(inputs):
            inputs[position] = maker(x) if getattr(x, FLAG, False) else kept[position + 1]
        inner = node(kept[0], op, tuple(inputs), tuple(kept), params, value.scope)
        if kept[0] is saved[0]:
            return inner
        return node(saved[0], alias, (inner, None), (saved[0],) * 3, scope=value.scope)

    def read(self, value: Value, field: str) -> Array:
        return super().read(_holder(value, field), field)

    def lend(self, value: Value, field: str) -> Array:
        return super().lend(_holder(value, field), field)

    def write(self, value: Value, field: str, array: Array) -> None:
        super().write(_holder(value, field), field, array)


def _holder(value: Value, field: str) -> Value:
    """A `backward()` within the function passes the alias by, and leaves `grad` at the node."""
    is_ours = value.primitive is alias and value.inputs[1] is None
    return maker(value) if is_ours and field == GRAD else value


@lru_cache(maxsize=256)
def _nans(shape: tuple[int, ...], dtype: np.dtype, device: str) -> Array:
    """In place of a large array of floats, NaN in its shape, which takes no memory."""
    return np.broadcast_to(moved(np.array(np.nan, dtype), device), shape)


def _is_read(op: Primitive, inputs: list[Any], position: int) -> bool:
    """Whether any rule that will run reads its argument at this position."""
    if op.linear:  # its rules read only indices
        return False
    if op.joint_rule:
        return _reads(op.joint_rule, position)
    for rule, x in zip(op.rules, inputs):
        if rule and getattr(x, FLAG, False) and _reads(rule, position):
            return True
    return False


def _reads(rule: Any, position: int) -> bool:
    """Whether a rule may use the argument at this position for more than its shape and dtype."""
    return type(rule) is not FunctionType or _code_reads(rule.__code__, position)


@lru_cache(maxsize=4096)
def _code_reads(code: CodeType, position: int) -> bool:
    is_named = position < code.co_argcount  # or else it is among the `*args`
    name = code.co_varnames[position if is_named else code.co_argcount + code.co_kwonlyargcount]
    uses = [path.steps[:1] for path in paths(code) if path[1:3] == ("variable", name)]
    return "locals" in code.co_names or not _LAYOUT.issuperset(uses)
