"""A small problem, and ways to compare runs on it, for the tests of training."""

from importlib.util import find_spec

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

needs_compiler = pytest.mark.skipif(not find_spec("llvmlite"), reason="llvmlite is not installed")
both_ways = pytest.mark.parametrize("jit", [False, pytest.param(True, marks=needs_compiler)])

# Small whole numbers, which every dtype holds exactly.
X = np.random.default_rng(0).integers(0, 4, (22, 3)).astype(float)
y = X.argmax(axis=1)


def network(seed=0, sizes=(5, 3), **settings):
    mg.seed(seed)
    return nn.MLP(3, sizes, **settings)


def train(model, X=X, y=y, *, lr=0.1, **settings):
    defaults = {"loss": "cross_entropy", "epochs": 3, "batch_size": 8}
    if "optimizer" not in settings:
        defaults["optimizer"] = optim.SGD(model.parameters(), lr, momentum=0.9)
    return mg.fit(model, X, y, **defaults | settings)


def numbers(*owners):
    """All the state of some models or optimizers, as one vector."""
    return np.concatenate([a.ravel() for owner in owners for a in owner.state_dict().values()])


def same(a, b):
    return np.array_equal(numbers(a), numbers(b))
