"""The RBM against sums over all of its states."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn, optim

VISIBLE, HIDDEN = (np.array(list(product([0.0, 1.0], repeat=n))) for n in (3, 2))
both_kinds = pytest.mark.parametrize("visible", ["binary", "gaussian"])


def machine(visible="binary"):
    mg.seed(0)
    rbm = nn.RBM(3, 2, visible=visible)
    for parameter in rbm.parameters():
        parameter.data = mg.random.normal(parameter.shape)
    return rbm


def joint(rbm, v):
    """exp(-energy) of each row of `v` with each hidden state."""
    w, b, a = (parameter.data for parameter in rbm.parameters())
    own = v @ a if rbm.visible == "binary" else -((v - a) ** 2).sum(axis=1) / 2
    return np.exp(own[:, None] + v @ w @ HIDDEN.T + HIDDEN @ b)


def distribution(rbm):
    return joint(rbm, VISIBLE).sum(axis=1) / joint(rbm, VISIBLE).sum()


@both_kinds
def test_free_energy_and_hidden_probabilities(visible):
    rbm = machine(visible)
    table = joint(rbm, VISIBLE)
    assert_allclose(rbm.free_energy(VISIBLE).data, -np.log(table.sum(axis=1)))
    assert_allclose(rbm(VISIBLE).data, table @ HIDDEN / table.sum(axis=1, keepdims=True))


def test_gibbs_sampling_reaches_the_models_distribution():
    rbm = machine()
    rows = rbm.sample(np.zeros((20_000, 3)), steps=10).data
    assert_allclose(
        np.bincount((rows @ [4, 2, 1]).astype(int)) / 20_000, distribution(rbm), atol=0.01
    )


def test_gaussian_units_have_unit_noise_around_their_mean():
    rbm = machine("gaussian")
    rows = rbm.sample_visible(np.ones((20_000, 2))).data
    assert_allclose(rows.mean(axis=0), rbm.weight.data.sum(1) + rbm.visible_bias.data, atol=0.03)
    assert_allclose(rows.std(axis=0), 1, atol=0.03)


@both_kinds
def test_the_gradient_is_the_difference_of_the_two_phases(visible):
    rbm, v = machine(visible), VISIBLE[2:7]
    mg.seed(1)
    dream = rbm.sample(v, 2).data
    mg.seed(1)
    rbm.contrastive_divergence(v, 2).backward()
    h, dreamt_h = rbm(v).data, rbm(dream).data
    assert_allclose(rbm.weight.grad, (dream.T @ dreamt_h - v.T @ h) / 5)
    assert_allclose(rbm.bias.grad, (dreamt_h - h).mean(axis=0))
    assert_allclose(rbm.visible_bias.grad, (dream - v).mean(axis=0), atol=1e-12)


def train(rbm, data, steps, wrap):
    opt = optim.SGD(rbm.parameters(), lr=0.3)

    @wrap
    def step(v):
        opt.zero_grad()
        rbm.contrastive_divergence(v).backward()
        opt.step()

    for _ in range(steps):
        step(data)
    return rbm


def test_training_makes_the_data_likely():
    data = VISIBLE[[1, 6] * 16]
    rbm = train(machine(), data, 1000, mg.jit)
    assert distribution(rbm)[[1, 6]].sum() > 0.9
    assert_allclose(rbm.reconstruct(data).data, data, atol=0.1)


@both_kinds
def test_compiled_equals_eager(visible):
    runs = [train(machine(visible), VISIBLE, 5, wrap) for wrap in (mg.jit, lambda f: f)]
    for compiled, eager in zip(*(rbm.parameters() for rbm in runs)):
        assert_allclose(compiled.data, eager.data, rtol=1e-9)


def test_unscaled_pixels_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1; got 255"):
        machine().contrastive_divergence([[0, 255, 0]])
