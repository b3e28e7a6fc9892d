"""Random numbers that are the same in eager and compiled code.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): draw number i is a hash of a counter.
So a draw is ordinary arithmetic on a `State`, and `jit` compiles it like any other.
"""

import operator
import os
import threading
from math import prod
from typing import Any

import numpy as np

from .arrays import Array, device_name, device_of, library, moved
from .core import DATA, State, read, write
from .ops.arithmetic import floats
from .ops.indexing import pick

_STEP = 0x9E3779B97F4A7C15
_WRAP = 2**64


def _hash(z: Array) -> Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


class _Streams(threading.local):
    """Each thread has its own counter, which starts from the last seed and the thread's turn."""

    seed = int.from_bytes(os.urandom(8))
    turns = iter(range(_WRAP))

    def __init__(self) -> None:
        self.counter = State(_start(_Streams.seed, next(_Streams.turns)))


def _start(seed: int, turn: int) -> np.ndarray:
    return _hash(_hash(np.array([(seed + _STEP) % _WRAP], np.uint64)) + np.uint64(turn))


_streams = _Streams()


def _whole(name: str, number: Any) -> int:
    if not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {number!r}.")
    return operator.index(number)


def counter() -> State:
    """The whole state of this thread's generator. Save and restore its `data` to repeat draws."""
    return _streams.counter


def seed(n: int) -> None:
    """Fix all of minigrad's randomness, in this thread and in threads that have not drawn yet."""
    state, n = counter(), _whole("A seed", n)
    state.data = _start(n, 0)  # not from the shared seed, which another thread may be setting
    _Streams.seed, _Streams.turns = n, iter(range(1, _WRAP))


def _counters(shape: Any, device: str = "cpu") -> Array:
    """The next one for each element, with at least one axis: NumPy's scalars warn on overflow."""
    sizes = [_whole("A size", n) for n in (shape if np.iterable(shape) else [shape])] or [1]
    if min(sizes) < 0:
        raise ValueError(f"A shape cannot be negative, as {shape} is.")
    state = counter()
    start = read(state)
    z, xp = moved(start, device := device_name(device)), library(device)
    write(state, DATA, start + np.uint64(prod(sizes) * _STEP % _WRAP))
    # Rows, then columns: two short tables of offsets instead of one as large as the result.
    rows = xp.arange(prod(sizes[:-1]), dtype=np.uint64).reshape(*sizes[:-1], 1)
    columns = xp.arange(sizes[-1], dtype=np.uint64)
    return z + rows * np.uint64(sizes[-1] * _STEP % _WRAP) + columns * np.uint64(_STEP)


def split(count: int) -> Array:
    """The counters, (count, 1), of as many new streams."""
    return _hash(_counters((count, 1)))


def _fraction(z: Array, dtype: np.dtype) -> Array:
    """A number in [0, 1) for each counter."""
    digits = np.finfo(dtype).nmant + 1
    whole = np.int32 if digits < 32 else np.int64
    return (_hash(z) >> (64 - digits)).astype(whole).astype(dtype) * 2.0**-digits


def uniform(shape: Any = (), dtype: Any = "float64", *, device: str = "cpu") -> Array:
    """An array of this shape, uniform in [0, 1). Every device draws the same numbers."""
    if isinstance(dtype, int | float) or np.dtype(dtype).kind != "f":
        raise TypeError(
            f"The arguments are a shape and a dtype of floats, not {dtype!r}. "
            "For another range or spread, scale the result."
        )
    return _fraction(_counters(shape, device), np.dtype(dtype)).reshape(shape)[()]


def normal(shape: Any = (), dtype: Any = "float64", *, device: str = "cpu") -> Array:
    """An array of this shape, normal with mean 0 and variance 1 (by the Box-Muller transform)."""
    radius = np.sqrt(-2 * np.log(1 - uniform(shape, dtype, device=device)))
    return radius * np.cos(2 * np.pi * uniform(shape, dtype, device=device))


def uniform_like(x: Array) -> Array:
    """`uniform`, with the shape, dtype and device of `x`, so that float32 stays float32."""
    x = floats(x)
    return uniform(x.shape, x.dtype, device=device_of(x))


def normal_like(x: Array) -> Array:
    """`normal`, with the shape, dtype and device of `x`, so that float32 stays float32."""
    x = floats(x)
    return normal(x.shape, x.dtype, device=device_of(x))


def integers(low: int, high: int | None = None, shape: Any = ()) -> Array:
    """An array of this shape, of integers from `low` up to `high`, or from 0 up to `low`."""
    low, high = (0, low) if high is None else (low, high)
    count = _whole("high", high) - _whole("low", low)
    if not 0 < count <= 2**53:
        raise ValueError(f"integers needs low < high, at most 2**53 apart; got {low} and {high}.")
    drawn = _hash(_counters(shape)) % np.uint64(count)
    return (drawn.astype(np.int64) + int(low)).reshape(shape)[()]


def categorical(logits: Any) -> Array:
    """For logits of shape (..., classes), class numbers of shape (...), drawn by their softmax."""
    logits = floats(logits)
    gumbel = -np.log(-np.log(np.maximum(uniform(logits.shape, device=device_of(logits)), 1e-300)))
    return np.argmax(logits + gumbel, axis=-1)


def permutation(n: Any) -> Array:
    """The numbers from 0 up to `n` in random order or, given an array, its rows."""
    if np.ndim(n) == 0:
        return np.argsort(_hash(_counters(_whole("n", n))))
    return pick(n, permutation(len(n)))
