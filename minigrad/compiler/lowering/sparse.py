"""`table - rate * scatter(...)` differs from the table only in the rows that were scattered to.

So only those are computed, by the same arithmetic. Where the result replaces the table, the plan
drops the copy of the rest, and an embedding's update costs what its batch does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ops import arithmetic, indexing
from ...tracing import Equation, Var
from ..passes.motion import has_mask
from .listing import Listing
from .memory import View, fresh
from .statements import Call

SMALLEST = 2**15  # elements: a smaller table is quickly done whole
THINNEST = 8  # a table must be this many times the size of what is scattered into it


def is_sparse(node: Equation) -> bool:
    """Whether this scatters by arrays of positions, and reaches only a little of its result."""
    if node.op is not indexing.scatter or node.dtype.kind != "f" or node.size < SMALLEST:
        return False
    size = 0
    for _, key, arrays in indexing.pieces(node.args, node.params["keys"]):
        if not arrays or has_mask(node):
            return False
        blanks = [np.zeros(array.shape, int) for array in arrays]
        size += np.broadcast_to(False, node.shape)[indexing.join(key, blanks)].size
    return 0 < THINNEST * size <= node.size


def lower_update(ir: Listing, node: Equation) -> View | None:
    """An addition or a subtraction, if one term is given and the other is mostly zeros."""
    for side in (1, 0) if node.op is arithmetic.add else (1,):
        table, term = node.args[1 - side], node.args[side]
        alike = all(type(x) is Var and x.shape == node.shape for x in node.args)
        given = alike and table.dtype == node.dtype and table not in ir.makers
        if given and (found := _scaled_scatter(ir, term, node)):
            return _updated(ir, node, ir.view(table), *found)
    return None


def _scaled_scatter(
    ir: Listing, var: Any, like: Equation
) -> tuple[Equation, Callable[[View], View]] | None:
    """The scatter of which `var` is a multiple, and how to make `var`'s elements from its own."""
    node = ir.makers.get(var) if type(var) is Var else None
    if node is None or (node.shape, node.dtype) != (like.shape, like.dtype):
        return None
    if is_sparse(node):
        return node, lambda rows: rows
    if node.op not in (arithmetic.multiply, arithmetic.negative, arithmetic.copy):
        return None
    rates = [ir.view(arg, node.dtype) for arg in node.args if not np.shape(arg)]
    rest = [arg for arg in node.args if np.shape(arg)]
    if len(rest) != 1 or not (found := _scaled_scatter(ir, rest[0], like)):
        return None
    scale = partial(ir.map, "copy" if node.op is arithmetic.copy else node.op.name, node.dtype)
    return found[0], lambda rows: scale(*rates, found[1](rows))


def _updated(
    ir: Listing, node: Equation, table: View, scatter: Equation, scale: Callable[[View], View]
) -> View:
    """The rows are saved, and their own places serve to add up what is scattered to them."""
    pieces = list(indexing.pieces(scatter.args, scatter.params["keys"]))
    result, zero = fresh(node.shape, node.dtype), ir.view(0, node.dtype)
    places = [ir.locate(result, key, arrays) for _, key, arrays in pieces]
    # These are mostly the very rows that were looked up earlier, and so the table is not read now.
    olds = [ir.map("copy", node.dtype, ir.locate(table, key, arrays)) for _, key, arrays in pieces]
    _finish(ir, olds)
    ir.store(result, table)
    for place in places:
        ir.store(place, zero)
    for place, (values, _, _) in zip(places, pieces):
        ir.store(place, ir.view(values), accumulate=True)
    news = [ir.map(node.op.name, node.dtype, old, scale(at)) for old, at in zip(olds, places)]
    _finish(ir, news)
    # The other rows stay as they are, unless an infinite rate or a NaN makes NaN of their zeros.
    ok, spoiled = ir.test("isfinite", scale(zero)), node.dtype.type(np.nan)
    fill = partial(np.broadcast_to, spoiled, node.shape)
    ir.statements.append(Call("check", (result,), (), fill, ok, "", can_fail=False))
    for place, new in zip(places, news):
        ir.store(place, new)
    return result


def _finish(ir: Listing, arrays: list[View]) -> None:
    """Have these computed by now, not fused into later statements, by a call that is skipped."""
    ir.statements.append(Call("check", (), (*arrays,), id, ir.view(True), "", can_fail=False))
