"""What distributions share: arguments, the support, the two tails, and freezing."""

import functools
import operator
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from scipy import stats

from ...arrays import Array
from ...ops.singularities import undefined_slope
from ..borrowing import bare, in_float64, is_plain


class Distribution:
    """Stands for SciPy's distribution of the same name, and leaves to it the methods it lacks."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        """The distribution with these parameters."""
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return _scipys(type(self).__name__.lower(), name)


@functools.cache  # so that `jit` finds the same method each time
def _scipys(distribution: str, name: str) -> Any:
    return getattr(getattr(stats, distribution), name)


def _with_parameters(name: str) -> Callable[..., Array]:
    return lambda self, *x: getattr(self.dist, name)(*x, *self.args, **self.kwds)


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds
        self.seeded = {"seed": kwds.pop("seed")} if "seed" in kwds else {}

    pdf, logpdf, pmf, logpmf = map(_with_parameters, ("pdf", "logpdf", "pmf", "logpmf"))
    cdf, logcdf, sf, logsf = map(_with_parameters, ("cdf", "logcdf", "sf", "logsf"))
    entropy = _with_parameters("entropy")

    @functools.cached_property
    def scipys(self) -> Any:
        return self.dist.__getattr__("__call__")(*self.args, **self.kwds, **self.seeded)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "scipys":  # as when `pickle` fills an empty object
            raise AttributeError(name)
        return getattr(self.scipys, name)


def where(condition: Any, special: Any, usual: Array) -> Array:
    """`np.where`, which adds no step if the condition is known to hold nowhere."""
    if is_plain(condition) and not condition.any() and condition.shape in ((), usual.shape):
        return usual
    return np.where(condition, special, usual)[()]


class Univariate(Distribution):
    """A subclass describes the standard form, of z = (x - loc) / scale, within its support.

    It gives `_logpdf`, and either `_cdf` and `_sf` or their logarithms, and may give both.
    """

    shapes = ""
    defaults: tuple[tuple[str, float], ...] = (("loc", 0.0), ("scale", 1.0))
    _logpdf: Callable[..., Array]

    def __init__(self) -> None:
        kind = Parameter.POSITIONAL_OR_KEYWORD
        shapes = [Parameter(name, kind) for name in self.shapes.replace(",", "").split()]
        others = [Parameter(name, kind, default=x) for name, x in self.defaults]
        type(self)._bind = Signature(shapes + others).bind  # type: ignore[attr-defined]

    def _support(self, *shapes: Array) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def _are_valid(self, *shapes: Array) -> list[Array]:
        return [shape > 0 for shape in shapes]

    def _cdf(self, z: Array, *shapes: Array) -> Array:
        return np.exp(self._logcdf(z, *shapes))

    def _sf(self, z: Array, *shapes: Array) -> Array:
        return np.exp(self._logsf(z, *shapes))

    def _logcdf(self, z: Array, *shapes: Array) -> Array:
        return _log_of_tail(self._cdf(z, *shapes), self._sf(z, *shapes))

    def _logsf(self, z: Array, *shapes: Array) -> Array:
        return _log_of_tail(self._sf(z, *shapes), self._cdf(z, *shapes))

    def _standardized(self, x: Any, args: Any, kwargs: Any) -> tuple[Array, Any, Array, Array]:
        """z, the shapes, the scale, and where any of them is invalid."""
        given = {key: in_float64(p) for key, p in self._bind(*args, **kwargs).arguments.items()}
        z = in_float64(x) - given.pop("loc") if "loc" in given else in_float64(x)
        z = z / given["scale"] if "scale" in given else z
        scale, shapes = given.pop("scale", np.float64(1)), list(given.values())
        valid = (bare(scale) > 0) & ~np.isnan(bare(z))
        valid = functools.reduce(operator.and_, self._are_valid(*map(bare, shapes)), valid)
        return z, shapes, scale, ~valid

    @np.errstate(all="ignore")
    def _tail(self, inside: Any, left: float, right: float, x: Any, args: Any, kwargs: Any) -> Any:
        z, shapes, _, invalid = self._standardized(x, args, kwargs)
        z, is_left, is_right = self._placed(z, *self._support(*shapes))
        out = where(is_left, left, where(is_right, right, inside(z, *shapes)))
        return where(invalid, np.nan, out)

    def _placed(self, z: Array, low: Any, high: Any) -> tuple[Array, Array, Array]:
        """z, and where none and all of the mass lies at or below it."""
        return z, bare(z) <= low, bare(z) >= high

    def cdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of `x` or less."""
        return self._tail(self._cdf, 0.0, 1.0, x, args, kwargs)

    def sf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of more than `x`."""
        return self._tail(self._sf, 1.0, 0.0, x, args, kwargs)

    def logcdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of `cdf`."""
        return self._tail(self._logcdf, -np.inf, 0.0, x, args, kwargs)

    def logsf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of `sf`."""
        return self._tail(self._logsf, 0.0, -np.inf, x, args, kwargs)


def _log_of_tail(tail: Array, other: Array) -> Array:
    return np.where(tail < 0.5, np.log(tail), np.log1p(-other))


class Continuous(Univariate):
    is_open = False  # whether the density is 0 at the lower end of the support, by definition

    @np.errstate(all="ignore")
    def logpdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the density."""
        z, shapes, scale, invalid = self._standardized(x, args, kwargs)
        low, high = self._support(*shapes)
        outside = np.isinf(at := bare(z))
        if low > -np.inf:
            outside = outside | (at <= low if self.is_open else at < low) | (at > high)
        out = where(outside, -np.inf, self._logpdf(z, *shapes) - np.log(scale))
        return where(invalid, np.nan, out)

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, *args, **kwargs))


class Discrete(Univariate):
    """Of counts. `_logpdf` is the logarithm of the probability of one."""

    defaults = (("loc", 0.0),)

    def _support(self, *shapes: Array) -> tuple[Any, Any]:
        return 0, np.inf

    def _placed(self, z: Array, low: Any, high: Any) -> tuple[Array, Array, Array]:
        return np.floor(z), z < low, z >= high

    @np.errstate(all="ignore")
    def _logpmf(self, k: Any, args: Any, kwargs: Any) -> tuple[Array, Array, Array]:
        z, shapes, _, invalid = self._standardized(k, args, kwargs)
        (low, high), k = self._support(*shapes), np.floor(z)
        outside = (k != z) | (k < low) | (k > high) | np.isinf(k)
        out = where(outside, -np.inf, self._logpdf(k, *shapes))
        return where(invalid, np.nan, out), outside, shapes[-1]

    def logpmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the probability of `k`."""
        return self._logpmf(k, args, kwargs)[0]

    def pmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of `k`."""
        logarithm, outside, rate = self._logpmf(k, args, kwargs)
        # Where a rate of 0 or 1 makes a count impossible, the logarithm has lost the slope.
        return undefined_slope(np.exp(logarithm), rate, (logarithm == -np.inf) & ~outside)
