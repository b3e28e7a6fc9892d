"""The slopes of distribution functions by their shapes, which have no closed form.

Each is the integral of the density's own slope up to x. Over all x that gives 0, so the shorter
tail will do, and nothing cancels. The sums are in NumPy calls, and so have derivatives in turn.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import FUNCTIONS, Array, as_array, asarray_like, in_dtype
from .activations import sigmoid, softplus
from .arithmetic import detached

# Double-exponential quadrature from 0 to infinity.
_STEP = 1 / 16
_GRID = np.arange(-3.5, 9, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _NODES * (1 + np.exp(-_GRID)) * _STEP


def _up_to(end: Array, integrand: Callable[[Array], Array], slope: Array, bend: Array) -> Array:
    """The integral from -inf to `end`, where the log-density has this slope and curvature."""
    slope, is_finite = detached(slope), np.isfinite(end)
    width = np.where(slope > 0, -1, 1) / (abs(slope) + np.sqrt(detached(bend)))
    nodes, weights = asarray_like(_NODES, end), asarray_like(_WEIGHTS, end)
    terms = -width * weights * integrand(end + width * nodes)
    return np.where(is_finite | np.isnan(end), terms, 0).sum(-1)


def _with_last_axis(*arrays: Any) -> list[Array]:
    return [in_dtype(as_array(x), np.dtype(float))[..., None] for x in arrays]


def _special(name: str, *args: Array) -> Array:
    return FUNCTIONS[f"scipy.special.{name}"](*args)


def gamma_slope(a: Array, x: Array) -> Array:
    """Of `gammainc` by a, as an integral over u = log(x)."""
    a, x = _with_last_axis(a, x)

    def integrand(u: Array) -> Array:
        density = np.exp(a * u - np.exp(np.minimum(u, 700)) - _special("gammaln", a))
        return density * (u - _special("psi", a))

    return _up_to(np.log(x), integrand, a - x, x)


def beta_slope(a: Array, b: Array, logit: Array) -> Array:
    """Of `betainc` by a, as an integral over u = logit(x)."""
    a, b, logit = _with_last_axis(a, b, logit)

    def integrand(u: Array) -> Array:
        log_x = -softplus(-u)
        density = np.exp(a * log_x - b * softplus(u) - _special("betaln", a, b))
        return density * (log_x - _special("psi", a) + _special("psi", a + b))

    x, rest = sigmoid(logit), sigmoid(-logit)
    return _up_to(logit, integrand, a * rest - b * x, (a + b) * x * rest)


def student_slope(df: Array, t: Array) -> Array:
    """Of `stdtr` by df, if u = arcsinh(t / sqrt(df)) stays as it is, as an integral over u."""
    df, t = _with_last_axis(df, t)

    def integrand(u: Array) -> Array:
        log_cosh = np.logaddexp(u, -u) - np.log(2)
        density = np.exp(-df * log_cosh - _special("betaln", df / 2, 0.5))
        return density * ((_special("psi", (df + 1) / 2) - _special("psi", df / 2)) / 2 - log_cosh)

    end = np.arcsinh(t / np.sqrt(df))
    return _up_to(end, integrand, -df * np.tanh(end), df / (1 + t * t / df))
