"""The remaining ufuncs: other bases, angles, hyperbolic functions and the parts of a float."""

import math
from functools import cache
from typing import Any

import numpy as np

from ..arrays import Array, implements, is_complex
from ..core import Primitive, unchanged
from .activations import sigmoid
from .arithmetic import doubles, floats, inexact
from .checks import replaced
from .singularities import finite_or_nan, kinked, nonzero_or_inf
from .ufuncs import Revised, ufunc

LN2, LN10, DEGREE = math.log(2), math.log(10), math.pi / 180

ufunc(np.exp2, lambda g, out, x: g * out * LN2)
ufunc(np.log2, lambda g, out, x: g / finite_or_nan(x * LN2))
ufunc(np.log10, lambda g, out, x: g / (finite_or_nan(x) * LN10))
ufunc(np.cbrt, lambda g, out, x: g / finite_or_nan(3 * out * out))
reciprocal = ufunc(np.reciprocal, lambda g, out, x: -g * out * out, kind=Revised)
implements(np.float_power)(lambda a, b: doubles(a) ** doubles(b))
implements(np.fabs)(lambda x: abs(floats(x)))
implements(np.fix)(lambda x: np.trunc(x))


def _weighted(g: Array, out: Array, lead: Array) -> Array:
    return replaced(g * sigmoid(lead), out == -np.inf, 0)  # as in logsumexp


ufunc(
    np.logaddexp,
    lambda g, out, a, b: _weighted(g, out, a - b),
    lambda g, out, a, b: _weighted(g, out, b - a),
)
ufunc(
    np.logaddexp2,
    lambda g, out, a, b: _weighted(g, out, (a - b) * LN2),
    lambda g, out, a, b: _weighted(g, out, (b - a) * LN2),
)


def _radius(a: Array, b: Array) -> Array:
    """`np.hypot`, which is many times as slow as a root, where no square overflows or vanishes."""
    is_long = type(a) is np.ndarray and a.size > 256 and a.dtype.char in "fd"
    if is_long and np.size(b) and getattr(b, "dtype", a.dtype) == a.dtype:
        with np.errstate(all="ignore"):
            squares = a * a + b * b
        if type(squares) is np.ndarray and squares.min() > 1e-30 and squares.max() < 1e30:
            return np.sqrt(squares)
    return np.hypot(a, b)


# Differences of squares are factored, which keeps their digits near ±1.
ufunc(np.tan, lambda g, out, x: g * (1 + out * out))
ufunc(np.arcsin, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arctan, lambda g, out, x: g / (1 + x * finite_or_nan(x)))
ufunc(np.sinh, lambda g, out, x: g * np.cosh(x))
ufunc(np.cosh, lambda g, out, x: g * np.sinh(x))
ufunc(
    np.arcsinh,
    lambda g, out, x: g / (np.cosh(out) if is_complex(x) else _radius(finite_or_nan(x), 1)),
)
ufunc(np.arccosh, lambda g, out, x: g / finite_or_nan(np.sqrt(x - 1) * np.sqrt(x + 1)))
ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
implements(np.deg2rad, np.radians)(lambda x: floats(x) * DEGREE)
implements(np.rad2deg, np.degrees)(lambda x: floats(x) * (1 / DEGREE))


def _angle_rule(g: Array, mine: Array, other: Array) -> Array:
    radius = _radius(mine, other)
    divisor = nonzero_or_inf(radius)
    return kinked(g * (other / divisor / divisor), g, mine, radius)


ufunc(
    np.arctan2,
    lambda g, out, y, x: _angle_rule(g, y, x),
    lambda g, out, y, x: _angle_rule(-g, x, y),
)
hypot = ufunc(
    np.hypot,
    lambda g, out, a, b: kinked(g * (a / nonzero_or_inf(out)), g, a, out),
    lambda g, out, a, b: kinked(g * (b / nonzero_or_inf(out)), g, b, out),
    forward=_radius,
)

for step_function in (np.ceil, np.trunc, np.rint, np.signbit):
    ufunc(step_function)
spacing = ufunc(np.spacing)
ufunc(np.nextafter, unchanged, None)
ufunc(np.copysign, lambda g, out, a, b: kinked(g * np.sign(a) * np.sign(out), g, a, a), None)
ufunc(np.heaviside, None, lambda g, out, x, at_zero: np.where(np.equal(x, 0), g, 0))
ufunc(np.fmod, unchanged, lambda g, out, a, b: -g * np.rint((a - out) / b))
ufunc(np.ldexp, lambda g, out, x, exponent: np.ldexp(g, exponent), None)
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))

binary_exponent = Primitive(lambda x: np.frexp(x)[1], name="frexp", elementwise=True)
rounded = Primitive(np.round, elementwise=True)


@implements(np.modf)
def _modf(x: Array) -> tuple[Array, Array]:
    x = floats(x)
    return np.fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements(np.frexp)
def _frexp(x: Array) -> tuple[Array, Array]:
    exponent = binary_exponent(x)
    return np.ldexp(x, -exponent), exponent


@implements(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    return rounded(a, decimals=decimals)


def _ignoring_nan(choose: np.ufunc, a: Any, b: Any) -> Array:
    return replaced(replaced(choose(a, b), np.isnan(b), a), np.isnan(a), b)


implements(np.fmax)(lambda a, b: _ignoring_nan(np.maximum, a, b))
implements(np.fmin)(lambda a, b: _ignoring_nan(np.minimum, a, b))


def _sinc(x: Array) -> Array:
    y = np.where(x == 0, 1e-20, math.pi * x)
    return np.sin(y) / y


@cache
def _sinc_coefficients(order: int) -> list[float]:
    powers = range(order % 2, 12, 2)[::-1]
    return [(-1) ** ((p + order) // 2) / (math.factorial(p) * (p + order + 1)) for p in powers]


def _sinc_series(y: Array, order: int) -> Array:
    (series, *others), square = _sinc_coefficients(order), y * y
    for coefficient in others:
        series = series * square + coefficient
    return series * y if order % 2 else series


@np.errstate(all="ignore")
def _sinc_derivative(x: Array, previous: Array, order: int) -> Array:
    """Of sin(y) / y by y = pi x, from the previous order's. Near 0 that cancels: use a series."""
    y = math.pi * x
    wave, near = np.cos(y) if order % 2 else np.sin(y), abs(y) < 0.25
    found = (
        (wave if order % 4 < 2 else -wave) - (previous if order == 1 else order * previous)
    ) / y
    if type(found) is not np.ndarray:
        return np.where(near, _sinc_series(y, order), found)
    if np.count_nonzero(near):
        found[near] = _sinc_series(y[near], order)
    return found


def _sinc_rule(g: Array, out: Array, x: Array, *previous: Array, order: int = 0) -> Array:
    return g * math.pi * sinc_derivative(x, out, order=order + 1)


sinc = Primitive(_sinc, _sinc_rule, name="sinc", elementwise=True, inline=True)
sinc_derivative = Primitive(
    _sinc_derivative, _sinc_rule, None, name="sinc_derivative", elementwise=True, inline=True
)
implements(np.sinc)(lambda x: sinc(inexact(x)))
