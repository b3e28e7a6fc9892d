"""Lower a convolution to sums of products that read each window where it lies in the image.

Images may lie with their channels first, so that vectors run along a row of pixels, or last, so
that they run along the channels. Each convolution is tried each way, and takes the cheapest.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from math import gcd, prod
from typing import Any

from ...ops import correlation
from ...ops.shapes import along
from ...ops.windows import Margins, framing, windows
from ...tracing import Equation
from ..kernels.chunks import in_chunks
from ..kernels.fuse import kernel_of
from ..kernels.tiling import WIDEST, best_tiling
from .layouts import Order, blank, in_order
from .listing import Listing, sliced
from .memory import Shape, View
from .statements import Reduce

# What comes next, such as pooling and the filters' gradient, is quicker with the channels last.
CHANNELS_FIRST = 2


def _lower(ways: list[Callable[..., View]], ir: Listing, node: Equation) -> View:
    a, b = (ir.cast(ir.view(arg, node.dtype), node.dtype) for arg in node.args)
    if not (a.size and b.size):
        return ir.view(0, node.dtype).broadcast(node.shape)

    def build(ir: Listing, way: Callable[..., View], order: Order) -> View:
        return way(ir, order, a, b, node.shape, **node.params)

    def cycles(choice: Any) -> float:
        build(trial := Listing(ir.target), *choice)
        handicap = 1 if choice[1][-1] == 2 else CHANNELS_FIRST
        parts = [part for whole in trial.statements for part in in_chunks(whole, ir.target)]
        return handicap * sum(_cycles(trial, part) for part in parts)

    found = build(ir, *min(product(ways, _orders(len(node.shape))), key=cycles))
    if node.op is not correlation.weigh:
        ir.reordered.add(found.memory)
    return found


def _cycles(ir: Listing, statement: Any) -> float:
    tiling = best_tiling(kernel_of([statement])[0], ir.target)
    written = statement.target.size * statement.target.dtype.itemsize
    # Dot products over the short rows of an image take about twice their estimate.
    return tiling.cycles * (1 + tiling.along_depth) + written / 32


def _orders(rank: int) -> list[Order]:
    """Groups and channels last, both first, or the channels of each group last."""
    pixels = range(3, rank)
    return [(0, *pixels, 1, 2), (0, 1, 2, *pixels), (0, 1, *pixels, 2)]


def _framed(ir: Listing, x: View, margins: Margins, order: Order) -> View:
    """The images with their margins of zeros, in this order."""
    sizes, outer, inner = framing(x.shape[3:], margins)

    def copy() -> View:
        result = blank(x.shape[:3] + sizes, x.dtype, order)
        for axis, middle in enumerate(outer[1:], 3):
            for edge in slice(middle.start), slice(middle.stop, None):
                ir.store(sliced(result, *along(axis, edge)).transpose(order), ir.view(0, x.dtype))
        ir.store(sliced(result, *outer).transpose(order), sliced(x, *inner).transpose(order))
        return result

    x = in_order(ir, x, order)
    if max(map(max, margins)) <= 0:
        return sliced(x, *inner)
    return ir.once(("framed", x, margins, order), copy)


def _filter(ir: Listing, order: Order, out: View, x: View, w: View, *steps: Shape) -> None:
    """Fill `out` with the responses of framed images. The steps are the stride and the dilation."""
    between, inside = ([s * n for s, n in zip(x.strides[3:], step)] for step in steps)
    depth, zeros = (*w.shape[3:], w.shape[2]), (0,) * len(between)
    axes = (*order, *range(len(order), len(order) + len(depth)))
    # Filters are taken a block at a time, which the cache keeps while all the images pass.
    panel = WIDEST * ir.target.vector_bytes // w.dtype.itemsize
    block = panel * max(1, ir.target.l2 // 2 // (panel * prod(depth) * w.dtype.itemsize))
    for start in range(0, w.shape[1], block):
        chosen = slice(start, start + block)
        target, filters = sliced(out, *along(2, chosen)), sliced(w, *along(1, chosen))
        taps = (*range(3, len(order)), 2)
        filters = in_order(ir, filters, (*taps, 0, 1) if order[-2] == 1 else (0, *taps, 1))
        group, output, channel, *tap = filters.strides
        factors = (
            x._replace(strides=(*x.strides[:2], 0, *between, *inside, x.strides[2])),
            filters._replace(strides=(0, group, output, *zeros, *tap, channel)),
        )
        operands = [f._replace(shape=target.shape + depth).transpose(axes) for f in factors]
        ir.statements.append(Reduce("add", target.transpose(order), tuple(operands)))


def _correlate(ir: Listing, order: Order, x: View, w: View, shape: Shape, **layout: Any) -> View:
    out, x = blank(shape, x.dtype, order), _framed(ir, x, layout["margins"], order)
    _filter(ir, order, out, x, w, layout["stride"], layout["dilation"])
    return out


def _spread(ir: Listing, order: Order, y: View, w: View, shape: Shape, **layout: Any) -> View:
    """The pixels that lie a stride apart meet the same taps, so each such set is a correlation."""
    stride, dilation = layout["stride"], layout["dilation"]
    befores = [before for before, _ in layout["margins"]]
    axes = list(zip(shape[3:], w.shape[3:], stride, dilation, befores))
    phases = [_phases(*axis) for axis in axes]
    # Pixel i and tap k meet the response (i + before - k * d) / s.
    margins = tuple(
        (max(((k - 1) * d - before) // s, 0), max((n - 1 + before) // s + 1 - m, 0))
        for (n, k, s, d, before), m in zip(axes, y.shape[3:])
    )
    out, y = blank(shape, y.dtype, order), _framed(ir, y, margins, order)
    gaps = tuple(d // gcd(s, d) for s, d in zip(stride, dilation))
    for phase in product(*phases):
        pixels, taps, firsts = zip(*phase)
        target = sliced(out, ..., *pixels)
        if None in taps:
            ir.store(target.transpose(order), ir.view(0, y.dtype))
            continue
        filters = sliced(w.transpose((0, 2, 1, *range(3, len(shape)))), ..., *taps)
        seen = sliced(y, ..., *[slice(i + before, None) for i, (before, _) in zip(firsts, margins)])
        _filter(ir, order, target, seen, filters, (1,) * len(gaps), gaps)
    return out


def _spread_parts(ir: Listing, order: Order, y: View, w: View, shape: Shape, **layout: Any) -> View:
    """Each window is made, and added in its place. That wastes nothing on a small image's edges."""
    count = len(shape) - 3
    taps, positions = range(3, 3 + count), range(3 + count, 3 + 2 * count)
    by_pixel = order[-1] == 2
    axes = (0, *positions, 1, *taps, 2) if by_pixel else (0, 1, 2, *taps, *positions)
    y = in_order(ir, y, order)
    w = in_order(ir, w, (0, 1, *taps, 2) if by_pixel else (0, 1, 2, *taps))
    sizes, _, _ = framing(shape[3:], layout["margins"])
    out = blank(shape[:3] + sizes, y.dtype, order)
    steps = {name: layout[name] for name in ("stride", "dilation")}
    places, zeros = out.through(partial(windows.forward, size=w.shape[3:], **steps)), (0,) * count
    factors = (
        y._replace(strides=(*y.strides[:2], 0, *zeros, *y.strides[3:], y.strides[2])),
        w._replace(strides=(0, w.strides[0], *w.strides[2:], *zeros, w.strides[1])),
    )
    full = (*places.shape, w.shape[1])
    operands = [factor._replace(shape=full).transpose((*axes, len(axes))) for factor in factors]
    parts = ir.reduce("add", y.dtype, 1, *operands)
    ir.store(out.transpose(order), ir.view(0, y.dtype))
    ir.store(places.transpose(axes), parts, accumulate=True)
    return _framed(ir, out, tuple((-before, -after) for before, after in layout["margins"]), order)


