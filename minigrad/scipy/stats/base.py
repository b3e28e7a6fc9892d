"""What distributions share: arguments, the support, the two tails, and freezing."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from ...arrays import Array
from ...core import Primitive
from ...ops.checks import bare, replaced
from ...ops.singularities import undefined_slope
from ...transforms.tape import pull_back
from ..borrowing import in_float64

Formula = Callable[..., Array]  # of z and the shapes


class Distribution:
    """Stands for SciPy's distribution of the same name, and leaves to it the methods it lacks."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        """The distribution with these parameters."""
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return _scipys(self.name, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{__package__}:{self.name}",)


@functools.cache  # so that `jit` finds the same method each time
def _scipys(distribution: str, name: str) -> Any:
    return getattr(getattr(stats, distribution), name)


def _with_parameters(name: str) -> Callable[..., Array]:
    def method(self: "Frozen", *point: Any, **named: Any) -> Array:
        point += tuple([named.pop(key) for key in ("x", "k", "q") if key in named])
        return getattr(self.dist, name)(*point, *self.args, **self.kwds, **named)

    return method


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds
        self.seeded = {"seed": kwds.pop("seed")} if "seed" in kwds else {}

    pdf, logpdf, pmf, logpmf = map(_with_parameters, ("pdf", "logpdf", "pmf", "logpmf"))
    cdf, logcdf, sf, logsf = map(_with_parameters, ("cdf", "logcdf", "sf", "logsf"))
    ppf, isf, entropy = map(_with_parameters, ("ppf", "isf", "entropy"))

    @functools.cached_property
    def scipys(self) -> Any:
        return self.dist.__getattr__("__call__")(*self.args, **self.kwds, **self.seeded)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "scipys":  # as when `pickle` fills an empty object
            raise AttributeError(name)
        return getattr(self.scipys, name)


def _result(out: Array, invalid: Array) -> Array:
    out = replaced(out, invalid, np.nan)
    return out[()] if type(out) is np.ndarray else out


def _are_positive(*shapes: Array) -> list[Array]:
    return [shape > 0 for shape in shapes]


def _mirrored(formula: Any) -> Any:
    return formula and (lambda z, *shapes: formula(-z, *shapes))


def _exp_of(formula: Formula) -> Formula:
    return lambda *args: np.exp(formula(*args))


def _log_of(tail: Formula, other: Formula) -> Formula:
    return lambda *args: np.where((p := tail(*args)) < 0.5, np.log(p), np.log1p(-other(*args)))


class Univariate(Distribution):
    """Given by formulas for the standard form, of z = (x - loc) / scale, within its support.

    Each tail needs a formula for itself or its logarithm. With none for the upper tail, the
    distribution is symmetric about 0. `valid` lists the conditions on the shapes.
    """

    placement: tuple[str, ...] = ("loc", "scale")

    def __init__(
        self,
        name: str,
        shapes: str = "",
        *,
        support: Callable[..., tuple[Any, Any]] = lambda *shapes: (-np.inf, np.inf),
        valid: Callable[..., list[Array]] = _are_positive,
        logpdf: Formula,
        cdf: Any = None,
        sf: Any = None,
        logcdf: Any = None,
        logsf: Any = None,
    ) -> None:
        self.name, self._shapes = name, shapes.split()
        self._support, self._valid, self._logpdf = support, valid, logpdf
        if not (sf or logsf):
            sf, logsf = _mirrored(cdf), _mirrored(logcdf)
        self._cdf, self._sf = cdf or _exp_of(logcdf), sf or _exp_of(logsf)
        self._logcdf = logcdf or _log_of(self._cdf, self._sf)
        self._logsf = logsf or _log_of(self._sf, self._cdf)

    def _named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        names = [*self._shapes, *self.placement]
        given = dict(zip(names, args), **kwargs)
        if len(given) < len(args) + len(kwargs) or not {*self._shapes} <= given.keys() <= {*names}:
            raise TypeError(
                f"stats.{self.name} takes the parameters {', '.join(names)}, each at most once. "
                f"It can do without {' and '.join(self.placement)} alone."
            )
        return given

    def _standardized(self, x: Any, args: Any, kwargs: Any) -> tuple[Array, Any, Any, Array]:
        """z, the shapes, the scale if one is given, and where any of them is invalid."""
        given = self._named(args, kwargs)
        z = in_float64(x) - in_float64(given["loc"]) if "loc" in given else in_float64(x)
        shapes, scale = [in_float64(given[name]) for name in self._shapes], None
        conditions = self._valid(*map(bare, shapes))
        if "scale" in given:
            z = z / (scale := in_float64(given["scale"]))
            conditions.append(bare(scale) > 0)
        invalid = np.isnan(bare(z))
        for holds in conditions:
            invalid = invalid if holds is np.True_ else invalid | ~holds
        return z, shapes, scale, invalid

    @np.errstate(all="ignore")
    def _tail(self, inside: Any, left: float, right: float, x: Any, args: Any, kwargs: Any) -> Any:
        z, shapes, _, invalid = self._standardized(x, args, kwargs)
        z, is_left, is_right = self._placed(z, *self._support(*shapes))
        out = replaced(replaced(inside(z, *shapes), is_right, right), is_left, left)
        return _result(out, invalid)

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


class Continuous(Univariate):
    """`is_open` says that the density is 0 at the lower end of the support, by definition."""

    def __init__(self, *args: Any, is_open: bool = False, **formulas: Any) -> None:
        super().__init__(*args, **formulas)
        self._is_open = is_open
        self._ppf, self._isf = (
            self._inverse("ppf", self._cdf, 1),
            self._inverse("isf", self._sf, -1),
        )

    def _inverse(self, method: str, tail: Formula, sign: int) -> Primitive:
        """SciPy finds the z with `tail(z, *shapes) == q`, and its slopes follow from that."""

        def by_q(g: Array, z: Array, q: Array, *shapes: Array) -> Array:
            return sign * g * np.exp(-self._logpdf(z, *shapes))

        def by_shape(i: int, g: Array, z: Array, q: Array, *shapes: Array) -> Array:
            def along(shape: Array) -> list[Array]:
                return [tail(z, *shapes[:i], shape, *shapes[i + 1 :])]

            spread = np.broadcast_to(shapes[i], z.shape)
            return -by_q(g, z, q, *shapes) * pull_back(along, [spread], [np.ones(z.shape)])[0]

        rules = [functools.partial(by_shape, i) for i in range(len(self._shapes))]
        name = f"{self.name}.{method}"
        return Primitive(_scipys(self.name, method), by_q, *rules, name=name, elementwise=True)

    def _quantile(self, inverse: Primitive, q: Any, args: Any, kwargs: Any) -> Array:
        given = {name: in_float64(x) for name, x in self._named(args, kwargs).items()}
        z = inverse(in_float64(q), *[given[name] for name in self._shapes])
        scale = given.get("scale", np.float64(1))
        return _result(given.get("loc", 0) + scale * z, ~(bare(scale) > 0))

    def ppf(self, q: Any, *args: Any, **kwargs: Any) -> Array:
        """The quantile: the inverse of `cdf`."""
        return self._quantile(self._ppf, q, args, kwargs)

    def isf(self, q: Any, *args: Any, **kwargs: Any) -> Array:
        """The inverse of `sf`."""
        return self._quantile(self._isf, q, args, kwargs)

    @np.errstate(all="ignore")
    def logpdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the density."""
        z, shapes, scale, invalid = self._standardized(x, args, kwargs)
        low, high = self._support(*shapes)
        outside = np.isinf(at := bare(z))
        if low > -np.inf:
            outside = outside | (at <= low if self._is_open else at < low) | (at > high)
        out = self._logpdf(z, *shapes)
        out = replaced(out if scale is None else out - np.log(scale), outside, -np.inf)
        return _result(out, invalid)

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, *args, **kwargs))


def _of_count(method: Callable[..., Array]) -> Any:
    """`method`, under SciPy's name for its point."""
    return lambda self, k, *args, **kwargs: method(self, k, *args, **kwargs)


class Discrete(Univariate):
    """Of counts. `logpdf` is the logarithm of the probability of one."""

    placement = ("loc",)
    cdf, sf = _of_count(Univariate.cdf), _of_count(Univariate.sf)
    logcdf, logsf = _of_count(Univariate.logcdf), _of_count(Univariate.logsf)

    def _placed(self, z: Array, low: Any, high: Any) -> tuple[Array, Array, Array]:
        return np.floor(z), z < low, z >= high

    @np.errstate(all="ignore")
    def _logpmf(self, k: Any, args: Any, kwargs: Any) -> tuple[Array, Array, Array]:
        z, shapes, _, invalid = self._standardized(k, args, kwargs)
        (low, high), k = self._support(*shapes), np.floor(z)
        outside = (k != z) | (k < low) | (k > high) | np.isinf(k)
        out = replaced(self._logpdf(k, *shapes), outside, -np.inf)
        return _result(out, invalid), outside, shapes[-1]

    def logpmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The logarithm of the probability of `k`."""
        return self._logpmf(k, args, kwargs)[0]

    def pmf(self, k: Any, *args: Any, **kwargs: Any) -> Array:
        """The probability of `k`."""
        logarithm, outside, rate = self._logpmf(k, args, kwargs)
        # Where a rate of 0 or 1 makes a count impossible, the logarithm has lost the slope.
        return undefined_slope(np.exp(logarithm), rate, (logarithm == -np.inf) & ~outside)
