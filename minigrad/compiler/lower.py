"""Stage 2: turn each primitive of a trace into statements over strided views.

Reshaping, transposing, broadcasting and slicing cost nothing here: they only change strides.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import accumulate
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ..dispatch import FUNCTIONS
from ..ops import arithmetic, checks, indexing, logic, products, reductions, shapes, windows
from ..value import Primitive
from . import elementary
from .errors import TraceError
from .fuse import kernel_of
from .machine import Target
from .memory import Shape, View, fresh, merge_axes
from .statements import Call, Map, Reduce, Statement
from .tiling import best_tiling, copy_cycles
from .tracer import Tracer, number

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}
CHUNK = 512  # terms of a long sum that are added in one go
_shape = attrgetter("shape")
_broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


class Lowering:
    """The statements so far, and the view that holds each tracer."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.statements: list[Statement] = []
        self.views: dict[Tracer, View] = {}
        self._known: dict[Any, View] = {}  # constants and results, so that none is made twice
        self._checked: set[View] = set()

    def lower(self, tape: list[Tracer]) -> None:
        for node in tape:
            _require_supported(node.dtype)
            if node.op is None or (
                0 in node.shape and not node.op.foreign and node.op is not indexing.getitem
            ):
                view = fresh(node.shape, node.dtype)
            else:
                view = LOWERINGS.get(node.op, _no_native_form)(self, node)
            self.views[node] = view

    def view(self, arg: Any, dtype: np.dtype | None = None) -> View:
        """Where a primitive's argument is. A constant is stored as `dtype`, if one is given."""
        if type(arg) is Tracer:
            return self.views[arg.record]
        array = np.asarray(arg)
        _require_supported(array.dtype)
        bits = array.reshape(-1).view(f"u{array.itemsize}") if array.ndim else None
        if bits is not None and bits.size and bits[0] == bits[-1] and (bits == bits[0]).all():
            return self.view(array.flat[0], dtype).broadcast(array.shape)
        # The trace keeps its arrays alive, so their ids stay theirs.
        key = (
            id(arg) if array.ndim else array.tobytes(),
            array.dtype,
            "" if dtype is None else dtype.char,
        )
        if key not in self._known:
            with np.errstate(all="ignore"):
                stored = array if dtype is None else array.astype(dtype, copy=False)
            self._known[key] = fresh(array.shape, stored.dtype, stored)
        return self._known[key]

    def counting(self, n: int, dtype: np.dtype) -> View:
        """The constant 0, 1, ..., n - 1."""
        if (n, dtype) not in self._known:
            self._known[n, dtype] = fresh((n,), dtype, np.arange(n, dtype=dtype))
        return self._known[n, dtype]

    def map(self, op: str, dtype: np.dtype, *operands: View, dtypes: Any = None) -> View:
        """`op` on operands, broadcast together and converted to `dtypes`: by default, `dtype`."""
        dtypes = dtypes or (dtype,) * len(operands)
        if not any(map(_shape, operands)):
            target = fresh((), dtype)
            self.statements.append(Map(op, target, operands, dtypes))
            return target
        key = (op, dtype, operands, dtypes)
        if key not in self._known:
            shape = _broadcast_shapes(*map(_shape, operands))
            spread = [
                # What is repeated is converted once, outside the loop.
                (self.cast(view, wanted) if view.size < prod(shape) else view).broadcast(shape)
                for view, wanted in zip(operands, dtypes)
            ]
            self._known[key] = fresh(shape, dtype)
            if 0 not in shape:
                self.statements.append(Map(op, self._known[key], tuple(spread), dtypes))
        return self._known[key]

    def cast(self, view: View, dtype: np.dtype) -> View:
        if view.dtype == dtype:
            return view
        if (view, dtype) not in self._known:
            self._known[view, dtype] = self.map("copy", dtype, view)
        return self._known[view, dtype]

    def store(self, target: View, source: View, accumulate: bool = False) -> None:
        if source.size == 1:
            source = View(source.memory, source.start, (), ())
        elif len(source.shape) > len(target.shape):  # NumPy drops leading axes of size 1
            source = self.reshape(source, source.shape[-len(target.shape) :])
        operands = (source.broadcast(target.shape),)
        if target.size:
            self.statements.append(Map("copy", target, operands, (target.dtype,), accumulate))

    def dense(self, view: View) -> View:
        """A copy in row-major order."""
        sizes = [(n, stride) for n, stride in zip(view.shape, view.strides) if n > 1]
        if len(sizes) < 2 or sizes[-1][1] <= 1 or all(stride != 1 for _, stride in sizes):
            return self.map("copy", view.dtype, view)
        return self.reduce("flip", view.dtype, 0, view)

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshape(shape) or self.reshape(self.dense(view), shape)

    def reduce(self, op: str, dtype: np.dtype, depth: int, *operands: View) -> View:
        """Combine the product of the operands over their last `depth` axes."""
        full = operands[0].shape
        shape, reduced = full[: len(full) - depth], full[len(full) - depth :]
        if 0 in reduced:
            return self.view(0, dtype).broadcast(shape)
        key = (op, dtype, depth, operands)
        if key in self._known:
            return self._known[key]
        operands = tuple(_merged(operands, len(shape)))
        depth, count = len(operands[0].shape) - len(shape), _chunks(shape, operands)
        if depth > 1 and count > operands[0].shape[len(shape)]:
            result = self.reduce(op, dtype, 1, self.reduce(op, dtype, depth - 1, *operands))
        elif count > 1:
            partials = self._reduce_chunks(op, dtype, count, len(shape), operands)
            result = self.reduce(op, dtype, 1, partials.transpose([*range(1, len(shape) + 1), 0]))
        else:
            result = fresh(shape, dtype)
            self.statements.append(Reduce(op, result, operands))
        self._known[key] = result
        return result

    def _reduce_chunks(
        self, op: str, dtype: np.dtype, count: int, axis: int, operands: tuple[View, ...]
    ) -> View:
        """Reduce each of `count` chunks of the first reduced axis, and what they leave over."""
        full = operands[0].shape
        chunk, rest = divmod(full[axis], count)
        partials = fresh((count + bool(rest), *full[:axis]), dtype)
        shape = (count, *full[:axis], chunk, *full[axis + 1 :])
        chunks = [
            View(v.memory, v.start, shape, (chunk * v.strides[axis], *v.strides)) for v in operands
        ]
        self.statements.append(Reduce(op, _part(partials, slice(count)), tuple(chunks)))
        if rest:
            tails = [_part(view, *shapes.along(axis, slice(-rest, None))) for view in operands]
            self.statements.append(Reduce(op, _part(partials, count), tuple(tails)))
        return partials

    def check(self, x: View, ok: View, **params: Any) -> None:
        """Unless `ok` holds everywhere, let the `check` primitive raise its error."""
        # Only once: a backward pass repeats the checks of its indices, and after the last check
        # gradients can be written straight to where they belong.
        if ok.size and ok not in self._checked:
            self._checked.add(ok)
            passed = self.reduce("minimum", BOOL, len(ok.shape), ok) if ok.shape else ok
            function = partial(checks.check.forward, **params)
            self.statements.append(Call("check", fresh((), BOOL), (x, ok), function, passed, ""))

    def locate(self, view: View, key: indexing.Key, arrays: list[Any]) -> View:
        """The elements `view[key]`, by NumPy's rules, once the index arrays have been checked."""
        if not arrays:
            return _part(view, *key)
        picks = [i for i, part in enumerate(key) if part is indexing.ARRAY or type(part) is int]
        skipped = len(view.shape) - sum(part is not None and part is not ... for part in key)
        axes = list(accumulate((skipped if part is ... else 1 for part in key), initial=0))
        whole = _part(view, *[slice(None) if i in picks else part for i, part in enumerate(key)])

        start, offsets, remaining = whole.start, self.view(0, INT), iter(arrays)
        for i in picks:
            n, stride = whole.shape[axes[i]], whole.strides[axes[i]]
            if key[i] is indexing.ARRAY:
                axis = axes[i] - key[:i].count(None)
                position = self._position(self.view(next(remaining)), n, axis)
                step = self.map("multiply", INT, position, self.view(stride, INT))
                offsets = self.map("add", INT, offsets, step)
            else:
                start += key[i] % n * stride

        rest = [axis for axis in range(len(whole.shape)) if axis not in [axes[i] for i in picks]]
        adjacent = picks[-1] - picks[0] == len(picks) - 1
        at = axes[picks[0]] if adjacent else 0  # where NumPy puts the index's own axes

        def around(middle: Shape, others: Any) -> Shape:
            return (*[others[a] for a in rest[:at]], *middle, *[others[a] for a in rest[at:]])

        shape, zeros = around(offsets.shape, whole.shape), (0,) * len(whole.shape)
        index = View(offsets.memory, 0, shape, around(offsets.strides, zeros))
        strides = around((0,) * len(offsets.shape), whole.strides)
        return View(whole.memory, start, shape, strides, index)

    def _position(self, index: View, n: int, axis: int) -> View:
        """`index`, checked against a length of `n` and counted from the front."""
        # A copy, which nobody can change between the check and the use.
        index, length = self.map("copy", INT, index), self.view(n, INT)
        negative = self.map("less", BOOL, index, self.view(0, INT), dtypes=(INT, INT))
        wrapped = self.map("add", INT, index, length)
        position = self.map("where", INT, negative, wrapped, index, dtypes=(BOOL, INT, INT))
        unsigned = np.dtype(np.uint64)  # under which a negative position is a huge one
        ok = self.map("less", BOOL, position, self.view(n, unsigned), dtypes=(unsigned, unsigned))
        message = f"index {{}} is out of bounds for axis {axis} with size {n}"
        self.check(index, ok, message=message, error=IndexError)
        return position


