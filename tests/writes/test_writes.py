"""Writing in place: what it means, what it costs, and what is refused."""

import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
import minigrad.numpy as mnp
from minigrad import Value
from minigrad.tracing import Trace

X = np.array([1.0, 2.0, 3.0])


def accumulates(x):
    def helper(F):
        F += 2 * x

    helper(F := np.zeros_like(x))
    return np.sum(F**2) + np.sum(x)


def normalizes_rows(x):
    M = np.outer(x, x)
    for row in M:
        row /= row.sum()
    return np.sum(M**2)


def test_a_helper_adds_to_its_argument():
    value, gradient = mg.value_and_grad(accumulates)(X)
    assert (value, gradient.tolist()) == (62, [9, 17, 25])


def test_the_rows_of_an_iteration_are_views():
    assert mg.value_and_grad(normalizes_rows)(X)[0] == pytest.approx(7 / 6)


@pytest.mark.parametrize(
    "write",
    [
        "M[0] = x",
        "M[None, 1:, ::2] = x[:2]",
        "M[[0, 0, 2], [1, 1, 0]] = x",
        "M[np.argmax(x)] *= x",
        "row = M[np.argmin(x)]; row += x",
        "M[M > 3.5] = 0",
        "M[:] = M.T",
        "M @= M",
        "M **= 2",
        "M.T[0].fill(x[1])",
        "M[:, 1] = [x[0], 2.0, x[2]]",
        "np.exp(x, out=M[1])",
        "np.add(X, 1, out=M[1])",
        "np.divide(1, x, out=M[0], where=X > 1)",
        "np.sum(M * M, 0, out=M[0])",
        "np.matmul(M, M, out=M)",
        "np.clip(M, 2.5, 5, out=M)",
        "np.add.at(M, ([0, 0], [1, 1]), x[:2])",
        "np.subtract.at(M[0], [2, 2, 0], x)",
        "np.multiply.at(M[0], [2, 2, 0], x)",
        "np.maximum.at(M[0], [2, 2, 0], 2.5 * x)",
        "np.copyto(M, x, where=X > 1)",
        "np.fill_diagonal(M, x[:2])",
        "np.put(M, [0, -1], x[1])",
        "np.putmask(M, M > 3.5, x)",
        "np.place(M, np.eye(3) > 0, x[1:])",
        "np.put_along_axis(M, np.array([[1], [0], [1]]), x[:, None], 1)",
        "M[::-1].sort(axis=0)",
        "M.T.flat[1::4] += x[0] * sum(x.flat)",
        "M[0], M[1] = M[1], M[0]",
        "np.einsum('ii->i', M)[:] += x",
        "M.T.reshape(-1)[0] = 0",
        "M.T.copy().reshape(-1)[0] = 0",
        "M = M.T * 2; M.ravel()[1] = 0",
        "M = M.T.copy(); M.ravel()[1] = 0",
        "np.clip(M, None, None)[0] = 0",
        "B = np.broadcast_to(M[0], (3, 3)); M[0] = x; M = B",
        "s = M[0, 0]; s += 5",
        "k = np.zeros_like(x, int); k[:] = 1.7 * x; M *= k",
    ],
)
def test_each_way_to_write(write):
    scope = {"np": np, "X": X}
    exec(f"def f(x):\n M = np.outer(x, x + X)\n {write}\n return M", scope)
    f, x = scope["f"], X - 0.1
    slopes = np.stack([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)], -1)
    assert_allclose(mg.vjp(f, x)[0], f(x))
    assert_allclose(mg.jacobian(f)(x), slopes, 1e-5, 1e-6)
    assert_allclose(mg.jvp(f, (x,), (X,))[1], slopes @ X, 1e-5, 1e-6)
    assert_allclose(mg.vmap(f)(np.stack([x, x[::-1]])), [f(x), f(x[::-1])])
    with Trace() as trace:
        program = trace.program([f(trace.input(x[::-1].copy()))])
    assert_allclose(program(x)[0], f(x))


def test_an_update_under_no_grad():
    p = Value([1.0, 2.0])
    name, view, loss = p, p[::-1], (p**2).sum()
    loss.backward()
    with mg.no_grad():
        p -= 0.25 * p.grad
    assert p is name and p.requires_grad and p.op is None
    assert (p.tolist(), view.tolist()) == ([0.5, 1], [1, 0.5])
    p.grad = 0
    (loss + view[0]).backward()  # the loss keeps the numbers that it saw
    assert p.grad.tolist() == [2, 5]


