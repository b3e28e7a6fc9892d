"""Elementwise functions of NumPy and SciPy, in those that have a native form.

Each is arranged so that nothing cancels or overflows on the way to a result that does not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import factorial, inf, log, nan, pi, prod, sqrt
from typing import Any

import numpy as np

from ...arrays import FUNCTIONS, Array
from ...ops import elementary, logic, special
from ...ops.arithmetic import cast
from ...ops.gaussian import scaled_tail

LN2 = log(2)
HUGE = 1e18  # beside which 1 is nothing, and whose square float32 still holds
# B2, B4, ...
BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
SHIFT = 10  # from here on, the series in those numbers are exact to the last place
DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # in two parts


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def exp2(x: Array) -> Array:
    n = np.rint(np.fmin(np.fmax(x, -2000), 2000))
    return np.ldexp(np.exp((x - n) * LN2), n.astype(np.int32))


def logaddexp2(a: Array, b: Array) -> Array:
    gap = np.where(a == b, 0, abs(a - b))  # equal infinities have no difference
    return np.maximum(a, b) + np.log1p(exp2(-gap)) / LN2


def cbrt(x: Array) -> Array:
    y = np.copysign(np.exp(np.log(abs(x)) / 3), x)
    return np.where((x == 0) | np.isinf(x), x, y + (x / (y * y) - y) / 3)  # one step of Newton's


def cosh(x: Array) -> Array:
    root = np.exp(abs(x) / 2)
    return root / 2 * root + 0.5 / (root * root)


def sinh(x: Array) -> Array:
    e = np.expm1(abs(x))
    return np.copysign(np.where(abs(x) < 40, (e + e / (e + 1)) / 2, cosh(x)), x)


def arcsinh(x: Array) -> Array:
    return np.copysign(_log1p_or_doubled(abs(x), x * x / (1 + np.sqrt(1 + x * x))), x)


def arccosh(x: Array) -> Array:
    return _log1p_or_doubled(x - 1, np.sqrt(x - 1) * np.sqrt(x + 1))


def _log1p_or_doubled(a: Array, b: Array) -> Array:
    """log1p(a + b), where for a huge `a`, `b` is the same."""
    y = np.log1p(np.where(a > HUGE, a, a + b))
    return np.where(a > HUGE, y + LN2, y)


def arctan2(y: Array, x: Array) -> Array:
    angle = np.arctan(np.where(abs(y) == abs(x), abs(np.sign(y)), abs(y / x)))  # also 0 / 0
    return np.copysign(np.where(np.signbit(x), pi - angle, angle), y)


def binary_exponent(x: Array) -> Array:
    usual = np.where(np.isfinite(x) & (x != 0), abs(x), 0.5)
    nearest = np.rint(np.log2(usual)).astype(np.int32)
    return nearest + (np.ldexp(usual, -nearest) >= 1)


def rounded(x: Array, decimals: int) -> Array:
    if x.dtype.kind != "f" or abs(decimals) > 22:  # higher powers of ten are not exact
        return x if x.dtype.kind in "iu" and decimals >= 0 else NotImplemented
    scale = 10.0 ** abs(decimals)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def isclose(a: Array, b: Array, rtol: Array, atol: Array, equal_nan: bool) -> Array:
    b = b * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _bell(a: Array, scale: float) -> Array:
    """exp(-scale a²), where `a` is split so that the larger part has an exact square."""
    a = np.minimum(a, 40)
    high = np.rint(a * 2**16) / 2**16
    return np.exp(-scale * high * high) * np.exp(-scale * (a - high) * (a + high))


def _scaled_tail(a: Array) -> Array:
    series = _polynomial(-1 / (a * a), [prod(range(1, 2 * k, 2)) for k in range(7)])
    return np.where(a < 40, scaled_tail(a), series / sqrt(2 * pi) / a)


def erfc(x: Array) -> Array:
    tail = 2 * scaled_tail(np.minimum(abs(x) * sqrt(2), 40)) * _bell(abs(x), 1)
    return np.where(x == 0, 1, np.where(x < 0, 2 - tail, tail))


def erf(x: Array) -> Array:
    terms = [2 / sqrt(pi) / (factorial(k) * (2 * k + 1)) for k in range(16)]
    return np.where(abs(x) < 0.75, x * _polynomial(-x * x, terms), np.copysign(1 - erfc(abs(x)), x))


def log_ndtr(x: Array) -> Array:
    tail = _scaled_tail(abs(x))
    return np.where(x < 0, np.log(tail) - x / 2 * x, np.log1p(-tail * _bell(abs(x), 0.5)))


def inverse_mills_ratio(x: Array) -> Array:
    tail, bell = _scaled_tail(abs(x)), _bell(abs(x), 0.5)
    return np.where(x < 0, 1 / tail, bell / (1 - tail * bell)) / sqrt(2 * pi)


def digamma(x: Array) -> Array:
    """Less its value at its root, term by term, so that the terms have one sign near there."""
    y, (root, rest) = np.where(x < 0, 1 - x, x), DIGAMMA_ROOT
    gap, u, v = y - root - rest, 1 / (y + SHIFT), 1 / (root + SHIFT)
    steps = sum(gap / (y + k) / (root + k) for k in range(SHIFT)[::-1])
    series = [0, *[b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]]
    slope = [_polynomial(v * v, series[k:]) for k in range(1, len(series))]  # between u² and v²
    found = steps + np.log1p(gap * v) + gap * u * v * (0.5 + (u + v) * _polynomial(u * u, slope))
    reflected = np.where(x == np.rint(x), nan, found - pi / np.tan(pi * (x - np.rint(x))))
    return np.where(x < 0, reflected, np.where(x == inf, x, np.where(x == 0, -1 / x, found)))


def polygamma(n: Any, x: Array) -> Array:
    if type(n) is not int or n not in (0, 1):
        return NotImplemented
    return _on_floats(trigamma if n else digamma, np.float64)(x)


def trigamma(x: Array) -> Array:
    y = np.where(x < 0, 1 - x, x)
    u = 1 / (y + SHIFT)
    series = u + u * u * (0.5 + u * _polynomial(u * u, BERNOULLI))
    found = sum(((1 / (y + k)) ** 2 for k in range(SHIFT)[::-1]), series)
    return np.where(x < 0, (pi / np.sin(pi * (x - np.rint(x)))) ** 2 - found, found)


def logit(p: Array) -> Array:
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


def _times(function: np.ufunc) -> Callable[..., Array]:
    return lambda x, y: np.where((x == 0) & (y == y), 0, x * function(y))


def _on_floats(recipe: Callable[..., Array], least: type = np.float32) -> Callable[..., Array]:
    def converted(*args: Array, **params: Any) -> Array:
        dtype = np.promote_types(np.result_type(*args), least)
        return recipe(*[cast(x, dtype=dtype) for x in args], **params)

    return converted


_NUMPY: dict[Any, Callable[..., Array]] = {
    **{getattr(np, f.__name__): f for f in (exp2, logaddexp2, cbrt, cosh, sinh, arctan2)},
    np.arcsinh: arcsinh,
    np.arccosh: arccosh,
    np.arctanh: lambda x: np.copysign(np.log1p(2 * abs(x) / (1 - abs(x))) / 2, x),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arcsin: lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    np.heaviside: lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    np.spacing: lambda x: np.nextafter(x, np.where(x < 0, -inf, inf).astype(x.dtype)) - x,
}
_SCIPY: dict[Any, Callable[..., Array]] = {
    **{FUNCTIONS[f"scipy.special.{f.__name__}"]: f for f in (erf, erfc, log_ndtr, logit)},
    FUNCTIONS["scipy.special.xlogy"]: _times(np.log),
    FUNCTIONS["scipy.special.xlog1py"]: _times(np.log1p),
    special.digamma: digamma,
    special.inverse_mills_ratio: inverse_mills_ratio,
}
RECIPES: dict[Any, Callable[..., Any]] = {
    **{FUNCTIONS[function]: _on_floats(recipe) for function, recipe in _NUMPY.items()},
    **{op: _on_floats(recipe, np.float64) for op, recipe in _SCIPY.items()},  # as SciPy does
    elementary.binary_exponent: _on_floats(binary_exponent),
    elementary.rounded: rounded,
    special.polygamma: polygamma,
    logic.isclose: isclose,
}
