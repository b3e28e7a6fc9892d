"""Turn each primitive of a trace into statements over strided views.

Reshaping, transposing, broadcasting and slicing cost nothing here: they only change strides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...arrays import FUNCTIONS
from ...core import Primitive, skip_unused, stop_gradient, switched
from ...cores import blas_on_one_core
from ...ops import arithmetic, checks, indexing, logic, products, reductions, shapes, windows
from ...tracing import Equation, Loop, Program, Var, number
from ..llvm import elementary
from ..llvm.machine import Target
from ..passes import optimized
from ..passes.motion import has_mask, scatter_add
from . import assertions, correlation, loops, matrices, sparse
from .complexes import without_complex
from .fourier import TRANSFORMS
from .layouts import blank, keeping_order, order_of
from .listing import BOOL, FLOAT, INT, Listing, require_supported, sliced
from .memory import View, fresh
from .products import lower_matmul
from .recipes import RECIPES, expansion
from .shifts import overlaid
from .statements import Call
from .sums import lower_sum


def lower(program: Program, target: Target) -> Listing:
    """The statements that compute each equation of a decomposed program."""
    ir = Listing(target, assertions.on_numbers(program))
    inputs = [fresh(var.shape, var.dtype) for var in program.inputs]
    may_raise = partial(_may_raise, ir)
    outputs = _inline(ir, optimized(without_complex(program.pruned(may_raise)), may_raise), inputs)
    ends = zip([*program.inputs, *program.outputs], inputs + outputs)
    ir.views.update({var: view for var, view in ends if type(var) is Var})
    return ir


def _inline(ir: Listing, program: Program, inputs: Sequence[View]) -> list[View]:
    for var, view in zip(program.inputs, inputs, strict=True):
        require_supported(var.dtype)
        ir.views[var] = view
    for node in assertions.numbers_first(program):
        for var in node.results:
            require_supported(var.dtype)
        if isinstance(node.op, Loop):
            found = loops.lower_loop(ir, node, _inline)
        elif node.op in RECIPES and (parts := expansion(node)):
            found = _inline(ir, parts.pruned(partial(_may_raise, ir)), [*map(ir.view, node.args)])
        elif len(node.results) > 1 or node.op.foreign:
            found = _by_numpy(ir, node)
        elif 0 in node.shape and node.op is not indexing.getitem:
            found = [fresh(node.shape, node.dtype)]
        elif node.op in LOWERINGS and (result := keeping_order(LOWERINGS[node.op], ir, node)):
            found, ir.makers[node.results[0]] = [result], node
        else:
            found = _by_numpy(ir, node)
        ir.views.update(zip(node.results, found, strict=True))
        if node.op in assertions.OPERATORS and node.results[0] in ir.numbers:
            assertions.check_as_python(ir, node)
    return [ir.view(atom) for atom in program.outputs]


def _may_raise(ir: Listing, node: Equation) -> bool:
    """Such an equation runs even if nothing needs its result, as it does uncompiled."""
    if node.op in (indexing.getitem, indexing.scatter, indexing.assign, scatter_add):
        return any(arg.dtype.kind not in "fc" for arg in node.args[1:] if type(arg) is Var)
    if node.op in (arithmetic.add, arithmetic.subtract, *TRANSFORMS):
        return False
    if node.op in assertions.OPERATORS:  # on Python's numbers, or an integer to a negative power
        is_whole_power = node.op is arithmetic.power and node.dtype.kind != "f"
        return is_whole_power or node.results[0] in ir.numbers
    if node.op in RECIPES:
        return node.op in matrices.RAISING
    return node.op in (checks.check, checks.finite) or node.op not in LOWERINGS


def _by_numpy(ir: Listing, node: Equation) -> list[View]:
    op, params, args = node.op, node.params, node.args
    # BLAS's threads would gain little on such matrices, and then spin on the cores that ours need.
    on_one_core = op in matrices.RECIPES and 64 <= args[0].shape[-1] <= 1000
    forward = blas_on_one_core()(op.forward) if on_one_core else op.forward
    places = [i for i, arg in enumerate(args) if type(arg) is Var]

    def function(*arrays: np.ndarray) -> Any:
        given = list(args)
        for i, x in zip(places, arrays):
            given[i] = x.item() if args[i].is_number else x
        return forward(*given, **params)

    def apart(*arrays: np.ndarray) -> Any:
        """A user's primitive may keep its arguments, write to them, or compute with `Value`s."""
        with switched(recording=False):
            return function(*[x.copy() for x in arrays])

    operands = tuple(ir.views[args[i]] for i in places)
    targets = [fresh(var.shape, var.dtype) for var in node.results]
    reason = "it has no native form" + " for these arguments" * (op in LOWERINGS or op in RECIPES)
    run, reason = (apart, "it is a user's primitive") if op.foreign else (function, reason)
    ir.statements.append(Call(op.name, (*targets,), operands, run, ir.view(False), reason))
    return targets