def _phases(n: int, size: int, s: int, d: int, before: int) -> list[tuple[slice, Any, int]]:
    """Along one axis: (pixels, the taps that they meet from last to first, the first response)."""
    found = []
    for i in range(min(s, n)):
        last = max((k for k in range(size) if (i + before - k * d) % s == 0), default=None)
        taps = None if last is None else slice(last, None, -s // gcd(s, d))
        found.append((slice(i, None, s), taps, (i + before - (last or 0) * d) // s))
    return found


def _weigh(
    by_filter: bool, ir: Listing, order: Order, x: View, y: View, shape: Shape, **layout: Any
) -> View:
    """`by_filter` gives each filter's responses a row, to multiply windows that are packed."""
    x = _framed(ir, x, layout["margins"], order)
    y = in_order(ir, y, (1, 2, 0, *range(3, len(shape))) if by_filter else order)
    steps = layout["stride"], layout["dilation"]
    between, inside = ([s * n for s, n in zip(x.strides[3:], step)] for step in steps)
    full, zeros = (*shape, y.shape[0], *y.shape[3:]), (0,) * len(between)
    factors = (
        x._replace(strides=(x.strides[1], 0, x.strides[2], *inside, x.strides[0], *between)),
        y._replace(strides=(*y.strides[1:3], 0, *zeros, y.strides[0], *y.strides[3:])),
    )
    taps = (*range(3, len(shape)), 2)
    kept = (0, 1, *taps) if by_filter else (*taps, 0, 1) if order[-2] == 1 else (0, *taps, 1)
    summed = range(len(shape), len(full))  # the batch and the pixels
    operands = [factor._replace(shape=full).transpose((*kept, *summed)) for factor in factors]
    sums = ir.reduce("add", x.dtype, len(summed), *operands)
    return ir.dense(sums.transpose([kept.index(axis) for axis in range(len(shape))]))


LOWERINGS = {
    correlation.correlate: partial(_lower, [_correlate]),
    correlation.spread: partial(_lower, [_spread, _spread_parts]),
    correlation.weigh: partial(_lower, [partial(_weigh, False), partial(_weigh, True)]),
}
