"""What a convolutional layer computes, and the two operations that carry its gradients.

Images are (N, groups, C, *pixels), filters (groups, O, C, *size), and their responses (N, groups,
O, *positions). Each primitive makes one of the three from the other two, so the rules of each are
the other two primitives. They are products with the windows, which are never kept.

All take `stride` and `dilation`, and `margins`: the zeros before and after each axis of an image.
The formulas here serve a GPU, ONNX and small inputs. `by_rows.py` is quicker on NumPy's arrays.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product, long_sum, narrowed, widened
from ..core import Primitive
from . import by_rows
from .shapes import Shape
from .windows import Margins, framing, overlap_add, windows


def _framed(x: Array, margins: Margins) -> Array:
    sizes, outer, inner = framing(x.shape[3:], margins)
    widths = [(part.start, n - part.stop) for part, n in zip(outer[1:], sizes)]
    return np.pad(x[inner], [(0, 0)] * 3 + widths) if any(map(any, widths)) else x[inner]


def _merged(x: Array, kept: int) -> Array:
    return x.reshape(*x.shape[:kept], prod(x.shape[kept:]))


def _columns(x: Array, size: Shape, margins: Margins, **steps: Shape) -> tuple[Array, Shape]:
    """Each window as a column, (N, groups, C * size, positions), and the positions' shape."""
    parts = windows(_framed(x, margins), size=size, **steps)
    positions = parts.shape[-len(size) :]
    return parts.reshape(*x.shape[:2], x.shape[2] * prod(size), prod(positions)), positions


def _correlate(x: Array, w: Array, **layout: Any) -> Array:
    if by_rows.suits(x, w, w.shape[3:], layout["stride"]):
        return by_rows.correlate(x, w, **layout)
    columns, positions = _columns(x, w.shape[3:], **layout)
    return (_merged(w, 2) @ columns).reshape(len(x), *w.shape[:2], *positions)


def _weigh(x: Array, y: Array, size: Shape, **layout: Any) -> Array:
    """The sum of all windows, each scaled by its response."""
    if by_rows.suits(x, y, size, layout["stride"]):
        return by_rows.weigh(x, y, size, **layout)
    sums = long_product(_merged(y, 3), _columns(x, size, **layout)[0].swapaxes(2, 3))
    return long_sum(sums, (0,)).reshape(*y.shape[1:3], x.shape[2], *size)


def _spread(y: Array, w: Array, pixels: Shape, margins: Margins, **steps: Shape) -> Array:
    """Each response adds its filter, scaled, to the image. To gather is quicker than to add."""
    size, stride, dilation = w.shape[3:], steps["stride"], steps["dilation"]
    suits = by_rows.suits(y, w, size, stride)
    # But it copies the responses, which must not have many more channels than the image.
    gathers = w.shape[1] <= (8 if suits and len(size) == 2 else 2) * w.shape[2]
    if gathers and max(stride) == 1:
        reach = [d * (k - 1) for k, d in zip(size, dilation)]
        rest = tuple((r - before, r - after) for r, (before, after) in zip(reach, margins))
        mirrored = w.swapaxes(1, 2)[..., *[slice(None, None, -1)] * len(size)]
        return _correlate(y, mirrored, margins=rest, **steps)
    if gathers and suits and max(dilation) == 1 and by_rows.has_phases(y, size, stride):
        return by_rows.spread(y, w, pixels, stride, margins)
    parts = long_product(_merged(w, 2).swapaxes(1, 2), _merged(y, 3))
    lead = (*y.shape[:2], w.shape[2])
    parts = widened(parts.reshape(*lead, *size, *y.shape[3:]), prod(size))
    images = overlap_add(parts, shape=lead + framing(pixels, margins)[0], size=size, **steps)
    return _framed(narrowed(images, y), tuple((-before, -after) for before, after in margins))


def _batched(axes: str, op: Primitive, batched: list[bool], *args: Array, **params: Any) -> Array:
    """The batch joins the axis that the result shares with just the arguments which have it."""
    *given, made = axes.split()
    (name,) = [c for c in made if [c in own for own in given] == list(batched)]
    folded = list(args)
    for i, (x, own) in enumerate(zip(args, given)):
        if batched[i]:
            at, count = own.index(name), len(x)
            x = np.moveaxis(x, 0, at)
            length = x.shape[at + 1]
            folded[i] = x.reshape(*x.shape[:at], count * length, *x.shape[at + 2 :])
    out, at = op(*folded, **params), made.index(name)
    return np.moveaxis(out.reshape(*out.shape[:at], count, length, *out.shape[at + 1 :]), at, 0)


def _bilinear(forward: Callable[..., Array], name: str, axes: str, *rules: Any) -> Primitive:
    def forward_rule(tangents: Any, out: Array, a: Array, b: Array, **params: Any) -> Array:
        pairs = (tangents[0], b), (a, tangents[1])
        return reduce(add, [op(p, q, **params) for p, q in pairs if not (p is None or q is None)])

    batching_rule = partial(_batched, axes)
    op = Primitive(
        forward, *rules, name=name, batching_rule=batching_rule, forward_rule=forward_rule
    )
    return op


correlate: Primitive = _bilinear(
    _correlate,
    "correlate_filters",
    "ngc goc ngo",
    lambda g, out, x, w, **layout: spread(g, w, pixels=x.shape[3:], **layout),
    lambda g, out, x, w, **layout: weigh(x, g, size=w.shape[3:], **layout),
)
spread: Primitive = _bilinear(
    _spread,
    "spread_filters",
    "ngo goc ngc",
    lambda g, out, y, w, pixels, **layout: correlate(g, w, **layout),
    lambda g, out, y, w, pixels, **layout: weigh(g, y, size=w.shape[3:], **layout),
)
weigh: Primitive = _bilinear(
    _weigh,
    "weigh_windows",
    "ngc ngo goc",
    lambda g, out, x, y, size, **layout: spread(y, g, pixels=x.shape[3:], **layout),
    lambda g, out, x, y, size, **layout: correlate(x, g, **layout),
)
