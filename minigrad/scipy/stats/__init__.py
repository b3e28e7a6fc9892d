"""`scipy.stats`. The densities and distribution functions are ours; other methods are SciPy's."""

from scipy import stats

from ..borrowing import other_names
from .continuous import (  # noqa: F401
    beta,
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
    norm,
    t,
    uniform,
    weibull_min,
)
from .discrete import bernoulli, binom, nbinom, poisson  # noqa: F401
from .multivariate import dirichlet, multivariate_normal  # noqa: F401

__getattr__ = other_names(stats)
