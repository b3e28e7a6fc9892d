"""SciPy's Python code does not dispatch: it asks for a plain array. This tells who is asking."""

import sys
from itertools import takewhile
from traceback import walk_stack, walk_tb
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from ..frames import frames, line_of

# What `minigrad.scipy` has its own version of.
OURS = {
    "special": "logsumexp softmax log_softmax polygamma multigammaln",
    "linalg": "solve_triangular cholesky cho_factor cho_solve expm sqrtm solve_sylvester "
    "solve_banded",
    "signal": "convolve correlate",
    "integrate": "odeint solve_ivp",
    "stats": "norm halfnorm t cauchy halfcauchy laplace logistic uniform expon gamma chi2 "
    "invgamma beta lognorm weibull_min poisson binom bernoulli nbinom multivariate_normal "
    "dirichlet",
}
_IN_NUMPY = ("solve", "inv", "pinv", "det", "norm", "lstsq", "eig", "eigh", "svd", "qr")
_OUR_METHODS = ("__call__", "pdf", "pmf", "cdf", "sf", "ppf", "isf")  # and their logarithms

NO_DERIVATIVE = (
    "This function of SciPy's cannot take a Value, and minigrad.scipy has no version of it. {}"
    "Write it with NumPy's functions, or give it a derivative with mg.primitive."
)
_INSTEAD = {
    "fft": "Those of np.fft work. ",
    "integrate": "A weighted sum over fixed points works, and so does np.trapezoid. ",
    "interpolate": "np.interp works. ",
    "optimize": "A loop of Newton's steps works. ",
    **dict.fromkeys(("signal", "ndimage"), "minigrad.scipy.signal.convolve works. "),
}


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def is_sparse_product(caller: FrameType) -> bool:
    """Whether this is `A @ v`. Given a lone object for an array, it leaves the product to `v`."""
    return caller.f_code.co_name in ("_matmul_dispatch", "_mul_dispatch")


def scipy_use() -> str:
    """For an error: the function of SciPy's that the user called, if we have a remedy for it."""
    calls = [frame for frame in takewhile(is_librarys, frames()) if _package(frame)]
    if not calls:
        return ""
    (home, name), method = _running(calls[-1]), calls[-1].f_code.co_name
    if home == "sparse":
        return "This operation of scipy.sparse (unlike A @ v, v @ A and k * (A @ v))"
    if any(frame.f_code.co_name == "squareform" for frame in calls):  # it crashes on objects
        return "SciPy's own squareform (index with np.triu_indices instead)"
    if home == "linalg" and name in _IN_NUMPY:
        return f"SciPy's own {name} (use np.linalg.{name} instead)"
    if name not in OURS.get(home, "").split():
        return ""
    if home == "stats" and method.removeprefix("log") not in _OUR_METHODS:
        return f"SciPy's own {method}, of which minigrad.scipy has no version,"
    return f"SciPy's own {name} (use minigrad.scipy.{home}.{name} instead)"


def explain_scipy(error: BaseException, refusals: list[BaseException]) -> None:
    """Raise a better error, if this one came of a `Value` in a function that the user called."""
    # C code may go on after a refusal, so that it surfaces somewhere else.
    is_refusal = refusals and (error in refusals or type(error) is SystemError)
    innermost, _ = list(walk_tb((refusals[-1] if is_refusal else error).__traceback__))[-1]
    calls = list(takewhile(is_librarys, (frame for frame, _ in walk_stack(innermost))))
    if not (isinstance(error, Exception) and calls and _package(calls[-1])):
        return
    is_ours = type(error).__module__.startswith("minigrad")
    if is_ours or str(error).startswith(("SciPy's own", "This operation of scipy.sparse")):
        return
    if refusals or any(_holds_graph(x) for frame in calls for x in frame.f_locals.values()):
        instead = next(filter(None, [_INSTEAD.get(_package(frame)) for frame in calls[::-1]]), "")
        raise TypeError(NO_DERIVATIVE.format(instead) + line_of(error)) from error


def is_librarys(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("minigrad", "numpy", "scipy", "pandas")


def _holds_graph(x: Any) -> bool:
    return hasattr(type(x), "__is_plain__") or (type(x) is np.ndarray and x.dtype == object)


def _package(frame: FrameType) -> str:
    """Which of SciPy's it is in, if any."""
    module = frame.f_globals.get("__name__", "")
    return module.split(".")[1] if module.startswith("scipy.") else ""


def _running(frame: FrameType) -> tuple[str, str]:
    """A function's package and name, also from within its decorator, or a distribution's."""
    variables = frame.f_locals
    if (owner := variables.get("self")) is not None:
        name = type(getattr(owner, "dist", owner)).__name__
        return _package(frame), name.removesuffix("_gen").removesuffix("_frozen")
    if _package(frame) == "_lib" and isinstance(f := variables.get("f"), FunctionType):
        return f.__module__.removeprefix("scipy.").partition(".")[0], f.__name__
    return _package(frame), frame.f_code.co_name
