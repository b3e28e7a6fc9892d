"""Arrays whose axes lie in memory in another order than the program names them.

A convolution chooses the order of its result. What is computed from that, element by element or by
reducing, keeps the order, so a whole network runs with its channels last and nothing is flipped.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ops import reductions
from ...tracing import Equation, Var
from .listing import Listing
from .memory import Shape, View, fresh

Order = tuple[int, ...]  # of the axes, from the outermost in memory to the innermost
REDUCTIONS = (reductions.total, reductions.largest, reductions.smallest)


def order_of(view: View) -> Order:
    return tuple(sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis])))


def restored(view: View, order: Order) -> View:
    """Undo `transpose(order)`."""
    return view.transpose([order.index(axis) for axis in range(len(order))])


def blank(shape: Shape, dtype: np.dtype, order: Order) -> View:
    return restored(fresh(tuple(shape[axis] for axis in order), dtype), order)


def in_order(ir: Listing, view: View, order: Order) -> View:
    """The same array, copied unless it lies in this order."""
    turned = view.transpose(order)
    steps = [stride for n, stride in zip(turned.shape, turned.strides) if n > 1]
    if steps == sorted(steps, reverse=True) and steps[-1:] in ([], [1]):
        return view
    return restored(ir.dense(turned), order)


def keeping_order(
    lowering: Callable[[Listing, Equation], View | None], ir: Listing, node: Equation
) -> View | None:
    """Lower an equation with its axes in the order of a reordered argument, if it has one."""
    reduces = node.op in REDUCTIONS
    if not (ir.reordered and (reduces or node.op.elementwise)):
        return lowering(ir, node)
    shape = node.args[0].shape if reduces else node.shape
    views = [ir.view(arg) if np.shape(arg) else None for arg in node.args]
    leaders = [
        view
        for view in views
        if view and view.shape == shape and view.memory in ir.reordered and _is_spread(view)
    ]
    if not leaders:
        return lowering(ir, node)

    order, args, params = order_of(leaders[0]), list(node.args), node.params
    for i, view in enumerate(views):
        if view:
            while len(view.shape) < len(shape):
                view = view.with_axis(0)
            args[i] = Var((turned := view.transpose(order)).shape, view.dtype)
            ir.views[args[i]] = turned
    axes = params["axis"] if reduces else ()
    if reduces:
        params = {"axis": tuple(map(order.index, axes)), "keepdims": True}
    result = Var(tuple(1 if axis in axes else shape[axis] for axis in order), node.dtype)
    if not (found := lowering(ir, node._replace(args=args, params=params, results=(result,)))):
        return None
    ir.reordered.add(found.memory)
    return ir.reshape(restored(found, order), node.shape)


def _is_spread(view: View) -> bool:
    """Whether no axis is broadcast."""
    return all(stride or n == 1 for n, stride in zip(view.shape, view.strides))
