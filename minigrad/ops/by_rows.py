"""Convolution in NumPy as one product for each row of the result, with few copies.

Images are copied once for each column of the filter, into the order (row, filter's column,
channel, image, position in the row). The windows of a row of the result, in several images, are
then a matrix as they lie, and overlap those of the next row. Shapes are as in `correlation.py`.
"""

from collections.abc import Iterator
from math import isfinite, prod
from typing import Any

import numpy as np
from numpy import ndarray

from ..arrays import Array
from ..arrays.precision import long_product, long_sum, narrowed, widened
from .recycling import blank
from .shapes import Shape

NARROW, WIDE = 64, 512  # columns, below which a product is slow, and from which it is fastest
SMALL = 10**6  # multiplications, up to which OpenBLAS neither copies its factors nor wakes threads
CACHED = 2**20  # bytes


def suits(x: Array, other: Array) -> bool:
    is_plain = type(x) is type(other) is ndarray and x.dtype == other.dtype
    return is_plain and x.ndim < 6 and len(x) * x.shape[-1] >= NARROW and x.size * other.size > 0


def correlate(x: ndarray, w: ndarray, **layout: Any) -> ndarray:
    positions, (groups, depth) = _positions(x, w.shape[3:], **layout), w.shape[:2]
    filters = np.moveaxis(w, 2, -1).reshape(groups, 1, depth, -1)
    out = blank((len(x), groups, depth, *positions), x.dtype)
    for images, matrices in _matrices(x, w.shape[3:], depth, **layout):
        rows = blank((*matrices.shape[:2], depth, matrices.shape[3]), x.dtype)
        np.matmul(filters, matrices, out=rows)
        target = _by_row(out[images])
        _copy(target, rows.reshape(target.shape))
    return out


