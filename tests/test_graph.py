"""The backward pass: repeated, shared, deep, and with its inputs changed under it."""

import gc
import threading
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value
from minigrad.backward import propagate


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