def _elementwise(ir: Listing, node: Equation) -> View | None:
    name, dtype = node.op.name, node.dtype
    if name in elementary.COMPARISONS:
        dtype = np.result_type(*[getattr(arg, "example", arg) for arg in node.args])
        if any(getattr(arg, "dtype", None) == np.uint64 for arg in node.args):
            return None  # no one type holds both that and negative numbers
        dtype = dtype if dtype.kind == "f" else INT  # so that `small >= -1` and `small < 300` hold
    elif name in elementary.FLOAT_TESTS:
        dtype = node.args[0].dtype if node.args[0].dtype.kind == "f" else FLOAT
    elif name == "power" and not node.shape:
        name = "pow"
    if name in ("floor", "ceil", "trunc") and dtype.kind != "f":
        return _same(ir, node)
    if dtype.kind not in elementary.FORMS[name].kinds:
        return None
    dtypes = (BOOL, dtype, dtype) if name == "where" else (dtype,) * len(node.args)
    return ir.map(name, node.dtype, *map(ir.view, node.args, dtypes), dtypes=dtypes)


def _skip_unused(ir: Listing, node: Equation) -> View | None:
    """There is nothing to skip if the share is the gradient times a finite constant."""
    share, g = (ir.view(arg, node.dtype) for arg in node.args)
    if ir.number(g) and share.shape == node.shape:  # nor if the gradient is known not to be zero
        return share
    made = ir.definitions.get(share.memory)
    if made and made.target == share and made.op in ("negative", "multiply") and g in made.operands:
        others = [ir.number(x) for x in made.operands if x != g]
        if all(x is not None and np.isfinite(x) for x in others):
            return share
    return _elementwise(ir, node)


def _add_or_subtract(ir: Listing, node: Equation) -> View | None:
    return (node.shape and sparse.lower_update(ir, node)) or _elementwise(ir, node)


def _power(ir: Listing, node: Equation) -> View | None:
    """The usual exponents need no call to `pow`."""
    base, exponent = node.args
    is_whole = node.shape and type(exponent) is int and exponent > 0
    if type(exponent) not in (int, float) or not (node.dtype.kind == "f" or is_whole):
        return _elementwise(ir, node)
    x, one = ir.cast(ir.view(base), node.dtype), ir.view(1, node.dtype)
    if 2 * abs(exponent) not in range(1, 17):
        return _elementwise(ir, node)
    factors = [x] * int(abs(exponent))
    factors += [ir.map("sqrt", node.dtype, x)] if exponent % 1 else []
    result = reduce(partial(ir.map, "multiply", node.dtype), factors)
    if exponent % 1 and exponent != 0.5:  # in NumPy, only that one keeps the sign of -0.0
        result = ir.map("absolute", node.dtype, result)
    return result if exponent > 0 else ir.map("divide", node.dtype, one, result)


def _reduction(op: str, ir: Listing, node: Equation) -> View:
    x, axes = ir.view(node.args[0]), sorted(node.params["axis"])
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    combine = partial(lower_sum, ir) if op == "add" else partial(ir.reduce, op)
    return ir.reshape(combine(node.dtype, len(axes), x.transpose(order)), node.shape)


def _position_of(op: str, ir: Listing, node: Equation) -> View:
    """`argmax` and `argmin`: the least position that holds the extreme, or a NaN."""
    x, axis = ir.view(node.args[0]), node.params["axis"]
    if axis is None or not x.shape:
        x, axis = ir.reshape(x, (x.size,)), 0
    axis, n = axis % len(x.shape), x.shape[axis]
    order = [*range(axis), *range(axis + 1, len(x.shape)), axis]
    extreme = ir.reduce(op, x.dtype, 1, x.transpose(order)).with_axis(axis)
    wins = ir.map("logical_or", BOOL, ir.test("equal", x, extreme), ir.test("not_equal", x, x))
    numbers = np.arange(n, dtype=np.promote_types(np.min_scalar_type(n), np.uint32))
    places = ir.once((n, numbers.dtype), lambda: fresh((n,), numbers.dtype, numbers))
    places = sliced(places, ..., *[None] * (len(x.shape) - 1 - axis))
    places = ir.where(wins, places, ir.view(n, numbers.dtype))
    first = ir.reduce("minimum", numbers.dtype, 1, places.transpose(order))
    return ir.reshape(ir.cast(first, node.dtype), node.shape)


def _join(ir: Listing, node: Equation) -> View:
    """`stack` and `concatenate`: each part is copied into its place."""
    result, axis, start = fresh(node.shape, node.dtype), node.params["axis"], 0
    pieces = []
    for arg in node.args:
        part = ir.view(arg, node.dtype)
        if node.op is shapes.stack:
            part = part.with_axis(axis)
        place = View(result.memory, start * result.strides[axis], part.shape, result.strides)
        pieces.append((place, part))
        start += part.shape[axis]
    if shifted := overlaid(ir, result, pieces, None):
        return shifted
    for place, part in pieces:
        ir.store(place, part)
    return result


