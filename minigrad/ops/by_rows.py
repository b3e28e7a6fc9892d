"""Convolution in NumPy as one product for each row of the result, with few copies.

Images are copied once for each column of the filter, into the order (image, position in a row,
row, filter's column, channel). The windows of a row of the result are then a matrix as they lie,
and overlap those of the next row. Shapes are as in `correlation.py`, but results lie in memory with
their channels last, where the next convolution wants them.
"""

from collections.abc import Iterator
from math import ceil, isfinite, prod
from operator import sub
from typing import Any

import numpy as np
from numpy import ndarray

from ..arrays import Array
from ..arrays.precision import long_product, long_sum, narrowed, widened
from .shapes import Shape
from .windows import framing

NARROW, WIDE = 64, 512  # positions, below which a product is slow, and from which it is fastest
SMALL = 10**6  # multiplications, up to which OpenBLAS neither copies its factors nor wakes threads
CACHED = 2**20  # bytes
FEW = 8  # channels


def suits(x: Array, other: Array, size: Shape, stride: Shape) -> bool:
    """It saves copies where windows overlap. For a signal, only if many channels lie last."""
    if not (type(x) is type(other) is ndarray and x.dtype == other.dtype and x.size * other.size):
        return False
    if x.ndim == 4 and (x.shape[2] < FEW or x.strides[2] != x.itemsize):
        return False
    return x.ndim < 6 and max(map(sub, size, stride)) > 0 and len(x) * x.shape[-1] >= NARROW


def correlate(x: ndarray, w: ndarray, **layout: Any) -> ndarray:
    groups, depth = w.shape[:2]
    filters = np.moveaxis(w, (1, 2), (-1, -2)).copy().reshape(groups, 1, -1, depth)
    out = _images(x, depth, _positions(x, w.shape[3:], **layout))
    for run, matrices in _matrices(x, w.shape[3:], depth, **layout):
        rows = np.matmul(matrices, filters, order="C")
        target = _by_row(out[run])
        target[...] = rows.reshape(target.shape)
    return out


def weigh(x: ndarray, y: ndarray, size: Shape, **layout: Any) -> ndarray:
    depth, total = y.shape[2], 0
    step = 1 + CACHED // (prod(x.shape[1:3]) * prod(size) * depth * y.itemsize)  # rows at a time
    for run, matrices in _matrices(x, size, depth, **layout):
        responses = _by_row(y[run]).reshape(*matrices.shape[:3], depth)
        for i in range(0, matrices.shape[1], step):
            parts = long_product(matrices[:, i : i + step].mT, responses[:, i : i + step])
            total += widened(long_sum(parts, (1,)), len(x) * (1 + matrices.shape[1] // step))
    filters = narrowed(total, y).reshape(x.shape[1], *size, x.shape[2], depth)
    return np.moveaxis(filters, (-1, -2), (1, 2)).copy()


def has_phases(y: ndarray, size: Shape, stride: Shape) -> bool:
    """Whether `spread` may fill the filters up with zeros: few, which meet no inf or NaN."""
    filled = prod([k + -k % s for k, s in zip(size, stride)])
    y = y.ravel("K")
    return filled == prod(size) or (filled <= 2 * prod(size) and isfinite(abs(np.vdot(y, y))))


def spread(y: Array, w: Array, pixels: Shape, stride: Shape, margins: Any) -> ndarray:
    """Pixels that lie a stride apart meet the same taps: each such phase is a correlation."""
    taps = [ceil(k / s) for k, s in zip(w.shape[3:], stride)]
    filled: Array = np.zeros((*w.shape[:3], *np.multiply(taps, stride)), w.dtype)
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
    parts: list[Array] = np.split(responses, len(phases), 2)
    out = _images(y, w.shape[2], pixels)
    for phase, part in zip(phases, parts):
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
    """For `depth` filters, runs of images with their windows (groups, row, positions, size * C)."""
    positions = _positions(x, size, stride, dilation, margins)
    axes = [(1, 1, 1, 1, (0, 0)), *zip(positions, size, stride, dilation, margins)]  # of a signal
    (height, tall, down, apart, _), (width, wide, across, gap, _) = axes[-2:]
    x = _by_row(x).swapaxes(1, 2)
    sizes, outer, inner = framing(x.shape[2:4], [axis[-1] for axis in axes[-2:]])
    groups, total, *_, channels = x.shape
    count = _run_length(total, width, depth * tall * wide * channels, x.nbytes // total * wide)

    framed = np.zeros((groups, count, *sizes, channels), x.dtype)
    group, image, row, pixel, item = framed.strides
    shape = groups, count, width, sizes[0], wide * channels
    strides: Shape = group, image, pixel * across, row, pixel * gap, item
    pieces = ndarray((*shape[:4], wide, channels), x.dtype, framed, strides=strides)
    memory = np.empty(shape, x.dtype)
    if channels > 1:  # NumPy copies a short piece twice as fast if it takes it for one element
        copy, piece = memory, np.dtype((np.void, memory.strides[3]))
    else:  # pieces so short are better copied along the row
        copy = memory.reshape(groups, -1, wide, count, width).transpose(0, 3, 4, 1, 2)
        piece = x.dtype
    group, _, position, row, item = copy.strides
    strides = group, row * down, position, row * apart, item
    windows = ndarray(
        (groups, height, count * width, tall, shape[4]), x.dtype, memory, strides=strides
    )
    for start in range(0, total, count):
        run, n = slice(start, start + count), min(count, total - start)
        framed[:, :n][*outer, :] = x[:, run][*inner, :]
        copy.view(piece)[...] = pieces.reshape(shape).view(piece)
        yield run, windows[:, :, : n * width].reshape(groups, height, n * width, -1)


def _run_length(total: int, width: int, weights: int, copied: int) -> int:
    """How many images to take at once, each of `width` positions a row and `copied` bytes."""
    count = SMALL // (weights * width)
    if count * width < NARROW:
        count = 1 + WIDE // width
    else:
        count = min(count, max(CACHED // copied, 1 + WIDE // 2 // width))
    return ceil(total / ceil(total / count))  # runs of about equal length


def _images(like: ndarray, channels: int, pixels: Shape) -> Array:
    """Blank ones, with their channels last in memory."""
    out = np.empty((*like.shape[:2], *pixels, channels), like.dtype)
    return out.transpose(0, 1, -1, *range(2, 2 + len(pixels)))


def _by_row(x: ndarray) -> ndarray:
    """A view in the order (groups, row, N, position in the row, C). A signal is one row."""
    return (x if x.ndim == 5 else x[:, :, :, None]).transpose(1, 3, 0, 4, 2)
