"""`scipy.stats`. Densities, distribution functions and quantiles are ours; the rest is SciPy's."""

from scipy import stats

from ..borrowing import other_names
from .multivariate import dirichlet, multivariate_normal  # noqa: F401
from .univariate import (  # noqa: F401
    bernoulli,
    beta,
    binom,
    cauchy,
    chi2,
    expon,
    gamma,
    halfcauchy,
    halfnorm,
    invgamma,
    laplace,
    logistic,
    lognorm,
    nbinom,
    norm,
    poisson,
    t,
    uniform,
    weibull_min,
)

__getattr__ = other_names(stats)
