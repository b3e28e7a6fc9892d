"""The incomplete gamma and beta functions of `scipy.special`, and Student's distribution function.

Their slopes by x are densities. Those by their shapes have no closed form: each is the integral of
the density's own slope up to x. Over all x that gives 0, so the shorter tail will do, and nothing
cancels. The sums are in NumPy calls, and so have derivatives in turn.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, in_dtype
from ..core import Primitive, Rule
from .activations import sigmoid, softplus
from .arithmetic import detached
from .singularities import finite_or_nan
from .special import betaln, digamma, gammaln, special, xlog1py, xlogy

_INFINITE = 1e100  # as degrees of freedom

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


def _gamma_slope(a: Array, x: Array) -> Array:
    """Of `gammainc` by a, as an integral over u = log(x)."""
    a, x = _with_last_axis(a, x)

    def integrand(u: Array) -> Array:
        density = np.exp(a * u - np.exp(np.minimum(u, 700)) - gammaln(a))
        return density * (u - digamma(a))

    return _up_to(np.log(x), integrand, a - x, x)


def _beta_slope(a: Array, b: Array, logit: Array) -> Array:
    """Of `betainc` by a, as an integral over u = logit(x)."""
    a, b, logit = _with_last_axis(a, b, logit)

    def integrand(u: Array) -> Array:
        log_x = -softplus(-u)
        density = np.exp(a * log_x - b * softplus(u) - betaln(a, b))
        return density * (log_x - digamma(a) + digamma(a + b))

    x, rest = sigmoid(logit), sigmoid(-logit)
    return _up_to(logit, integrand, a * rest - b * x, (a + b) * x * rest)


def _student_slope(df: Array, t: Array) -> Array:
    """Of `stdtr` by df, if u = arcsinh(t / sqrt(df)) stays as it is, as an integral over u."""
    df, t = _with_last_axis(df, t)

    def integrand(u: Array) -> Array:
        log_cosh = np.logaddexp(u, -u) - np.log(2)
        density = np.exp(-df * log_cosh - betaln(df / 2, 0.5))
        return density * ((digamma((df + 1) / 2) - digamma(df / 2)) / 2 - log_cosh)

    end = np.arcsinh(t / np.sqrt(df))
    return _up_to(end, integrand, -df * np.tanh(end), df / (1 + t * t / df))


def _negated(rule: Rule) -> Rule:
    return lambda g, *saved: rule(-g, *saved)


def gamma_logpdf(x: Array, a: Array) -> Array:
    return xlogy(a - 1, x) - x - gammaln(a)


def beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


def _student_logpdf(t: Array, df: Array) -> Array:
    df = np.minimum(df, _INFINITE)
    return -(df + 1) / 2 * np.log1p(t * t / df) - (np.log(df) / 2 + betaln(df / 2, 0.5))


def _student_df_rule(g: Array, out: Array, t: Array, df: Array) -> Array:
    df = np.minimum(df, _INFINITE)
    ratio, constant = t * t / df, digamma((df + 1) / 2) - digamma(df / 2) - 1 / df
    return g / 2 * ((1 + 1 / df) * ratio / (1 + ratio) - np.log1p(ratio) + constant)


def _student_rule(g: Array, out: Array, t: Array, df: Array) -> Array:
    df = np.minimum(df, _INFINITE)
    return g * -(df + 1) * t / finite_or_nan(df + t * t)


# The commonest densities. As several steps each, a small likelihood would take twice as long.
_density = partial(Primitive, elementwise=True, inline=True)
normal_logpdf = _density(
    lambda z: -0.5 * (z * z) - math.log(math.tau) / 2, lambda g, out, z: -g * z, name="norm.logpdf"
)
student_logpdf = _density(_student_logpdf, _student_rule, _student_df_rule, name="t.logpdf")


def _stdtr_rule(g: Array, out: Array, df: Array, t: Array) -> Array:
    stretch = np.where(np.isinf(t), 0, t * np.exp(student_logpdf(t, df))) / (2 * df)
    return g * (_student_slope(df, t) - stretch)


_GAMMAINC = (
    lambda g, out, a, x: g * _gamma_slope(a, x),
    lambda g, out, a, x: g * np.where(x == np.inf, 0, np.exp(gamma_logpdf(x, a))),
)
_BETAINC = (
    lambda g, out, a, b, x: g * _beta_slope(a, b, np.log(x) - np.log1p(-x)),
    lambda g, out, a, b, x: -g * _beta_slope(b, a, np.log1p(-x) - np.log(x)),
    lambda g, out, a, b, x: g * np.exp(beta_logpdf(x, a, b)),
)
special("gammainc", *_GAMMAINC)
special("gammaincc", *map(_negated, _GAMMAINC))
special("betainc", *_BETAINC)
special("betaincc", *map(_negated, _BETAINC))
special("stdtr", _stdtr_rule, lambda g, out, df, t: g * np.exp(student_logpdf(t, df)))
