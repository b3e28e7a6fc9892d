"""`Value`s that reach SciPy itself: sparse products, and functions that we have a version of."""

import importlib
import types

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

import minigrad as mg
import minigrad.scipy
from minigrad.arrays.scipy_calls import OURS

DENSE, X = np.array([[1.0, 0], [2, 3]]), np.array([0.3, 0.7])


def test_jit_sees_a_sparse_matrix_change():
    matrix = scipy.sparse.csr_matrix(DENSE)
    slope = mg.jit(mg.grad(lambda x: (matrix * x + matrix.T.dot(x)).sum()))
    assert_allclose(slope(X), [4, 8])
    matrix.data *= 2
    assert_allclose(slope(X), [8, 16])


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_a_sparse_matrix_cannot_be_scaled_by_a_value(kind):
    for product in (lambda k: k * kind(DENSE), lambda k: kind(DENSE) * k):
        with pytest.raises(TypeError, match=r"k \* \(A @ v\)"):
            product(mg.Value(2.0))


CALLS = {
    "special.logsumexp": lambda f, v: f(v),
    "special.softmax": lambda f, v: f(v),
    "linalg.expm": lambda f, v: f(np.diag(v)),
    "linalg.cho_factor": lambda f, v: f(np.diag(v)),
    "linalg.solve_triangular": lambda f, v: f(DENSE, v),
    "stats.norm": lambda f, v: f(v[0]).logpdf(1),
    "stats.poisson": lambda f, v: f.pmf(1, v),
    "stats.multivariate_normal": lambda f, v: f.logpdf(v, X),
    "stats.gamma": lambda f, v: f(2).ppf(v),
    "integrate.solve_ivp": lambda f, v: f(lambda t, y: -v * y, (0, 1), X).y,
    "integrate.odeint": lambda f, v: f(lambda y, t: -v * y, X, [0, 1]),
}


@pytest.mark.parametrize("path", CALLS)
def test_the_error_names_ours(path):
    module, name = path.split(".")
    with pytest.raises(TypeError, match=f"minigrad.scipy.{path}"):
        mg.grad(lambda v: CALLS[path](getattr(getattr(scipy, module), name), v).sum())(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: scipy.fft.rfft(v), "np.fft"),
        (lambda v: scipy.optimize.brentq(lambda x: x - v[0], 0, 1), "Newton"),
        (lambda v: scipy.integrate.quad(lambda x: x * v[0], 0, 1), "np.trapezoid"),
        (lambda v: scipy.interpolate.interp1d(X, v), "np.interp"),
        (lambda v: scipy.signal.lfilter([1, v[0]], [1, v[1]], X), "no version"),
        (lambda v: scipy.ndimage.laplace(v), "no version"),
        (lambda v: scipy.stats.skew(v), "no version"),
        (lambda v: minigrad.scipy.stats.gamma(v[0]).mean(), "mean, of which .* no version"),
        (lambda v: scipy.spatial.distance.squareform(np.tile(v, 3)), "triu_indices"),
    ],
)
def test_the_error_for_any_other_function_names_the_line(call, message):
    with pytest.raises(TypeError, match=rf"(?s){message}.*line \d+: \(lambda v"):
        mg.grad(call)(X)


def test_an_error_that_no_value_caused_stays_as_it_is():
    with pytest.raises(np.linalg.LinAlgError):
        mg.grad(lambda v: v @ scipy.linalg.cholesky(-DENSE) @ v)(X)
    with pytest.raises(ZeroDivisionError):
        mg.grad(lambda v: scipy.optimize.newton(lambda x: v[0] + 1 / 0, 1.0))(X)


def test_all_that_errors_name_is_ours():
    for module, names in OURS.items():
        assert set(names.split()) <= set(vars(getattr(minigrad.scipy, module)))


def test_jit_takes_no_function_of_numpy_for_its_namesake_in_scipy():
    pytest.importorskip("llvmlite")
    ours = importlib.import_module("minigrad.scipy")
    lib, y = types.SimpleNamespace(np=np, sp=ours), np.array([0.2, 0.7])

    def density(lib, p):
        beta = lib.sp.stats.beta(lib.np.exp(p), lib.np.power(p, 2))
        return beta.logpdf(y).sum() + lib.sp.stats.multivariate_normal.logpdf(y, p * y, np.eye(2))

    def draw(lib):
        return lib.sp.stats.bootstrap((y,), lib.np.mean).standard_error

    assert mg.jit(lambda p: density(lib, p))(0.5) == pytest.approx(density(lib, 0.5))
    with pytest.raises(mg.TraceError, match="bootstrap"):
        mg.jit(lambda: draw(lib))()
