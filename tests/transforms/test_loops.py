"""`scan` and `while_loop`, compiled or not and under every transform, against Python's loops."""

import _thread
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses, nn, optim
from minigrad.compiler.runtime import runner
from minigrad.tracing.trees import leaves

rng = np.random.default_rng(0)
W, H, XS = rng.normal(size=(3, 3)) / 2, rng.normal(size=3), rng.normal(size=(5, 3))


def python_scan(f, carry, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::-1] if reverse else ys)


def python_while(cond, body, carry, max_steps=None):
    while cond(carry):
        carry = body(carry)
    return carry


def assert_same(got, wanted, tolerance=1e-9):
    assert len(leaves(got)) == len(leaves(wanted))
    with mg.no_grad():
        for ours, theirs in zip(leaves(got), leaves(wanted)):
            assert_allclose(np.asarray(ours), np.asarray(theirs), tolerance, tolerance, strict=True)


def recurrence(scan, reverse=False):
    def f(w, h, xs):
        last, ys = scan(lambda h, x: (np.tanh(w @ h + x), h @ x), h, xs, reverse=reverse)
        return np.sum(last**2) + np.sin(ys) @ np.arange(len(xs))

    return f


def newton(while_loop):
    def f(w, h, xs):
        a = 1 + np.sum(w**2) + np.sum(h**2) * np.sum(xs**2)
        return while_loop(lambda r: abs(r * r - a) > 1e-3, lambda r: (r + a / r) / 2, a, 30)

    return f


def each(f):
    return lambda w, h, xs: np.stack([f(w, row * h, xs) for row in XS])


def mapped(f):
    return lambda w, h, xs: mg.vmap(f, (None, 0, None))(w, XS * h, xs)


def gradient(f):
    return mg.grad(f, (0, 1, 2))


def tangent(f):
    return lambda *args: mg.jvp(f, args, (W.T, H[::-1], XS**2))


def summed(f):
    return lambda *args: sum(np.sum(np.sin(y)) for y in leaves(f(*args)))


NESTINGS = {
    "plain": lambda f, vmap: f,
    "grad": lambda f, vmap: gradient(f),
    "jvp": lambda f, vmap: tangent(f),
    "vmap": lambda f, vmap: vmap(f),
    "grad of vmap": lambda f, vmap: gradient(summed(vmap(f))),
    "vmap of grad": lambda f, vmap: vmap(summed(gradient(f))),
    "jvp of vmap": lambda f, vmap: tangent(vmap(f)),
    "jvp of grad": lambda f, vmap: tangent(gradient(f)),
    "grad of jvp": lambda f, vmap: gradient(summed(tangent(f))),
    "grad of grad": lambda f, vmap: gradient(summed(gradient(f))),
    "vmap of grad of grad": lambda f, vmap: vmap(summed(gradient(summed(gradient(f))))),
    "hessian": lambda f, vmap: mg.hessian(f, 1),
    "checkpoint": lambda f, vmap: gradient(mg.checkpoint(f)),
}
LOOPS = {
    "scan": (recurrence(mg.scan), recurrence(python_scan)),
    "reverse": (recurrence(mg.scan, True), recurrence(python_scan, True)),
    "while": (newton(mg.while_loop), newton(python_while)),
}
both_ways = pytest.mark.parametrize("jit", [lambda f: f, mg.jit], ids=["eager", "jit"])


@both_ways
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_loop_under_transforms_is_the_python_loop(nesting, loop, jit):
    ours, plain = LOOPS[loop]
    wanted = NESTINGS[nesting](plain, each)(W, H, XS)
    assert_same(jit(NESTINGS[nesting](ours, mapped))(W, H, XS), wanted)


@both_ways
def test_loops_nest(jit):
    def f(scan):
        def outer(h, x):
            h, ys = scan(lambda c, k: (np.cos(c * k + x), c.sum()), h, x)
            return h, ys @ x

        return lambda h, xs: np.sum(scan(outer, h, xs)[1] ** 2)

    assert_same(jit(mg.grad(f(mg.scan), (0, 1)))(H, XS), mg.grad(f(python_scan), (0, 1))(H, XS))


@both_ways
def test_no_gradient_passes_where_the_body_cuts_it(jit):
    def f(scan):
        def body(c, x):
            with mg.no_grad():
                scale = c.sum()
            return np.tanh(c * c.detach() + c.data * scale + x), c

        return lambda h: np.sum(scan(body, h, XS)[0])

    assert_same(jit(mg.grad(f(mg.scan)))(H), mg.grad(f(python_scan))(H))
    assert_same(jit(mg.jvp)(f(mg.scan), (H,), (H,))[1], mg.grad(f(python_scan))(H) @ H)


