"""Lower a matrix product to a sum over two broadcast factors, each in the layout that suits it."""

from __future__ import annotations

from math import prod

from ...tracing import Equation
from ..kernels.fuse import kernel_of
from ..kernels.tiling import best_tiling, copy_cycles
from .listing import Listing, broadcast_shapes
from .memory import View, fresh
from .statements import Reduce


def lower_matmul(ir: Listing, node: Equation) -> View:
    a, b = (ir.cast(ir.view(arg, node.dtype), node.dtype) for arg in node.args)
    a = a if len(a.shape) > 1 else a.with_axis(0)
    b = b if len(b.shape) > 1 else b.with_axis(1)
    if len(b.shape) == 2:  # a stack of matrices times one matrix is one tall product
        a = a.reshape((prod(a.shape[:-1]), a.shape[-1])) or a
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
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
        flat_a, flat_b = fresh(swapped(a).shape, a.dtype), fresh(swapped(b).shape, b.dtype)
        copy_a, copy_b = copy_cycles(a, ir.target), copy_cycles(b, ir.target)
        ways = {
            "as is": cycles(a, b),
            "b by rows": cycles(a, fresh(b.shape, b.dtype)) + copy_b,
            "a by columns": cycles(swapped(flat_a), b) + copy_a,
            "b by columns": cycles(a, swapped(flat_b)) + copy_b,  # for a layer of few outputs
        }
        match min(ways, key=ways.__getitem__):
            case "b by rows":
                b = ir.dense(b)
            case "a by columns":
                a = swapped(ir.dense(swapped(a)))
            case "b by columns":
                b = swapped(ir.dense(swapped(b)))
    return ir.reshape(ir.reduce("add", node.dtype, 1, *factors(a, b)), node.shape)
