"""Under a gradient a jitted call is one node. The plain function is the reference."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.compiler.runtime.runner import Runner
from minigrad.tracing import trees

pytest.importorskip("llvmlite")
X = np.linspace(-1, 1, 12).reshape(4, 3)
W = np.array([0.3, -0.7, 1.1])


def network(**options):
    mg.seed(0)
    return nn.MLP(3, [5, 2], "tanh", **options)


def loss(model, x):
    return (model(x) ** 2).mean()


def wave(w):
    return (np.sin(X @ w) * np.exp(w).sum()).sum()


def agree(scenario):
    found, expected = (trees.leaves(scenario(wrap)) for wrap in (mg.jit, lambda f: f))
    for a, b in zip(found, expected, strict=True):
        a, b = (x.data if isinstance(x, Value) else x for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12)


@pytest.fixture
def runs(monkeypatch):
    """Grows with each run of compiled code."""
    made, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *args: made.append(1) or run(*args))
    return made


def test_backward_reaches_parameters_and_arguments_through_one_node(runs):
    def scenario(wrap):
        model, x = network(), Value(X)
        f = wrap(lambda x, k: loss(model, x) * k)
        for k in (1.0, 2.0, 3.0):
            (f(x, k) + f(x * 2, k)).backward()
        return [x.grad, *[p.grad for p in model.parameters()]]

    agree(scenario)
    assert len(runs) == 12
    w = Value(W)
    assert (y := mg.jit(wave)(w)).op == "jit" and y.parents == (w,)


def test_the_node_sees_the_numbers_of_its_call():
    def scenario(wrap):
        model, x, scale = network(dropout=0.5), X.copy(), mg.State(1.0)

        def f(x):
            scale.data += 1
            return loss(model, x) * scale

        f, results = wrap(f), []
        for _ in range(4):
            results.append(f(x))
            x += 1
            model.layers[0].weight.data[0] += 0.25
        sum(results).backward()
        return [*results, *[p.grad for p in model.parameters()]]

    agree(scenario)


def test_only_what_a_used_result_depends_on_gets_a_gradient():
    def scenario(wrap):
        a, b, c = Value(W), Value(W + 1), Value(W + 2)
        opt = optim.SGD([a, b, c], lr=0.1, weight_decay=0.5)
        found = wrap(lambda: {"a": (a * c.detach() * c.data).sum(), "b": b * 2, "n": b.data})()
        found["a"].backward()
        opt.step()
        return a, b, c

    agree(scenario)


def test_a_module_as_an_argument_of_grad(runs):
    def scenario(wrap):
        model, gradient = network(), mg.grad(wrap(loss), argnums=(0, 1))
        return [gradient(model, X + i) for i in range(3)]

    agree(scenario)
    assert len(runs) == 6


AROUND = {
    "grad": lambda f: mg.grad(f)(W),
    "second": lambda f: mg.grad(lambda w: (mg.grad(f)(w) ** 2).sum())(W),
    "third": lambda f: mg.grad(mg.grad(mg.grad(lambda t: f(t * W))))(0.5),
    "vjp": lambda f: mg.vjp(f, W)[1](2.0),
    "vmap": lambda f: mg.vmap(mg.grad(f))(X),
    "grad of vmap": lambda f: mg.grad(lambda x: mg.vmap(f)(x).sum())(X),
    "jvp": lambda f: mg.jvp(f, [W], [W]),
    "jacobian": lambda f: mg.jacobian(lambda w: np.stack([f(w), f(2 * w)]))(W),
    "hessian": lambda f: mg.hessian(f)(W),
    "checkpoint": lambda f: mg.grad(mg.checkpoint(f))(W),
    "jit": lambda f: mg.jit(mg.grad(f))(W),
}


@pytest.mark.parametrize("name", AROUND)
def test_transforms_around_it(name):
    agree(lambda wrap: AROUND[name](wrap(wave)))


def test_second_derivatives_through_several_results_and_a_loop():
    def f(w):
        end, path = mg.scan(lambda u, x: (np.tanh(u * w + x), u.sum()), w, X)
        return end, path

    def scenario(wrap):
        g = wrap(f)
        first = mg.grad(lambda w: g(w)[0].sum() * g(w)[1].sum())
        return first(W), mg.grad(lambda w: first(w) @ W)(W)

    agree(scenario)


def test_what_cannot_be_traced_still_has_its_gradient():
    branching = mg.jit(lambda x: x**2 if x > 0 else -x)
    assert [mg.grad(branching)(x) for x in (3.0, -3.0)] == [6, -1]
    assert "Not compiled" in branching.explain()
    with pytest.raises(mg.TraceError):
        branching(3.0)
    double = mg.primitive(lambda g, out, x: 2 * float(g))(lambda x: 2 * x)
    assert mg.grad(mg.jit(lambda x: double(x) ** 2))(3.0) == 24


def test_a_primitive_that_draws_is_not_run_again():
    rng = np.random.default_rng(0)
    noisy = mg.primitive(lambda g, out, x: g * out / x)(lambda x: x * rng.normal())
    w = Value(2.0)
    y = mg.jit(lambda: noisy(w) ** 2)()
    y.backward()
    assert w.grad == pytest.approx(y.item())


def test_a_step_that_updates_parameters_has_no_gradient():
    w = Value(W)

    @mg.jit
    def step():
        y = wave(w)
        w.data = w.data / 2
        return y

    with pytest.raises(RuntimeError, match="inside the jitted function"):
        step().backward()


def test_repeated_indices_add_up_beside_a_pick_of_whole_rows():
    gradient = mg.jit(mg.grad(lambda w, table, places, rows: (w[places] * table[rows]).sum()))
    found = gradient(np.ones(2), np.ones((5, 6)), np.zeros((3, 6), int), np.arange(3))
    np.testing.assert_array_equal(found.data, [18, 0])
