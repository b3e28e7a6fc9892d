"""Checks on data that also run inside compiled code, where `if` cannot."""

from typing import Any

import numpy as np

from ..arrays import UNSUPPORTED, Array
from ..core import Primitive, unchanged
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


def unsupported(what: str) -> TypeError:
    """The error for a setting of a NumPy function that has no counterpart here."""
    return TypeError(UNSUPPORTED.format(what))