def weigh(x: ndarray, y: ndarray, size: Shape, **layout: Any) -> ndarray:
    depth, total = y.shape[2], 0
    step = 1 + CACHED // (prod(x.shape[1:3]) * prod(size) * depth * y.itemsize)  # rows at a time
    for images, matrices in _matrices(x, size, depth, **layout):
        responses = _by_row(y[images]).transpose(0, 1, 3, 4, 2).copy()
        responses = responses.reshape(*matrices.shape[:2], -1, depth)
        for i in range(0, matrices.shape[1], step):
            parts = long_product(matrices[:, i : i + step], responses[:, i : i + step])
            total += widened(long_sum(parts, (1,)), len(x) * (1 + matrices.shape[1] // step))
    filters = narrowed(total, y).reshape(x.shape[1], *size, x.shape[2], -1)
    return np.moveaxis(filters, (-1, -2), (1, 2)).copy()


def has_phases(y: ndarray, size: Shape, stride: Shape) -> bool:
    """Whether `spread` may fill the filters up with zeros: few, which meet no inf or NaN."""
    filled = prod([k + -k % s for k, s in zip(size, stride)])
    return filled == prod(size) or (filled <= 2 * prod(size) and isfinite(abs(np.vdot(y, y))))


def spread(y: ndarray, w: ndarray, pixels: Shape, stride: Shape, margins: Any) -> ndarray:
    """Pixels that lie a stride apart meet the same taps: each such phase is a correlation."""
    taps = [-(-k // s) for k, s in zip(w.shape[3:], stride)]
    filled = np.zeros((*w.shape[:3], *np.multiply(taps, stride)), w.dtype)
    filled[..., *map(slice, w.shape[3:])] = w
    phases, ones = list(np.ndindex(stride)), (1,) * len(stride)
    mirrored = [[slice(i - s, None, -s) for i, s in zip(phase, stride)] for phase in phases]
    filters = np.concatenate([filled[..., *index].swapaxes(1, 2) for index in mirrored], 1)
    # Pixel i is in the phase (i + before) % s, at the position (i + before) // s.
    axes = [(n, s, before) for n, s, (before, _) in zip(pixels, stride, margins)]
    rest = [
        (k - 1 - before // s, (before + n - 1) // s + 1 - m)
        for (n, s, before), k, m in zip(axes, taps, y.shape[3:])
    ]
    responses = correlate(y, filters, stride=ones, dilation=ones, margins=rest)
    out = blank((*y.shape[:2], w.shape[2], *pixels), y.dtype)
    for phase, part in zip(phases, np.split(responses, len(phases), 2)):
        target = out[..., *[slice((i - b) % s, None, s) for i, (_, s, b) in zip(phase, axes)]]
        firsts = [int(i < before % s) for i, (_, s, before) in zip(phase, axes)]
        target[...] = part[..., *[slice(i, i + n) for i, n in zip(firsts, target.shape[3:])]]
    return out


def _positions(x: ndarray, size: Shape, stride: Shape, dilation: Shape, margins: Any) -> Shape:
    axes = zip(x.shape[3:], size, stride, dilation, margins)
    return tuple([(n + sum(both) - d * (k - 1) - 1) // s + 1 for n, k, s, d, both in axes])


def _matrices(
    x: ndarray, size: Shape, depth: int, stride: Shape, dilation: Shape, margins: Any
) -> Iterator[tuple[slice, ndarray]]:
    """For each run of images: (which, their windows as (groups, row, size * C, positions)).

    A run is as long as suits a product with `depth` filters.
    """
    positions = _positions(x, size, stride, dilation, margins)
    axes = [(1, 1, 1, 1, (0, 0)), *zip(positions, size, stride, dilation, margins)]  # of a signal
    (height, tall, down, apart, (top, _)), (width, wide, across, gap, (left, _)) = axes[-2:]
    x, rows = _by_row(x), (height - 1) * down + (tall - 1) * apart + 1
    groups, _, channels, total, length = x.shape
    inside, source_rows = _overlap(rows, 1, -top, x.shape[1])
    columns = [_overlap(width, across, j * gap - left, length) for j in range(wide)]
    count = SMALL // (depth * tall * wide * channels * width)
    if count * width < NARROW:
        count = 1 + WIDE // width
    else:
        count = min(count, max(CACHED // (x.nbytes // total * wide), 1 + WIDE // 2 // width))
    count = -(-total // -(-total // count))  # runs of about equal length
    for start in range(0, total, count):
        images = x[:, source_rows, :, start : start + count]
        if not start or images.shape[3] < count:
            copy = blank((groups, rows, wide, channels, images.shape[3], width), x.dtype)
            copy[:, : inside.start] = copy[:, inside.stop :] = 0
            for j, (target, _) in enumerate(columns):
                copy[:, :, j, ..., : target.start] = copy[:, :, j, ..., target.stop :] = 0
            group, row, _, channel, _, item = copy.strides
            shape = (groups, height, tall, wide * channels, images.shape[3] * width)
            strides = (group, row * down, row * apart, channel, item)
            view = ndarray(shape, x.dtype, copy, strides=strides)
        for j, (target, source) in enumerate(columns):
            _copy(copy[:, inside, j, ..., target], images[..., source])
        yield slice(start, start + count), view.reshape(groups, height, -1, shape[-1])


def _overlap(count: int, step: int, offset: int, length: int) -> tuple[slice, slice]:
    """Of `count` positions i, those whose pixel `i * step + offset` exists, and those pixels."""
    first, last = max(-(offset // step), 0), min((length - 1 - offset) // step, count - 1)
    if first > last:
        return slice(0, 0), slice(0, 0)
    return slice(first, last + 1), slice(first * step + offset, last * step + offset + 1, step)


def _by_row(x: ndarray) -> ndarray:
    """A view in the order (groups, row, C, N, position in the row). A signal is one row."""
    return (x if x.ndim == 5 else x[:, :, :, None]).transpose(1, 3, 2, 0, 4)


def _copy(target: ndarray, source: ndarray) -> None:
    """NumPy copies a short row twice as fast if it takes the row for one element."""
    if source.size and source.strides[-1] == source.itemsize:
        row = f"V{source.shape[-1] * source.itemsize}"
        target, source = target.view(row), source.view(row)
    target[...] = source
