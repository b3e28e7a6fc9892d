"""Distributions on the line, each in its standard form."""

# Each class's methods take its own shapes.
# mypy: disable-error-code=override

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...ops.distributions import beta_logpdf, gamma_logpdf, student_logpdf
from .. import special
from .base import Continuous

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Symmetric(Continuous):
    def _sf(self, z: Array, *shapes: Array) -> Array:
        return self._cdf(-z, *shapes)

    def _logsf(self, z: Array, *shapes: Array) -> Array:
        return self._logcdf(-z, *shapes)


class Positive(Continuous):
    def _support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0, np.inf


class Norm(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return -0.5 * np.square(z) - _LOG_ROOT_TAU

    def _cdf(self, z: Array) -> Array:
        return special.ndtr(z)

    def _logcdf(self, z: Array) -> Array:
        return special.log_ndtr(z)


class T(Symmetric):
    shapes = "df"

    def _logpdf(self, z: Array, df: Array) -> Array:
        return student_logpdf(z, np.minimum(df, 1e100))  # which is as good as infinite

    def _cdf(self, z: Array, df: Array) -> Array:
        return special.stdtr(df, z)


class Cauchy(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return -2 * np.log(np.hypot(1, z)) - math.log(math.pi)

    def _cdf(self, z: Array) -> Array:
        return np.arctan2(1, -z) / math.pi


class HalfNorm(Positive):
    def _logpdf(self, z: Array) -> Array:
        return math.log(2) - _LOG_ROOT_TAU - 0.5 * np.square(z)

    def _cdf(self, z: Array) -> Array:
        return special.erf(z / math.sqrt(2))

    def _logsf(self, z: Array) -> Array:
        return special.log_ndtr(-z) + math.log(2)


class HalfCauchy(Positive):
    def _logpdf(self, z: Array) -> Array:
        return math.log(2 / math.pi) - 2 * np.log(np.hypot(1, z))

    def _cdf(self, z: Array) -> Array:
        return np.arctan(z) * (2 / math.pi)

    def _sf(self, z: Array) -> Array:
        return np.arctan2(1, z) * (2 / math.pi)


class Laplace(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return -abs(z) - math.log(2)

    def _logcdf(self, z: Array) -> Array:
        return np.where(z < 0, z - math.log(2), np.log1p(-np.exp(-z) / 2))


class Logistic(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return special.log_expit(z) + special.log_expit(-z)

    def _logcdf(self, z: Array) -> Array:
        return special.log_expit(z)


class Uniform(Continuous):
    def _support(self) -> tuple[Any, Any]:
        return 0, 1

    def _logpdf(self, z: Array) -> Array:
        return 0 * z

    def _cdf(self, z: Array) -> Array:
        return z

    def _sf(self, z: Array) -> Array:
        return 1 - z


class Beta(Continuous):
    shapes = "a, b"

    def _support(self, a: Array, b: Array) -> tuple[Any, Any]:
        return 0, 1

    def _logpdf(self, z: Array, a: Array, b: Array) -> Array:
        return beta_logpdf(z, a, b)

    def _cdf(self, z: Array, a: Array, b: Array) -> Array:
        return special.betainc(a, b, z)

    def _sf(self, z: Array, a: Array, b: Array) -> Array:
        return special.betaincc(a, b, z)


class Expon(Positive):
    def _logpdf(self, z: Array) -> Array:
        return -z

    def _cdf(self, z: Array) -> Array:
        return -np.expm1(-z)

    def _logsf(self, z: Array) -> Array:
        return -z


class Gamma(Positive):
    shapes = "a"

    def _logpdf(self, z: Array, a: Array) -> Array:
        return gamma_logpdf(z, a)

    def _cdf(self, z: Array, a: Array) -> Array:
        return special.gammainc(a, z)

    def _sf(self, z: Array, a: Array) -> Array:
        return special.gammaincc(a, z)


class Chi2(Positive):
    shapes = "df"

    def _logpdf(self, z: Array, df: Array) -> Array:
        return gamma_logpdf(z / 2, df / 2) - math.log(2)

    def _cdf(self, z: Array, df: Array) -> Array:
        return special.gammainc(df / 2, z / 2)

    def _sf(self, z: Array, df: Array) -> Array:
        return special.gammaincc(df / 2, z / 2)


class InvGamma(Positive):
    shapes = "a"
    is_open = True

    def _logpdf(self, z: Array, a: Array) -> Array:
        return -(a + 1) * np.log(z) - 1 / z - special.gammaln(a)

    def _cdf(self, z: Array, a: Array) -> Array:
        return special.gammaincc(a, 1 / z)

    def _sf(self, z: Array, a: Array) -> Array:
        return special.gammainc(a, 1 / z)


class LogNorm(Positive):
    shapes = "s"
    is_open = True

    def _logpdf(self, z: Array, s: Array) -> Array:
        return -0.5 * np.square(np.log(z) / s) - np.log(s * z) - _LOG_ROOT_TAU

    def _logcdf(self, z: Array, s: Array) -> Array:
        return special.log_ndtr(np.log(z) / s)

    def _logsf(self, z: Array, s: Array) -> Array:
        return special.log_ndtr(-np.log(z) / s)


class Weibull_Min(Positive):
    shapes = "c"

    def _logpdf(self, z: Array, c: Array) -> Array:
        return np.log(c) + special.xlogy(c - 1, z) - z**c

    def _cdf(self, z: Array, c: Array) -> Array:
        return -np.expm1(-(z**c))

    def _logsf(self, z: Array, c: Array) -> Array:
        return -(z**c)


norm, t, cauchy, laplace, logistic = Norm(), T(), Cauchy(), Laplace(), Logistic()
uniform, beta, expon, gamma, chi2 = Uniform(), Beta(), Expon(), Gamma(), Chi2()
invgamma, lognorm, weibull_min = InvGamma(), LogNorm(), Weibull_Min()
halfnorm, halfcauchy = HalfNorm(), HalfCauchy()
