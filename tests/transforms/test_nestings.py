"""Random nestings of the transforms, against Python's loops and finite differences.

Each wrapper turns a function from 3 numbers to 3 numbers into another, once with a transform and
once without any.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

W, XS, V = np.split(np.random.default_rng(0).normal(size=(7, 3)) / 2, [3, 6])
V = V[0]


def slope(f, x, direction, h=1e-3):
    """Central differences of the fourth order, which stay accurate when they are nested."""
    at = [f(x + k * h * direction) for k in (-2, -1, 1, 2)]
    return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * h)


def grad(f, plain):
    if plain:
        return lambda x: np.array([slope(f, x, unit) @ V for unit in np.eye(3)])
    return mg.grad(lambda x: f(x) @ V)


def jvp(f, plain):
    return lambda x: slope(f, x, np.cos(x)) if plain else mg.jvp(f, (x,), (np.cos(x),))[1]


def vmap(f, plain):
    each = (lambda xs: np.stack([f(x) for x in xs])) if plain else mg.vmap(f)
    return lambda x: V[:2] @ each(XS[:2] + x)


def scan(f, plain, reverse=False):
    def scanned(x):
        def body(carry, row):  # with a swap, an integer, an index and a closure
            a, b, i = carry
            return (b, np.sin(f(a * row)) / 2 + np.sin(x * x[i]), i + 1), a @ b / 4

        carry, rows, ys = (np.tanh(x), V, 0), XS + np.sin(x) / 2, [None] * 3
        if plain:
            for i in range(3)[:: -1 if reverse else 1]:
                carry, ys[i] = body(carry, rows[i])
        else:
            carry, ys = mg.scan(body, carry, rows, reverse=reverse)
        return carry[1] * np.cos(ys if not plain else np.array(ys))

    return scanned


def scan_back(f, plain):
    return scan(f, plain, reverse=True)


def jit(f, plain):
    return f if plain else mg.jit(f)


def nesting(seed):
    """Innermost first. More than two derivatives are beyond finite differences."""
    rng = np.random.default_rng(seed)
    while True:
        chosen = list(rng.choice([grad, jvp, vmap, scan, scan_back, jit], 4))
        derivatives, loops = (sum(map(chosen.count, k)) for k in ((grad, jvp), (scan, scan_back)))
        if derivatives <= 2 and 1 <= loops <= 2:
            return chosen + [jit] * (seed % 2)


@pytest.mark.parametrize(
    "wrappers",
    [nesting(seed) for seed in range(24)],
    ids=lambda ws: "-".join(w.__name__ for w in ws),
)
def test_a_random_nesting(wrappers):
    ours = plain = lambda x: np.tanh(W @ x) + x * x[::-1] / 4
    for wrap in wrappers:
        ours, plain = wrap(ours, False), wrap(plain, True)
    for x in (V, XS[0]):
        assert_allclose(ours(x), plain(x), 1e-5, 1e-6, strict=True)
