"""The ufuncs of `scipy.special`.

They are known by name, so SciPy is imported only by someone who already uses it.
"""

import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ..arrays import Array, implements
from ..core import Primitive, Rule
from .activations import sigmoid, softplus
from .arithmetic import floats
from .checks import unsupported
from .gaussian import normal_cdf
from .singularities import finite_or_nan


def _scipy(name: str) -> Callable[..., Array]:
    function = cache(lambda: getattr(import_module("scipy.special"), name))
    return lambda *args: function()(*args)


def special(name: str, *rules: Rule) -> Primitive:
    op = Primitive(_scipy(name), *rules, name=name, elementwise=True)
    return implements(f"scipy.special.{name}")(op)


def _no_derivative(what: str) -> Rule:
    def refuse(*_: Array) -> Array:
        raise unsupported(f"the derivative of scipy.special.{what}")

    return refuse


# Gamma and beta functions

polygamma: Primitive = Primitive(
    lambda n, x: _scipy("polygamma")(n, x).astype(np.result_type(x, 1.0))[()],
    _no_derivative("polygamma by its order"),
    lambda g, out, n, x: g * polygamma(n + 1, x),
    name="polygamma",
    elementwise=True,
)
digamma = special("psi", lambda g, out, x: g * polygamma(1, x))
gammaln = special("gammaln", lambda g, out, x: g * digamma(x))
special("loggamma", lambda g, out, x: g * digamma(x))
gamma = special("gamma", lambda g, out, x: g * out * digamma(x))
special("gammasgn")


def _rgamma_rule(g: Array, out: Array, x: Array) -> Array:
    """Left of 0, by the reflection formula, which also holds at the poles of gamma."""
    left = gamma(1 - x) * (np.cos(np.pi * x) - np.sin(np.pi * x) * digamma(1 - x) / np.pi)
    return g * np.where(x > 0, -out * digamma(x), left)


special("rgamma", _rgamma_rule)
betaln = special(
    "betaln",
    lambda g, out, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * (digamma(b) - digamma(a + b)),
)
special(
    "beta",
    lambda g, out, a, b: g * out * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * out * (digamma(b) - digamma(a + b)),
)
special(
    "binom",
    lambda g, out, n, k: g * out * (digamma(n + 1) - digamma(n - k + 1)),
    lambda g, out, n, k: g * out * (digamma(n - k + 1) - digamma(k + 1)),
)

# Bessel functions. The slope of each is a sum of its neighbours in order.


def _bessel(name: str, below: float, above: float, scaling: Any = None) -> Primitive:
    def rule(g: Array, out: Array, v: Array, x: Array) -> Array:
        slope = below * op(v - 1, x) + above * op(v + 1, x)
        return g * (slope + scaling(x) * out if scaling else slope)

    op = special(name, _no_derivative(f"{name} by its order"), rule)
    return op


jv, iv = _bessel("jv", 0.5, -0.5), _bessel("iv", 0.5, 0.5)
_bessel("yv", 0.5, -0.5)
_bessel("kv", -0.5, -0.5)
_bessel("kve", -0.5, -0.5, lambda x: 1)
ive = _bessel("ive", 0.5, 0.5, lambda x: -np.sign(floats(x)))
_bessel("yn", 0.5, -0.5)
_bessel("kn", -0.5, -0.5)
j0: Primitive = special("j0", lambda g, out, x: -g * j1(x))
j1: Primitive = special("j1", lambda g, out, x: g * (j0(x) - jv(2, x)) / 2)
y0: Primitive = special("y0", lambda g, out, x: -g * y1(x))
y1: Primitive = special("y1", lambda g, out, x: g * (y0(x) - out / x))
i0: Primitive = special("i0", lambda g, out, x: g * i1(x))
i1: Primitive = special("i1", lambda g, out, x: g * (i0(x) + iv(2, x)) / 2)
k0: Primitive = special("k0", lambda g, out, x: -g * k1(x))
k1: Primitive = special("k1", lambda g, out, x: -g * (k0(x) + out / x))
i0e: Primitive = special("i0e", lambda g, out, x: g * (i1e(x) - np.sign(x) * out))
i1e: Primitive = special("i1e", lambda g, out, x: g * ((i0e(x) + ive(2, x)) / 2 - np.sign(x) * out))
k0e: Primitive = special("k0e", lambda g, out, x: g * (out - k1e(x)))
k1e: Primitive = special("k1e", lambda g, out, x: g * (out - k0e(x) - out / x))

# Error functions

# The normal density over its distribution function, in a form that holds where both underflow.
inverse_mills_ratio = Primitive(
    lambda x: math.sqrt(2 / math.pi) / _scipy("erfcx")(-x * math.sqrt(0.5)),
    lambda g, out, x: -g * out * (x + out),
    name="inverse_mills_ratio",
    elementwise=True,
)
special("log_ndtr", lambda g, out, x: g * inverse_mills_ratio(x))
special("erf", lambda g, out, x: g * np.exp(-x * x) * (2 / math.sqrt(math.pi)))
special("erfc", lambda g, out, x: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)))
special("erfcx", lambda g, out, x: 2 * g * (x * out - 1 / math.sqrt(math.pi)))
special("wofz", lambda g, out, z: 2 * g * (1j / math.sqrt(math.pi) - z * out))
special("erfinv", lambda g, out, x: g * np.exp(out * out) * (math.sqrt(math.pi) / 2))
special("erfcinv", lambda g, out, x: g * np.exp(out * out) * (-math.sqrt(math.pi) / 2))
special("ndtri", lambda g, out, x: g * np.exp(out * out / 2) * math.sqrt(2 * math.pi))
implements("scipy.special.ndtr")(lambda x: normal_cdf(floats(x)))

# Logarithms

special("logit", lambda g, out, x: g / (x * (1 - x)))
special("exp1", lambda g, out, x: -g * np.exp(-x) / x)
special("expi", lambda g, out, x: g * np.exp(x) / x)
implements("scipy.special.expit")(sigmoid)
implements("scipy.special.log_expit")(lambda x: -softplus(-floats(x)))


def _ratio(x: Any, y: Any) -> Array:
    """x / y, but 0 where both are 0: there `xlogy` is flat in y."""
    return x / np.where(x == 0, y + (y == 0), finite_or_nan(y))


xlogy = special("xlogy", lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _ratio(x, y))
xlog1py = special(
    "xlog1py", lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _ratio(x, 1 + y)
)
special("entr", lambda g, out, x: -g * (np.log(x) + 1))
special(
    "rel_entr", lambda g, out, x, y: g * (np.log(x / y) + 1), lambda g, out, x, y: -g * _ratio(x, y)
)
