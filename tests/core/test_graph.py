"""The backward pass: repeated, shared, deep, and with its inputs changed under it."""

import asyncio
import contextlib
import contextvars
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value
from minigrad.core import propagate


def test_a_second_pass_adds_to_leaves_only():
    x = Value(2.0)
    h = 3 * x
    y = h * h
    y.backward()
    assert (x.grad, h.grad) == (36, 12)
    y.backward()
    assert (x.grad, h.grad) == (72, 12)


def test_two_losses_on_one_trunk():
    x = Value(2.0)
    h = 3 * x
    (2 * h).backward()
    (5 * h).backward()
    assert (x.grad, h.grad) == (21, 5)


def test_a_shared_node_is_visited_once():
    y = x = Value(1.0)
    for _ in range(50):
        y = y + y
    y.backward()
    assert x.grad == 2**50


def test_a_million_steps_deep():
    y = x = Value(1.0)
    for _ in range(1_000_000):
        y = y + x
    y.backward()
    del y
    assert x.grad == 1_000_001


def test_refilled_arrays_do_not_reach_the_graph():
    w, b, index = Value([3.0, 4.0]), np.array([1.0, 2.0]), np.array([0, 0])
    y = (w * b).sum() + w[index].sum()
    b[:], index[:] = 70, 1
    y.backward()
    assert w.grad.tolist() == [3, 2]


@pytest.mark.parametrize("start", [3.0, [3.0]])
def test_a_changed_weight_does_not_reach_the_graph(start):
    w = Value(start)
    y = w * w
    w.data = 10
    y.backward()
    assert w.grad == 6


def test_nor_does_a_write_through_data():
    w = Value([1.0, 2.0])
    held = w.data
    h = np.exp(w * w)
    held[:] = 10
    h.data[:] = 0
    h.backward([1, 0])
    np.testing.assert_allclose(w.grad, [2 * np.e, 0])


def test_gradients_share_no_memory():
    a, b, seed = Value([1.0, 2.0]), Value([3.0, 4.0]), np.ones(2)
    (a + b).backward(seed)
    a.grad[:] = 0
    seed[:] = 5
    assert (a.grad.tolist(), b.grad.tolist()) == ([0, 0], [1, 1])


def test_the_graph_is_freed_without_the_collector():
    x = Value([1.0, 2.0])
    gc.disable()
    try:
        hidden = np.tanh(x[0] * x)
        result, watcher = hidden.sum(), weakref.ref(hidden)
        del hidden
        result.backward()
        assert watcher() is not None
        del result
        assert watcher() is None
    finally:
        gc.enable()


def test_no_grad_is_local_to_its_thread():
    x, inside, finished, seen = Value(1.0), threading.Event(), threading.Event(), []

    @mg.no_grad()
    def wait():
        inside.set()
        finished.wait()
        seen.append((x * 2).requires_grad)

    thread = threading.Thread(target=wait)
    thread.start()
    inside.wait()
    seen.append((x * 2).requires_grad)
    finished.set()
    thread.join()
    assert seen == [True, False]


def recording():
    return (Value(1.0) * 2).requires_grad


def steps_in_a_block():
    with mg.no_grad():
        yield recording()
        yield recording()


@mg.no_grad()
def decorated_steps():
    yield recording()
    yield recording()


def delegated_steps():
    yield from steps_in_a_block()


@pytest.mark.parametrize("steps", [steps_in_a_block, decorated_steps, delegated_steps])
def test_no_grad_stays_inside_a_generator(steps):
    x = Value(3.0)
    for first, second in zip(steps(), steps()):
        assert not first and not second
        (x**2 + x).backward()
    assert x.grad == 14

    with mg.no_grad():
        next(suspended := steps())
        assert not recording()
    assert recording() and not next(suspended)
    with mg.no_grad():
        suspended.close()
        assert not recording()
    assert recording()


def test_a_decorated_generator_keeps_its_protocol():
    @mg.no_grad()
    def echo():
        try:
            yield (yield)
        except KeyError:
            return recording(), "caught"

    next(steps := echo())
    assert steps.send(5) == 5
    with pytest.raises(StopIteration) as end:
        steps.throw(KeyError())
    assert end.value.value == (False, "caught")


