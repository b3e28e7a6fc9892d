"""A large embedding is updated only where it was used, and yet as the eager step updates it."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

ROWS, WIDTH = 5000, 8
BATCHES = np.array([[[3, 7], [3, 4999]], [[0, 3], [9, 9]], [[1, 2], [4, 5]]])
WHOLE = f"float64[{ROWS}, {WIDTH}]"


def training(optimizer, lookups=1, **options):
    mg.seed(0)
    embed = nn.Embedding(ROWS, WIDTH, **options)
    opt = optimizer(embed.parameters())

    def step(indices):
        opt.zero_grad()
        sum(np.sin(embed(indices // n)).sum() for n in range(1, lookups + 1)).backward()
        opt.step()

    return embed.weight, step


@pytest.mark.parametrize("lookups", [1, 2])
@pytest.mark.parametrize(
    ("optimizer", "is_sparse"),
    [
        (lambda params: optim.SGD(params, 0.1), True),
        (lambda params: optim.SGD(params, lambda t: 1 / (t + 1)), True),
        (lambda params: optim.SGD(params, 0.1, momentum=0.9), False),
        (lambda params: optim.SGD(params, 0.1, weight_decay=0.1), False),
        (optim.Adam, False),
    ],
)
def test_weights_and_gradients_are_the_eager_ones(optimizer, is_sparse, lookups):
    (wanted, eager), (found, step) = (training(optimizer, lookups, padding_idx=7) for _ in "ab")
    step = mg.jit(step)
    for indices in BATCHES:
        eager(indices), step(indices)
        np.testing.assert_allclose(found.data, wanted.data, atol=1e-12)
        np.testing.assert_allclose(found.grad, wanted.grad, atol=1e-12)
    assert (WHOLE not in step.explain()) == is_sparse


def test_a_deferred_gradient_is_its_own_steps():
    (wanted, eager), (found, step) = (training(lambda p: optim.SGD(p, 0.1)) for _ in "ab")
    step, indices = mg.jit(step), BATCHES[0].copy()
    eager(indices), step(indices)
    indices[0, 0], before = ROWS, found.data.copy()
    with pytest.raises(IndexError):
        step(indices)
    np.testing.assert_array_equal(found.data, before)
    mg.jit(lambda: (found**2).sum().backward())()  # adds to it
    np.testing.assert_allclose(found.grad, wanted.grad + 2 * wanted.data)


def test_a_deferred_gradient_outlasts_a_call_for_another_table():
    def backward(table, indices):
        table.grad = None
        (table[indices] ** 2).sum().backward()

    jitted, tables = mg.jit(backward), [mg.Value(np.full((ROWS, WIDTH), x)) for x in (1.0, 2, 3)]
    for table, indices in zip(tables, BATCHES):
        jitted(table, BATCHES[0]), jitted(table, indices)
    for table, indices in zip(tables, BATCHES):
        counts = np.bincount(indices.ravel(), minlength=ROWS)[:, None]
        np.testing.assert_array_equal(table.grad, 2 * counts * table.data)


@pytest.mark.parametrize("width", [3, 16, 50, 129, 600])
def test_rows_of_any_width_are_picked_from_a_large_table_and_updated(width):
    def f(table, indices):
        return table[indices], table - 0.5 * mg.grad(lambda t: (t[indices] ** 3).sum())(table)

    rng, jitted = np.random.default_rng(0), mg.jit(f)
    table = rng.normal(size=(2**19 // width, width)).astype("float32")
    with mg.no_grad():
        for count in 5, 70:
            indices = rng.integers(-30, 30, count)
            for found, wanted in zip(jitted(table, indices), f(table, indices)):
                np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("kind", [float, np.float32])
def test_any_rate_gives_the_eager_result_and_leaves_the_table_alone(kind):
    def f(table, indices, rate):
        return table - rate * mg.grad(lambda t: (t[indices] ** 2).sum())(table)

    table, jitted = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32"), mg.jit(f)
    with mg.no_grad(), np.errstate(all="ignore"):
        for rate in map(kind, [np.nan, np.inf, 1e300, 2.0]):
            args = table, -BATCHES[0], rate
            np.testing.assert_allclose(jitted(*args), f(*args), 1e-6)


def test_a_rate_that_becomes_infinite_spoils_every_row_of_a_parameter():
    def step(table, rate):
        table.grad = None
        (table[BATCHES[0]] ** 2).sum().backward()
        table.data -= rate * table.grad

    wanted, found = (mg.Value(np.ones((ROWS, WIDTH))) for _ in "ab")
    jitted = mg.jit(step)
    with np.errstate(all="ignore"):
        for rate in 0.1, np.inf:
            step(wanted, rate), jitted(found, rate)
            np.testing.assert_allclose(found.data, wanted.data)


def test_fit_updates_as_it_does_eagerly():
    def fitted(jit):
        mg.seed(0)
        model = nn.Embedding(ROWS, WIDTH)
        opt, x = optim.SGD(model.parameters(), 0.5), BATCHES.ravel()
        y = np.ones((len(x), WIDTH))
        mg.fit(model, x, y, loss="mse", optimizer=opt, epochs=2, batch_size=4, jit=jit)
        return model.weight.data

    np.testing.assert_allclose(fitted(True), fitted(False), atol=1e-12)