@both_ways
def test_the_body_may_call_modules_draw_and_assign(jit):
    def run(scan, jit):
        mg.seed(1)
        cell, total = nn.Sequential(nn.Layer(3, 3, "tanh"), nn.Dropout(0.3)), mg.State(0.0)

        def body(h, x):
            total.data += x.sum()
            return cell(h + x) + 0.1 * mg.random.normal(3), total.data * 1.0

        @jit
        def step(xs):
            h, ys = scan(body, np.zeros(3), xs)
            (h**2).sum().backward()
            return h.detach(), ys

        return step(XS), step(XS), [p.grad for p in cell.parameters()], total, mg.random.normal()

    assert_same(run(mg.scan, jit), run(python_scan, lambda f: f))


@both_ways
def test_the_body_may_be_a_whole_training_step(jit):
    def run(scan, jit):
        mg.seed(1)
        model = nn.Sequential(nn.Layer(3, 4), nn.BatchNorm(4), mg.relu, nn.Layer(4, 1))
        opt = optim.Adam(model.parameters(), optim.CosineDecay(0.1, 8))

        def step(_, x):
            opt.zero_grad()
            loss = losses.mse(model(x), x[:, :1])
            loss.backward()
            opt.step()
            return None, loss.detach()

        train = jit(lambda batches: scan(step, None, batches)[1])
        batches = np.random.default_rng(0).normal(size=(4, 6, 3))
        return train(batches), train(batches), model[3].state_dict(), opt.t

    assert_same(run(mg.scan, jit), run(python_scan, lambda f: f), 1e-6)


@both_ways
def test_a_python_number_in_the_carry_does_not_widen_float32(jit):
    def f(xs):
        return mg.scan(lambda c, x: ((c[0] + x * c[1], c[1] + 1), x), (0, 1), xs)[0]

    total, count = jit(f)(np.ones(4, "float32"))
    assert (total, total.dtype, count, type(count)) == (10, np.float32, 5, int)


def test_a_compiled_body_is_traced_a_fixed_number_of_times():
    def size(length):
        def f(x):
            return mg.scan(lambda c, _: (np.sin(c) + x, None), x, length=length)[0]

        compiled = mg.jit(mg.grad(f))
        compiled(0.5)
        return compiled.explain().split()[0]

    assert size(10) == size(2000)


def test_what_follows_a_compiled_loop_is_not_judged_by_made_up_numbers():
    def f(a):
        total, _ = mg.scan(lambda c, x: (c + np.outer(x, x), None), np.zeros((3, 3)), a)
        return np.linalg.cholesky(total)

    assert_allclose(mg.jit(f)(XS), np.linalg.cholesky(XS.T @ XS))


@both_ways
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: mg.scan(lambda c, x: (c + x, x), 0.0, x), TypeError, r"shape \(\).*\(3,\)"),
        (lambda x: mg.scan(lambda c, x: ((c, c), x), x[0], x), TypeError, "nesting"),
        (lambda x: mg.scan(lambda c, x: c, x[0], x), TypeError, r"\(carry, y\)"),
        (lambda x: mg.scan(lambda c, x: (c, c), 0.0, (x, x[1:])), ValueError, "number of steps"),
        (lambda x: mg.scan(lambda c, x: (c, c), 0.0, x, 4), ValueError, "length=4"),
        (lambda x: mg.scan(lambda c, x: (c, c), 0.0), ValueError, "length=None"),
        (lambda x: mg.while_loop(lambda c: c < 9, abs, x), TypeError, "one truth value"),
        (lambda x: mg.while_loop(lambda c: c < 9, abs, x[0, 0], 5), RuntimeError, "5 steps"),
    ],
)
def test_mistakes_are_named(jit, call, error, message):
    with pytest.raises(error, match=message):
        jit(call)(XS)


def test_a_compiled_while_loop_needs_a_limit_for_reverse_mode_only():
    def f(x):
        return mg.while_loop(lambda c: c < 100, lambda c: c * x, x)

    assert mg.grad(f)(3.0) == mg.jit(mg.jvp)(f, (3.0,), (1.0,))[1] == 5 * 3**4
    with pytest.raises(mg.TraceError, match="max_steps"):
        mg.jit(mg.grad(f))(3.0)


@both_ways
def test_an_element_that_is_done_does_not_index_past_the_end(jit):
    def total(x, n):
        return mg.while_loop(
            lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + x[c[0]] ** 2), (0, 0.0), 4
        )[1]

    x, n = XS[:3], np.array([3, 1, 2])
    assert_allclose(jit(mg.vmap(mg.grad(total)))(x, n), 2 * x * (np.arange(3) < n[:, None]))


def test_backward_in_a_compiled_body_cannot_reach_earlier_steps():
    w = Value(2.0)

    def body(c, x):
        (c := c * w * x).backward()
        return c, None

    with pytest.raises(mg.TraceError, match="earlier steps"):
        mg.jit(lambda xs: mg.scan(body, 1.0, xs)[0].detach())(H)


