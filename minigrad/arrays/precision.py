"""Long float32 sums for rules, carried in float64.

NumPy adds pairwise only along the last axis in memory. Elsewhere it adds term after term, and the
float32 sum of two million equal terms is off by 2%. Compiled sums and CuPy's do not drift.
"""

from math import prod

import numpy as np

from .devices import Array, contents

LONG = 4096  # terms, up to which the drift stays below 1e-4


def widened(x: Array, terms: int) -> Array:
    """`x`, in double precision if it is in single and this many elements will be added up."""
    is_long = terms > LONG and x.dtype.char in "fF"
    return x.astype(np.promote_types(x.dtype, float)) if is_long else x


def narrowed(result: Array, like: Array) -> Array:
    """What was computed from `widened(like)`, back in the dtype of `like`."""
    return result if result.dtype == like.dtype else result.astype(like.dtype)


def _may_drift(x: Array) -> bool:
    by_numpy = type(contents(x)) is np.ndarray
    return by_numpy and x.dtype == np.float32


def long_sum(x: Array, axis: tuple[int, ...], keepdims: bool = False) -> Array:
    """`x.sum(axis)`, for axes that are not negative."""
    if x.size <= LONG:
        return x.sum(axis, keepdims=keepdims)
    if (total := _by_blas(x, axis)) is not None:
        return total if keepdims else total.squeeze(axis)
    if not _may_drift(x) or _terms_in_turn(x, axis) <= LONG:
        return x.sum(axis, keepdims=keepdims)
    return x.sum(axis, np.float64, keepdims=keepdims).astype(np.float32)


def memory_order(x: np.ndarray) -> list[int]:
    """The axes of `x`, from the outermost in memory to the innermost."""
    return sorted(range(x.ndim), key=lambda i: -abs(x.strides[i]))


def _by_blas(x: Array, axis: tuple[int, ...]) -> Array | None:
    """A sum over outermost and innermost axes, as products with ones, which are quicker."""
    if type(x) is not np.ndarray or x.dtype.char not in "fd":
        return None
    order = memory_order(x)
    x, kept = x.transpose(order), [n for n, i in enumerate(order) if i not in axis]
    if not (x.flags.c_contiguous and kept and axis) or kept[-1] - kept[0] >= len(kept):
        return None
    before, after = prod(x.shape[: kept[0]]), prod(x.shape[kept[-1] + 1 :])
    total = long_product(x.reshape(-1, after), np.ones(after, x.dtype)) if after > 1 else x
    if before > 1 or after == 1:
        total = long_product(np.ones(before, x.dtype), total.reshape(before, -1))
    total = total.reshape([n if i in kept else 1 for i, n in enumerate(x.shape)])
    return total.transpose([order.index(i) for i in range(x.ndim)])


def _terms_in_turn(x: Array, axis: tuple[int, ...]) -> int:
    """How many terms NumPy adds one after another, a run in memory counting as one."""
    run = 1
    if type(x) is np.ndarray:
        for stride, i in sorted((x.strides[i], i) for i in axis):
            run *= x.shape[i] if stride == run * x.itemsize else 1
    return prod([x.shape[i] for i in axis]) // run


def long_product(a: Array, b: Array) -> Array:
    """`a @ b`. BLAS gets the inner axis in blocks, which is quicker than float64 throughout."""
    n = a.shape[-1]
    if type(a) is type(b) is np.ndarray and b.ndim == 2:
        if a.ndim > 2:  # one product, not a stack
            rows = a.reshape(prod(a.shape[:-1]), n)
            return long_product(rows, b).reshape(*a.shape[:-1], b.shape[1])
        if n <= LONG:
            return a.dot(b)  # which is the same, and starts sooner
    if n <= LONG or not (_may_drift(a) and _may_drift(b)):
        return a @ b
    blocks = [slice(start, start + LONG) for start in range(0, n, LONG)]
    products = (a[..., k] @ (b[k] if b.ndim == 1 else b[..., k, :]) for k in blocks)
    return sum(products, np.float64(0)).astype(np.float32)
