"""Turn each primitive of a trace into statements over strided views.

Reshaping, transposing, broadcasting and slicing cost nothing here: they only change strides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...arrays import FUNCTIONS
from ...core import Primitive, skip_unused, stop_gradient, switched
from ...cores import blas_on_one_core
from ...ops import (
    arithmetic,
    checks,
    fourier,
    indexing,
    logic,
    products,
    reductions,
    shapes,
    windows,
)
from ...ops.checks import finite
from ...tracing import Equation, Program, Var, number
from ...transforms.looping import while_op
from ...transforms.scanning import bounded_scan_op, partial_scan_op, scan_op
from ..llvm import elementary
from ..llvm.machine import Target
from ..passes import optimized
from ..passes.motion import scatter_add
from . import assertions, correlation, loops, matrices, sparse
from .complexes import without_complex
from .layouts import blank, keeping_order, order_of
from .listing import BOOL, FLOAT, INT, Listing, require_supported, sliced
from .memory import View, fresh
from .products import lower_matmul
from .recipes import RECIPES, expansion
from .shifts import overlaid, resliced
from .statements import Call
from .sums import lower_sum


def lower(program: Program, target: Target) -> Listing:
    """The statements that compute each equation of a decomposed program."""
    ir = Listing(target)
    inputs = [fresh(var.shape, var.dtype) for var in program.inputs]
    real = without_complex(program := program.pruned(also=_may_raise))
    may_raise = partial(_may_raise, numbers=assertions.on_numbers(real))
    outputs = _inline(ir, optimized(real, may_raise), inputs)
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
        if node.op in LOOPS:
            ir.views.update(zip(node.results, LOOPS[node.op](ir, node, _inline), strict=True))
            continue
        if node.op in RECIPES and 0 not in node.shape:
            _expand(ir, node)
            continue
        if len(node.results) > 1 or node.op.foreign:
            view = _no_native_form(ir, node)
        elif 0 in node.shape and node.op is not indexing.getitem:
            view = fresh(node.shape, node.dtype)
        else:
            view = keeping_order(LOWERINGS.get(node.op, _no_native_form), ir, node)
        ir.views[node.results[0]], ir.makers[node.results[0]] = view, node
        assertions.check_as_python(ir, node)
    return [ir.view(atom) for atom in program.outputs]


def _expand(ir: Listing, node: Equation) -> None:
    if program := expansion(node):
        found = _inline(ir, program.pruned(also=_may_raise), [ir.view(arg) for arg in node.args])
        ir.views.update(zip(node.results, found, strict=True))
    else:
        _no_native_form(ir, node, "it has no native form for these arguments")


def _may_raise(node: Equation, numbers: set[Var] | None = None) -> bool:
    """Such an equation runs even if nothing needs its result, as it does uncompiled."""
    if node.op in (indexing.getitem, indexing.scatter, indexing.assign, scatter_add):
        return any(arg.dtype.kind not in "fc" for arg in node.args[1:] if type(arg) is Var)
    if node.op in assertions.OPERATORS:  # on Python's numbers, or an integer to a negative power
        if numbers is None and node.op in (arithmetic.add, arithmetic.subtract):
            return False  # Python's own never do, so one that is unused needs no check
        on_numbers = not node.shape if numbers is None else node.results[0] in numbers
        return on_numbers or (node.op is arithmetic.power and node.dtype.kind != "f")
    if node.op in (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft):
        return False
    if node.op in RECIPES:
        return node.op in matrices.RAISING
    return node.op in (checks.check, finite) or node.op not in LOWERINGS


def _no_native_form(ir: Listing, node: Equation, reason: str = "it has no native form") -> View:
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

    operands = tuple(ir.views[arg] for arg in args if type(arg) is Var)
    targets = tuple(fresh(var.shape, var.dtype) for var in node.results)
    run, reason = (apart, "it is a user's primitive") if op.foreign else (function, reason)
    ir.statements.append(Call(op.name, targets, operands, run, ir.view(False), reason))
    ir.views.update(zip(node.results, targets))
    return targets[0]


def _elementwise(ir: Listing, node: Equation) -> View:
    name, dtype = node.op.name, node.dtype
    if name in elementary.COMPARISONS:
        dtype = np.result_type(*[getattr(arg, "example", arg) for arg in node.args])
        if any(getattr(arg, "dtype", None) == np.uint64 for arg in node.args):
            return _no_native_form(ir, node, "no one type holds both uint64 and negative numbers")
        dtype = dtype if dtype.kind == "f" else INT  # so that `small >= -1` and `small < 300` hold
    elif name in elementary.FLOAT_TESTS:
        dtype = node.args[0].dtype if node.args[0].dtype.kind == "f" else FLOAT
    if name in ("floor", "ceil", "trunc") and dtype.kind != "f":
        return _same(ir, node)
    if dtype.kind not in elementary.FORMS[name].kinds:
        return _no_native_form(ir, node, f"it has no native form for {dtype}")
    dtypes = (BOOL, dtype, dtype) if name == "where" else (dtype,) * len(node.args)
    operands = [ir.view(arg, wanted) for arg, wanted in zip(node.args, dtypes)]
    return ir.map(name, node.dtype, *operands, dtypes=dtypes)


def _skip_unused(ir: Listing, node: Equation) -> View:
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


def _add_or_subtract(ir: Listing, node: Equation) -> View:
    return (node.shape and sparse.lower_update(ir, node)) or _elementwise(ir, node)


def _power(ir: Listing, node: Equation) -> View:
    """The usual exponents need no call to `pow`."""
    base, exponent = node.args
    is_whole = node.shape and type(exponent) is int and exponent > 0
    if type(exponent) not in (int, float) or not (node.dtype.kind == "f" or is_whole):
        return _elementwise(ir, node)
    x, one = ir.cast(ir.view(base), node.dtype), ir.view(1, node.dtype)
    if exponent == -0.5:  # whose result is never negative, even for -0.0
        result = ir.map("absolute", node.dtype, ir.map("sqrt", node.dtype, x))
    elif exponent == 0.5:
        result = ir.map("sqrt", node.dtype, x)
    elif abs(exponent) in range(1, 9):
        result = x
        for _ in range(int(abs(exponent)) - 1):
            result = ir.map("multiply", node.dtype, result, x)
    else:
        return _elementwise(ir, node)
    return result if exponent > 0 else ir.map("divide", node.dtype, one, result)


def _reduction(op: str, ir: Listing, node: Equation) -> View:
    x, axes = ir.view(node.args[0]), sorted(node.params["axis"])
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    reduce = partial(lower_sum, ir) if op == "add" else partial(ir.reduce, op)
    return ir.reshape(reduce(node.dtype, len(axes), x.transpose(order)), node.shape)


def _position_of(op: str, ir: Listing, node: Equation) -> View:
    """`argmax` and `argmin`: the least position that holds the extreme, or a NaN."""
    x, axis = ir.view(node.args[0]), node.params["axis"]
    if axis is None or not x.shape:
        x, axis = ir.reshape(x, (x.size,)), 0
    axis, n = axis % len(x.shape), x.shape[axis]
    order = [*range(axis), *range(axis + 1, len(x.shape)), axis]
    extreme = ir.reduce(op, x.dtype, 1, x.transpose(order)).with_axis(axis)
    equal = ir.map("equal", BOOL, x, extreme, dtypes=(x.dtype,) * 2)
    wins = ir.map("logical_or", BOOL, equal, ir.map("not_equal", BOOL, x, x, dtypes=(x.dtype,) * 2))
    dtype = np.promote_types(np.min_scalar_type(n), np.uint32)
    places = sliced(ir.counting(n, dtype), ..., *[None] * (len(x.shape) - 1 - axis))
    places = ir.map("where", dtype, wins, places, ir.view(n, dtype), dtypes=(BOOL, dtype, dtype))
    first = ir.reduce("minimum", dtype, 1, places.transpose(order))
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


def _filled(ir: Listing, node: Equation, source: Any) -> View:
    result = fresh(node.shape, node.dtype)
    ir.store(result, ir.view(source, node.dtype))
    return result


def _getitem(ir: Listing, node: Equation) -> View:
    x, *arrays = node.args
    found = ir.locate(ir.view(x), node.params["key"], arrays)
    return (
        ir.map("copy", node.dtype, found)
        if arrays
        else resliced(ir, ir.view(x), node.params["key"])
    )


def _scatter(ir: Listing, node: Equation) -> View:
    """A slice that is the first to touch its elements is stored, and needs no zeros to add to."""
    pieces = list(indexing.pieces(node.args, node.params["keys"]))
    result, unset, stored = fresh(node.shape, node.dtype), np.ones(node.shape, bool), 0
    if not any(arrays for _, _, arrays in pieces):
        slices = [(sliced(result, *key), ir.view(values)) for values, key, _ in pieces]
        if shifted := overlaid(ir, result, slices, None, add=True):
            return shifted
    for _, key, arrays in pieces:
        if arrays or not np.all(unset[key]):
            break
        unset[key], stored = False, stored + 1
    if unset.any():
        axes = range(unset.ndim)
        spans = [np.flatnonzero(unset.any(tuple(a for a in axes if a != axis))) for axis in axes]
        ir.store(
            sliced(result, *[slice(at[0], at[-1] + 1) for at in spans]), ir.view(0, node.dtype)
        )
    for i, (values, key, arrays) in enumerate(pieces):
        ir.store(ir.locate(result, key, arrays), ir.view(values), accumulate=i >= stored)
    return result


def _scatter_add(ir: Listing, node: Equation) -> View:
    result = _filled(ir, node, node.args[0])
    for values, key, arrays in indexing.pieces(node.args[1:], node.params["keys"]):
        ir.store(ir.locate(result, key, arrays), ir.view(values), accumulate=True)
    return result


def _assign(ir: Listing, node: Equation) -> View:
    x, values, *arrays = node.args
    if not arrays:
        like = fresh(node.shape, node.dtype)
        piece = sliced(like, *node.params["key"]), ir.view(values, node.dtype)
        if shifted := overlaid(ir, like, [piece], ir.view(x, node.dtype)):
            return shifted
    result = _filled(ir, node, x)
    ir.store(ir.locate(result, node.params["key"], arrays), ir.view(values, node.dtype))
    return result


def _unless_masked(lowering: Callable[..., View], first: int, ir: Listing, node: Equation) -> View:
    if any(getattr(arg, "dtype", None) == BOOL for arg in node.args[first:]):
        return _no_native_form(ir, node, "it is indexed by a mask")
    return lowering(ir, node)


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
LOWERINGS: dict[Primitive, Callable[[Listing, Equation], View]] = {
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
    indexing.getitem: partial(_unless_masked, _getitem, 1),
    indexing.scatter: partial(_unless_masked, _scatter, 1),
    scatter_add: _scatter_add,
    indexing.assign: partial(_unless_masked, _assign, 2),
    windows.windows: lambda ir, node: _windows(ir.view(node.args[0]), node.params),
    windows.overlap_add: _overlap_add,
    **correlation.LOWERINGS,
    checks.check: _check,
    finite: assertions.lower_check_finite,
}
LOOPS: dict[Primitive, Callable[..., list[View]]] = {
    scan_op: loops.lower_scan,
    bounded_scan_op: loops.lower_scan,
    partial_scan_op: loops.lower_scan,
    while_op: loops.lower_while,
}
