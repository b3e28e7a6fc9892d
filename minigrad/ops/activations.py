"""The activation functions that NumPy lacks. Each stays exact far from zero."""

from typing import Any

import numpy as np

from ..arrays import Array, implements, is_complex
from ..arrays.precision import long_sum
from ..core import Primitive
from ..habits import hinting
from .arithmetic import ONLY_REAL, floats, minimum
from .batching import axis_rule
from .gaussian import normal_cdf
from .reductions import Axes, axes_of, kept
from .singularities import zeroed
from .temporaries import is_large


def _logistic(x: Array) -> Array:
    odds = np.exp(minimum.forward(x, 40 if x.dtype.itemsize > 2 else 10))  # by then it rounds to 1
    return odds / (1 + odds)


# On a lone number, Python's `if` is twenty times as quick as NumPy's functions.
_ZERO = np.float64(0)


def _rectify(x: Array) -> Array:
    if type(x) is np.float64:
        return _ZERO if x < 0 else x
    if is_complex(x):
        raise TypeError(ONLY_REAL)
    if is_large(x):  # NumPy's maximum of an array and a number is four times as slow
        return x.clip(0, np.inf)
    return np.maximum(x, 0)


def _relu_rule(g: Array, out: Array, x: Array) -> Array:
    return (_ZERO if out <= 0 else g) if type(out) is type(g) is np.float64 else zeroed(g, out <= 0)


_relu = Primitive(_rectify, _relu_rule, name="relu", elementwise=True, selects=True, inline=True)
implements("relu")(_relu)
_sigmoid: Primitive = Primitive(
    _logistic,
    lambda g, out, x: g * out * _sigmoid(-x),  # 1 - out would round to zero for large x
    name="sigmoid",
    elementwise=True,
    inline=True,
)
_softplus = Primitive(
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    lambda g, out, x: g * _sigmoid(x),
    name="softplus",
    elementwise=True,
    inline=True,
)


def relu(x: Any) -> Array:
    """max(x, 0), element by element. Its slope at 0 is 0."""
    return _relu(x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Array:
    """x where it is positive and `negative_slope * x` elsewhere, element by element."""
    x = floats(x)
    return np.where(x > 0, x, negative_slope * x)


@implements("sigmoid")
def sigmoid(x: Any) -> Array:
    """1 / (1 + exp(-x)), element by element."""
    return _sigmoid(floats(x))


def softplus(x: Any) -> Array:
    """log(1 + exp(x)), element by element."""
    return _softplus(floats(x))


def gelu(x: Any) -> Array:
    """x times the normal distribution function of x, element by element: the exact form."""
    x = floats(x)
    return x * normal_cdf(x)


def silu(x: Any) -> Array:
    """x * sigmoid(x), element by element. It is also called swish."""
    x = floats(x)
    return x * _sigmoid(x)


def _largest(x: Array, axis: Axes) -> Array:
    if is_large(x) and axis == (x.ndim - 1,) and x.flags.c_contiguous:
        # On short rows, argmax is three times as quick as max.
        places = x.argmax(-1, keepdims=True)
        return x.take(places + np.arange(0, x.size, x.shape[-1]).reshape(places.shape))
    return x.max(axis=axis, keepdims=True) if x.size else x.sum(axis, keepdims=True) - np.inf


def _shifted(x: Array, axis: Axes) -> tuple[Array, Array, Array, Array]:
    """The largest; x less that, whose exp cannot overflow; the exp; its sum, 1 in a masked row."""
    top = _largest(x, axis)
    x = x - np.where(top == -np.inf, 0, top)
    powers = np.exp(x)
    return top, x, powers, np.maximum(long_sum(powers, axis, keepdims=True), 1)


def _softmax_forward(x: Array, axis: Axes) -> Array:
    *_, powers, total = _shifted(x, axis)
    powers /= total
    return powers


def _log_softmax_forward(x: Array, axis: Axes) -> Array:
    _, x, _, total = _shifted(x, axis)
    x -= np.log(total)
    return x


def _logsumexp_forward(x: Array, axis: Axes, keepdims: bool) -> Array:
    with np.errstate(invalid="ignore"):
        top, *_, total = _shifted(x, axis)
    out = np.where(top == np.inf, top, top + np.log(total))
    return out if keepdims else out.squeeze(axis)[()]


_softmax = Primitive(
    _softmax_forward,
    lambda g, out, x, axis: out * (g - long_sum(g * out, axis, keepdims=True)),
    name="softmax",
    inline=True,
    batching_rule=axis_rule,
)
_log_softmax = Primitive(
    _log_softmax_forward,
    lambda g, out, x, axis: g - np.exp(out) * long_sum(g, axis, keepdims=True),
    name="log_softmax",
    inline=True,
    batching_rule=axis_rule,
)
_logsumexp = Primitive(
    _logsumexp_forward,
    lambda g, out, x, axis, keepdims: kept(g, x, axis) * _softmax(x, axis=axis),
    name="logsumexp",
    inline=True,
    batching_rule=axis_rule,
)


@hinting
def softmax(x: Any, axis: Any = -1) -> Array:
    """exp(x), scaled to sum to 1 along `axis`, in x's shape. A row of all -inf gives zeros."""
    x = floats(x)
    return _softmax(x, axis=axes_of(x, axis))


@hinting
def log_softmax(x: Any, axis: Any = -1) -> Array:
    """The logarithm of `softmax(x, axis)`, in x's shape, without its underflow."""
    x = floats(x)
    return _log_softmax(x, axis=axes_of(x, axis))


@hinting
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over `axis`, or over everything, without overflow. Shaped like a sum."""
    x = floats(x)
    return _logsumexp(x, axis=axes_of(x, axis), keepdims=keepdims)
