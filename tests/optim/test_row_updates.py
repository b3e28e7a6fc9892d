"""Plain SGD on a large table writes only the rows used. Nothing else may be able to tell."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import nn, optim

ROWS, OTHERS = np.array([[5, 7, 5], [2999, 5, 0]]), np.array([7, -1, 11])


def backward(table, opt):
    opt.zero_grad()
    np.sin(table(ROWS)).sum().backward()


def trained(**settings):
    """A table after two steps, by when it is updated in place."""
    table = nn.Embedding(3000, 8)
    opt = optim.SGD(table.parameters(), 0.1, **settings)
    for _ in range(2):
        backward(table, opt)
        opt.step()
    return table, opt


def gradient(w, *lookups):
    g = np.zeros_like(w)
    for rows in lookups:
        np.add.at(g, rows, np.cos(w[rows]))
    return g


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("momentum, decay", [(0, 0), (0.9, 0), (0, 0.1)])
def test_steps_are_those_of_the_dense_formula(dtype, momentum, decay):
    table = nn.Embedding(3000, 8, dtype=dtype)
    opt = optim.SGD(table.parameters(), 0.1, momentum, weight_decay=decay)
    w, velocity = table.weight.data.copy(), 0
    for step in range(4):
        opt.zero_grad()
        loss = np.sin(table(ROWS)).sum()
        (loss + np.sin(table.weight[OTHERS]).sum() if step % 2 else loss).backward()
        opt.step()
        g = gradient(w, ROWS, *[OTHERS] * (step % 2))
        velocity = momentum * velocity + g + decay * w
        w = w - 0.1 * velocity
    assert_allclose(table.weight.data, w, atol=1e-6, strict=True)
    assert_allclose(table.weight.grad, g, atol=1e-6, strict=True)


def test_a_step_makes_no_array_of_the_tables_size():
    table, opt = trained()
    tracemalloc.start()
    backward(table, opt)
    opt.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 8 * 8 / 4


@pytest.mark.parametrize(
    "keep", [lambda w: w.data, lambda w: w[:10], lambda w: w.detach(), lambda w: w.T, copy.deepcopy]
)
def test_what_was_taken_from_the_table_keeps_its_numbers(keep):
    table, opt = trained()
    backward(table, opt)
    kept = keep(table.weight)
    before = np.array(kept.data)
    opt.step()
    assert_array_equal(kept.data, before)


def test_an_older_graph_sees_the_older_table():
    table, opt = trained()
    w = table.weight.data.copy()
    loss = np.sin(table(ROWS)).sum() + (table.weight**2).sum()
    for _ in range(2):
        backward(table, opt)
        opt.step()
    opt.zero_grad()
    loss.backward()
    assert_allclose(table.weight.grad, gradient(w, ROWS) + 2 * w)
    assert "nan" not in mg.draw(table(ROWS)).source.lower()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_that_was_changed_or_added_to_counts(compiled):
    table, opt = trained()
    w = table.weight.data.copy()

    def more():
        np.sin(table(ROWS)).sum().backward()
        table.weight.grad = table.weight.grad + 1

    more = mg.jit(more) if compiled else more
    for _ in range(3):
        backward(table, opt)
        more()
        opt.step()
        w -= 0.1 * (2 * gradient(w, ROWS) + 1)
    assert_allclose(table.weight.data, w)


def test_a_gradient_that_was_written_to_counts():
    table, opt = trained()
    w = table.weight.data.copy()
    backward(table, opt)
    table.weight.grad[1] += 1
    opt.step()
    assert_allclose(table.weight.data[1], w[1] - 0.1)


def test_a_subclass_with_its_own_update_moves_every_row():
    class Shrinking(optim.SGD):
        def update(self, w, g, t, velocity):
            return w / 2 - g, velocity

    table = nn.Embedding(3000, 8)
    w, opt = table.weight.data.copy(), Shrinking(table.parameters(), 0.1)
    backward(table, opt)
    opt.step()
    assert_allclose(table.weight.data, w / 2 - gradient(w, ROWS))