def _require_supported(dtype: np.dtype) -> None:
    if dtype not in DTYPES:
        raise TraceError(f"jit does not compile {dtype}. Convert to float32 or float64 first.")


def _merged(operands: tuple[View, ...], kept: int) -> list[View]:
    """The operands with as few reduced axes as their strides allow."""
    depth, strides = merge_axes(operands[0].shape[kept:], [v.strides[kept:] for v in operands])
    return [
        View(v.memory, v.start, v.shape[:kept] + depth, v.strides[:kept] + steps)
        for v, steps in zip(operands, strides)
    ]


def _chunks(shape: Shape, operands: tuple[View, ...]) -> int:
    """Into how many chunks to cut a reduction.

    A chunk fits the cache and rounds less than the whole. And a core that takes a chunk of a batch
    reads just the rows that it wrote itself.
    """
    full, first = operands[0].shape, operands[0]
    depth = full[len(shape) :]
    if not depth or prod(full) < 64 * CHUNK:
        return 1
    # Long enough that the partial results are small beside the operands.
    length = CHUNK * (1 + prod(shape[-2:]) // 2**14) * (1 if len(shape) in (1, 2) else 8)
    count = -(-prod(depth) // length)
    if len(operands) == 1 and first.strides[len(shape)] == max(first.strides) and depth[0] >= 32:
        count = max(count, 2)
    return next((n for n in range(count, 2 * count) if depth[0] % n == 0), count)


def _part(view: View, *key: Any) -> View:
    return view.through(lambda array: array[key if ... in key else (*key, ...)])


def _no_native_form(ir: Lowering, node: Tracer, reason: str = "it has no native form") -> View:
    op, params = node.op, node.params
    traced = [type(arg) is Tracer for arg in node.args]
    numbers = [type(arg) is Tracer and arg.is_number for arg in node.args]
    constants = [None if is_traced else arg for arg, is_traced in zip(node.args, traced)]

    def function(*arrays: np.ndarray) -> Any:
        remaining = iter(arrays)
        args: list[Any] = [
            next(remaining) if is_traced else c for c, is_traced in zip(constants, traced)
        ]
        return op.forward(*[a.item() if n else a for a, n in zip(args, numbers)], **params)

    target = fresh(node.shape, node.dtype)
    operands = tuple(ir.views[arg] for arg in node.args if type(arg) is Tracer)
    reason = "it is a user's primitive" if op.foreign else reason
    ir.statements.append(Call(op.name, target, operands, function, ir.view(False), reason))
    return target


def _elementwise(ir: Lowering, node: Tracer) -> View:
    name, dtype = node.op.name, node.dtype
    if name in elementary.COMPARISONS:
        dtype = np.result_type(*[getattr(arg, "example", arg) for arg in node.args])
        if any(getattr(arg, "dtype", None) == np.uint64 for arg in node.args):
            return _no_native_form(ir, node, "no one type holds both uint64 and negative numbers")
        dtype = dtype if dtype.kind == "f" else INT  # so that `small >= -1` and `small < 300` hold
    elif name in elementary.FLOAT_TESTS:
        dtype = node.args[0].dtype if node.args[0].dtype.kind == "f" else FLOAT
    if dtype.kind not in elementary.FORMS[name].kinds:
        return _no_native_form(ir, node, f"it has no native form for {dtype}")
    dtypes = (BOOL, dtype, dtype) if name == "where" else (dtype,) * len(node.args)
    operands = [ir.view(arg, wanted) for arg, wanted in zip(node.args, dtypes)]
    return ir.map(name, node.dtype, *operands, dtypes=dtypes)


def _power(ir: Lowering, node: Tracer) -> View:
    """The usual exponents need no call to `pow`."""
    base, exponent = node.args
    if type(exponent) not in (int, float) or node.dtype.kind != "f":
        return _elementwise(ir, node)
    x, one = ir.cast(ir.view(base), node.dtype), ir.view(1, node.dtype)
    if exponent in (0.5, -0.5):
        result = ir.map("sqrt", node.dtype, x)
    elif abs(exponent) in range(1, 9):
        result = x
        for _ in range(int(abs(exponent)) - 1):
            result = ir.map("multiply", node.dtype, result, x)
    else:
        return _elementwise(ir, node)
    return result if exponent > 0 else ir.map("divide", node.dtype, one, result)


def _reduction(op: str, ir: Lowering, node: Tracer) -> View:
    x, axes = ir.view(node.args[0]), sorted(node.params["axis"])
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    return ir.reshape(ir.reduce(op, node.dtype, len(axes), x.transpose(order)), node.shape)


def _position_of(op: str, ir: Lowering, node: Tracer) -> View:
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
    places = _part(ir.counting(n, dtype), ..., *[None] * (len(x.shape) - 1 - axis))
    places = ir.map("where", dtype, wins, places, ir.view(n, dtype), dtypes=(BOOL, dtype, dtype))
    first = ir.reduce("minimum", dtype, 1, places.transpose(order))
    return ir.reshape(ir.cast(first, node.dtype), node.shape)


def _matmul(ir: Lowering, node: Tracer) -> View:
    a, b = (ir.cast(ir.view(arg, node.dtype), node.dtype) for arg in node.args)
    a = a if len(a.shape) > 1 else a.with_axis(0)
    b = b if len(b.shape) > 1 else b.with_axis(1)
    if len(b.shape) == 2:  # a stack of matrices times one matrix is one tall product
        a = a.reshape((prod(a.shape[:-1]), a.shape[-1])) or a
    batch = _broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1], a.shape[-1])

    def swapped(view: View) -> View:
        return view.transpose([*range(len(view.shape) - 2), -1, -2])

    def factors(a: View, b: View) -> tuple[View, View]:
        rows, columns = a.with_axis(-2), swapped(b).with_axis(-3)
        return rows.broadcast(shape), columns.broadcast(shape)

    def cycles(a: View, b: View) -> float:
        kernel, _ = kernel_of([Reduce("add", fresh(shape[:-1], node.dtype), factors(a, b))])
        return best_tiling(kernel, ir.target).cycles

    if a.size and b.size:
        # Copying a factor into another order can cost less than reading it across the grain.
        as_is = cycles(a, b)
        new_b = cycles(a, fresh(b.shape, b.dtype)) + copy_cycles(b, ir.target)
        new_a = cycles(swapped(fresh(swapped(a).shape, a.dtype)), b) + copy_cycles(a, ir.target)
        if min(new_a, new_b) < as_is:
            a, b = (a, ir.dense(b)) if new_b <= new_a else (swapped(ir.dense(swapped(a))), b)
    return ir.reshape(ir.reduce("add", node.dtype, 1, *factors(a, b)), node.shape)


