"""Arithmetic and the elementary functions, element by element."""

import operator
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, as_array, implements, in_dtype, require_fit
from ..core import Primitive, stop_gradient, unchanged
from .singularities import finite_or_nan, kinked, zeroed
from .temporaries import is_large
from .ufuncs import NotAnalytic, Revised, ufunc

ONLY_REAL = (
    "This function takes real numbers, but got complex ones. Apply it to z.real, z.imag or abs(z)."
)

add = ufunc(np.add, unchanged, unchanged, forward=operator.add)
subtract = ufunc(np.subtract, unchanged, lambda g, out, a, b: -g, forward=operator.sub)
multiply = ufunc(
    np.multiply,
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    forward=operator.mul,
    kind=Revised,
)
divide = ufunc(
    np.divide,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -g * out / b,
    forward=operator.truediv,
    kind=Revised,
)
negative = ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)
copy = ufunc(np.positive, unchanged, forward=lambda x: x)  # no array that we hold is written to

exp = ufunc(np.exp, lambda g, out, x: g * out, kind=Revised)
expm1 = ufunc(np.expm1, lambda g, out, x: g * np.exp(x))
log = ufunc(np.log, lambda g, out, x: g / finite_or_nan(x))
log1p = ufunc(np.log1p, lambda g, out, x: g / finite_or_nan(1 + x))
sqrt = ufunc(np.sqrt, lambda g, out, x: g / finite_or_nan(2 * out), kind=Revised)
square = ufunc(
    np.square,
    lambda g, out, x: 2.0 * g * x,
    forward=lambda x: x * x if type(x) is np.float64 else np.square(x),
    kind=Revised,
)
tanh = ufunc(np.tanh, lambda g, out, x: g * (1.0 - out * out))
sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x))
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x))

sign, floor = ufunc(np.sign, kind=NotAnalytic), ufunc(np.floor)
absolute = ufunc(np.absolute, lambda g, out, x: kinked(g * np.sign(x), g, x, x), kind=NotAnalytic)
floor_divide = ufunc(np.floor_divide, forward=operator.floordiv)
remainder = ufunc(
    np.remainder, unchanged, lambda g, out, a, b: -g * floor_divide(a, b), forward=operator.mod
)


def _base_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    if type(exponent) in (int, float):
        base = finite_or_nan(base) if 0 < exponent < 1 else base
        return g * exponent * base ** (exponent - 1 if exponent else 0)
    exponent = in_dtype(exponent, out.dtype)  # a small integer would wrap around
    base = np.where((exponent > 0) & (exponent < 1), finite_or_nan(base), base)
    # 0**0 is flat in the base; left alone, the formula would give 0 * inf.
    return g * exponent * np.where((base == 0) & (exponent == 0), 1, base) ** (exponent - 1)


def _exponent_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    base = in_dtype(base, out.dtype)  # a small integer would have a float16 logarithm
    return g * out * np.log(np.where(base == 0, 1, base))  # 0**p is flat in p


power = ufunc(np.power, _base_rule, _exponent_rule, forward=operator.pow, kind=Revised)


@implements(np.power)
def _power(base: Any, exponent: Any) -> Array:
    return square(base) if type(exponent) is int and exponent == 2 else power(base, exponent)


def _winner_takes(g: Array, loses: Array, ties: Array) -> Array:
    has_ties = type(ties) is not np.ndarray or np.count_nonzero(ties)
    return zeroed(np.where(ties, 0.5 * g, g) if has_ties else g, loses)


def _is_limit(x: Array, limit: Any) -> bool:
    """With a large array and a number, NumPy's `clip` is four times as quick as its `maximum`."""
    return is_large(x) and type(limit) in (int, float) and limit != 0  # but it would keep -0.0


def _maximum(a: Array, b: Array) -> Array:
    return a.clip(b, np.inf) if _is_limit(a, b) else np.maximum(a, b)


def _minimum(a: Array, b: Array) -> Array:
    return a.clip(-np.inf, b) if _is_limit(a, b) else np.minimum(a, b)


maximum = ufunc(
    np.maximum,
    lambda g, out, a, b: _winner_takes(g, a < b, a == b),
    lambda g, out, a, b: _winner_takes(g, b < a, a == b),
    forward=_maximum,
)
minimum = ufunc(
    np.minimum,
    lambda g, out, a, b: _winner_takes(g, a > b, a == b),
    lambda g, out, a, b: _winner_takes(g, b > a, a == b),
    forward=_minimum,
)
maximum.selects = minimum.selects = True


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Give clip its limits as a_min and a_max, or as min and max, not both.")
    for bound, limit in ((maximum, a_min), (maximum, min), (minimum, a_max), (minimum, max)):
        if limit is not None:
            a = bound(a, limit)
    return a


def _cast(x: Array, dtype: np.dtype) -> Array:
    return np.asarray(x).astype(dtype)[()]


# The backward pass itself gives each gradient its value's dtype.
cast = Primitive(_cast, unchanged, name="astype", elementwise=True)
truncate = Primitive(_cast, name="astype", elementwise=True)


@implements(np.astype)
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    dtype = np.dtype(dtype)
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast {x.dtype} to {dtype} by the rule {casting!r}.")
    if dtype.kind not in "fiubc":
        raise TypeError(f"minigrad computes with numbers, so it cannot convert to {dtype}.")
    require_fit(x, dtype)
    if not copy and getattr(x, "dtype", None) == dtype and x.shape:
        return x
    return (cast if dtype.kind in "fc" else truncate)(x, dtype=dtype)


def floats(x: Any) -> Array:
    """`x` as an array of real floats, or as a `Value` of them."""
    x = as_array(x)
    if x.dtype.kind == "f":
        return x
    if x.dtype.kind == "c":
        raise TypeError(ONLY_REAL)
    return x.astype(np.float64)


def inexact(x: Any) -> Array:
    """Like `floats`, for a function that holds for complex numbers too."""
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def doubles(x: Any) -> Array:
    """`x` in float64 or complex128."""
    x = as_array(x)
    return in_dtype(x, np.dtype(complex if x.dtype.kind == "c" else float))


def detached(x: Array) -> Array:
    """The numbers of `x`, through which no gradient flows."""
    return stop_gradient(x) if isinstance(x, ArrayLike) else x
