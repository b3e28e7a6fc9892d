"""Converting and checking what layers and losses are called on."""

from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, in_dtype, require_fit
from ..core import DATA, Value, current, held, node
from ..ops.arithmetic import copy, floats
from ..ops.checks import check


def as_value(x: Any, convert: Any = floats) -> Value:
    """`x` as a `Value` of floats: itself, or a constant."""
    x = convert(x)
    return x if isinstance(x, Value) else _constant(x)


def _constant(x: Array) -> Value:
    """An outer transform may differentiate through a tracer, which a new `Value` would cut off."""
    if isinstance(x, ArrayLike):
        return node(copy(x), scope=current().scope)
    return Value(x, requires_grad=False)


def drawn_as(given: Value, rearranged: Value) -> Value:
    """`rearranged`. Work on constants leaves no graph, so pictures are told what it came from."""
    if rearranged.op is None and rearranged is not given:
        rearranged.params = {"given": (given, held(given, DATA))}
    return rearranged


def as_rows(x: Any, weight: Value, width: int, module: Any) -> Array:
    """`x` in the weight's dtype, if its shape is (..., width)."""
    x = in_dtype(x, weight.dtype)
    if x.shape[-1:] != (width,):
        raise ValueError(
            f"{module} takes shape ({width},) or (..., {width}), one row a sample, not {x.shape}. "
            f"Its weight has shape {weight.shape}."
        )
    return x


def probabilities(p: Array, message: str) -> Array:
    """`p`, if all of it is in [0, 1]."""
    return check(p, (p >= 0) & (p <= 1), message=message)


def positions(i: Array, n: int, message: str, error: type[Exception] = ValueError) -> Array:
    """`i`, if all of it is whole numbers from 0 to n - 1, in whatever dtype."""
    ok = (i >= 0) & (i < n)
    require_fit(i, np.dtype(int))
    if i.dtype.kind == "f":
        ok = ok & (i == np.floor(i))
    return check(i, ok, message=message, error=error)
