"""What rules use at a kink, where a slope is a convention, and where an overflow has lost it."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..core import DATA, Primitive, Value, held, unchanged


def needs_grad(x: Any) -> bool:
    """Whether anything may differentiate by `x`: a graph, or a transform whose tracer it holds."""
    if isinstance(x, Value):
        return x.requires_grad or needs_grad(held(x, DATA))
    return getattr(x, "has_derivative", False)


_BITS = {np.dtype(np.float32): np.uint32, np.dtype(np.float64): np.uint64}


def zeroed(x: Array, mask: Array) -> Array:
    """`np.where(mask, 0, x)`, which branches on each element, and so is slow on a random mask."""
    if type(x) is type(mask) is np.ndarray and mask.size > 1024 and x.dtype in _BITS:
        bits = x.view(_BITS[x.dtype])  # as floats, inf * 0 would be NaN
        return (bits * ~mask).view(x.dtype)
    return np.where(mask, 0, x)


def finite_or_nan(x: Array) -> Array:
    """For the divisor of a function that grows without bound, such as `log`.

    Its slope at infinity would be 0, which the `exp` that overflowed would take for an unused
    branch. The true product of the two slopes may be anything.
    """
    return x - x + x


def nonzero_or_inf(length: Array) -> Array:
    """A divisor that gives a length the slope 0 at 0, as abs has."""
    if type(length) is np.float64:
        return finite_or_nan(length) or np.float64(np.inf)
    return np.where(length == 0, np.inf, finite_or_nan(length))


# `y` itself, whose slope by `x` is NaN at some places and 0 at the others.
undefined_slope = Primitive(
    lambda y, x, at: y,
    unchanged,
    lambda g, out, y, x, at: np.where(at, g * np.nan, 0),
    None,
    name="undefined_slope",
    elementwise=True,
    inline=True,
)


def kinked(share: Array, g: Array, x: Array, distance: Array) -> Array:
    """A rule's `share` for `x`, with the derivative NaN where the `distance` from a kink is 0.

    The share is a convention there, and the derivative of a convention is a finite wrong number.
    """
    if not needs_grad(x):  # no higher derivative is being taken
        return share
    # A constant `g` of 0 is an unused branch. Any other may be 0 at this very point only.
    at = distance == 0 if needs_grad(g) else (distance == 0) & (g != 0)
    return undefined_slope(share, x, at)
