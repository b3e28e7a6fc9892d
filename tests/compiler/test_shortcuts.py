"""Sums that skip an array, and batches that stay in registers, give what NumPy gives."""

import re

import numpy as np
import pytest

import minigrad as mg

pytest.importorskip("llvmlite")
rng = np.random.default_rng(0)


def scratch_bytes(function, *args, tolerance=1e-11):
    jitted = mg.jit(function)
    found, expected = jitted(*args), function(*args)
    for a, b in zip(*[x if isinstance(x, tuple) else [x] for x in (found, expected)]):
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)
    return int(re.search(r"([\d,]+) bytes of scratch", jitted.explain())[1].replace(",", ""))


SUMS = {
    "lengths": (lambda g, s: (g.reshape(20, -1) ** 2).sum(1), True),
    "squares": (lambda g, s: (g * g).sum((1, 2), keepdims=True), True),
    "weighted": (lambda g, s: np.tensordot(s, g, 1), True),
    "batch": (lambda g, s: g.sum(0), True),
    "last": (lambda g, s: g.transpose(1, 0, 2).sum(2), True),
    "product": (lambda g, s: g @ np.outer(g[0, 0] * 0 + 1, s[:2]), False),
    "all": (lambda g, s: (g**2).sum(), False),
    "part": (lambda g, s: (g[1:].sum(0), g[:, :15].sum(1), g[:, ::-1].sum(2)), False),
    "regrouped": (lambda g, s: g.reshape(20, 40, 30).sum(1), False),
    "repeated": (lambda g, s: np.broadcast_to(g, (3, 20, 30, 40)).sum((0, 1)), False),
    "gram": (lambda g, s: g @ g.mT, False),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_over_outer_products(name):
    function, is_skipped = SUMS[name]
    a, b, s = rng.normal(size=(20, 30)), rng.normal(size=(20, 40)), rng.normal(size=20)
    size = scratch_bytes(lambda a, b, s: function(a[:, :, None] * b[:, None], s), a, b, s)
    assert not is_skipped or size < 8 * 20 * 30 * 40 / 4


@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e25), ("float64", 1e200)])
def test_factors_whose_own_products_leave_the_range(dtype, huge):
    def sums(a, b, s):
        g = a[:, :, None] * b[:, None]
        return (g**2).sum((1, 2)), np.tensordot(s, g, 1), (huge * a.T.repeat(300, 0)) @ s

    a, b, s = (rng.uniform(1, 2, shape).astype(dtype) for shape in [(20, 30), (20, 40), 20])
    jitted = mg.jit(sums)
    for scale in 1 / huge, 1:
        for args in (a * scale, b / scale, s * scale), (a * scale, b / scale, s / scale):
            with np.errstate(all="ignore"):
                for found, expected in zip(jitted(*args), sums(*args)):
                    np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [name for name in SUMS if name != "part"])
def test_an_infinite_factor_gives_the_infinities_and_nans_of_the_sum_as_written(name, dtype):
    def total(a, b, s):
        return SUMS[name][0](a[:, :, None] * b[:, None], s)

    jitted = mg.jit(total)
    for spoiled in range(3):
        args = [rng.normal(size=shape).astype(dtype) for shape in [(20, 30), (20, 40), 20]]
        args[1][3, 5], args[spoiled][(3, 2)[: args[spoiled].ndim]] = 0, np.inf
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(jitted(*args), total(*args), 1e-4, 1e-2)


def test_sums_of_squares_counts_and_multiples():
    def sums(x, v):
        counts = (x > 0).astype(float).sum(1)
        return (
            (x.T**2).sum(1),
            counts,
            (x * np.sin(x)).sum(0),
            (-x).sum(0),
            (x * -4) @ v,
            v @ (0.3 * x.T),
            (2 * x)[3:].sum(),
        )

    scratch_bytes(sums, rng.normal(size=(1400, 100)), rng.normal(size=100))


@pytest.mark.parametrize("weight", [0.0, 0.7])
def test_the_gradient_of_a_scalar_that_meets_a_large_array(weight):
    def loss(shift, x, weight):
        return weight * np.exp(x - shift).sum()

    x = rng.normal(size=140_000)
    x[5] = x[5] if weight else np.inf
    with np.errstate(all="ignore"):
        scratch_bytes(mg.grad(loss), np.float64(0.5), x, np.float64(weight))


def test_an_unused_branch_is_still_skipped():
    def loss(x, factor):
        return np.where(x > 0, -(np.sqrt(x) * 2) * factor + x * np.inf, 0).sum()

    x = np.array([-1.0, 0.0, 4.0])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(mg.jit(mg.grad(loss))(x, 3.0), [0, 0, np.inf])


@pytest.mark.parametrize("batch", [301, 5003])
def test_much_work_on_each_of_many_short_rows(batch):
    def bend(x, w):
        for _ in range(3):
            x = np.sin(np.cross(x, w) / np.sqrt(x @ x + 1)) + x[::-1] * w[0]
        return x

    def jacobians(xs, w):
        found = mg.vmap(mg.jacobian(bend), (0, None))(xs, w)
        return found, found.sum(0), np.linalg.solve(found + 9 * np.eye(3), xs[..., None])

    scratch_bytes(jacobians, rng.normal(size=(batch, 3)), rng.normal(size=3))
