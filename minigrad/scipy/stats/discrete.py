"""Distributions of counts."""

# Each class's methods take its own shapes.
# mypy: disable-error-code=override

from typing import Any

import numpy as np

from ...arrays import Array
from .. import special
from .base import Discrete


class Poisson(Discrete):
    shapes = "mu"

    def _are_valid(self, mu: Array) -> list[Array]:
        return [mu >= 0]

    def _logpdf(self, k: Array, mu: Array) -> Array:
        return special.xlogy(k, mu) - special.gammaln(k + 1) - mu

    def _cdf(self, k: Array, mu: Array) -> Array:
        return special.gammaincc(k + 1, mu)

    def _sf(self, k: Array, mu: Array) -> Array:
        return special.gammainc(k + 1, mu)


class Bernoulli(Discrete):
    shapes = "p"

    def _support(self, p: Array) -> tuple[Any, Any]:
        return 0, 1

    def _are_valid(self, p: Array) -> list[Array]:
        return [p >= 0, p <= 1]

    def _logpdf(self, k: Array, p: Array) -> Array:
        return special.xlogy(k, p) + special.xlog1py(1 - k, -p)

    def _cdf(self, k: Array, p: Array) -> Array:
        return 1 - p + k

    def _sf(self, k: Array, p: Array) -> Array:
        return p - k


class Binom(Discrete):
    shapes = "n, p"

    def _support(self, n: Array, p: Array) -> tuple[Any, Any]:
        return 0, n

    def _are_valid(self, n: Array, p: Array) -> list[Array]:
        return [n >= 0, n == np.floor(n), p >= 0, p <= 1]

    def _logpdf(self, k: Array, n: Array, p: Array) -> Array:
        ways = -np.log1p(n) - special.betaln(k + 1, n - k + 1)
        return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)

    def _cdf(self, k: Array, n: Array, p: Array) -> Array:
        return special.betaincc(k + 1, n - k, p)

    def _sf(self, k: Array, n: Array, p: Array) -> Array:
        return special.betainc(k + 1, n - k, p)


class NBinom(Discrete):
    shapes = "n, p"

    def _are_valid(self, n: Array, p: Array) -> list[Array]:
        return [n > 0, p > 0, p <= 1]

    def _logpdf(self, k: Array, n: Array, p: Array) -> Array:
        ways = -np.log(n + k) - special.betaln(k + 1, n)
        return ways + n * np.log(p) + special.xlog1py(k, -p)

    def _cdf(self, k: Array, n: Array, p: Array) -> Array:
        return special.betainc(n, k + 1, p)

    def _sf(self, k: Array, n: Array, p: Array) -> Array:
        return special.betaincc(n, k + 1, p)


poisson, bernoulli, binom, nbinom = Poisson(), Bernoulli(), Binom(), NBinom()
