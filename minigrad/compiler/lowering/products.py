"""Lower a matrix product to a sum over two broadcast factors, each in the layout that suits it."""

from __future__ import annotations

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

    def cycles(a: View, b: View) -> float:
        factors = _broadcast(a, b)
        kernel, _ = kernel_of([Reduce("add", fresh(factors[0].shape[:-1], a.dtype), factors)])
        return best_tiling(kernel, ir.target).cycles

    def blank(view: View) -> View:
        return fresh(view.shape, view.dtype)

    if a.size and b.size:
        copy_a, copy_b = copy_cycles(a, ir.target), copy_cycles(b, ir.target)
        ways = {
            "as is": cycles(a, b),
            "a by rows": cycles(blank(a), b) + copy_a,
            "b by rows": cycles(a, blank(b)) + copy_b,  # for a layer of few outputs
            "a by columns": cycles(_swapped(blank(_swapped(a))), b) + copy_a,
            "b by columns": cycles(a, _swapped(blank(_swapped(b)))) + copy_b,
        }
        match min(ways, key=ways.__getitem__):
            case "a by rows":
                a = ir.dense(a)
            case "b by rows":
                b = ir.dense(b)
            case "a by columns":
                a = _swapped(ir.dense(_swapped(a)))
            case "b by columns":
                b = _swapped(ir.dense(_swapped(b)))
    return lower_sum(ir, a.dtype, 1, *_broadcast(a, b))


def _broadcast(a: View, b: View) -> tuple[View, View]:
    """Each row of `a` beside each row of `b`."""
    a, b = a.with_axis(-2), b.with_axis(-3)
    shape = broadcast_shapes(a.shape, b.shape)
    return a.broadcast(shape), b.broadcast(shape)


def _swapped(view: View) -> View:
    return view.transpose([*range(len(view.shape) - 2), -1, -2])