def _join(ir: Lowering, node: Tracer) -> View:
    """`stack` and `concatenate`: each part is copied into its place."""
    result, axis, start = fresh(node.shape, node.dtype), node.params["axis"], 0
    for arg in node.args:
        part = ir.view(arg, node.dtype)
        if node.op is shapes.stack:
            part = part.with_axis(axis)
        ir.store(
            View(result.memory, start * result.strides[axis], part.shape, result.strides), part
        )
        start += part.shape[axis]
    return result


def _filled(ir: Lowering, node: Tracer, source: Any) -> View:
    result = fresh(node.shape, node.dtype)
    ir.store(result, ir.view(source, node.dtype))
    return result


def _getitem(ir: Lowering, node: Tracer) -> View:
    x, *arrays = node.args
    found = ir.locate(ir.view(x), node.params["key"], arrays)
    return ir.map("copy", node.dtype, found) if arrays else found


def _scatter(ir: Lowering, node: Tracer) -> View:
    result = _filled(ir, node, 0)
    for values, key, arrays in indexing.pieces(node.args, node.params["keys"]):
        ir.store(ir.locate(result, key, arrays), ir.view(values), accumulate=True)
    return result


def _assign(ir: Lowering, node: Tracer) -> View:
    x, values, *arrays = node.args
    result = _filled(ir, node, x)
    ir.store(ir.locate(result, node.params["key"], arrays), ir.view(values, node.dtype))
    return result


