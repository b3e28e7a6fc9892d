"""What the table's generic numbers do not meet: short ranks, ties, gaps and large sizes."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.ops.linalg import solve_triangular
from minigrad.ops.quantiles import METHODS


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("lower", [True, False])
def test_a_large_triangular_solve_reads_only_its_triangle(lower):
    a, b = normal(101, 101) + 10 * np.eye(101), normal(101, 3)
    wanted = scipy.linalg.solve_triangular(a, b, lower=lower)
    a[np.triu_indices(101, 1) if lower else np.tril_indices(101, -1)] = np.nan
    assert_allclose(solve_triangular(a, b, lower=lower), wanted, 1e-10)


@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (3, 3)])
def test_svd_has_numpys_signs(shape):
    for ours, theirs in zip(np.linalg.svd(Value(normal(*shape))), np.linalg.svd(normal(*shape))):
        assert_array_equal(ours.data, theirs)


def test_an_arbitrary_basis_has_no_finite_gradient():
    assert np.isnan(mg.grad(lambda a: np.linalg.svd(a).U[0, -1])(normal(4, 2))).all()
    assert np.isnan(mg.grad(lambda a: np.linalg.qr(a, "complete").Q[0, -1])(normal(4, 2))).all()


def test_pinv_at_repeated_singular_values_and_a_short_rank():
    mg.gradcheck(np.linalg.pinv, np.eye(3, 2), order=2)
    mg.gradcheck(lambda u, v: np.linalg.pinv(u @ v, 1e-10), normal(4, 2), normal(2, 3))


def test_lstsq_with_a_short_rank():
    a, b = normal(5, 2) @ normal(2, 3), normal(5)
    wanted = np.linalg.lstsq(a, b)
    for ours, theirs in zip(np.linalg.lstsq(Value(a), b), wanted):
        assert_allclose(ours.data, theirs, atol=1e-12)
    x, residuals, rank, _ = mg.vmap(np.linalg.lstsq)(a[None], b[None])
    assert_allclose(x[0], wanted[0])
    assert rank == 2 and np.isnan(residuals).all()


def test_polyfit_keeps_its_digits():
    x = np.linspace(0, 1, 40)
    fitted = np.polyfit(Value(x), np.exp(x), 12)
    assert_allclose(np.polyval(fitted.data, x), np.exp(x), atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 4, 5])
def test_each_method_of_quantile(method, n):
    q = np.arange(17) / 16
    ours = np.quantile(Value(normal(n)), q, method=method)
    assert_allclose(ours.data, np.quantile(normal(n), q, method=method))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["mean", "median", "var", "std", "max", "min"])
def test_a_row_of_nan_spoils_no_other(name):
    function, a = getattr(np, f"nan{name}"), np.array([[np.nan] * 3, [1, np.nan, 4]])
    assert_allclose(function(Value(a), 1).data, function(a, 1))
    wanted = mg.grad(getattr(np, name))(np.array([1.0, 4]))
    assert_allclose(mg.grad(lambda a: function(a, 1)[1])(a), [[0] * 3, [wanted[0], 0, wanted[1]]])


def test_equal_numbers_have_no_spread_beside_a_gap():
    assert_array_equal(mg.grad(np.nanstd)(np.array([0.1, 0.1, np.nan, 0.1])), 0)


def test_the_derivatives_of_sinc_at_zero():
    second = mg.grad(mg.grad(np.sinc))
    assert second(0.0) == pytest.approx(-(np.pi**2) / 3, 1e-15)
    assert mg.grad(mg.grad(second))(0.0) == pytest.approx(np.pi**4 / 5, 1e-15)
    assert mg.grad(np.sinc)(1e-9) == pytest.approx(-(np.pi**2) / 3e9, 1e-15, 0)


def test_a_long_partition_sends_each_gradient_home():
    x, weights = normal(2, 500)
    source = np.argsort(x)[np.argsort(np.argsort(np.partition(x, 100)))]
    assert_array_equal(mg.grad(lambda x: np.partition(x, 100) @ weights)(x)[source], weights)


def test_the_distinct_labels_are_plain_numbers():
    assert set(np.unique(Value([2.0, 1, 2], requires_grad=False))) == {1, 2}


def test_bincount_of_a_batch_needs_enough_bins():
    count = mg.vmap(lambda labels: np.bincount(labels, minlength=3))
    assert count(np.array([[0, 0], [2, 1]])).tolist() == [[2, 0, 0], [0, 1, 1]]
    with pytest.raises(ValueError, match="minlength"):
        count(np.array([[0, 3]]))


def test_the_spread_of_one_element_is_flat():
    assert mg.hessian(np.std)(np.array([2.0])) == 0


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_slopes_of_long_arrays_whose_squares_leave_the_range(scale):
    x = np.linspace(0.5, 2, 1000)
    by_angle = mg.grad(lambda y: np.arctan2(y, scale).sum())(scale * x)
    np.testing.assert_allclose(by_angle, 1 / (1 + x * x) / scale)
    by_area = mg.grad(lambda y: np.arcsinh(y).sum())(scale * x)
    np.testing.assert_allclose(by_area, 1 / np.hypot(1, scale * x))


def test_a_float32_constant_costs_a_long_slope_no_digits():
    y, x = normal(1000), np.linspace(0.5, 2, 1000, dtype=np.float32)
    wanted = x / (x.astype(float) ** 2 + y * y)
    assert_allclose(mg.grad(lambda y: np.arctan2(y, x).sum())(y), wanted, rtol=1e-14)


@pytest.mark.parametrize("first", [1, np.nan, np.inf])
def test_nan_to_num_keeps_its_dtype_whatever_it_meets(first):
    x, fills = np.float32([first, 2]), dict.fromkeys(["nan", "posinf"], np.float64(3))
    found = np.nan_to_num(Value(x), **fills).data
    assert_array_equal(found, np.nan_to_num(x, **fills), strict=True)


@pytest.mark.parametrize("low", [-0.5, 0, np.nan])
def test_clipping_a_large_array_is_clipping_its_rows(low):
    x = normal(200, 100)
    x[0, :6] = np.nan, np.inf, -np.inf, low, 1, -0.0
    slopes = mg.grad(lambda x: np.square(np.clip(x, low, 1)).sum())
    assert_array_equal(slopes(x), [slopes(row) for row in x])
    wanted = np.minimum(np.maximum(x, low), 1)
    assert np.clip(Value(x), low, 1).data.tobytes() == wanted.tobytes()


def test_heaviside_moves_with_its_value_at_zero():
    assert mg.grad(lambda h: np.heaviside([-1, 0, 0, 2], h) @ np.arange(4))(0.5) == 3


@pytest.mark.parametrize("a", [np.full(300, 3e200), np.full(300, 3e-200), np.full(300, 99, "int8")])
def test_hypot_of_long_arrays_whose_squares_leave_the_range(a):
    found = np.hypot(mg.Value(a, requires_grad=False), a)
    np.testing.assert_array_equal(found.data, np.hypot(a, a), strict=True)
