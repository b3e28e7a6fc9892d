"""Arrays as the compiler sees them: blocks of memory, and strided views of those."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

Shape = tuple[int, ...]
ALIGNMENT = 64  # a cache line
PAGE = 4096  # addresses that are a multiple of this apart compete for one set of a cache
_places = count(0, 25 * ALIGNMENT)


class Memory:
    """`size` elements. The plan says where they are: `offset` bytes past the address in `slot`.

    Or else they take the place of another block, their `host`.
    """

    __slots__ = ("constant", "dtype", "host", "offset", "size", "slot")

    def __init__(self, size: int, dtype: np.dtype, constant: np.ndarray | None = None) -> None:
        self.size, self.dtype, self.constant = size, dtype, constant
        self.slot, self.offset = -1, 0
        self.host: Memory | None = None


class View(NamedTuple):
    """Element (i, j, ...) is at `start + i * strides[0] + j * strides[1] + ...` in `memory`.

    With an `index`, which has the same shape, it is `index[i, j, ...]` elements further on.
    """

    memory: Memory
    start: int
    shape: Shape
    strides: Shape
    index: View | None = None  # type: ignore[assignment]

    @property
    def dtype(self) -> np.dtype:
        return self.memory.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    def is_whole(self) -> bool:
        """Whether this is all of its memory, in order."""
        if self.start or self.index is not None or self.size != self.memory.size:
            return False
        dense = row_major(self.shape)
        return self.strides == dense or all(
            n == 1 or got == want for n, got, want in zip(self.shape, self.strides, dense)
        )

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        strides = [stride if n != 1 else 0 for n, stride in zip(self.shape, self.strides)]
        added = (0,) * (len(shape) - len(strides))
        return View(self.memory, self.start, shape, (*added, *strides))

    def transpose(self, axes: list[int] | Shape) -> View:
        shape, strides = (tuple([old[axis] for axis in axes]) for old in (self.shape, self.strides))
        return View(self.memory, self.start, shape, strides)

    def with_axis(self, axis: int) -> View:
        """With a new axis of size 1, which has this number in the result."""
        at = axis % (len(self.shape) + 1)
        shape = (*self.shape[:at], 1, *self.shape[at:])
        return View(self.memory, self.start, shape, (*self.strides[:at], 0, *self.strides[at:]))

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that needs a copy."""
        if shape == self.shape:
            return self
        if self.size == 0:
            return View(self.memory, 0, shape, row_major(shape))
        sizes, (steps,) = merge_axes(self.shape, [self.strides])
        runs = list(zip(sizes, steps))
        strides, left, step = [], 1, 0
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, step = runs.pop()
            if left % n:
                return None
            strides.append(step if n > 1 else 0)
            left, step = left // n, step * n
        index = self.index and self.index.reshape(shape)
        if index is None and self.index is not None:
            return None
        return View(self.memory, self.start, shape, tuple(reversed(strides)), index)

    def through(self, function: Callable[[np.ndarray], np.ndarray]) -> View:
        """What a NumPy function that makes views makes of this one. No element is touched."""
        dummy = as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        result = function(dummy)
        moved = result.ctypes.data - dummy.ctypes.data
        return View(self.memory, self.start + moved, result.shape, result.strides)


@lru_cache(maxsize=1024)
def row_major(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def fresh(shape: Shape, dtype: np.dtype, constant: np.ndarray | None = None) -> View:
    """The whole of a new block."""
    if dtype.kind == "c":
        shape, dtype = packed_layout(shape, dtype)
    return View(Memory(prod(shape), dtype, constant), 0, shape, row_major(shape))


def packed_layout(shape: Shape, dtype: np.dtype) -> tuple[Shape, np.dtype]:
    """Native code sees a complex array as a real one, with the two parts along a last axis."""
    return (*shape, 2), np.finfo(dtype).dtype


def packed(x: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    return x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x


def merge_axes(shape: Shape, strides: list[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest loops that visit the same elements of several views, in the same order."""
    sizes: list[int] = []
    steps: list[Shape] = []
    for n, column in zip(shape, zip(*strides)):
        if n == 1:
            continue
        if steps and steps[-1] == tuple([n * step for step in column]):
            sizes[-1], steps[-1] = sizes[-1] * n, column
        else:
            sizes.append(n)
            steps.append(column)
    return tuple(sizes), list(zip(*steps)) if steps else [()] * len(strides)


def padded(size: int) -> int:
    """The bytes from one array to the next: whole cache lines, but never whole pages.

    A load waits for any recent store that is a whole number of pages away.
    """
    size += -size % ALIGNMENT
    return size if size % PAGE else size + 21 * ALIGNMENT


def aligned(
    shape: Shape, dtype: np.dtype, make: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two.

    Large arrays start at different places in a page, for the reason that `padded` gives.
    """
    size = prod(shape) * dtype.itemsize
    period, place = (PAGE, next(_places)) if size > 4 * PAGE else (ALIGNMENT, 0)
    raw = make(size + period, np.uint8)
    return np.ndarray(shape, dtype, raw, (place - address(raw)) % period)


def address(array: Any) -> int:
    if array.flags.writeable and array.size:  # the same, in a quarter of the time
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data
