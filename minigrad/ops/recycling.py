"""Large arrays in memory that earlier ones have left, for layers that make the same at each step.

The C library hands such memory back to the system when a graph dies. To get it again, page by
page, takes about as long as a convolutional network's arithmetic.
"""

import weakref
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import memory_order

SMALLEST, LARGEST = 2**17, 2**25  # bytes of an array that is recycled
MOST_SPARE = 2**27  # bytes that may lie unused

_spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size


def blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty(shape, dtype)`."""
    size = prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.empty(shape, dtype)
    size += -size % 2 ** (size.bit_length() - 3)  # so that similar shapes share
    try:
        memory = _spare[size].pop()
    except IndexError:
        memory = np.empty(size + 64, np.uint8)
        memory = memory[-memory.ctypes.data % 64 :][:size]  # at the start of a cache line
    # Through a memoryview, every view of `array` has it as its base, and so keeps it alive.
    array = np.frombuffer(memory.data, dtype, prod(shape))
    weakref.finalize(array, _keep, memory).atexit = False
    return array.reshape(shape)


def _keep(memory: np.ndarray) -> None:
    if sum([size * len(blocks) for size, blocks in _spare.copy().items()]) > MOST_SPARE:
        _spare.clear()
    _spare[memory.size].append(memory)


def blank_like(x: np.ndarray, dtype: Any = None, shape: Any = None, first: Any = ()) -> np.ndarray:
    """`np.empty_like(x, dtype, shape=shape)`, but with the axes `first` outermost in memory."""
    order = [*first, *[i for i in memory_order(x) if i not in first]]
    out = blank(tuple([(shape or x.shape)[i] for i in order]), np.dtype(dtype or x.dtype))
    return out.transpose([order.index(i) for i in range(x.ndim)])


def is_large(x: Array) -> bool:
    """Whether `x` is a plain array of floats, of a size to recycle."""
    return type(x) is np.ndarray and x.nbytes >= SMALLEST and x.dtype.kind == "f"


def chained(x: Array, *steps: tuple[Any, Array]) -> Array:
    """`x` after each (binary ufunc, right operand) in turn. A large one costs a single array."""
    out = blank_like(x) if is_large(x) and all(_fits(y, x) for _, y in steps) else None
    for ufunc, y in steps:
        if out is None:
            x = ufunc(x, y)
            continue
        if np.ndim(y) == x.ndim > 2 and len(y) == 1 and len(x) > 4:
            y, row = np.empty_like(out[0]), y[0]  # NumPy is twice as quick on long rows
            y[...] = row
        x = ufunc(x, y, out=out)
    return x


def _fits(y: Array, x: np.ndarray) -> bool:
    """Whether arithmetic with `y` keeps the type, dtype and shape of `x`."""
    is_alike = type(y) is np.ndarray and y.dtype == x.dtype and y.ndim <= x.ndim
    return is_alike and all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1]))
