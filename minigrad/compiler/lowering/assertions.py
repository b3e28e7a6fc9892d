"""Checks that are cheap in native code, because Python looks closer only where they fail."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ops import arithmetic, products
from ...tracing import NUMBERS, Equation, Loop, Program, TraceError, Var
from .layouts import order_of
from .listing import BOOL, FLOAT, INT, Listing
from .memory import View
from .sparse import is_sparse

BEYOND_INT64 = (
    "Arithmetic on Python's numbers gave {!r:.40}, which compiled code cannot hold: its integers "
    "have 64 bits, and its floats are real. For large integers, write floats, as in 2.0 ** t."
)
SAFE_INTEGER = 9e18  # below 2**63 by more than a float's rounding

# What a primitive means for Python's numbers, which never wrap around and cannot divide by zero.
OPERATORS: dict[Any, Callable[..., Any]] = {
    arithmetic.add: operator.add,
    arithmetic.subtract: operator.sub,
    arithmetic.multiply: operator.mul,
    arithmetic.divide: operator.truediv,
    arithmetic.floor_divide: operator.floordiv,
    arithmetic.remainder: operator.mod,
    arithmetic.power: operator.pow,
    arithmetic.square: lambda x: x**2,
}


def numbers_first(program: Program) -> list[Equation]:
    """The equations, beginning with the arithmetic on Python's numbers that waits for no array.

    Its checks then come before an optimizer's updates, which can be in place only after the last.
    """
    known, early, late = set(program.inputs), [], []
    for node in program.equations:
        is_early = len(node.results) == 1 and node.results[0].is_number and not node.op.foreign
        if is_early and all(arg in known for arg in node.args if type(arg) is Var):
            known.add(node.results[0])
            early.append(node)
        else:
            late.append(node)
    return early + late


def on_numbers(program: Program) -> set[Var]:
    """The results of arithmetic on Python's numbers, here and within loops."""
    found: set[Var] = set()
    for node in program.equations:
        if isinstance(node.op, Loop):
            found |= on_numbers(node.params["body"])
        elif node.op in OPERATORS and all(_is_number(found, arg) for arg in node.args):
            found.add(node.results[0])  # the trace takes x ** 2, and all that follows, for NumPy's
    return found


def check_as_python(ir: Listing, node: Equation) -> None:
    """Have arithmetic on Python's numbers raise where native code would differ."""
    name, integers = node.op.name, node.dtype.kind == "i"
    if not integers and name in ("divide", "floor_divide", "remainder", "power", "square"):
        ok = ir.test("isfinite", ir.views[node.results[0]])
    elif integers and name in ("add", "subtract", "multiply", "square"):
        estimate = ir.map(name, FLOAT, *[ir.view(arg, FLOAT) for arg in node.args])
        ok = ir.test("less", ir.map("absolute", FLOAT, estimate), ir.view(SAFE_INTEGER))
    elif integers and name in ("floor_divide", "remainder"):
        ok = ir.cast(ir.view(node.args[1], INT), BOOL)
    else:  # the two agree, or Python runs it anyway
        return
    function = OPERATORS[node.op]

    def in_python(*operands: np.generic) -> None:
        result = function(*[operand.item() for operand in operands])
        if type(result) is complex or (integers and not -(2**63) <= result < 2**63):
            raise TraceError(BEYOND_INT64.format(result))

    ir.unless(ok, in_python, [ir.view(arg) for arg in node.args])


def _is_number(numbers: set[Var], arg: Any) -> bool:
    return arg.is_number or arg in numbers if type(arg) is Var else type(arg) in NUMBERS


def lower_check_finite(ir: Listing, node: Equation) -> View:
    """Bound each array's sum of squares. A product's is at most the product of its factors'.

    So a weight's gradient need not exist yet, and stays fused with the update that follows.
    """
    x, *arrays = node.args
    factors = [_factors(ir, array) for array in arrays]
    total = ir.view(0.0)
    for group in factors:
        first, *second = [_sum_of_squares(ir, ir.view(factor)) for factor in group]
        bound = ir.map("multiply", first.dtype, first, *second) if second else first
        total = ir.map("add", FLOAT, total, bound)
    counts, op, params = [len(group) for group in factors], node.op, node.params

    def exactly(x: Any, *flat: Any) -> None:
        rest = iter(flat)
        op.forward(x, *[next(rest) @ next(rest) if n > 1 else next(rest) for n in counts], **params)

    operands = [ir.view(x), *[ir.view(factor) for group in factors for factor in group]]
    ir.unless(ir.test("isfinite", total), exactly, operands)
    return operands[0]


def _factors(ir: Listing, array: Any) -> list[Any]:
    """The factors of a product, if they are smaller than it is. Or else the array itself."""
    maker = ir.makers.get(array) if type(array) is Var else None
    if maker and maker.op is products.matmul:
        alike = all(factor.dtype == array.dtype for factor in maker.args)
        if alike and sum(factor.size for factor in maker.args) < array.size:
            return list(maker.args)
    if maker and is_sparse(maker) and len(maker.params["keys"]) == 1:
        return [maker.args[0]]  # the rest is zeros
    return [array]


def _sum_of_squares(ir: Listing, view: View) -> View:
    view = view.transpose(order_of(view))
    if not view.shape:
        return ir.map("square", view.dtype, view)
    return ir.reduce("add", view.dtype, len(view.shape), view, view)
