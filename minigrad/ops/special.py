"""The functions of `scipy.special` that likelihoods are made of.

They are known by name, so SciPy is imported only by someone who already uses it.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ..arrays import Array, implements
from ..core import Primitive, Rule
from .activations import sigmoid, softplus
from .arithmetic import floats
from .gaussian import normal_cdf
from .kinks import finite_or_nan


def _scipy(name: str) -> Callable[..., Array]:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _special(name: str, *rules: Rule) -> Primitive:
    op = Primitive(_scipy(name), *rules, name=name, elementwise=True)
    return implements(f"scipy.special.{name}")(op)


def _polygamma_forward(x: Array, order: int) -> Array:
    return _scipy("polygamma")(order, x).astype(np.result_type(x, 1.0))[()]


polygamma: Primitive = Primitive(
    _polygamma_forward,
    lambda g, out, x, order: g * polygamma(x, order=order + 1),
    name="polygamma",
    elementwise=True,
)
digamma = _special("psi", lambda g, out, x: g * polygamma(x, order=1))
_special("gammaln", lambda g, out, x: g * digamma(x))
_special("gamma", lambda g, out, x: g * out * digamma(x))
_special(
    "betaln",
    lambda g, out, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * (digamma(b) - digamma(a + b)),
)

# The normal density over its distribution function, in a form that holds where both underflow.
_mills = Primitive(
    lambda x: math.sqrt(2 / math.pi) / _scipy("erfcx")(-x * math.sqrt(0.5)),
    lambda g, out, x: -g * out * (x + out),
    name="inverse_mills_ratio",
    elementwise=True,
)
_special("log_ndtr", lambda g, out, x: g * _mills(x))
_special("erf", lambda g, out, x: g * np.exp(-x * x) * (2 / math.sqrt(math.pi)))
_special("erfc", lambda g, out, x: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)))
implements("scipy.special.ndtr")(lambda x: normal_cdf(floats(x)))

_special("logit", lambda g, out, x: g / (x * (1 - x)))
implements("scipy.special.expit")(sigmoid)
implements("scipy.special.log_expit")(lambda x: -softplus(-floats(x)))


def _ratio(x: Any, y: Any) -> Array:
    """x / y, but 0 where both are 0: there `xlogy` is flat in y."""
    return x / np.where(x == 0, y + (y == 0), finite_or_nan(y))


_special("xlogy", lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _ratio(x, y))
_special("xlog1py", lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _ratio(x, 1 + y))
