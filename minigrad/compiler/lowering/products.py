"""Lower a matrix product to a sum over two broadcast factors, each in the layout that suits it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import prod

from ...tracing import Equation
from ..kernels.fuse import kernel_of
from ..kernels.tiling import best_tiling, blocks, copy_cycles
from ..llvm.machine import Target
from .listing import Listing, broadcast_shapes, sliced
from .memory import View, fresh
from .statements import Reduce
from .sums import lower_sum

# The factors as they lie, or with one of them copied by rows or by columns.
Way = Callable[[Callable[[View], View], View, View], tuple[View, View]]
WAYS: list[Way] = [
    lambda copy, a, b: (a, b),
    lambda copy, a, b: (copy(a), b),
    lambda copy, a, b: (a, copy(b)),
    lambda copy, a, b: (_swapped(copy(_swapped(a))), b),
    lambda copy, a, b: (a, _swapped(copy(_swapped(b)))),
]


def lower_matmul(ir: Listing, node: Equation) -> View:
    a, b = (ir.cast(ir.view(arg, node.dtype), node.dtype) for arg in node.args)
    a = a if len(a.shape) > 1 else a.with_axis(0)
    b = b if len(b.shape) > 1 else b.with_axis(1)
    if len(b.shape) == 2:  # a stack of matrices times one matrix is one tall product
        a = a.reshape((prod(a.shape[:-1]), a.shape[-1])) or a
    products = (_product(ir, *factors) for factors in _slices(a, _swapped(b), ir.target))
    return ir.reshape(reduce(partial(ir.map, "add", node.dtype), products), node.shape)


def _slices(a: View, b: View, target: Target) -> list[list[View]]:
    """A large product is added up in slices, so shallow that the cache keeps several panels."""
    (height, depth), width = a.shape[-2:], b.shape[-2]
    deepest = target.l2 // (16 * target.vector_bytes)
    if depth <= 1.5 * deepest or min(height, width) < 32 or height * width < 2**15:
        return [[a, b]]
    step = blocks(depth, blocks(depth, deepest))
    return [[sliced(x, ..., slice(k, k + step)) for x in (a, b)] for k in range(0, depth, step)]


def _product(ir: Listing, a: View, b: View) -> View:
    """`a @ b.mT`. To copy a factor into another order may cost less than to read it as it lies."""

    def cycles(way: Way) -> float:
        factors = _broadcast(*way(lambda x: fresh(x.shape, x.dtype), a, b))
        kernel, _ = kernel_of([Reduce("add", fresh(factors[0].shape[:-1], a.dtype), factors)])
        copied = [x for x, new in zip((a, b), factors) if new.memory is not x.memory]
        copying = sum(copy_cycles(x, ir.target) for x in copied)
        return best_tiling(kernel, ir.target).cycles + copying

    if a.size and b.size:
        a, b = min(WAYS, key=cycles)(ir.dense, a, b)
    return lower_sum(ir, a.dtype, 1, *_broadcast(a, b))


def _broadcast(a: View, b: View) -> tuple[View, View]:
    """Each row of `a` beside each row of `b`."""
    a, b = a.with_axis(-2), b.with_axis(-3)
    shape = broadcast_shapes(a.shape, b.shape)
    return a.broadcast(shape), b.broadcast(shape)


def _swapped(view: View) -> View:
    return view.transpose([*range(len(view.shape) - 2), -1, -2])
