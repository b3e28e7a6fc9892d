"""What layers and losses share: making parameters, and converting and checking inputs."""

from typing import Any

import numpy as np

from .. import random
from ..conversion import as_array
from ..ops.arithmetic import floats
from ..ops.checks import check
from ..storage import Array
from ..value import Value
from .settings import float_type


def uniform_weight(shape: tuple[int, ...], variance: float, dtype: Any) -> Value:
    """A parameter drawn uniformly around zero. A seed gives the same one in either dtype."""
    dtype = float_type(dtype)
    return Value(((2 * random.uniform(shape) - 1) * (3 * variance) ** 0.5).astype(dtype), "weight")


def filled(shape: int | tuple[int, ...], number: float, dtype: Any, label: str) -> Value:
    """A parameter that starts at `number` everywhere."""
    return Value(np.full(shape, number, float_type(dtype)), label)


def as_value(x: Any) -> Value:
    """`x` as a `Value` of floats: itself, or a constant."""
    x = floats(x)
    return x if isinstance(x, Value) else Value(x, requires_grad=False)


def in_dtype(x: Any, dtype: np.dtype) -> Array:
    """`x` as an array or `Value` of this dtype, with no new node if it has it already."""
    x = as_array(x)
    return x if x.dtype == dtype else x.astype(dtype)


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
    if i.dtype.kind == "f":
        ok = ok & (i == np.floor(i))
    return check(i, ok, message=message, error=error)
