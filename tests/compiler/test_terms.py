"""A large reduction computes its terms itself: the same numbers, and no array of them."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.tracing.trees import leaves

STEPS = [
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: np.tanh(a) + 0.5,
    lambda a, b: np.exp(-a * a) * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.where(a > b, a, b / 2),
    lambda a, b: (abs(a) + 1) ** -1.5,
    lambda a, b: (a > 0.3) * b,
    lambda a, b: a.astype(float) + b,
    lambda a, b: a[::-1] - b,
    lambda a, b: np.roll(a, 1, -1) + b,
    lambda a, b: (a.T * 2).T + b,
    lambda a, b: np.sin(a.reshape(-1)).reshape(a.shape),
    lambda a, b: a - b.max(-1, keepdims=True),
]
REDUCTIONS = [
    lambda x, axis: x.sum(axis),
    lambda x, axis: x.T.mean(axis),
    lambda x, axis: x.max(axis),
    lambda x, axis: x.min(axis, keepdims=True) + x,
    lambda x, axis: (x * x).sum(axis),
    lambda x, axis: (x > 0.2).sum(axis) + np.all(x < 1, axis),
    lambda x, axis: x @ np.linspace(0, 1, x.shape[-1]),
    lambda x, axis: x.reshape(-1, x.shape[0]).sum(1),
    lambda x, axis: x[1:].sum(axis),
]


@pytest.mark.parametrize("seed", range(10))
def test_random_reductions(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.integers(2, 9), rng.integers(9, 70), rng.integers(70, 1500)])
    dtype = rng.choice(["float32", "float64"])
    kept = [[1, 1, 0], [0, 1, 1], [1, 0, 1], rng.random(3) < 0.7]
    args = [rng.normal(size=np.where(axes, shape, 1)).astype(dtype) for axes in kept]
    recipe = [(rng.choice(STEPS), *rng.integers(k, 5 + k, size=2)) for k in range(6)]
    axes = [0, 1, 2, (0, 1), (1, 2), (0, 2), None]
    ends = [(rng.choice(REDUCTIONS), rng.integers(4, 11), axes[rng.integers(7)]) for _ in "123"]

    def f(*args):
        arrays = [*args, args[0] - args[1]]
        for step, a, b in recipe:
            arrays.append(step(arrays[a], arrays[b]))
        return [reduction(arrays[i], axis) for reduction, i, axis in ends]

    def loss(*args):
        return sum(np.mean(y) for y in f(*args))

    def in_loop(x, *rest):
        return mg.scan(lambda x, _: ((x + np.tanh(loss(x, *rest))).astype(dtype), x), x, length=3)

    g = [f, mg.grad(loss, (0, 1, 2, 3)), in_loop][seed % 3]
    tolerance = 1e-3 if dtype == "float32" else 1e-9
    with mg.no_grad():
        for got, wanted in zip(leaves(mg.jit(g)(*args)), leaves(g(*args)), strict=True):
            assert_allclose(got, wanted, tolerance, tolerance * abs(wanted).max(), strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1),
        lambda a, b: abs(a[:, None] - b).max(-1),
        lambda a, b: np.exp(-((a.ravel()[:, None] - b[:, 0]) ** 2)) @ b[:, 1],
        mg.grad(lambda a, b: np.exp(-((a[:, None] - b) ** 2).sum(-1) / 50).mean()),
    ],
)
def test_all_pairs_are_never_stored(f):
    a, b = np.random.default_rng(0).normal(size=(2, 300, 20))
    compiled = mg.jit(f)
    with mg.no_grad():
        assert_allclose(compiled(a, b), f(a, b), 1e-9, 1e-14)
    scratch = re.search(r"([\d,]+) bytes of scratch", compiled.explain())[1]
    assert int(scratch.replace(",", "")) < a.nbytes * len(b) / 10


@pytest.mark.parametrize("exponent", [-2.5, -1.5, -0.5, 0.5, 1.5, 7.5])
def test_powers_by_halves(exponent):
    x = np.array([-2.0, -0.0, 0.0, 1e-30, 0.3, 7.0, 1e30, np.inf, np.nan])
    with np.errstate(all="ignore"):
        found, wanted = mg.jit(lambda x: x**exponent)(x), x**exponent
    assert_allclose(found, wanted, 1e-14)
    assert np.array_equal(np.signbit(found[1:3]), np.signbit(wanted[1:3]))