def _getitem(ir: Listing, node: Equation) -> View | None:
    if has_mask(node):
        return None
    found = ir.locate(ir.view(node.args[0]), node.params["key"], node.args[1:])
    return ir.map("copy", node.dtype, found) if found.index else found


def _scatter(ir: Listing, node: Equation) -> View | None:
    result = fresh(node.shape, node.dtype)
    pieces = list(indexing.pieces(node.args, node.params["keys"]))
    if not any(arrays for _, _, arrays in pieces):
        slices = [(sliced(result, *key), ir.view(values)) for values, key, _ in pieces]
        if shifted := overlaid(ir, result, slices, None, add=True):
            return shifted
        counts = np.zeros(node.shape, np.int16)
        for _, key, _ in pieces:
            counts[key] += 1
        if (counts == 1).all():  # as in the gradient of a split, which needs no zeros to add to
            for place, values in slices:
                ir.store(place, values)
            return result
    return None if has_mask(node) else _scatter_add(ir, node._replace(args=[0, *node.args]))


def _scatter_add(ir: Listing, node: Equation) -> View:
    ir.store(result := fresh(node.shape, node.dtype), ir.view(node.args[0], node.dtype))
    for values, key, arrays in indexing.pieces(node.args[1:], node.params["keys"]):
        ir.store(ir.locate(result, key, arrays), ir.view(values), accumulate=True)
    return result


def _assign(ir: Listing, node: Equation) -> View | None:
    if has_mask(node):
        return None
    x, values = (ir.view(arg, node.dtype) for arg in node.args[:2])
    result, key, arrays = fresh(node.shape, node.dtype), node.params["key"], node.args[2:]
    if not arrays and (shifted := overlaid(ir, result, [(sliced(result, *key), values)], x)):
        return shifted
    ir.store(result, x)
    ir.store(ir.locate(result, key, arrays), values)
    return result


def _windows(view: View, params: dict[str, Any]) -> View:
    layout = {name: params[name] for name in ("size", "stride", "dilation")}
    return view.through(partial(windows.windows.forward, **layout))


def _overlap_add(ir: Listing, node: Equation) -> View:
    parts, lead = ir.view(node.args[0]), len(node.shape) - len(node.params["size"])
    order, inner = tuple(range(len(parts.shape))), len(node.shape) - 1
    if parts.memory in ir.reordered and 1 in parts.strides[:lead]:  # its channels lie last
        order, inner = order_of(parts), parts.strides.index(1)
    axes = (*[axis for axis in range(len(node.shape)) if axis != inner], inner)
    result = blank(node.shape, node.dtype, axes)
    ir.store(result.transpose(axes), ir.view(0, node.dtype))
    places = _windows(result, node.params)
    ir.store(places.transpose(order), parts.transpose(order), accumulate=True)
    if parts.memory in ir.reordered:
        ir.reordered.add(result.memory)
    return result


def _check(ir: Listing, node: Equation) -> View:
    x, ok = ir.view(node.args[0]), ir.view(node.args[1], BOOL)
    ir.check(x, ok, **node.params)
    return x


def _same(ir: Listing, node: Equation) -> View:
    return ir.cast(ir.view(node.args[0]), node.dtype)


_NATIVE = [op for op in FUNCTIONS.values() if getattr(op, "name", "") in elementary.FORMS]
# Each gives None for arguments that it leaves to NumPy.
LOWERINGS: dict[Primitive, Callable[[Listing, Equation], View | None]] = {
    **dict.fromkeys([*_NATIVE, logic.where], _elementwise),
    **dict.fromkeys([arithmetic.copy, arithmetic.cast, arithmetic.truncate], _same),
    **dict.fromkeys([number, stop_gradient], _same),
    **dict.fromkeys([arithmetic.add, arithmetic.subtract], _add_or_subtract),
    arithmetic.power: _power,
    skip_unused: _skip_unused,
    reductions.total: partial(_reduction, "add"),
    reductions.largest: partial(_reduction, "maximum"),
    reductions.smallest: partial(_reduction, "minimum"),
    reductions.place_of_largest: partial(_position_of, "maximum"),
    reductions.place_of_smallest: partial(_position_of, "minimum"),
    products.matmul: lower_matmul,
    shapes.reshape: lambda ir, node: ir.reshape(ir.view(node.args[0]), node.shape),
    shapes.transpose: lambda ir, node: ir.view(node.args[0]).transpose(node.params["axes"]),
    shapes.broadcast: lambda ir, node: ir.view(node.args[0]).broadcast(node.shape),
    shapes.concatenate: _join,
    shapes.stack: _join,
    indexing.getitem: _getitem,
    indexing.scatter: _scatter,
    scatter_add: _scatter_add,
    indexing.assign: _assign,
    windows.windows: lambda ir, node: _windows(ir.view(node.args[0]), node.params),
    windows.overlap_add: _overlap_add,
    **correlation.LOWERINGS,
    checks.check: _check,
    checks.finite: assertions.lower_check_finite,
}
