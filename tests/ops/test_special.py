"""SciPy's special functions at their edges. The function table covers the ordinary cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import minigrad as mg


def test_a_zero_count_has_no_say_even_at_a_rate_of_zero():
    counts = np.array([0, 3])
    slope = mg.grad(lambda rate: special.xlogy(counts, rate).sum())(np.array([0.0, 2.0]))
    assert slope.tolist() == [0, 1.5]
    assert mg.grad(lambda p: special.xlog1py(0, -p))(1.0) == 0


def test_log_ndtr_has_slopes_far_into_both_tails():
    assert_allclose(mg.grad(special.log_ndtr)(-1e9), 1e9)
    assert_allclose(mg.grad(mg.grad(special.log_ndtr))(-1e3), -1, rtol=1e-5)
    assert mg.grad(mg.grad(special.log_ndtr))(50.0) == 0


@pytest.mark.parametrize("transform", [lambda f: f, mg.jit], ids=["eager", "jit"])
def test_the_information_of_a_gamma_sample_is_the_textbooks(transform):
    x = np.array([0.5, 1.0, 4.0])

    def cost(p):
        shape, rate = p
        return np.sum(special.gammaln(shape) + rate * x - special.xlogy(shape, rate * x))

    wanted = 3 * np.array([[np.pi**2 / 6, -1 / 2], [-1 / 2, 1 / 4]])
    assert_allclose(transform(mg.hessian(cost))(np.array([1.0, 2.0])), wanted)


def test_gammaln_has_derivatives_left_of_zero():
    mg.gradcheck(special.gammaln, np.array([-2.5, -0.3]), order=3)


def test_another_ufunc_of_the_same_name_is_not_taken_for_scipys(monkeypatch):
    stranger = special.gammaln
    monkeypatch.setattr(special, "gammaln", special.j0)
    with pytest.raises(TypeError, match="does not support"):
        stranger(mg.Value(2.0))