def test_a_write_under_no_grad_is_a_constant_in_the_graph():
    y = (w := Value(X)) * 2
    with mg.no_grad():
        y[0] = w[1]
    y.sum().backward()
    assert w.grad.tolist() == [0, 2, 2]


def test_scalars_are_immutable():
    act = bias = Value(1.0)
    act += 2
    assert (act.data, bias.data) == (3, 1)
    with pytest.raises(TypeError, match="scalar"):
        act[...] = 0


def test_an_update_of_a_scalar_parameter_is_not_lost():
    p = act = bias = Value(1.0)
    (p * p).backward()
    with mg.no_grad():
        with pytest.raises(TypeError, match=r"p\.data -="):
            p -= 0.25 * p.grad
        with pytest.raises(TypeError, match=r"p\.data -="):
            p -= 0.25 * Value(p.grad)
        act += bias * 2  # as a neuron adds up its inputs
        p.data -= 0.25 * p.grad
    assert (act.data, bias.data) == (3, 0.5)


@pytest.mark.parametrize("run", [lambda f: f, mg.jit])
@pytest.mark.parametrize("part", [lambda y: y[1:2].reshape(()), lambda y: np.squeeze(y[None, 1:2])])
def test_a_reshape_to_no_axes_is_a_view(run, part):
    def f(x):
        y = 2 * x
        view, number, product = part(y), y[1:2].item(), np.einsum("i,i", y, y)
        view += x[0]
        y *= y
        other = product
        other += 1
        return y.sum() * view + number * product

    differences = [(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    value, gradient = run(mg.value_and_grad(f))(X)
    assert_allclose(value, f(X))
    assert_allclose(gradient, differences, rtol=1e-6)


@pytest.mark.parametrize("run", [lambda f: f, mg.jit])
@pytest.mark.parametrize("whole", [lambda y: y[..., 1], lambda y: mnp.zeros(())])
@pytest.mark.parametrize(
    "view", [np.ravel, np.atleast_2d, np.transpose, np.squeeze, lambda z: z[...], lambda z: z[()]]
)
def test_an_array_with_no_axes_has_views(run, whole, view):
    def f(x):
        z = whole(y := 2 * x)
        part = view(z)
        part += x[0]
        z *= x[2]
        return np.sum(y * y) + z * np.sum(part)

    differences = [(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    value, gradient = run(mg.value_and_grad(f))(X)
    assert_allclose(value, f(X))
    assert_allclose(gradient, differences, rtol=1e-6)


@pytest.mark.parametrize("part", [lambda p: p, lambda p: p[1:], lambda p: p.reshape(1, 3).T])
def test_a_trainable_leaf_is_not_written_to_while_recording(part):
    with pytest.raises(RuntimeError, match="no_grad"):
        part(p := Value(X))[0] = 5
    assert p.tolist() == [1, 2, 3]


def test_what_numpy_refuses_changes_nothing():
    v, counts = Value(X) * 1, Value([1, 2], requires_grad=False)
    with pytest.raises(ValueError, match="shape"):
        v += np.ones((2, 3))
    with pytest.raises(IndexError):
        v[3] = 0
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(v, (2, 3))[0] = 0
    with pytest.raises(TypeError, match="int64"):
        counts += 0.5
    assert (v.tolist(), counts.tolist()) == ([1, 2, 3], [1, 2])


def test_a_gradient_through_a_buffer_from_outside_is_plain():
    buffer = Value(np.zeros(3), requires_grad=False)

    def f(x):
        buffer[:2] = x[:2]
        return np.sum(buffer**2)

    assert type(gradient := mg.grad(f)(X)) is np.ndarray
    assert gradient.tolist() == [2, 4, 0]


def doubles(x):
    x *= 2
    return np.sum(x**2)


@pytest.mark.parametrize("kind", [np.array, Value])
def test_a_transform_has_its_own_arguments(kind):
    x = kind(X)
    assert mg.grad(doubles)(x).tolist() == [8, 16, 24]
    assert mg.jvp(doubles, (x,), (X,))[1].item() == 112
    assert mg.vmap(doubles)(x[None]).tolist() == [56]
    assert mg.checkpoint(doubles)(x).item() == 56
    assert x.tolist() == [1, 2, 3]


def test_results_and_rules_share_nothing():
    w = Value(X)
    a, b = mg.grad(lambda a, b: np.sum((a + b) ** 2), (0, 1))(w, w)
    a *= 0
    assert b.tolist() == [4, 8, 12]

    def rule(g, out, x):
        g *= 2
        return g

    twice = mg.primitive(rule)(lambda x: 2 * x)
    assert_allclose(mg.hessian(lambda x: np.sum((x + twice(x)) ** 2))(X), 18 * np.eye(3))


def test_a_checkpointed_block_may_be_added_to_its_input():
    def f(x, block=np.sin):
        h = x * 2
        h += block(h)
        return np.sum(h**2)

    assert_allclose(mg.grad(f)(X, mg.checkpoint(np.sin)), mg.grad(f)(X))


@pytest.mark.parametrize("transform", [mg.vmap, lambda f: lambda x: mg.jvp(f, (x,), (x,)), mg.jit])
@pytest.mark.parametrize("has_graph", [False, True])
def test_a_write_that_would_leave_a_transform_is_refused(transform, has_graph):
    pytest.importorskip("llvmlite")
    outside = Value(X, requires_grad=has_graph) * 1

    def f(x):
        outside[0] = x.sum()
        return x

    with pytest.raises(TypeError, match=r"outside\[0\] = "):
        transform(f)(X)
    assert outside.tolist() == [1, 2, 3]


def test_compiled_code_sees_writes_and_makes_updates():
    pytest.importorskip("llvmlite")
    table, p = Value(np.zeros(1000), requires_grad=False), Value(X)
    total, first = mg.jit(lambda x: x * table.sum()), mg.jit(lambda v: v.sum())
    for i in range(20):
        table[i] = 1
        assert total(2.0).item() == 2 * first(table).item() == 2 * (i + 1)

    @mg.jit
    @mg.no_grad()
    def halve():
        p[1:] /= 2

    halve(), halve()
    assert p.tolist() == [1, 0.5, 0.75]


def euler(k, steps, width=8):
    y = mnp.zeros((steps + 1, width))
    y[0] = np.linspace(0, 1, width)
    for t in range(steps):
        y[t + 1] = y[t] - 0.01 * k * y[t]
        y.T[0, t + 1] += 0 * y[t][1]
    return y[-1].sum() + 0 * y.sum()


def test_filling_rows_takes_memory_in_proportion():
    def peak(steps):
        tracemalloc.start()
        try:
            slope = mg.grad(euler)(0.5, steps, 200)
            return slope, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (_, small), (slope, large) = peak(50), peak(200)
    assert slope == pytest.approx(100 * 200 * 0.995**199 * -0.01)
    assert large < 5 * small


@pytest.mark.parametrize("f", [euler, mg.grad(euler)])
def test_filling_rows_takes_work_in_proportion(f):
    def elements(steps):
        with Trace() as trace:
            f(trace.input(np.float64(0.5)), steps)
        return sum(equation.size for equation in trace.equations)

    assert elements(200) < 4.5 * elements(50)


def test_large_written_graphs_do_not_pile_up():
    w, graphs = Value(np.ones(2**20)), []
    for _ in range(12):
        h = w * 2
        h += h
        graphs.append(weakref.ref(h))
    assert sum(graph() is not None for graph in graphs) <= 6


@pytest.mark.parametrize("compiles", [False, True])
def test_the_body_of_a_loop_has_its_own_carry_and_rows(compiles):
    def body(carry, row):
        row *= 2
        carry += row
        return carry, carry

    def halves(carry):
        carry[:] = carry / 2
        return carry

    def f(x):
        rows = np.stack([x, x])
        last, ys = mg.scan(body, x, rows)
        return (
            ys.sum() + rows.sum() + x.sum() + mg.while_loop(lambda c: c[0] > 2, halves, last, 3)[0]
        )

    both = lambda x: (f(x), mg.grad(f)(x))  # noqa: E731
    if compiles:
        pytest.importorskip("llvmlite")
    value, gradient = (mg.jit(both) if compiles else both)(X.copy())
    assert (value, gradient.tolist()) == (67.25, [12.25, 11, 11])


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_numpys_shuffle_repeats_no_rows(generator):
    rows = np.arange(12.0).reshape(6, 2)
    v = Value(rows) * 1
    with pytest.raises(TypeError, match="permutation"):
        generator(0).shuffle(v)
    assert_allclose(v.data, rows)
    v[0] = v[1]
    generator(0).shuffle(v[:, 0])
    assert sorted(v[:, 0].tolist()) == [2, 2, 4, 6, 8, 10]
