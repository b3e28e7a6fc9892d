"""`odeint` against closed forms, SciPy and finite differences."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import minigrad as mg
import minigrad.numpy as mnp
from minigrad.scipy.integrate import odeint, solve_ivp

both = pytest.mark.parametrize("transform", [lambda f: f, mg.jit], ids=["eager", "jit"])
POINT = np.array([1.0, -0.5]), np.array([0.1, 0.4, 0.4, 1.0]), np.array(0.7)


def decay(y, t, rate):
    return -rate * t * y


def solved(y0, t, rate):
    return odeint(decay, y0, t, (rate,))


def exact(y0, t, rate):
    return y0 * np.exp(-rate * (t[:, None] ** 2 - t[0] ** 2) / 2)


def derivatives(f):
    def all_of_them(*point):
        gradient = mg.grad(lambda *point: np.sin(f(*point)).sum(), (0, 1, 2))(*point)
        return [*gradient, *mg.jvp(f, point, [np.cos(x) for x in point])]

    return all_of_them


@both
@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
def test_both_modes_by_the_start_the_times_and_the_arguments(transform, order):
    point = POINT[0], POINT[1][::order], POINT[2]
    for ours, wanted in zip(transform(derivatives(solved))(*point), derivatives(exact)(*point)):
        assert_allclose(ours, wanted, 1e-6, 1e-7)


@both
@pytest.mark.parametrize(("outer", "rates"), [(mg.grad, 0.7), (mg.vmap, np.array([0.1, 3.0]))])
def test_second_derivatives_and_batches(transform, outer, rates):
    def bend(f):
        return outer(mg.grad(lambda rate: f(*POINT[:2], rate).sum()))

    assert_allclose(transform(bend(solved))(rates), bend(exact)(rates), 1e-5)


@both
def test_a_pendulum_whose_friction_is_closed_over(transform):
    def swing(solve, friction):
        slope = lambda t, y: [y[1], -friction * y[1] - 5 * np.sin(y[0])]  # noqa: E731
        return solve(slope, [3, 0], [0, 0.01, 3], tfirst=True, rtol=1e-9, atol=1e-9)[-1, 0]

    value, slope = transform(mg.value_and_grad(lambda b: swing(odeint, b)))(0.25)
    below, at, above = (swing(scipy.integrate.odeint, 0.25 + h) for h in (-1e-4, 0, 1e-4))
    assert_allclose([value, slope], [at, (above - below) / 2e-4], 1e-4)


def test_derivatives_at_an_equilibrium():
    a = np.array([[0.0, 1], [-9, -0.1]])
    found = mg.jacobian(lambda y0: odeint(lambda y, t: a @ y, y0, [0, 2])[-1])(np.zeros(2))
    assert_allclose(found, scipy.linalg.expm(2 * a), atol=1e-4)
    forced = lambda force: odeint(lambda y, t, f: f * np.cos(5 * t), 0, [0, 2], (force,))  # noqa: E731
    assert_allclose(mg.grad(lambda force: forced(force)[-1, 0])(0.0), np.sin(10) / 5, 1e-4)


@pytest.mark.parametrize("mode", ["grad", "jvp", "jit"])
def test_a_force_that_is_closed_over_and_exactly_zero(mode):
    def end(force):
        return odeint(lambda y, t: force * np.cos(5 * t), 0, [0, 2], mxstep=200)[-1, 0]

    if mode == "jit":
        pytest.importorskip("llvmlite")
    slope = mg.jit(mg.grad(end)) if mode == "jit" else mg.grad(end)
    found = mg.jvp(end, (0.0,), (1.0,))[1] if mode == "jvp" else slope(0.0)
    assert_allclose(found, np.sin(10) / 5, 1e-4)


def test_a_slope_that_is_itself_a_gradient():
    def end(k):
        return odeint(lambda y, t: -mg.grad(lambda q: k * q @ q / 2)(y), 1, [0, 1])[-1, 0]

    assert_allclose(mg.grad(end)(0.5), -np.exp(-0.5), 1e-6)


def test_a_trial_step_outside_the_domain_spoils_no_gradient():
    def level(k):
        return odeint(lambda y, t: -k * np.sqrt(y), 1.0, [0, 1.9], h0=10)[-1, 0]

    assert_allclose(mg.grad(level)(1.0), -1.9 * 0.05, 1e-5)


@both
def test_running_out_of_steps_is_an_error(transform):
    blow_up = lambda y0: odeint(lambda y, t: y * y, y0, [0, 2], mxstep=20).sum()  # noqa: E731
    for function in (blow_up, mg.grad(blow_up)):
        with pytest.raises(RuntimeError, match="Raise mxstep"):
            transform(function)(mg.Value(1.0))


def test_plain_problems_are_scipys_and_its_own_settings_are_refused_otherwise():
    stiff = lambda y, t: -1e9 * (y - np.cos(t))  # noqa: E731
    assert_allclose(odeint(stiff, 0, [0, 1], full_output=True)[0][-1], np.cos(1), 1e-6)
    with pytest.raises(TypeError, match="full_output"):
        odeint(stiff, mg.Value(0.0), [0, 1], full_output=True)


@both
@pytest.mark.parametrize("first", [0, 1], ids=["from the start", "from later"])
def test_solve_ivp(transform, first):
    def by_columns(y0, t, rate):
        options = {"t_eval": t[first:], "args": (rate,), "rtol": 1e-9, "atol": 1e-9}
        return solve_ivp(lambda t, y, rate: decay(y, t, rate), (t[0], 2), y0, **options).y

    wanted = derivatives(lambda *point: exact(*point)[first:].T)(*POINT)
    for ours, theirs in zip(transform(derivatives(by_columns))(*POINT), wanted):
        assert_allclose(ours, theirs, 1e-6, 1e-7)


def test_solve_ivp_is_scipys_on_plain_arrays_and_refuses_what_it_lacks():
    def end(rate, solve=solve_ivp, **options):
        return solve(lambda t, y: -rate * y, (0, 1), [1], **options).y[0, -1]

    assert end(0.5, rtol=1e-5) == end(0.5, scipy.integrate.solve_ivp, rtol=1e-5)
    assert_allclose(mg.grad(end)(0.5, t_eval=[1]), -np.exp(-0.5), 1e-3)
    with pytest.raises(TypeError, match="needs t_eval"):
        mg.grad(end)(0.5)
    with pytest.raises(TypeError, match="events="):
        mg.grad(end)(0.5, t_eval=[1], events=lambda t, y: y[0])
    with pytest.raises(ValueError, match="outside t_span"):
        mg.grad(lambda t: end(0.5, t_eval=[t]))(2.0)


def test_a_function_that_fills_one_array_each_time():
    def end(rate):
        out = mnp.zeros(1)

        def slope(y, t):
            out[0] = -rate * t * y[0]
            return out

        return odeint(slope, [1], [0, 2])[-1, 0]

    assert_allclose(mg.jvp(end, (0.5,), (1.0,)), [np.exp(-1), -2 * np.exp(-1)], 1e-6)
    assert_allclose(mg.vmap(end)(np.array([0.5, 1])), np.exp([-1, -2]), 1e-6)


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: odeint(f, [1], [0, 2], tfirst=True)[-1, 0],
        lambda f: solve_ivp(f, (0, 2), [1], t_eval=[2], rtol=1e-9, atol=1e-9).y[0, 0],
    ],
)
def test_a_parameter_that_acts_only_later(solve):
    def end(rate):
        return solve(lambda t, y: -rate * y if t > 1 else 0 * y)

    assert_allclose(mg.grad(end)(0.5), -np.exp(-0.5), 1e-5)
