"""`minigrad.scipy` in the tails and at the edges. The function table covers the ordinary cases."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.scipy import linalg, special, stats

SHAPES = dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "uniform", "expon"], ())
SHAPES |= dict.fromkeys(["t", "gamma", "chi2", "invgamma", "lognorm", "weibull_min"], (2.5,))
SHAPES |= {"beta": (2.5, 1), "poisson": (2.5,), "bernoulli": (0.3,)}
SHAPES |= {"binom": (30, 0.3), "nbinom": (2.5, 0.3)}
POINTS = np.array([-np.inf, -30, -1, 0, 1e-9, 0.5, 1, 2, 9, 30, 200, np.inf, np.nan])


@pytest.mark.parametrize("name", SHAPES)
def test_tails_supports_and_invalid_parameters_are_as_in_scipy(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    densities = ("pdf", "logpdf") if hasattr(theirs, "pdf") else ("pmf", "logpmf")
    for method in (*densities, "cdf", "sf", "logcdf", "logsf"):
        x = POINTS[np.inf != POINTS] if method in densities else POINTS  # SciPy gives NaN for some
        with np.errstate(all="ignore"):
            wanted = getattr(theirs, method)(x, *SHAPES[name])
        found = getattr(ours, method)(mg.Value(x), *SHAPES[name])
        floor = 1e-15 if method.startswith("log") else 1e-300  # SciPy's log(1 - tiny) is 0
        assert_allclose(found.data, wanted, 1e-10, floor, err_msg=method)
        invalid = [-shape for shape in SHAPES[name]] or [0, -1]
        assert np.isnan(getattr(ours, method)(x, *invalid)).all()


@pytest.mark.parametrize("name", [name for name in SHAPES if SHAPES[name]])
def test_points_outside_the_support_spoil_no_gradient(name):
    def mass(*shapes):
        return getattr(stats, name).cdf(np.array([-np.inf, -1, 0, 0.5, 40, np.inf]), *shapes).sum()

    *fixed, last = SHAPES[name]
    mg.gradcheck(lambda shape: mass(*fixed, shape), float(last))


@pytest.mark.parametrize(
    ("name", "position", "points"),
    [
        ("gammainc", 0, [(0.01, 1e-5), (3, 1e-30), (1e4, 9.5e3), (1e4, 1e4)]),
        ("gammaincc", 0, [(0.01, 0.02), (0.001, 0.0009), (3, 300), (1e4, 1.1e4)]),
        ("betainc", 0, [(0.02, 0.03, 0.4), (500, 300, 0.5), (2, 3, 1e-20), (0.05, 200, 1e-4)]),
        ("betaincc", 1, [(0.02, 5, 0.4), (500, 300, 0.7), (2, 3, 1 - 1e-9)]),
        ("stdtr", 0, [(0.3, -2), (4, -1e6), (300, -20), (2, 0)]),
    ],
)
def test_slopes_by_extreme_shapes(name, position, points):
    function = getattr(special, name)
    for point in np.array(points):
        step = np.eye(len(point))[position] * min(1e-5 * point[position], 1e-4)
        wanted = (function(*point + step) - function(*point - step)) / (2 * step[position])
        assert_allclose(
            mg.grad(function, position)(*point), wanted, 1e-6, 1e-300 + 1e-14 * (wanted == 0)
        )


def test_the_order_of_a_bessel_function_has_no_derivative():
    with pytest.raises(TypeError, match="by its order"):
        mg.grad(special.jv)(1.0, 2.0)


def test_slopes_at_zeros():
    assert_allclose(mg.grad(special.rgamma)(-2.0), 2)
    assert_allclose(mg.grad(special.j1)(0.0), 0.5)
    assert_allclose(
        mg.grad(lambda b: special.logsumexp([0, 1], b=b))(np.array([1.0, 0])), [1, np.e]
    )
    assert special.logsumexp(mg.Value([0.0, 1e4]), b=[2, 0]).item() == np.log(2)
    assert np.isnan(mg.grad(lambda p: stats.bernoulli.pmf(1, p))(0.0))


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((2, 0, 1, 1), {}), ((2,), {"a": 2}), ((2,), {"shift": 1})]
)
def test_a_distribution_names_its_parameters(args, kwargs):
    with pytest.raises(TypeError, match="a, loc, scale"):
        stats.gamma.logpdf(1.0, *args, **kwargs)


def test_no_result_is_its_argument():
    x = np.array([0.2, 0.4])
    assert not np.shares_memory(stats.uniform.cdf(x), x)


def test_infinite_degrees_of_freedom_give_the_normal_slopes():
    assert_allclose(mg.grad(stats.t.logpdf, (0, 1))(1.5, np.inf), (-1.5, 0), atol=1e-90)


def test_the_root_of_a_matrix_with_complex_eigenvalues():
    mg.gradcheck(linalg.sqrtm, np.array([[2.0, -3, 0.5], [3, 1, 0.2], [0.1, 0.4, 2]]))


def test_a_singular_normal_whose_support_turns():
    def density(factor, z, library=stats):
        return library.multivariate_normal.logpdf(factor @ z, None, factor @ factor.T, True)

    factor, z = np.array([[1.0, 0.2], [0.5, 2], [-1, 0.3]]), np.array([0.4, -1])
    assert_allclose(density(factor, z), density(factor, z, scipy.stats))
    mg.gradcheck(density, factor, z, order=2)
    frozen = stats.multivariate_normal(cov=factor @ factor.T, allow_singular=True)
    assert frozen.logpdf(np.ones(3)) == -np.inf
    wanted = scipy.stats.multivariate_normal(cov=factor @ factor.T, allow_singular=True).entropy()
    assert_allclose(frozen.entropy(), wanted)


def test_expm_keeps_its_accuracy_under_a_large_gradient():
    a = np.array([[0.1, 2], [-1, 0.3]])
    wanted = scipy.linalg.expm_frechet(a.T, np.ones((2, 2)))[1]
    assert_allclose(mg.grad(lambda a: 1e30 * linalg.expm(a).sum())(a), 1e30 * wanted, 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: linalg.solve_triangular(np.eye(2), v * np.nan), "infs or NaNs"),
        (lambda v: linalg.solve_triangular(np.eye(3), v), "do not match"),
        (lambda v: stats.dirichlet.logpdf(v, [1, 1]), "sum to 1"),
        (lambda v: stats.multivariate_normal.logpdf(v, v, np.eye(3)), "does not go with"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(mg.Value([1.0, 2.0]))


def test_what_we_lack_is_scipys():
    from minigrad.scipy import optimize
    from minigrad.scipy.linalg import lu

    assert (lu, optimize, stats.zipf) == (scipy.linalg.lu, scipy.optimize, scipy.stats.zipf)
    frozen = pickle.loads(pickle.dumps(stats.gamma(2, scale=3)))
    assert frozen.mean() == stats.gamma.mean(2, scale=3) == 6
    assert frozen.rvs(random_state=0) == scipy.stats.gamma.rvs(2, scale=3, random_state=0)


def test_jit_sees_a_frozen_distributions_parameters_change():
    loc = np.zeros(1)
    prior = stats.norm(loc, 2)
    cost = mg.jit(lambda x: prior.logpdf(x) + stats.norm.ppf(0.5))
    for loc[0] in (0, 1):
        assert_allclose(cost(0.3), scipy.stats.norm.logpdf(0.3, loc, 2))


def test_importing_minigrad_does_not_import_scipy():
    code = "import sys, minigrad; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_real_matrix_may_have_a_complex_root():
    a = np.array([[-1.0, 0.3], [0.2, 2.0]])
    assert_allclose(linalg.sqrtm(mg.Value(a)).data, scipy.linalg.sqrtm(a))
    mg.gradcheck(linalg.sqrtm, a)


def test_a_sparse_matrix_with_complex_numbers_and_a_constant_step():
    a, step = scipy.sparse.csr_array([[1, 2j], [0, 3]]), mg.Value(0.5, requires_grad=False)
    mg.gradcheck(lambda z: a @ z + z @ a.real, np.array([1 + 2j, 3j]))
    assert_allclose((a / step).toarray(), 2 * a.toarray())
    assert_allclose((step * a).toarray(), a.toarray() / 2)


def test_special_functions_in_scipys_array_api_mode():
    code = """
