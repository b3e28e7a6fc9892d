"""Random programs of writes, views and aliases mean what they mean on plain arrays."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.writes import successors

SHAPE = (4, 6)


def some_index(rng, shape):
    def part(n):
        start = int(rng.integers(n))
        return [start, slice(None), slice(start, None), slice(None, None, -1), slice(0, n, 2)][
            rng.integers(5)
        ]

    return tuple(part(n) for n in shape[: rng.integers(1, len(shape) + 1)])


def some_view(rng, a):
    return [
        lambda: a,
        lambda: a.T,
        lambda: a[some_index(rng, a.shape)],
        lambda: a[some_index(rng, a.shape)],
        lambda: a.reshape(-1),
        lambda: a.ravel(),
        lambda: a.reshape(2, -1) if a.size % 2 == 0 else a[None],
        lambda: np.flip(a, 0),
        lambda: next(iter(a)),
        # These are copies.
        lambda: a.copy(),
        lambda: a.flatten(),
        lambda: a[rng.integers(len(a), size=3)],
        lambda: np.roll(a, rng.integers(2)),
        lambda: np.zeros_like(a, order="C"),
    ][rng.integers(14)]()


def some_write(rng, a, source):
    def values(like):
        picked = source.flatten()[rng.integers(source.size, size=np.shape(like))]
        return np.sin(picked) if rng.random() < 0.8 else 0.5

    index, rows, kind = some_index(rng, a.shape), rng.integers(len(a), size=3), rng.integers(12)
    if kind < 3:
        a[index] = values(a[index])
    elif kind == 3:
        a[index] *= values(a[index])
    elif kind == 4:
        a += values(a)
    elif kind == 5:
        a[rows] = values(a[rows])
    elif kind == 6:
        np.add.at(a, rows, values(a[rows]))
    elif kind == 7:
        np.multiply(a, values(a), out=a, where=rng.random(a.shape) < 0.5)
    elif kind == 8:
        a[1:] = a[:-1]
    elif kind == 9:
        np.copyto(a, values(a))
    elif kind == 10:
        a[a > 0.61] = 0.25
    else:
        a[..., :1].fill(values(0))


def program(seed):
    def f(x):
        rng, arrays, total = np.random.default_rng(seed), [x.copy(), np.cos(x)], np.sum(x)
        for _ in range(30):
            a, b = (arrays[i] for i in rng.integers(len(arrays), size=2))
            if (kind := rng.random()) < 0.35:
                view = some_view(rng, a)
                arrays += [view] * (np.ndim(view) > 0)
            elif kind < 0.85:
                some_write(rng, a, b)
            else:
                total = total + np.sum(a * a) * np.mean(b)
        return total + sum(np.sum(a**2 * rng.random(a.shape)) for a in arrays)

    return f


@pytest.fixture(params=["at once", "logged"])
def way(request, monkeypatch):
    if request.param == "logged":
        for name, setting in {"LARGE": 0, "MANY": 1, "SMALL_SHARE": 0.5}.items():
            monkeypatch.setattr(successors, name, setting)


def point(seed):
    return np.random.default_rng(seed).normal(size=(2, *SHAPE))


def slope(f, x, direction):
    return (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", [*range(20), 104, 106, 1098, 1103])
def test_eagerly_and_under_each_transform(seed, way):
    f, (x, direction) = program(seed), point(seed)
    expected = f(x), slope(f, x, direction)
    value, gradient = mg.value_and_grad(f)(x)
    close((value, np.sum(gradient * direction)), expected)
    close(mg.jvp(f, (x,), (direction,)), expected)
    close(mg.vmap(f)(np.stack([x, direction])), [f(x), f(direction)])
    close(mg.vmap(mg.grad(f))(np.stack([x, x]))[1], gradient)
    close(mg.grad(mg.checkpoint(f))(x), gradient)
    f(leaf := mg.Value(x)).backward()
    close(leaf.grad, gradient)
    with mg.no_grad():
        close(f(leaf).item(), value)


@pytest.mark.parametrize("seed", range(25, 31))
def test_second_derivatives(seed, way):
    f, (x, direction) = program(seed), point(seed)
    close(np.tensordot(mg.hessian(f)(x), direction), slope(mg.grad(f), x, direction))


@pytest.mark.parametrize("seed", range(31, 34))
def test_compiled(seed, way):
    pytest.importorskip("llvmlite")
    f, (x, direction) = program(seed), point(seed)
    compiled = mg.jit(lambda x: (f(x), mg.grad(f)(x)))
    for at in (direction, x):
        value, gradient = compiled(at)
    close((value, np.sum(gradient * direction)), (f(x), slope(f, x, direction)))


@pytest.mark.parametrize("seed", range(124, 129))
def test_an_argument_in_fortran_order_has_numpys_views(seed):
    f, (x, direction) = program(seed), map(np.asfortranarray, point(seed))
    close(mg.value_and_grad(f)(x)[0], f(x))
    close(mg.jvp(f, (x,), (direction,)), (f(x), slope(f, x, direction)))
