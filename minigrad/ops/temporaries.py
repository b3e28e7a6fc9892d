"""Making fewer and cheaper large arrays, for layers that need the same ones at each step."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import memory_order

LARGE = 2**17  # bytes

# When a graph dies, glibc hands its memory back to the system. To get that again, page by page,
# can take as long as a step's arithmetic. But it keeps twice the largest block, of up to 32 MB,
# that the program has freed so far. This one is never touched, and so costs next to nothing.
np.empty(2**25 - 2**16, np.uint8)


def blank_like(x: np.ndarray, dtype: Any = None, shape: Any = None, first: Any = ()) -> np.ndarray:
    """`np.empty_like(x, dtype, shape=shape)`, but with the axes `first` outermost in memory."""
    order = [*first, *[i for i in memory_order(x) if i not in first]]
    out = np.empty([(shape or x.shape)[i] for i in order], dtype or x.dtype)
    return out.transpose([order.index(i) for i in range(x.ndim)])


def is_large(x: Array) -> bool:
    """Whether `x` is a plain array of floats, large enough to repay some care."""
    return type(x) is np.ndarray and x.nbytes >= LARGE and x.dtype.kind == "f"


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
