"""Programs on many short rows run with a vector along the rows' axis, and give the same numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.tracing.trees import leaves


def assigned(a, b):
    a = a * 1
    a[:, 1] += b[:, 0]
    return a


STEPS = [
    assigned,
    lambda a, b: np.tanh(a) * b,
    lambda a, b: a / (1 + (b * b).sum(1, keepdims=True)),
    lambda a, b: a[:, ::-1] - b[:, :1],
    lambda a, b: a[::-1] + b,
    lambda a, b: np.roll(a, 1, 0) - np.roll(b, 1, 1),
    lambda a, b: a - b.mean(0),
    lambda a, b: a + b.max(1)[:, None] + b[7],
    lambda a, b: np.stack([x * y for x, y in zip(a.T, b.T[::-1])], 1),
    lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], 1),
    lambda a, b: a @ np.sin(b[: b.shape[1]]),
    lambda a, b: (a[:, :, None] * np.cos(b[:, None])).sum(1),
    lambda a, b: np.take_along_axis(a, b.argmax(1)[:, None], 1) + b,
    lambda a, b: a[np.arange(len(a)) // 2] + b,
    lambda a, b: a.T.reshape(a.shape) + b.cumsum(1),
    lambda a, b: mg.softmax(a) + (b > 0),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    args = rng.normal(size=(2, rng.choice([256, 257, 301, 2050]), rng.integers(2, 6)))
    recipe = [(rng.choice(STEPS), *rng.integers(0, 2 + k, size=2)) for k in range(4)]

    def f(*arrays):
        for step, a, b in recipe:
            arrays += (step(arrays[a], arrays[b]),)
        return arrays[-1], arrays[-2].sum(1)

    g = mg.grad(lambda *args: sum(np.sin(y).sum() for y in f(*args)), (0, 1)) if seed % 2 else f
    with mg.no_grad():
        for got, wanted in zip(leaves(mg.jit(g)(*args)), leaves(g(*args)), strict=True):
            assert_allclose(got, wanted, 1e-9, 1e-9, strict=True)
