"""The normal distribution function, in plain arithmetic: NumPy has no erf, and this compiles."""

import math

import numpy as np

from ..arrays import Array
from ..core import Primitive

# The tail beyond a >= 0 is exp(-a²/2) P(t) / (a + 5), where t = (a - 5) / (a + 5). These are P's
# coefficients, highest first: Chebyshev fits good to 2e-8 for a <= 15 and to 2e-16 for a <= 40.
# fmt: off
_SINGLE = (
    0.000395064857, -0.00098882795, -0.00296099618, 0.0208890446, -0.0691132665,
    0.165003926, -0.313534526, 0.49530662, -0.665382459, 0.76919304,
)
_DOUBLE = (
    2.461635095435544e-09, -7.097886466814084e-09, -5.127080842138603e-08,
    4.463992962103083e-08, 4.148960141705415e-07, -3.4330461357669647e-07,
    -2.7565469735359654e-06, 3.986778182614757e-06, 1.6675800142329867e-05,
    -4.976553553767331e-05, -5.9374283800442434e-05, 0.0005448997923344338,
    -0.0007978696372851074, -0.0029933768822444896, 0.020795066823147742,
    -0.06911863869713777, 0.16502036616919472, -0.3135331566716434,
    0.495305615970001, -0.6653825028900531, 0.7691930497500629,
)
# fmt: on


def scaled_tail(a: Array) -> Array:
    """The tail beyond `a` over exp(-a²/2), for `a` from 0 to 40."""
    first, *others = _DOUBLE if a.dtype == np.float64 else _SINGLE
    scale = 1 / (a + 5)
    t = (a - 5) * scale
    polynomial = first
    for coefficient in others:
        polynomial *= t
        polynomial += coefficient
    return polynomial * scale


def _normal_cdf(x: Array) -> Array:
    a = np.minimum(abs(x), 40)  # the tail has underflowed by then
    tail = np.exp(-0.5 * a * a) * scaled_tail(a)
    return np.where(x < 0, tail, 1 - tail)


normal_cdf = Primitive(
    _normal_cdf,
    lambda g, out, x: g * np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
    name="normal_cdf",
    elementwise=True,
    inline=True,
)
