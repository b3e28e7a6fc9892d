"""The distributions of one number, each by the formulas of its standard form."""

import math

import numpy as np

from ...arrays import Array
from ...ops.distributions import beta_logpdf, gamma_logpdf, normal_logpdf, student_logpdf
from .. import special
from .base import Continuous, Discrete

LOG_2, LOG_PI = math.log(2), math.log(math.pi)


def _from_zero(*shapes: Array) -> tuple[float, float]:
    return 0, np.inf


def _zero_to_one(*shapes: Array) -> tuple[float, float]:
    return 0, 1


# On the whole line, and symmetric

norm = Continuous("norm", logpdf=normal_logpdf, cdf=special.ndtr, logcdf=special.log_ndtr)
t = Continuous("t", "df", logpdf=student_logpdf, cdf=lambda z, df: special.stdtr(df, z))
cauchy = Continuous(
    "cauchy",
    logpdf=lambda z: -2 * np.log(np.hypot(1, z)) - LOG_PI,
    cdf=lambda z: np.arctan2(1, -z) / math.pi,
)
laplace = Continuous(
    "laplace",
    logpdf=lambda z: -abs(z) - LOG_2,
    logcdf=lambda z: np.where(z < 0, z - LOG_2, np.log1p(-np.exp(-z) / 2)),
)
logistic = Continuous(
    "logistic",
    logpdf=lambda z: special.log_expit(z) + special.log_expit(-z),
    logcdf=special.log_expit,
)

# On a part of the line


def _halfnorm_logsf(z: Array) -> Array:
    near = np.log1p(-special.erf(np.minimum(z, 1) / math.sqrt(2)))  # where the other form cancels
    return np.where(z < 1, near, special.log_ndtr(-z) + LOG_2)


uniform = Continuous(
    "uniform", support=_zero_to_one, logpdf=lambda z: 0 * z, cdf=np.positive, sf=lambda z: 1 - z
)
beta = Continuous(
    "beta",
    "a b",
    support=_zero_to_one,
    logpdf=beta_logpdf,
    cdf=lambda z, a, b: special.betainc(a, b, z),
    sf=lambda z, a, b: special.betaincc(a, b, z),
)
halfnorm = Continuous(
    "halfnorm",
    support=_from_zero,
    logpdf=lambda z: normal_logpdf(z) + LOG_2,
    cdf=lambda z: special.erf(z / math.sqrt(2)),
    logsf=_halfnorm_logsf,
)
halfcauchy = Continuous(
    "halfcauchy",
    support=_from_zero,
    logpdf=lambda z: (LOG_2 - LOG_PI) - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: np.arctan(z) * (2 / math.pi),
    sf=lambda z: np.arctan2(1, z) * (2 / math.pi),
)
expon = Continuous(
    "expon", support=_from_zero, logpdf=np.negative, cdf=lambda z: -np.expm1(-z), logsf=np.negative
)
gamma = Continuous(
    "gamma",
    "a",
    support=_from_zero,
    logpdf=gamma_logpdf,
    cdf=lambda z, a: special.gammainc(a, z),
    sf=lambda z, a: special.gammaincc(a, z),
)
chi2 = Continuous(
    "chi2",
    "df",
    support=_from_zero,
    logpdf=lambda z, df: gamma_logpdf(z / 2, df / 2) - LOG_2,
    cdf=lambda z, df: special.gammainc(df / 2, z / 2),
    sf=lambda z, df: special.gammaincc(df / 2, z / 2),
)
invgamma = Continuous(
    "invgamma",
    "a",
    support=_from_zero,
    is_open=True,
    logpdf=lambda z, a: -(a + 1) * np.log(z) - 1 / z - special.gammaln(a),
    cdf=lambda z, a: special.gammaincc(a, 1 / z),
    sf=lambda z, a: special.gammainc(a, 1 / z),
)
lognorm = Continuous(
    "lognorm",
    "s",
    support=_from_zero,
    is_open=True,
    logpdf=lambda z, s: normal_logpdf(np.log(z) / s) - np.log(s * z),
    logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: special.log_ndtr(-np.log(z) / s),
)
weibull_min = Continuous(
    "weibull_min",
    "c",
    support=_from_zero,
    logpdf=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    cdf=lambda z, c: -np.expm1(-(z**c)),
    logsf=lambda z, c: -(z**c),
)

# Of counts


def _binom_logpmf(k: Array, n: Array, p: Array) -> Array:
    ways = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _nbinom_logpmf(k: Array, n: Array, p: Array) -> Array:
    ways = -np.log(n + k) - special.betaln(k + 1, n)
    return ways + n * np.log(p) + special.xlog1py(k, -p)


poisson = Discrete(
    "poisson",
    "mu",
    support=_from_zero,
    valid=lambda mu: [mu >= 0],
    logpdf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
    cdf=lambda k, mu: special.gammaincc(k + 1, mu),
    sf=lambda k, mu: special.gammainc(k + 1, mu),
)
bernoulli = Discrete(
    "bernoulli",
    "p",
    support=_zero_to_one,
    valid=lambda p: [p >= 0, p <= 1],
    logpdf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    cdf=lambda k, p: 1 - p + k,
    sf=lambda k, p: p - k,
)
binom = Discrete(
    "binom",
    "n p",
    support=lambda n, p: (0, n),
    valid=lambda n, p: [n >= 0, n == np.floor(n), p >= 0, p <= 1],
    logpdf=_binom_logpmf,
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
)
nbinom = Discrete(
    "nbinom",
    "n p",
    support=_from_zero,
    valid=lambda n, p: [n > 0, p > 0, p <= 1],
    logpdf=_nbinom_logpmf,
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
)