def _unless_masked(lowering: Callable[..., View], first: int, ir: Lowering, node: Tracer) -> View:
    if any(getattr(arg, "dtype", None) == BOOL for arg in node.args[first:]):
        return _no_native_form(ir, node, "it is indexed by a mask")
    return lowering(ir, node)


def _windows(view: View, params: dict[str, Any]) -> View:
    layout = {name: params[name] for name in ("size", "stride", "dilation")}
    return view.through(partial(windows.windows.forward, **layout))


def _overlap_add(ir: Lowering, node: Tracer) -> View:
    result = _filled(ir, node, 0)
    ir.store(_windows(result, node.params), ir.view(node.args[0]), accumulate=True)
    return result


def _check(ir: Lowering, node: Tracer) -> View:
    x, ok = ir.view(node.args[0]), ir.view(node.args[1], BOOL)
    ir.check(x, ok, **node.params)
    return x


def _same(ir: Lowering, node: Tracer) -> View:
    return ir.cast(ir.view(node.args[0]), node.dtype)


_NATIVE = [op for op in FUNCTIONS.values() if getattr(op, "name", "") in elementary.FORMS]
LOWERINGS: dict[Primitive, Callable[[Lowering, Tracer], View]] = {
    **dict.fromkeys([*_NATIVE, logic.where], _elementwise),  # type: ignore[list-item]
    **dict.fromkeys([arithmetic.copy, arithmetic.cast, arithmetic.truncate, number], _same),
    arithmetic.power: _power,
    reductions.total: partial(_reduction, "add"),
    reductions.largest: partial(_reduction, "maximum"),
    reductions.smallest: partial(_reduction, "minimum"),
    reductions.place_of_largest: partial(_position_of, "maximum"),
    reductions.place_of_smallest: partial(_position_of, "minimum"),
    products.matmul: _matmul,
    shapes.reshape: lambda ir, node: ir.reshape(ir.view(node.args[0]), node.shape),
    shapes.transpose: lambda ir, node: ir.view(node.args[0]).transpose(node.params["axes"]),
    shapes.broadcast: lambda ir, node: ir.view(node.args[0]).broadcast(node.shape),
    shapes.concatenate: _join,
    shapes.stack: _join,
    indexing.getitem: partial(_unless_masked, _getitem, 1),
    indexing.scatter: partial(_unless_masked, _scatter, 1),
    indexing.assign: partial(_unless_masked, _assign, 2),
    windows.windows: lambda ir, node: _windows(ir.view(node.args[0]), node.params),
    windows.overlap_add: _overlap_add,
    checks.check: _check,
}
