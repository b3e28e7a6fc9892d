"""Layers for images give PyTorch's numbers, eager and compiled, in every order of their axes."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.compiler.lowering import correlation
from minigrad.compiler.lowering.lower import LOWERINGS
from minigrad.ops import correlation as ops

torch = pytest.importorskip("torch")


@pytest.fixture(params=range(6))
def _each_order(request, monkeypatch):
    """Takes each choice in turn, whatever it costs."""

    def chosen(ways, ir, node):
        return lower([ways[request.param % len(ways)]], ir, node)

    lower, orders = correlation._lower, correlation._orders
    monkeypatch.setattr(correlation, "_orders", lambda rank: [orders(rank)[request.param // 2]])
    for op in ops.spread, ops.weigh:
        monkeypatch.setitem(LOWERINGS, op, partial(chosen, *LOWERINGS[op].args))


def agree(ours, theirs, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    params = list(theirs.double().parameters())
    for mine, other in zip(ours.parameters(), params, strict=True):
        mine.data = other.detach().numpy()
    leaf = torch.tensor(x, requires_grad=True)
    out = theirs(leaf)
    wanted = [out.detach(), *torch.autograd.grad(out.sin().sum(), [leaf, *params])]

    def run(x):
        def loss(x, model):
            return np.sin(out := model(x)).sum(), out

        (by_x, by_params), out = mg.grad(loss, (0, 1), has_aux=True)(x, ours)
        return [out, by_x, *by_params.values()]

    for function in run, mg.jit(run):
        with mg.no_grad():
            for found, expected in zip(function(x), wanted, strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


LAYERS = [
    ("Conv2d", (3, 5, 3, 1, 1), (2, 3, 7, 9)),
    ("Conv2d", (4, 6, (2, 5), (3, 2), (3, 1), (2, 1), 2), (3, 4, 8, 10)),
    ("Conv2d", (9, 9, 3, 2, 0, 2, 9), (2, 9, 10, 7)),
    ("Conv2d", (2, 17, 1, 2), (2, 6, 5)),
    ("Conv1d", (5, 2, 4, 1, 5), (2, 5, 6)),
    ("ConvTranspose2d", (4, 6, (4, 3), 2, 1, (0, 1), 2), (2, 4, 3, 5)),
    ("ConvTranspose2d", (3, 2, 2, (1, 3), 0, 2, 1, True, 3), (1, 3, 4, 2)),
]


@pytest.mark.usefixtures("_each_order")
@pytest.mark.parametrize(("name", "settings", "shape"), LAYERS)
def test_a_convolution(name, settings, shape):
    agree(getattr(nn, name)(*settings), getattr(torch.nn, name)(*settings), shape)


@pytest.mark.usefixtures("_each_order")
def test_the_order_of_axes_passes_through_a_network():
    def network(nn, norm, tanh):
        return nn.Sequential(
            *(nn.Conv2d(2, 6, 3, 1, 1), norm(6), tanh, nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(6, 4, 2), nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 1), nn.AvgPool2d(2)),
            nn.Flatten(),
        )

    theirs = network(torch.nn, torch.nn.BatchNorm2d, torch.nn.Tanh())
    agree(network(nn, nn.BatchNorm, np.tanh), theirs, (3, 2, 10, 9))


def test_filters_that_outgrow_the_cache():
    agree(nn.Conv2d(400, 100, 3), torch.nn.Conv2d(400, 100, 3), (1, 400, 4, 3))


LAYOUT = {"stride": (2,), "dilation": (1,), "margins": ((1, 2),)}
X, W, Y = (2, 2, 3, 5), (2, 2, 3, 2), (2, 2, 2, 4)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize(
    ("op", "shapes", "params"),
    [(ops.correlate, (X, W), {}), (ops.spread, (Y, W), {"pixels": (5,)})]
    + [(ops.weigh, (X, Y), {"size": (2,)})],
)
def test_each_primitive_under_transforms(op, shapes, params, in_axes):
    def f(a, b):
        return op(a, b, **LAYOUT, **params)

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(3, *shape)) for shape in shapes)
    args = [x if axis == 0 else x[0] for x, axis in zip((a, b), in_axes)]
    looped = [f(a[i * (in_axes[0] == 0)], b[i * (in_axes[1] == 0)]) for i in range(3)]
    with mg.no_grad():
        np.testing.assert_allclose(mg.vmap(f, in_axes)(*args), looped)
        tangent = mg.jvp(f, (a[0], b[0]), (a[1], b[1]))[1]
    np.testing.assert_allclose(tangent, f(a[1], b[0]) + f(a[0], b[1]))
    mg.gradcheck(f, a[0], b[0])


@pytest.mark.parametrize("shape", [(4, 2), (2, 2, 17)])
def test_batch_norm_has_second_derivatives_and_a_batching_rule(shape):
    from minigrad.ops.standardizing import standardized

    def loss(x, weight, eps):
        axis = (-x.ndim, *range(2 - x.ndim, 0))
        return np.sin(standardized(x, axis, eps, weight, weight**2)[0]).sum()

    def reference(x, weight, eps):
        axes = (0, *range(2, x.ndim))
        unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
        return np.sin(unit * weight + weight**2).sum()

    rng = np.random.default_rng(0)
    xs, weights = rng.normal(size=(3, *shape)), rng.normal(size=(3, 2, 1)[: len(shape)])
    x, weight = xs[0], weights[0]
    for transformed in (
        lambda f: mg.hessian(f)(x, weight, 0.1),
        lambda f: mg.grad(lambda w: (mg.grad(f)(x, w, 0.1) ** 2).sum())(weight),
        lambda f: mg.grad(f, 2)(x, weight, 0.1),
        lambda f: mg.jvp(f, (x, weight, 0.1), (xs[1], weights[1], 1.0))[1],
        lambda f: mg.grad(lambda xs: mg.vmap(f, (0, None, None))(xs, weight, 0.1).sum())(xs),
        lambda f: mg.grad(lambda x: mg.vmap(f, (None, 0, None))(x, weights, 0.1).sum())(x),
    ):
        with mg.no_grad():
            np.testing.assert_allclose(transformed(loss), transformed(reference), atol=1e-10)


def test_a_window_larger_than_the_image_is_refused():
    with pytest.raises(ValueError, match=r"does not fit in size \(6, 4\)"):
        nn.Conv2d(3, 2, 5)(np.ones((2, 3, 6, 4)))