import numpy as np, scipy.special, minigrad as mg
from minigrad.scipy import special, stats
def f(x):
    return scipy.special.erf(x) + special.xlogy(np.ones(2), x) + stats.gamma.cdf(x, np.ones(2))
mg.gradcheck(f, np.array([0.5, 2.0]))
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"SCIPY_ARRAY_API": "1"}
    )


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (linalg.norm, "use np.linalg.norm"),
        (linalg.inv, "use np.linalg.inv"),
        (lambda a: linalg.solve(a, np.ones(2)), "use np.linalg.solve"),
        (stats.gamma.mean, "mean, of which minigrad.scipy has no version"),
    ],
)
def test_what_we_lack_gets_advice_that_helps(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(mg.Value(np.eye(2)))


def test_the_half_normal_keeps_the_digits_of_a_tail_near_1():
    x = np.array([1e-20, 1e-9, 0.5, 1, 9])
    assert_allclose(stats.halfnorm.logsf(x), scipy.stats.halfnorm.logsf(x), rtol=1e-13)
    slopes = mg.grad(lambda x: stats.halfnorm.logsf(x).sum())(x)
    assert_allclose(slopes, -scipy.stats.halfnorm.pdf(x) / scipy.stats.halfnorm.sf(x))


def test_a_point_may_be_given_by_scipys_name_for_it():
    def results(s):
        frozen = s.gamma(2, scale=3).cdf(x=1), s.binom(5, 0.3).pmf(k=1), s.poisson(2).sf(x=1)
        return *frozen, s.poisson.logcdf(k=1, mu=2)

    assert_allclose(results(stats), results(scipy.stats))
