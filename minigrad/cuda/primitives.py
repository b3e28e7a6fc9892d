"""The primitives whose forward pass needs care on CuPy's arrays.

There are no derivatives here: every rule runs on the GPU as it is written.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..arrays import Array, is_on_device, library, moved
from ..core import Primitive
from ..ops import arithmetic, elementary, indexing, linalg, reductions, shapes, sorting, special
from ..ops.checks import check
from ..ops.complexes import from_parts
from ..ops.factorizations import cholesky, eig, eigh
from ..ops.fourier import irfft
from ..ops.indexing import Key, join
from ..ops.least_squares import pinv
from ..ops.signals import convolve

FORWARDS: dict[Primitive, Callable[..., Array]] = {}


def _on_gpu(op: Primitive) -> Callable[[Callable[..., Array]], None]:
    return partial(FORWARDS.__setitem__, op)


# What CuPy spells differently.

FORWARDS[arithmetic.cast] = FORWARDS[arithmetic.truncate] = lambda x, dtype: x.astype(dtype)
FORWARDS[shapes.broadcast] = lambda x, shape: np.broadcast_to(x, shape)
FORWARDS[reductions.largest] = lambda x, axis, keepdims: x.max(axis, keepdims=keepdims)
FORWARDS[reductions.smallest] = lambda x, axis, keepdims: x.min(axis, keepdims=keepdims)
FORWARDS[sorting.sort] = lambda x, axis, **method: np.sort(x, axis)  # it has one, which is stable
FORWARDS[sorting.argsort] = lambda x, axis, **method: np.argsort(x, axis)


# What would start more kernels than it needs.

FORWARDS[reductions.mean_square] = lambda x: np.square(x).mean()


# What CuPy lacks, or computes otherwise: its 1 // 0.1 is 10, its 5 % inf is NaN, and it convolves
# by FFT, in which one large element drowns the small ones.


def _by_numpy(op: Primitive, *arrays: Array, **params: Any) -> Array:
    out = op.forward(*[moved(x, "cpu") for x in arrays], **params)
    return tuple(moved(x, "cuda") for x in out) if type(out) is tuple else moved(out, "cuda")


BY_NUMPY: list[Any] = [
    *(arithmetic.floor_divide, arithmetic.remainder, elementary.spacing),
    *(linalg.cofactors, sorting.ranks, special.polygamma, convolve),
    *(eig, sorting.partition, sorting.argpartition, pinv, from_parts),
]
for op in BY_NUMPY:
    FORWARDS[op] = partial(_by_numpy, op)


@_on_gpu(eigh)
def _eigh(a: Array, triangle: str) -> Array:
    """The rule relies on the phases that LAPACK gives to complex vectors."""
    run = partial(_by_numpy, eigh) if a.dtype.kind == "c" else eigh.forward
    return run(a, triangle=triangle)


@_on_gpu(irfft)
def _irfft(x: Array, n: int, axis: int, norm: Any) -> Array:
    """NumPy ignores the imaginary parts that a real signal's spectrum cannot have."""
    k = library("cuda").arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return np.fft.irfft(np.where(2 * k % n == 0, x.real, x), n, axis, norm)


# What NumPy refuses, and CuPy would let pass.


@_on_gpu(arithmetic.power)
def _power(base: Array, exponent: Array) -> Array:
    """CuPy gives 0 for an integer to a negative power."""
    if np.result_type(*[getattr(x, "dtype", x) for x in (base, exponent)]).kind == "f":
        return base**exponent
    return _by_numpy(arithmetic.power, base, exponent)


@_on_gpu(check)
def _check(x: Array, ok: Array, **complaint: Any) -> Array:
    return x if ok.all() else _by_numpy(check, x, ok, **complaint)


def _unless_singular(op: Primitive, *matrices: Array) -> Array:
    with import_module("cupyx").errstate(linalg="raise"):
        return op.forward(*matrices)


FORWARDS[linalg.inv] = partial(_unless_singular, linalg.inv)
FORWARDS[cholesky] = partial(_unless_singular, cholesky)


@_on_gpu(linalg.solve)
def _solve(a: Array, b: Array) -> Array:
    if b.ndim > 1:  # CuPy does not broadcast stacks of matrices
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return _unless_singular(linalg.solve, a, b)


FORWARDS[linalg.solve_triangular] = partial(
    linalg.solve_triangular.forward, general=FORWARDS[linalg.solve]
)


def _check_range(shape: shapes.Shape, key: Key, arrays: Sequence[Array]) -> None:
    """CuPy wraps an index that is too large around. So NumPy tries the extremes of each."""
    trial: list[Any] = []
    for part in join(key, arrays) if arrays else ():
        if not is_on_device(part):
            trial.append(part)
        elif part.dtype.kind in "iu" and part.size:
            trial.append([int(part.min()), int(part.max())])
        else:
            trial += [slice(None)] * (part.ndim if part.dtype == bool else 1)
    np.empty(shape, shapes.NO_BYTES)[tuple(trial)]


@_on_gpu(indexing.getitem)
def _getitem(x: Array, *arrays: Array, key: Key) -> Array:
    _check_range(x.shape, key, arrays)
    return indexing.getitem.forward(x, *arrays, key=key)


@_on_gpu(indexing.scatter)
def _scatter(*operands: Array, keys: Sequence[Key], shape: shapes.Shape) -> Array:
    for _, key, arrays in indexing.pieces(operands, keys):
        _check_range(shape, key, arrays)
    return indexing.scatter.forward(*operands, keys=keys, shape=shape)


@_on_gpu(indexing.assign)
def _assign(x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    """Of several writes to one place, CuPy lets any win. So all are given the last one's value."""
    _check_range(x.shape, key, arrays)
    if any(array.dtype != bool for array in arrays) and np.ndim(values):
        cupy, index = library("cuda"), join(key, arrays)
        places = cupy.arange(x.size).reshape(x.shape)[index]
        last = cupy.zeros(x.size, np.uint64)
        cupy.maximum.at(last, places.ravel(), cupy.arange(places.size, dtype=np.uint64))
        spread = cupy.empty(places.shape, x.dtype)
        spread[...] = values
        values = spread.ravel()[last[places]]
    return indexing.assign.forward(x, values, *arrays, key=key)
