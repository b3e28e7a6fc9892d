"""Checks on data. They also run inside compiled code, where `if` cannot."""

from typing import Any

import numpy as np

from ..arrays import UNSUPPORTED, Array, ArrayLike, as_array, to_numpy
from ..core import Primitive, Value, current, read, unchanged
from .arithmetic import detached
from .batching import aligned, with_batch


def _check(x: Array, ok: Array, message: str, error: type[Exception] = ValueError) -> Array:
    """`x`, if `ok` holds everywhere. Otherwise raise, with the first bad element in the `{}`."""
    if not np.logical_and.reduce(ok, axis=None):
        x, ok = np.broadcast_arrays(x, ok)
        raise error(message.format(x[~ok][0]))
    return x


def _batched_check(op: Primitive, batched: list[bool], x: Array, ok: Array, **params: Any) -> Any:
    if not batched[0]:
        x = with_batch([x, ok], batched)[0]
    return op(*aligned([x, ok], [True, batched[1]]), **params).reshape(x.shape)


check = Primitive(_check, unchanged, None, name="check", linear=True, batching_rule=_batched_check)


def bare(x: Array) -> Array:
    """The numbers of `x`, to be compared. That is quicker if they are no `Value`."""
    return read(x) if isinstance(x, Value) else x


def is_nowhere(mask: Array) -> bool:
    """Whether `mask` is known to be all false, so that a step which depends on it can be saved."""
    return type(mask := bare(mask)) in (np.ndarray, np.bool_) and not np.count_nonzero(mask)


def replaced(x: Array, mask: Array, special: Any) -> Array:
    """`x`, with `special` at a few places. It adds no step if there are known to be none."""
    if is_nowhere(mask) and mask.shape in ((), x.shape):
        return x
    return np.where(mask, special, x)


def _check_finite(x: Array, *arrays: Array, names: tuple[str, ...], message: str) -> Array:
    # A sum of squares is the quickest pass over an array, and the GPU is waited for just once.
    if not sum(np.vdot(array, array).real for array in arrays) < np.inf:
        for name, array in zip(names, arrays):
            if not np.isfinite(array).all():
                raise FloatingPointError(message.format(name, x))
    return x


finite = Primitive(_check_finite, name="check_finite")


def check_finite(x: Array, arrays: dict[str, Array], message: str) -> None:
    """Raise if an array holds NaN or inf. The first such array's name, and `x`, fill the `{}`s."""
    run = finite if current().interpreter else _check_finite  # which takes several devices' arrays
    run(x, *arrays.values(), names=tuple(arrays), message=message)


def concrete(x: Any) -> np.ndarray:
    """`x` as a plain array with no gradient. `jit` and `vmap` refuse this for their own data."""
    x = detached(as_array(x))
    if isinstance(x, ArrayLike):
        x = x.__plain__("A function whose result has a shape that depends on the data")
    return np.asarray(to_numpy(x))


def is_traced(x: Any) -> bool:
    """Whether `x` stands for numbers that are not known yet, or that differ within a batch."""
    return isinstance(bare(detached(x)), ArrayLike)


def unsupported(what: str) -> TypeError:
    """The error for a setting of a NumPy function that has no counterpart here."""
    return TypeError(UNSUPPORTED.format(what))
