"""What a convolutional layer computes, and the two operations that carry its gradients.

Images are (N, groups, C, *pixels), filters (groups, O, C, *size), and their responses (N, groups,
O, *positions). Each primitive makes one of the three from the other two, so the rules of each are
the other two primitives. They are products with the windows, which are never kept.

All take `stride` and `dilation`, and `margins`: the zeros before and after each axis of an image.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod
from operator import add, iadd, matmul
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product, long_sum, narrowed, widened
from ..core import Primitive
from .shapes import Shape
from .windows import compact, overlap_add, windows

Margins = tuple[tuple[int, int], ...]
CACHED = 2**20  # bytes of windows that NumPy copies at once, to multiply them while in the cache


def framing(pixels: Shape, margins: Margins) -> tuple[Shape, Any, Any]:
    """The size with margins, and the index of what both share, with them and without.

    A negative margin crops.
    """
    sizes, outer, inner = [], [], []
    for n, (before, after) in zip(pixels, margins):
        sizes.append(size := before + n + after)
        start, stop = (min(max(end, 0), size) for end in (before, before + n))
        outer.append(slice(start, stop))
        inner.append(slice(start - before, stop - before))
    return tuple(sizes), (..., *outer), (..., *inner)


def _framed(x: Array, margins: Margins) -> Array:
    sizes, outer, inner = framing(x.shape[3:], margins)
    widths = [(part.start, n - part.stop) for part, n in zip(outer[1:], sizes)]
    if not any(map(any, widths)):
        return x[inner]
    if type(x) is not np.ndarray:
        return np.pad(x[inner], [(0, 0)] * 3 + widths)
    framed = np.zeros(x.shape[:3] + sizes, x.dtype)  # np.pad takes twice as long
    framed[outer] = x[inner]
    return framed


def _batches(x: Array, growth: int) -> list[slice]:
    """Runs of images that fit the cache when they have grown by this factor."""
    if type(x) is not np.ndarray or not x.size:
        return [slice(None)]
    count = 1 + CACHED // (x[0].nbytes * growth)
    return [slice(start, start + count) for start in range(0, len(x), count)]


def _taps(x: Array, w: Shape) -> list[slice]:
    """Rows of a filter to take one by one, since their windows need no copy. Or all, if thin."""
    is_deep = type(x) is np.ndarray and len(w) > 4 and w[2] * w[-1] >= max(w[1], 16)
    return [slice(i, i + 1) for i in range(w[3])] if is_deep else [slice(None)]


def _columns(
    x: Array, w: Shape, stride: Shape, dilation: Shape, margins: Margins
) -> Iterator[tuple[slice, list[Array], Shape]]:
    """For each run of images: (the run, a matrix of its windows for each of `_taps`, positions)."""
    x, size, taps = _framed(x, margins), w[3:], _taps(x, w)
    positions = windows(x, size=size, stride=stride, dilation=dilation).shape[-len(size) :]
    # The last axis is copied first. Along the others, a window is then made of whole rows.
    rows = windows(x, size=size[-1:], stride=stride[-1:], dilation=dilation[-1:])
    rows, across = np.moveaxis(rows, -2, 3), (*stride[:-1], 1)
    depth = prod(w[2:]) // len(taps)
    for run in _batches(x, 1 + prod(size) // len(taps) // prod(stride)):
        parts = windows(compact(rows[run]), size=(*size[:-1], 1), stride=across, dilation=dilation)
        parts, shape = parts.swapaxes(3, 3 + len(size)), (*parts.shape[:2], depth, prod(positions))
        yield run, [parts[:, :, :, :, tap].reshape(shape) for tap in taps], positions


def _merged(x: Array, kept: int) -> Array:
    return x.reshape(*x.shape[:kept], prod(x.shape[kept:]))


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _correlate(x: Array, w: Array, **layout: Any) -> Array:
    filters, responses = [_merged(compact(w[:, :, :, tap]), 2) for tap in _taps(x, w.shape)], []
    for _, columns, positions in _columns(x, w.shape, **layout):
        total = reduce(iadd, map(matmul, filters, columns))
        responses.append(total.reshape(*total.shape[:3], *positions))
    return _joined(responses)


def _spread(y: Array, w: Array, pixels: Shape, margins: Margins, **steps: Shape) -> Array:
    """Each response adds its filter, scaled, to the image."""
    size, stride, dilation = w.shape[3:], steps["stride"], steps["dilation"]
    if max(stride) == 1 and w.shape[1] <= 2 * w.shape[2]:  # to gather is quicker than to add
        reach = [d * (k - 1) for k, d in zip(size, dilation)]
        rest = tuple((r - before, r - after) for r, (before, after) in zip(reach, margins))
        mirrored = w.swapaxes(1, 2)[..., *[slice(None, None, -1)] * len(size)]
        return _correlate(y, mirrored, margins=rest, **steps)
    filters, framed, images = _merged(w, 2).swapaxes(1, 2), framing(pixels, margins)[0], []
    for run in _batches(y, 1 + prod(w.shape[2:]) // w.shape[1]):
        parts = long_product(filters, _merged(y[run], 3))
        lead = (*parts.shape[:2], w.shape[2])
        parts = widened(parts.reshape(*lead, *size, *y.shape[3:]), prod(size))
        images.append(narrowed(overlap_add(parts, shape=lead + framed, size=size, **steps), y))
    return _framed(_joined(images), tuple((-before, -after) for before, after in margins))


def _weigh(x: Array, y: Array, size: Shape, **layout: Any) -> Array:
    """The sum of all windows, each scaled by its response."""
    shape, total = (*y.shape[1:3], x.shape[2], *size), 0
    for run, columns, _ in _columns(x, shape, **layout):
        responses = _merged(y[run], 3)
        sums = [long_sum(long_product(responses, part.swapaxes(2, 3)), (0,)) for part in columns]
        rows = [part.reshape(*shape[:3], size[0] // len(sums), *size[1:]) for part in sums]
        total = total + widened(np.concatenate(rows, 3), len(x))
    return narrowed(total, y)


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
