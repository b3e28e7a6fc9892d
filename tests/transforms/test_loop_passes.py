"""What the compiler does to loops changes no result: random bodies, compiled and not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.compiler.llvm import machine
from minigrad.compiler.lowering.lower import lower
from minigrad.compiler.lowering.statements import Call, Loop, Reduce, targets
from minigrad.compiler.runtime.runner import Runner
from minigrad.tracing.capture import capture
from minigrad.tracing.trees import leaves

# Each takes two vectors that the step has so far, a matrix, a table and an index.
OPERATIONS = [
    lambda a, b, w, table, i: np.tanh(a @ w) + b,
    lambda a, b, w, table, i: np.sin(w @ a),
    lambda a, b, w, table, i: (np.stack([a, b]) @ w.T).sum(0) / 2,
    lambda a, b, w, table, i: (mg.softmax(w) @ np.where(w > 0, w, 0) / 2) @ a,
    lambda a, b, w, table, i: ((w[:2, None] * w) @ a).sum(0) / np.linalg.norm(w),
    lambda a, b, w, table, i: a * b / (1 + b * b),
    lambda a, b, w, table, i: a * table[i],
    lambda a, b, w, table, i: a + table[np.stack([i, 1 - i])].sum(0),
    lambda a, b, w, table, i: a * table.T[:, i],
    lambda a, b, w, table, i: a * b[i % len(b)],
    lambda a, b, w, table, i: (a + 0 * w[0]).at[i % len(a)].set(b[0]),
    lambda a, b, w, table, i: (a + 0 * w[0]).at[i % len(a)].add(b[-1]),
    lambda a, b, w, table, i: np.concatenate([b[1:], a[:1]])[::-1],
    lambda a, b, w, table, i: a * np.exp(w[0]) - np.log(1 + b @ b),
    lambda a, b, w, table, i: np.where(a > 0.1, b, a / 2) + b.max(),
    lambda a, b, w, table, i: mg.sigmoid(a) - mg.sigmoid(-b),
    lambda a, b, w, table, i: mg.scan(lambda c, row: (np.cos(c) * row + b, None), a, w)[0],
    lambda a, b, w, table, i: mg.while_loop(lambda c: c @ c > 0.1, lambda c: c * w[0] / 2, a, 60),
]


def random_loop(rng):
    n, steps = rng.choice([1, 2, 3, 5, 12, 20]), rng.integers(2, 7)
    recipe = [(rng.choice(OPERATIONS), *rng.integers(4 + k, size=2)) for k in range(5)]
    picks, reverse, spares = rng.integers(3, 9, size=3), rng.random() < 0.3, rng.random() < 0.2

    def f(w, table, h, xs, indices):
        def step(carry, row):
            vectors = [carry[0], carry[1], row[0], w[-1]]
            for operation, a, b in recipe:
                vectors.append(operation(vectors[a], vectors[b], w, table, row[1]))
            new, term, y = (vectors[pick] for pick in picks)
            return (np.tanh(new), carry[0], carry[2] + np.cos(term).sum()), y

        body = mg.checkpoint(step) if spares else step
        (a, b, total), ys = mg.scan(body, (h, h / 2, 0.0), (xs, indices), reverse=reverse)
        return a @ b + total + np.sin(ys).sum()

    shapes = [(n, n), (40, n), (n,), (steps, n)]
    return f, [*[rng.uniform(-0.7, 0.7, s) for s in shapes], rng.integers(-38, 40, steps)]


def assert_compiles_alike(f, *args):
    for got, wanted in zip(leaves(mg.jit(f)(*args)), leaves(f(*args)), strict=True):
        assert_allclose(got, wanted, 1e-9, 1e-10, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed):
    f, args = random_loop(rng := np.random.default_rng(seed))
    gradient = mg.value_and_grad(f, (0, 1, 2, 3))
    if seed % 4 == 3:
        assert_compiles_alike(lambda w, *rest: mg.jvp(lambda w: f(w, *rest), (w,), (w,)), *args)
    elif seed % 4 == 2:
        batch, varies = rng.choice([4, 9, 19]), rng.random(5) < [0.5, 0.5, 1, 0.5, 0.5]
        args = [
            np.stack([rng.permutation(x) for _ in range(batch)]) if v else x
            for x, v in zip(args, varies)
        ]
        assert_compiles_alike(mg.vmap(gradient, [0 if v else None for v in varies]), *args)
    else:
        assert_compiles_alike(gradient, *args)


def loops_of(f, *args):
    captured = capture(f, args, {})
    program = captured.trace.program([captured.result]).decomposed()
    return [s for s in lower(program, machine.host()).statements if type(s) is Loop]


def test_a_recurrence_keeps_only_the_products_that_wait_for_the_carry():
    def f(w, xs, wrap):
        step = wrap(lambda h, x: (np.tanh(h @ w + x @ w.T), None))
        return mg.scan(step, np.ones(20), xs)[0].sum()

    def products(wrap):
        loops = loops_of(lambda w, xs: mg.grad(f)(w, xs, wrap), np.eye(20), np.ones((9, 20)))
        return [sum(type(s) is Reduce and len(s.operands) == 2 for s in x.body) for x in loops]

    assert products(lambda step: step) == [1, 1]
    assert products(mg.checkpoint) == [2, 3]  # both again, and the carry's gradient


@pytest.mark.parametrize(
    "product",
    [
        lambda w, h, dt: w @ h,
        lambda w, h, dt: h @ (mg.softplus(w) * np.tri(20)),
        lambda w, h, dt: dt / 2 * (w / np.linalg.norm(w)).T @ (w @ h),
    ],
)
def test_no_step_of_a_gradient_makes_a_matrix(product):
    def f(w, xs, dt):
        return mg.scan(lambda h, x: (np.tanh(product(w, h, dt) + x), None), xs[0], xs)[0].sum()

    w, xs = np.random.default_rng(0).normal(size=(2, 20, 20)).astype("float32") / 5
    loops = loops_of(mg.grad(f), w, xs, 0.5)
    assert len(loops) == 2
    assert max(view.size for x in loops for s in x.body for view in targets(s)) <= 20
    assert_allclose(mg.jit(mg.grad(f))(w, xs, 0.5), mg.grad(f)(w, xs, 0.5), 1e-4, 1e-6, strict=True)


def test_a_nan_in_unused_work_on_constants_reaches_no_gradient():
    def f(w, v, xs):
        return mg.scan(lambda h, x: (np.tanh(h @ w + x), h @ (w @ v)), xs[0], xs)[0].sum()

    assert_compiles_alike(mg.grad(f, (0, 1)), np.eye(3), np.full((3, 3), np.nan), np.ones((4, 3)))


def test_a_users_primitive_of_a_constant_stays_in_its_step():
    same, w = mg.primitive(lambda g, out, x: g)(lambda x: x), mg.Value(np.ones(3))
    (loop,) = loops_of(lambda h: mg.scan(lambda h, _: (h * same(w), None), h, length=7)[0], w.data)
    assert any(type(statement) is Call for statement in loop.body)


def test_the_gradient_of_a_gather_is_no_array_of_each_step():
    def f(table, indices):
        return mg.scan(lambda h, i: (np.tanh(h + table[i]), None), np.ones(3), indices)[0].sum()

    gradient = mg.jit(mg.grad(f))
    gradient(np.ones((500, 3)), np.arange(9))
    assert gradient.explain().count("[500, 3]") <= 2  # its zeros, and its copy into the result
    assert "in 2 block" in gradient.explain()


def test_forward_mode_runs_a_loop_once():
    def f(x):
        return mg.scan(lambda h, _: (np.sin(h) * x, None), x, length=9)[0]

    assert len(loops_of(lambda x: sum(mg.jvp(f, (x,), (x,))), np.ones(2))) == 1


def test_the_gradient_of_a_while_loop_takes_only_the_steps_that_ran(monkeypatch):
    calls, call_numpy = [], Runner._call_numpy
    monkeypatch.setattr(Runner, "_call_numpy", lambda self: calls.append(1) or call_numpy(self))
    same = mg.primitive(lambda g, out, x: g)(lambda x: x)  # a trip to NumPy, which can be counted
    f = mg.jit(mg.grad(lambda a: mg.while_loop(lambda x: x < 9, lambda x: same(x) * a, a, 5000)))
    assert f(np.float64(2)) == 4 * 2**3
    assert 3 <= len(calls) <= 3 * 3


def test_a_check_in_registers_raises_at_its_step_and_spoils_no_later_call():
    f = mg.jit(lambda x, indices: mg.scan(lambda t, i: (t * x[i] + x[i + 1], t), 1.0, indices)[0])
    x = np.arange(1.0, 41)
    for _ in range(2):
        with pytest.raises(IndexError, match="index 40 is out"):
            f(x, np.array([0, 39, 77]))
        assert f(x, np.array([0, 1, 2])) == ((1 + 2) * 2 + 3) * 3 + 4


def test_a_check_that_python_lets_pass_resumes_the_loop():
    def f(n):
        return mg.scan(lambda c, _: ((c[0] + 1, c[1] + n), None), (2**63 - 9, 0.0), length=5)[0]

    assert mg.jit(f)(np.float64(2)) == (2**63 - 4, 10)


def written(x, i, value):
    x = x.copy()
    x[i] = value
    return x


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, i: (written(written(a, i, a[i] + 1), i // 2, a[i - 1]), b),
        lambda a, b, i: (written(b, i, a[i] + 1), a),
        lambda a, b, i: (written(a, i, b[i] + 1), written(b, i - 1, written(a, i, 7)[i] + a[i])),
        lambda a, b, i: (written(a, i + np.arange(2) - 1, b[:2] * a[i]), written(b, 0, a[i])),
    ],
)
def test_writes_to_a_large_carry(step):
    def f(x, indices):
        return mg.scan(lambda c, i: (step(*c, i), c[0][i] + c[1][3]), (x, -x), indices)

    rng = np.random.default_rng(0)
    assert_compiles_alike(f, rng.random(40), rng.integers(0, 9, 30))


def test_the_gradient_of_an_inner_loop_stays_in_its_step():
    def step(carry, row):
        (_, g, total), (x, i) = carry, row
        body = lambda c: (np.cos(c[0]), c[1] + 1)  # noqa: E731
        y, _ = mg.while_loop(lambda c: c[1] < i[1] % 3, body, (x, 0), max_steps=3)
        return (np.tanh(y), g, total + y * g), None

    def f(h, xs, counts):
        return np.sin(mg.scan(step, (h, h, np.eye(4)), (xs, counts))[0][0]).sum()

    xs = np.random.default_rng(0).normal(size=(7, 4))
    assert_compiles_alike(mg.grad(f, (0, 1)), xs[0], xs, np.arange(14).reshape(7, 2))


def hidden(h, x, w):
    return np.tanh(h @ w + x @ w.T)


# Each has a row that holds a NaN, a step, and what is used of the carry and the ys.
UNUSED = {
    "last": (3, lambda a, b, x, w: ((hidden(a, x, w), b), a @ w), lambda a, b, ys: ys),
    "never": (1, lambda a, b, x, w: ((a @ w, hidden(b, x, w)), ()), lambda a, b, ys: a),
    "late": (2, lambda a, b, x, w: ((b, hidden(a, x, w)), a), lambda a, b, ys: ys),
    "replaced": (0, lambda a, b, x, w: ((hidden(b, x, w), b), ()), lambda a, b, ys: a),
    "in turns": (2, lambda a, b, x, w: ((hidden(b, x, w), a @ w), ()), lambda a, b, ys: a),
    "solved": (3, lambda a, b, x, w: ((np.linalg.solve(w, x) * a, b), a), lambda a, b, ys: ys),
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_nan_in_an_unused_carry_reaches_no_gradient(name):
    row, step, used = UNUSED[name]

    def f(w, h, xs):
        carry, ys = mg.scan(lambda c, x: step(*c, x, w), (h, -h), xs)
        return np.sin(used(*carry, ys)).sum()

    w, h, xs = (np.random.default_rng(0).normal(size=shape) for shape in [(3, 3), 3, (4, 3)])
    xs[row, 0] = np.nan
    derivative = mg.hessian(f, (0, 1)) if name == "last" else mg.grad(f, (0, 1, 2))
    assert all(np.isfinite(x).all() for x in leaves(derivative(w, h, xs)))
    assert_compiles_alike(derivative, w, h, xs)


def test_nor_does_one_in_a_while_loop():
    def f(w):
        body = lambda c: (c[0] - 1, c[1] + c[2], (c[2] / (c[0] - 1)) @ w)  # noqa: E731
        return mg.while_loop(lambda c: c[0] > 0, body, (np.int64(3), w[0], w[1]), 9)[1].sum()

    w = np.eye(2) + 0.5
    with np.errstate(all="ignore"):
        assert np.isfinite(mg.grad(f)(w)).all()
        assert_compiles_alike(mg.grad(f), w)


def test_inner_loops_in_registers_go_on_where_they_paused():
    def f(x, counts):
        def step(total, n):
            body = lambda c: (c[0] + 1, c[1] * 0.9999 + x[c[0] % 7 + n[2]])  # noqa: E731
            for count in n[:2]:
                _, total = mg.while_loop(lambda c, k=count: c[0] < k, body, (0, total))
            return mg.scan(lambda c, y: (c + np.sin(c * y), None), total, x[:3])[0], total

        return mg.scan(step, np.zeros(()), counts)[1]

    x, jitted = np.arange(20.0) / 99, mg.jit(f)
    counts = np.array([[3, 0, 0], [900, 1500, 1], [0, 0, 99], [2, 700, -7]])
    with pytest.raises(IndexError, match="index 20 is out"):
        jitted(x, counts + np.array([0, 0, 13]))
    assert_allclose(jitted(x, counts), f(x, counts))
    assert "in 1 block" in jitted.explain()


def test_a_gradient_keeps_only_the_elements_that_it_picks_from_a_large_carry():
    def f(x, indices):
        step = lambda c, i: (c.at[i].add(np.sin(c[i - 1]) * c[2]), None)  # noqa: E731
        return mg.scan(step, x, indices)[0].sum()

    args = np.linspace(0, 1, 99), np.arange(9) % 4
    assert max(view.size for loop in loops_of(mg.grad(f), *args) for view in loop.targets) == 99
    assert_compiles_alike(mg.grad(f), *args)
