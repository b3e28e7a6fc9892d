"""Checks on data that also run inside compiled code, where `if` cannot."""

import numpy as np

from ..dispatch import UNSUPPORTED
from ..storage import Array
from ..value import Primitive


def _check(x: Array, ok: Array, message: str, error: type[Exception] = ValueError) -> Array:
    """`x`, if `ok` holds everywhere. Otherwise raise, with the first bad element in the `{}`."""
    if not np.logical_and.reduce(ok, axis=None):
        x, ok = np.broadcast_arrays(x, ok)
        raise error(message.format(x[~ok][0]))
    return x


check = Primitive(_check, lambda g, out, x, ok, **_: g, None, name="check")


def unsupported(what: str) -> TypeError:
    """The error for a setting of a NumPy function that has no counterpart here."""
    return TypeError(UNSUPPORTED.format(what))