def test_no_grad_stays_inside_coroutines_and_async_generators():
    shared = mg.no_grad()

    async def look(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return recording()

    async def look_in_a_block(turns):
        with shared:
            inside = await look(turns)
        return inside, recording()

    async def steps():
        yield await look(1)
        yield await look(1)

    async def block():
        with mg.no_grad():
            async for step in steps():
                yield step

    async def main():
        assert await asyncio.gather(shared(look)(2), look(1)) == [False, True]
        assert await asyncio.gather(look_in_a_block(1), look_in_a_block(3)) == [(False, True)] * 2
        for function in (shared(steps), block):
            assert [(step, recording()) async for step in function()] == [(False, True)] * 2
        with mg.no_grad():
            later = asyncio.create_task(look(1))
        assert await later

    asyncio.run(main())


def test_a_context_manager_enters_no_grad_for_its_caller():
    @contextlib.contextmanager
    def inference():
        with mg.no_grad():
            yield

    with inference():
        assert not recording()
    with contextlib.ExitStack() as stack:
        stack.enter_context(inference())
        assert not recording()
    assert recording()


def test_a_thread_that_inherits_the_context_records():
    with mg.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, recording).result()
        assert not recording()


def test_one_no_grad_can_be_entered_twice():
    block = mg.no_grad()
    with block:
        with block:
            assert mg.grad(lambda x: x * x)(3.0) == 6
        assert not recording()
    assert recording()


def test_backward_says_what_it_needs():
    with pytest.raises(ValueError, match=r"shape \(2,\) needs a gradient"):
        Value([1.0, 2.0]).backward()
    with pytest.raises(RuntimeError, match="nothing that needs a gradient"):
        (Value(1.0, requires_grad=False) * 2).backward()


def test_a_frozen_value_gets_no_gradient():
    a, b = Value(2.0), Value(3.0, requires_grad=False)
    (a * b).backward()
    assert (a.grad, b.grad) == (3, 0)


def test_a_failing_rule_changes_no_gradient():
    wrong = mg.primitive(lambda g, out, x: np.ones(5))(np.sin)
    a, b = Value([1.0, 2.0]), Value(1.0)
    with pytest.raises(ValueError, match=r"sin returned a gradient of shape \(5,\)"):
        (wrong(a).sum() + b * 2).backward()
    assert b.grad == 0


def test_scalar_graphs_agree_with_finite_differences():
    def program(a, b, c):
        h = np.tanh(a * b - c) / (2 + a**2)
        return (3 - h) * mg.sigmoid(h + c) + 2**b - 1 / np.exp(-h) + mg.relu(-c) * h

    point = np.array([0.3, -1.2, -0.7])
    values = [Value(x) for x in point]
    program(*values).backward()
    slopes = [(program(*point + d) - program(*point - d)) / 2e-6 for d in 1e-6 * np.eye(3)]
    np.testing.assert_allclose([v.grad for v in values], slopes, rtol=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_the_short_pass_for_scalars_agrees_with_the_general_one(seed):
    rng = np.random.default_rng(seed)
    steps = [
        *[lambda a, b: a + b, lambda a, b: a * b, lambda a, b: 2 - a / (b**2 + 1), np.maximum],
        *[lambda a, b: (-a).tanh() * 3, lambda a, b: a.relu() * b.detach(), lambda a, b: a**3],
        lambda a, b: 0 * np.sqrt(a.relu()),  # an infinite slope that nothing uses
    ]
    if seed % 4 == 0:  # these send it back to the general pass
        steps += [lambda a, b: np.stack([a, b]).sum(), lambda a, b: a.astype("float32") * b]
    nodes = [Value(x) for x in rng.normal(size=4)]
    for _ in range(30):
        recent, any_one = nodes[-1 - rng.integers(2)], nodes[rng.integers(len(nodes))]
        nodes.append(steps[rng.integers(len(steps))](recent, any_one).tanh())
    expected = propagate(nodes[-1], np.float64(1))
    nodes[-1].backward()
    want = [expected.get(node, 0) for node in nodes]
    np.testing.assert_allclose([node.grad for node in nodes], want, rtol=1e-12, atol=1e-15)
