"""Turn a transposed operand, a square at a time, before elementwise work reads it by rows."""

from __future__ import annotations

from ..lowering.memory import View, fresh
from ..lowering.statements import Map, Reduce, Statement

SMALLEST, SHORTEST = 2**10, 8  # elements in all, and along each of the two axes


def with_flips(statement: Statement) -> list[Statement]:
    """One flip can join the statement's own kernel, and then needs no memory."""
    if type(statement) is not Map or statement.target.size < SMALLEST or statement.op == "masked":
        return [statement]
    if statement.target.strides[-1] != 1:
        return [statement]
    flipped = {x: fresh(x.shape, x.dtype) for x in statement.operands if _is_transposed(x)}
    operands = tuple(flipped.get(x, x) for x in statement.operands)
    flips = [Reduce("flip", new, (old,)) for old, new in flipped.items()]
    return [*flips, statement._replace(operands=operands)]


def _is_transposed(view: View) -> bool:
    axes = [(n, stride) for n, stride in zip(view.shape, view.strides) if n > 1]
    if view.index is not None or min(stride for _, stride in axes) != 1:
        return False
    lengths = [n for n, stride in axes[:-1] if stride == 1]
    return len(lengths) == 1 and axes[-1][1] > 1 and min(*lengths, axes[-1][0]) >= SHORTEST
