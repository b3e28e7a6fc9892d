"""Where the transforms meet each other, users' primitives, `backward()` and threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_vmap import heat, peak

import minigrad as mg
from minigrad import Value, nn

rng = np.random.default_rng(0)
x = np.array([1.0, 2, 3])


@mg.primitive(lambda g, out, x: g[0] * out[1] - g[1] * out[0])
def sincos(x):
    return np.sin(x), np.cos(x)


def in_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


@pytest.mark.parametrize("shape", [(2, 520), (520, 520), (300, 4)])
def test_second_derivatives_of_a_batch_of_large_arrays(shape):
    def penalty(x):
        return np.sum(mg.grad(lambda x: np.sum(np.roll(x, 1) * x**2))(x) ** 2)

    xs = rng.normal(size=shape)
    found = mg.vmap(mg.grad(penalty))(xs)
    assert_allclose(found[:2], [mg.grad(penalty)(x) for x in xs[:2]])


def test_a_large_batch_of_small_arrays_is_forgotten_too():
    us = rng.normal(size=(50, 100))
    found, megabytes = peak(lambda: mg.vmap(mg.grad(heat))(us))
    assert_allclose(found[7], mg.grad(heat)(us[7]))
    assert megabytes < 30


def test_forward_mode_of_a_users_primitive_under_vmap():
    slope = mg.vmap(lambda x: mg.jvp(sincos, (x,), (2 * x,))[1])
    assert_allclose(slope(x), [2 * x * np.cos(x), -2 * x * np.sin(x)])


def test_a_users_rule_under_vmap_is_differentiated_by_its_cotangent():
    def first(g, x):
        return mg.vjp(sincos, x)[1]((g, 0.0))[0]

    assert_allclose(mg.vmap(mg.grad(first))(x, x), np.cos(x))


@pytest.mark.parametrize("size", [6, 600])
def test_backward_within_grad_leaves_each_gradient(size):
    def f(x):
        square = x * x
        (3 * square).sum().backward()
        return np.sum(square.grad * x)

    assert_array_equal(mg.grad(f)(np.ones(size)), np.full(size, 3))


def own_slope(x, w):
    (w * (v := Value(x.data if isinstance(x, Value) else x)) ** 2).sum().backward()
    return v.grad


@pytest.mark.parametrize(
    "run",
    [
        lambda f: mg.vmap(f)(x),
        lambda f: mg.vmap(mg.vmap(f))(x[None])[0],
        lambda f: mg.jvp(f, (x,), (x,))[0],
    ],
)
def test_backward_within_vmap_and_jvp_loses_no_gradient(run):
    assert_allclose(run(lambda x: own_slope(x, 2.0)), 4 * x)
    w = Value(2.0)
    with pytest.raises(TypeError, match=r"cannot reach .* mg\.grad"):
        run(lambda x: own_slope(x, w))
    assert w.grad == 0


def test_checkpoint_gets_its_own_arguments_under_no_grad_too():
    def doubled(a):
        a *= 2
        return a

    v = Value(x) + 0
    recorded = mg.checkpoint(doubled)(v)
    with mg.no_grad():
        assert mg.checkpoint(doubled)(v).tolist() == recorded.tolist() == [2, 4, 6]
    assert v.tolist() == [1, 2, 3]


def test_checkpoint_notices_other_small_numbers():
    with pytest.raises(RuntimeError, match=r"mg\.random"):
        mg.grad(mg.checkpoint(lambda x: 1e-12 * x * rng.normal()))(1.0)


def test_a_module_that_runs_in_another_thread_gets_no_zero_derivative():
    model = nn.Layer(3, 1)
    ones = {name: np.ones(p.shape) for name, p in model.named_parameters()}

    def f(model):
        return 2 * in_thread(lambda: model(x).sum())

    for call in (lambda: mg.grad(f)(model), lambda: mg.jvp(f, (model,), (ones,))):
        with pytest.raises(RuntimeError, match="another thread"):
            call()


def test_an_array_that_has_left_its_transform_says_so():
    kept = []
    mg.vmap(lambda a: kept.append(a))(x)
    for call in (
        lambda: kept[0] + 1,
        lambda: mg.vmap(lambda a: in_thread(lambda: a * a))(x),
        lambda: mg.jvp(lambda a: in_thread(lambda: a * a), (x,), (x,)),
    ):
        with pytest.raises(TypeError, match="has ended, or that runs in another thread"):
            call()


@pytest.mark.parametrize("run", [lambda f: f, mg.jit])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_checkpoint_in_a_loop_runs_each_layer_again(run, start):
    weights = [Value(2.0), Value(3.0)]

    def deep(x, ks):
        for w in weights:
            for k in (*ks, 5):
                x = mg.checkpoint(lambda y: y * w * k)(x)  # noqa: B023
        return x

    with mg.no_grad():
        assert run(mg.grad(deep))(start, x) == 6**4 * 30**2


def test_compiled_checkpoint_refuses_a_function_that_does_not_repeat():
    def deep(x):
        factors = [2.0]
        x = mg.checkpoint(lambda y: y * factors[-1])(x)
        factors.append(3.0)
        return x

    with pytest.raises(RuntimeError, match="another result"):
        mg.jit(mg.grad(deep))(1.0)


@pytest.mark.parametrize("run", [lambda f: f, mg.jit])
def test_a_batching_rule_leaves_the_derivative_to_the_rules(run):
    def for_a_batch(batched, x, w):
        return np.round(np.asarray(x, float)[:, None] * w)

    @mg.primitive(lambda g, out, x, w: g * w, lambda g, out, x, w: g * x, batching_rule=for_a_batch)
    def rounded(x, w):  # with the derivative of a plain product
        return np.round(x * w)

    def derivatives(product):
        def f(x, w):
            return np.sum(mg.vmap(product, (0, None))(x, w) * x[:, None])

        w = np.array([2.0, -5])
        mixed = mg.jacobian(mg.grad(f), 1)
        return *run(mg.grad(f, (0, 1)))(x, w), run(mixed)(x, w), *mg.jvp(f, (x, w), (x, w))

    for found, wanted in zip(derivatives(rounded), derivatives(np.multiply)):
        assert_allclose(found, wanted)


def test_a_batching_rule_must_put_the_batch_first():
    same = mg.primitive(None, batching_rule=lambda batched, x: x.T)(lambda x: x)
    with pytest.raises(ValueError, match="batch of 2 first"):
        mg.vmap(same)(np.ones((2, 3)))


@dataclass
class Rod:
    length: np.ndarray

    def __post_init__(self):
        self.volume = 3 * self.length


@pytest.mark.parametrize(
    "call",
    [
        lambda f, rod: mg.grad(f)(rod),
        lambda f, rod: mg.jvp(f, (rod,), (rod,)),
        lambda f, rod: mg.vmap(f)(rod),
        lambda f, rod: mg.scan(lambda rod, _: (Rod(rod.volume), None), rod, length=2),
    ],
)
def test_numbers_that_a_dataclass_derives_do_not_go_stale(call):
    with pytest.raises(TypeError, match=r"Rod\.volume.*property"):
        call(lambda rod: np.sum(rod.volume * rod.length), Rod(x))


def test_a_dataclass_that_is_held_fixed_may_derive_numbers():
    slopes = mg.vmap(mg.grad(lambda t, rod: t * rod.volume.sum()), (0, None))(x, Rod(x))
    assert_array_equal(slopes, [18, 18, 18])


def test_detect_nan_watches_tangents():
    with mg.detect_nan():
        assert_allclose(mg.jvp(sincos, (x,), (x,))[1][0], x * np.cos(x))
        with pytest.raises(FloatingPointError, match=r"sqrt has a tangent of inf, at .*combined"):
            mg.jvp(np.sqrt, (x - 1,), (x,))


def test_a_while_loop_of_no_steps_returns_a_copy():
    result = mg.while_loop(lambda c: c[0] < 0, lambda c: c, start := x.copy())
    result *= 0
    assert_array_equal(start, x)
