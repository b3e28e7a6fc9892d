"""SciPy's Python code does not dispatch: it asks for a plain array. This tells who is asking."""

import sys
from itertools import takewhile
from types import FrameType
from typing import Any

from ..frames import frames

# What `minigrad.scipy` has its own version of.
OURS = {
    "special": "logsumexp softmax log_softmax polygamma multigammaln",
    "linalg": "solve_triangular cholesky cho_factor cho_solve expm sqrtm solve_sylvester "
    "solve_banded",
    "signal": "convolve correlate",
    "integrate": "odeint",
    "stats": "norm halfnorm t cauchy halfcauchy laplace logistic uniform expon gamma chi2 "
    "invgamma beta lognorm weibull_min poisson binom bernoulli nbinom multivariate_normal "
    "dirichlet",
}
_HOMES = {name: home for home, names in OURS.items() for name in names.split()}
_IN_NUMPY = ("solve", "inv", "pinv", "det", "norm", "lstsq", "eig", "eigh", "svd", "qr")
_NOT_OURS = ("ppf", "isf", "rvs")


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def is_sparse_product(caller: FrameType) -> bool:
    """Whether this is `A @ v`. Given a lone object for an array, it leaves the product to `v`."""
    return caller.f_code.co_name in ("_matmul_dispatch", "_mul_dispatch")


def scipy_use() -> str:
    """For an error: the function of SciPy's that is running, if we have a remedy for it."""
    for frame in takewhile(_is_librarys, frames()):
        if _module(frame).startswith("scipy.sparse."):
            return "This operation of scipy.sparse (unlike A @ v, v @ A and k * (A @ v))"
        if not _module(frame).startswith("scipy."):
            continue
        name, is_distribution = _running(frame), "self" in frame.f_locals
        if name in _IN_NUMPY and not is_distribution:
            return f"SciPy's own {name} (use np.linalg.{name} instead)"
        if is_distribution and frame.f_code.co_name in _NOT_OURS:
            return f"SciPy's own {frame.f_code.co_name}, of which minigrad.scipy has no version,"
        if name in _HOMES:
            return f"SciPy's own {name} (use minigrad.scipy.{_HOMES[name]}.{name} instead)"
    return ""


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _is_librarys(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] in ("minigrad", "numpy", "scipy")


def _running(frame: FrameType) -> str:
    """A function's name, also from within its decorator, or that of a method's distribution."""
    if "self" in frame.f_locals:
        return type(frame.f_locals["self"]).__name__.removesuffix("_gen").removesuffix("_frozen")
    return getattr(frame.f_locals.get("f"), "__name__", frame.f_code.co_name)
