"""`vmap`, forward mode, `checkpoint`, modules as arguments, and what transforms keep in memory."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from function_table import draws
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from test_loops import assert_same

import minigrad as mg
from minigrad import Value, losses, nn

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(4, 3)), np.array([0, 1, 1, 0])


def loss(model, x, y):
    return losses.cross_entropy(model(x), y)


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters()}


def test_axes_may_be_anywhere_and_nested():
    f = mg.vmap(
        lambda p, k: {"y": p["a"] * p["b"] * k, "k": k},
        ({"a": -1, "b": None}, None),
        {"y": 1, "k": None},
    )
    found = f({"a": X, "b": X[:, 0]}, 2.0)
    assert_array_equal(found["y"], 2 * X * X[:, :1])
    assert found["k"] == 2
    assert_array_equal(
        mg.vmap(mg.vmap(np.subtract, (None, 0)), (0, None))(X[0], X[1]), X[0, :, None] - X[1]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.vmap(np.add)(X, X.T), ValueError, r"args\[0\] has 4, args\[1\] has 3"),
        (lambda: mg.vmap(np.add)(X, 1.0), ValueError, "None in in_axes"),
        (lambda: mg.vmap(np.add, (0,))(X, X), ValueError, "2 item"),
        (lambda: mg.vmap(np.sin, None)(X), ValueError, "has none"),
        (lambda: mg.vmap(np.sin, 0, None)(X), ValueError, "out_axes"),
        (lambda: mg.vmap(lambda x: x if x[0] > 0 else -x)(X), mg.TraceError, "np.where"),
        (lambda: mg.vmap(lambda x: x[x > 0])(X), TypeError, "mask"),
        (lambda: mg.vmap(loss)(nn.MLP(3, [2]), X, Y), TypeError, "module"),
        (lambda: mg.vmap(nn.BatchNorm(3))(np.stack([X, X])), mg.TraceError, r"eval\(\)"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_each_element_may_have_an_index_of_its_own():
    for draw in draws(150):
        check_own_indices(draw)


def check_own_indices(draw):
    x = draw.filled(1)
    index = index if type(index := draw.index(x.shape)) is tuple else (index,)
    places = [i for i, part in enumerate(index) if getattr(part, "dtype", None) == np.int64]
    stacks = [np.stack([index[i], 0 * index[i]]) for i in places]

    def f(x, *arrays):
        key = tuple(dict(zip(places, arrays)).get(i, part) for i, part in enumerate(index))
        return x[key], x.at[key].set(2 * x[key]), x.at[key].add(1.0), x.at[key].set(x.max())

    def both(x, *arrays):
        return f(x, *arrays), mg.grad(lambda x: sum(np.sin(y).sum() for y in f(x, *arrays)))(x)

    xs = Value(np.stack([x, x * x]), requires_grad=False)
    for axis in (0, None) if places else (0,):
        rows = [both(xs[i if axis == 0 else 0], *[s[i] for s in stacks]) for i in range(2)]
        found = mg.vmap(both, (axis, *[0] * len(stacks)))(xs if axis == 0 else xs[0], *stacks)
        for i, row in enumerate(rows):
            assert_same([[y[i] for y in found[0]], found[1][i]], row)


def test_backward_goes_through_vmap():
    model, x = nn.MLP(3, [5, 2]), Value(X)
    loss(model, x, Y).backward()
    wanted = gradients(model), x.grad
    model.zero_grad()
    mg.vmap(loss, (None, 0, 0))(model, x := Value(X), Y).mean().backward()
    assert_same((gradients(model), x.grad), wanted)


@pytest.mark.parametrize("jit", [lambda f: f, mg.jit])
def test_per_sample_gradients(jit):
    model = nn.MLP(3, [5, 2])
    with mg.no_grad():
        found = jit(mg.vmap(mg.grad(loss), in_axes=(None, 0, 0)))(model, X, Y)
    assert {type(g) for g in found.values()} == {np.ndarray}
    assert not any(g.any() for g in gradients(model).values())
    for i in range(len(X)):
        model.zero_grad()
        loss(model, X[i], Y[i]).backward()
        assert_same({name: g[i] for name, g in found.items()}, gradients(model))


def test_a_modules_gradient_is_differentiable():
    model = nn.MLP(3, [4, 2])
    vector, call = mg.flatten(model)
    flat = mg.grad(lambda v: losses.cross_entropy(call(v, X), Y))
    sum((g**2).sum() for g in mg.grad(loss)(model, X, Y).values()).backward()
    wanted = mg.grad(lambda v: (flat(v) ** 2).sum())(vector)
    assert_allclose(np.concatenate([*gradients(model).values()], axis=None), wanted)
    ones = {name: np.ones(p.shape) for name, p in model.named_parameters()}
    assert_allclose(
        mg.jvp(lambda m: loss(m, X, Y), (model,), (ones,))[1].item(), flat(vector).sum()
    )


@pytest.mark.parametrize("jit", [lambda f: f, mg.jit])
def test_a_draw_differs_for_each_element_and_each_call(jit):
    noise = jit(mg.vmap(mg.vmap(lambda x: x + mg.random.normal(50))))
    mg.seed(0)
    first, second = noise(np.zeros((10, 8))), noise(np.zeros((10, 8)))
    assert len(np.unique([first, second])) == 8000
    assert abs(first.std() - 1) < 0.05
    mg.seed(0)
    assert_array_equal(noise(np.zeros((10, 8))), first)


def test_a_users_primitive_is_looped_over_unless_it_has_a_batching_rule():
    calls = []

    def bessel(x):
        calls.append(x.shape)
        return special.i0(x)

    rule = lambda g, out, x: np.asarray(g) * special.i1(x)  # noqa: E731
    looped = mg.primitive(rule)(bessel)
    whole = mg.primitive(rule, batching_rule=lambda batched, x: whole(x))(bessel)
    for f in (looped, whole):
        assert_allclose(mg.vmap(mg.grad(lambda x: f(x).sum()))(X), special.i1(X))  # noqa: B023
    assert calls == [(3,)] * 4 + [(4, 3)]


def test_a_primitive_may_have_several_results():
    @mg.primitive(lambda g, out, x: g[0] * out[1] - g[1] * out[0])
    def sincos(x):
        return np.sin(x), np.cos(x), np.argmax(x)

    def f(x):
        sine, cosine, place = sincos(x)
        return sine * cosine[place]

    def plain(x):
        return np.sin(x) * np.cos(x)[np.argmax(x)]

    mg.gradcheck(f, X[0], order=3)
    for transform in (
        mg.vmap,
        lambda f: mg.jit(mg.vmap(mg.jacobian(f))),
        lambda f: lambda x: mg.jvp(f, (x[0],), (x[1],)),
    ):
        assert_same(transform(f)(X), transform(plain)(X))


def test_a_dataclass_is_a_tree():
    @dataclass(frozen=True)
    class Line:
        slope: np.ndarray
        offset: np.ndarray

    found = mg.vmap(mg.grad(lambda line: line.slope * line.offset**2))(Line(X[0], X[1]))
    assert_same(found, Line(X[1] ** 2, 2 * X[0] * X[1]))


def test_forward_mode_follows_branches_and_cuts():
    def f(x):
        return (x**3 if x > 0 else -x) + x.item() * x + x.detach() * x.data

    assert mg.jvp(f, (2.0,), (1.0,)) == (16, 16)
    with pytest.raises(TypeError, match="cut"):
        mg.jvp(float, (2.0,), (1.0,))
    assert mg.jvp(lambda x: x * mg.jvp(lambda y: x * y, (x,), (1.0,))[1], (3.0,), (1.0,)) == (9, 6)


def heat(u, steps=500):
    for _ in range(steps):
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
    return np.sum(u**2)


def peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_a_transform_keeps_only_what_its_rules_read():
    u = rng.normal(size=5000)
    gradient, backward = peak(lambda: mg.grad(heat)(u))
    (value, tangent), forward = peak(lambda: mg.jvp(heat, (u,), (u,)))
    assert_allclose([gradient @ u, tangent], 2 * value)  # it is quadratic
    assert backward < 27
    assert forward < 1


def test_what_is_forgotten_is_not_needed_for_higher_derivatives():
    def f(x):
        return np.sum(np.tanh(np.roll(x, 1) * x + 1)[::2] ** 2) + np.sqrt(np.sum((x - 1) ** 2))

    mg.gradcheck(f, rng.normal(size=1200), order=3)


def test_checkpoint_keeps_less():
    def block(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    def deep(block):
        return lambda x: block(block(block(block(block(x))))).sum()

    x = rng.normal(size=20_000)
    wanted, plain = peak(lambda: mg.grad(deep(block))(x))
    found, less = peak(lambda: mg.grad(deep(mg.checkpoint(block)))(x))
    assert_allclose(found, wanted)
    assert less < plain / 3


def test_checkpoint_runs_again_on_the_numbers_that_it_saw():
    def run(wrap):
        mg.seed(0)
        model = nn.Sequential(nn.Layer(3, 8), nn.BatchNorm(8), nn.Dropout(), nn.Layer(8, 2))
        total = losses.cross_entropy(wrap(model)(x := X.copy()), Y)
        x[:], model[3].weight.data = 0, 7
        total.backward()
        return gradients(model), model.state_dict(), mg.random.normal()

    assert_same(run(mg.checkpoint), run(lambda f: f))


def test_checkpoint_refuses_a_function_that_does_not_repeat():
    y = mg.checkpoint(lambda x: x * rng.normal())(Value(1.0))
    with pytest.raises(RuntimeError, match=r"mg\.random"):
        y.backward()


@pytest.mark.parametrize("length", [np.linalg.norm, np.std, lambda a: abs(a[0])])
def test_forward_mode_twice_gives_no_finite_wrong_curvature_at_a_length_of_zero(length):
    def slope(a):
        return mg.jvp(lambda a: length(a) ** 2, (a,), (X[0],))[1]

    found = mg.jvp(slope, (np.zeros(3),), (X[0],))[1]
    assert np.isnan(found) or found == pytest.approx(2 * length(X[0]) ** 2)
