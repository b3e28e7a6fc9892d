import numpy as np
import pytest
from fit_cases import both_ways, numbers
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn, optim
from minigrad.training.pretraining import Machine

# Three patterns of four bits, each with one bit in twenty flipped.
rng = np.random.default_rng(0)
kinds = rng.integers(3, size=240)
BITS = abs(np.eye(3).repeat(4, axis=1)[kinds] - (rng.random((240, 12)) < 0.05))


def pretrained(activation="sigmoid", X=BITS, sizes=(8, 6, 3), **settings):
    mg.seed(0)
    model = nn.MLP(12, sizes, activation)
    defaults = {"epochs": 15, "batch_size": 24, "optimizer": lambda p: optim.Adam(p, 0.03)}
    return model, mg.pretrain(model, X, **defaults | settings)


def explained(model, X):
    """The share of the top hidden layer's variance that lies between the patterns."""
    codes = mg.predict(nn.Sequential(*model.layers[:-1]), X)
    means = np.array([codes[kinds == k].mean(axis=0) for k in range(3)])
    return means[kinds].var(axis=0).sum() / codes.var(axis=0).sum()


@pytest.mark.parametrize(
    ("activation", "X", "settings"),
    [
        ("sigmoid", BITS, {"method": "rbm"}),
        ("tanh", BITS, {"method": "rbm", "gibbs_steps": 2}),
        ("sigmoid", (BITS - BITS.mean()) / BITS.std(), {"method": "rbm"}),
        ("sigmoid", BITS, {"noise": 0.3}),
        ("tanh", BITS, {"noise": 0.3}),
    ],
)
def test_hidden_layers_find_the_patterns_without_labels(activation, X, settings):
    start, _ = pretrained(activation, X, epochs=0, sizes=(4, 3, 3))
    model, histories = pretrained(activation, X, sizes=(4, 3, 3), **settings)
    assert 1 - explained(model, X) < (1 - explained(start, X)) / 2
    assert [history.epochs for history in histories] == [15, 15]
    assert np.array_equal(numbers(model.layers[-1]), numbers(start.layers[-1]))


@both_ways
def test_an_autoencoder_takes_any_activation_and_any_range(jit):
    _, histories = pretrained("relu", 3 * BITS - 1, jit=jit)
    assert all(history.loss[-1] < history.loss[0] / 2 for history in histories)


@both_ways
@pytest.mark.parametrize("method", ["rbm", "autoencoder"])
def test_sparsity_sets_how_often_units_are_on(method, jit):
    model, _ = pretrained(sizes=(8, 3), method=method, sparsity=0.1, sparsity_weight=10, jit=jit)
    assert_allclose(mg.predict(model.layers[0], BITS).mean(axis=0), 0.1, atol=0.04)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", lambda z: z.tanh()])
def test_a_layer_computes_what_its_machine_did(activation, signed):
    layer = nn.Layer(12, 5, activation)
    machine = Machine(layer, binary=True, steps=1)
    for parameter in machine.parameters():
        parameter.data = mg.random.normal(parameter.shape)
    machine.copy_to(layer, signed)
    p = machine.rbm(BITS).data
    expected = p if activation == "sigmoid" else 2 * p - 1
    assert_allclose(layer(2 * BITS - 1 if signed else BITS).data, expected, atol=1e-12)


def test_a_frozen_layer_is_left_alone():
    model = nn.MLP(12, [8, 6, 3], "sigmoid")
    for parameter in model.layers[0].parameters():
        parameter.requires_grad = False
    before = numbers(model.layers[0])
    assert len(mg.pretrain(model, BITS, method="rbm", epochs=1)) == 1
    assert np.array_equal(numbers(model.layers[0]), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "pca"}, "method must be"),
        ({"method": "rbm", "activation": "relu"}, "sigmoid or tanh.*relu"),
        ({"sparsity": 0.1, "activation": "relu"}, "sigmoid or tanh.*relu"),
        ({"method": "rbm", "noise": 0.1}, "noise is for"),
        ({"sizes": [3]}, "no hidden layer"),
        ({"X": BITS[:, :5]}, r"\(N, 12\)"),
        ({"X": BITS * np.nan}, "NaN in row 0"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        pretrained(**settings)


def test_a_failure_in_a_later_layer_undoes_the_earlier_ones():
    model, rates = nn.MLP(12, [8, 6, 3], "relu"), iter([0.01, 1e200])
    before = numbers(model)
    with pytest.raises(FloatingPointError):
        mg.pretrain(model, BITS, epochs=1, optimizer=lambda p: optim.SGD(p, next(rates)))
    assert np.array_equal(numbers(model), before)