def test_a_compiled_loop_is_native_and_updates_what_it_carries_in_place():
    def f(table, places, xs):
        def body(carry, x):
            table, u = carry
            return (table.at[x[0]].set(u.sum()), u * 0.5 + x[1]), None

        return mg.scan(body, (table, xs[0]), (places, xs))[0]

    compiled, args = mg.jit(f), (np.zeros(100), np.array([7, 3, 7, 99, -2]), XS)
    table, u = np.zeros(100), XS[0]
    for i, x in zip(*args[1:]):
        table[i], u = u.sum(), u * 0.5 + x
    assert_same(compiled(*args), (table, u))
    assert "Run by NumPy: nothing" in compiled.explain()
    assert "float64[100] = copy (2 times)" in compiled.explain()  # into the loop, and out of it


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_carried_values_may_trade_places_and_rows_may_lie_in_any_order(length, reverse):
    def f(w, xs):
        def body(carry, rows):
            (a, b, m, kept), (x, column, empty) = carry, rows
            values, vectors = np.linalg.eigh(m + m.T)  # NumPy runs this
            new = b[::-1], a + np.sort(x), m.T + np.outer(x, column), kept
            return new, (a, x, values, abs(vectors), values, 1.5, kept, empty)

        rows = xs[::-1, ::-1], np.tanh(xs.T.copy()).T, xs[:, :0]
        return mg.scan(body, (w[0], w[1], w, w[2]), rows, reverse=reverse)

    assert_same(mg.jit(f)(W, XS[:length]), f(W, XS[:length]))


def test_a_while_loop_may_take_no_step_and_hold_a_scan():
    def f(h, limit):
        def body(h):
            return mg.scan(lambda c, x: (c + abs(x), None), h, XS)[0]

        return mg.while_loop(lambda h: h.sum() < limit, body, h)

    compiled = mg.jit(f)
    for limit in (-99.0, 5.0, 99.0):
        assert_same(compiled(H, limit), f(H, limit))


def test_an_error_in_a_compiled_loop_changes_nothing_even_if_no_result_depends_on_it():
    total = mg.State(np.zeros(3))

    @mg.jit
    def f(xs, places):
        def body(_, i):
            total.data += 1
            return None, xs[i]

        mg.scan(body, None, places)

    with pytest.raises(IndexError, match="index 5"):
        f(XS, np.array([0, 1, 5, 2]))
    f(XS, np.array([0, 1, 4, 2]))
    assert total.data.tolist() == [4, 4, 4]


def test_ctrl_c_ends_an_endless_loop():
    f = mg.jit(lambda x: mg.while_loop(lambda c: c > 0, lambda c: c + 1, x))
    assert f(-1.0) == -1
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        f(1.0)
    assert f(-2.0) == -2


def test_threads_share_the_large_steps_of_a_loop(monkeypatch):
    def f(h, ws):
        return mg.scan(lambda h, w: (np.tanh(h @ w), h[0]), h, ws)

    monkeypatch.setattr(runner, "thread_limit", lambda: 2)
    compiled, ws = mg.jit(f), np.random.default_rng(0).normal(size=(40, 160, 160)) / 13
    assert_same(compiled(ws[0], ws), f(ws[0], ws))
    assert "on 2 thread" in compiled.explain()


@both_ways
def test_a_gradient_passes_through_a_jitted_functions_scan(jit):
    step = mg.jit(lambda x, w: x * w)
    assert jit(mg.grad(lambda w: step.scan([1, 2, 3], shared=(w,)).sum()))(2.0) == 6
    assert jit(mg.grad(lambda w: mg.jit(lambda x: x * w).scan([1, 2, 3]).sum()))(2.0) == 6
    assert_same(jit(mg.grad(lambda xs: step.scan(xs, shared=(H,)).sum()))(XS), H + 0 * XS)


def test_a_jitted_functions_scan_traces_few_lengths_and_keeps_the_steps_before_an_error():
    total = mg.State(0.0)

    @mg.jit
    def add(i, table):
        total.data += table[i]
        return total

    for n in range(1, 300, 7):
        total.data, places = 0.0, np.arange(n) % 3
        assert_allclose(add.scan(places, shared=(H,)), np.cumsum(H[places]))
    assert "Traces so far: 5." in add.explain()
    total.data, places[201] = 0.0, 3
    with pytest.raises(IndexError):
        add.scan(places, shared=(H,))
    assert_allclose(total.data, H[places[:201]].sum())


@pytest.mark.parametrize("start", [0, 0.0])
@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_a_python_number_among_the_ys_takes_their_dtype(start, wrap):
    before = wrap(lambda xs: mg.scan(lambda c, x: (c + x, c), start, xs)[1])
    np.testing.assert_array_equal(before(np.ones(3, "f4")), np.arange(3, dtype="f4"), strict=True)
