"""The generator against its published values and against the distributions that it claims."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import minigrad as mg


def test_it_is_splitmix64():
    def reference(state):
        z = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB % 2**64
        return z ^ (z >> 31)

    step = 0x9E3779B97F4A7C15
    assert reference(step) == 0xE220A8397B1DCDAF  # the first output from a seed of 0
    mg.random.counter().data = np.array([step], np.uint64)
    drawn = [*mg.random.uniform((2, 3)).ravel(), mg.random.uniform()]
    assert drawn == [(reference(k * step % 2**64) >> 11) / 2**53 for k in range(1, 8)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "law"), [(mg.random.uniform, "uniform"), (mg.random.normal, "norm")]
)
def test_distributions(draw, law, dtype):
    mg.seed(0)
    sample = draw((300, 200), dtype)
    assert (sample.shape, sample.dtype) == ((300, 200), dtype)
    assert stats.kstest(sample.ravel(), law).pvalue > 0.001
    assert abs(np.corrcoef(sample[:-1].ravel(), sample[1:].ravel())[0, 1]) < 0.02


def test_discrete_draws():
    mg.seed(0)
    assert stats.chisquare(np.bincount(mg.random.integers(-2, 5, 7000) + 2)).pvalue > 0.001
    logits = np.tile([np.log(0.2), -np.inf, np.log(0.8)], (5000, 1))
    shares = np.bincount(mg.random.categorical(logits)) / 5000
    np.testing.assert_allclose(shares, [0.2, 0, 0.8], atol=0.02)
    order = mg.random.permutation(50).tolist()
    assert order != sorted(order) == list(range(50))
    assert sorted(mg.random.permutation([5, 6, 7]).tolist()) == [5, 6, 7]


def test_a_seed_repeats_and_threads_differ():
    def draws(seed):
        mg.seed(seed)
        with ThreadPoolExecutor(1) as pool:
            return mg.random.uniform(), pool.submit(mg.random.uniform).result()

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 4
