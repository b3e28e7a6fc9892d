"""The article's XOR run, whose numbers come from its own listing."""

import random

import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses, nn, optim

XOR = [([0, 0], 0), ([0, 1], 1), ([1, 0], 1), ([1, 1], 0)]
# At epochs 0, 100, ..., 500. After that the run is chaotic.
ERRORS = {
    optim.LaggedSGD: [
        0.9424969279, 0.04286663997, 0.003480405238, 0.001641765365, 0.001062072528, 0.0007815908,
    ],
    optim.SGD: [
        0.9355015024, 0.06369088137, 0.004020332638, 0.001846898550, 0.001183243676, 0.0008662371,
    ],
}  # fmt: skip
WEIGHTS_AFTER_300 = [
    3.163371022913489, -1.1540900126017422, 3.1336857537504224, -1.1451921801922622,
    -1.5706763696377835, 1.0443713769952812, 2.4703727166927827, 2.9159101605474986,
]  # fmt: skip


def starting_weights():
    draw = random.Random(0).uniform
    return [draw(-0.2, 0.2) for _ in range(6)] + [draw(-2, 2) for _ in range(2)]


def layered():
    w, model = starting_weights(), nn.MLP(2, [2, 1], output="tanh", bias=[True, False])
    for parameter, data in zip(model.parameters(), ([w[0:2], w[2:4]], w[4:6], [[w[6]], [w[7]]])):
        parameter.data = data
    return model, model.parameters()


def scalar():
    w = [Value(number) for number in starting_weights()]

    def network(x):
        hidden = [(x[0] * w[j] + x[1] * w[2 + j] + w[4 + j]).tanh() for j in range(2)]
        return (hidden[0] * w[6] + hidden[1] * w[7]).tanh()

    return network, w


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.jit(f)], ids=["eager", "jit"])
@pytest.mark.parametrize("optimizer", ERRORS)
@pytest.mark.parametrize("build", [layered, scalar])
def test_the_reference_run(build, optimizer, wrap):
    network, parameters = build()
    opt = optimizer(parameters, lr=0.5, momentum=0.1)

    @wrap
    def step(x, y):
        opt.zero_grad()
        loss = losses.half_sse(network(x), y)
        loss.backward()
        opt.step()
        return loss

    def train(epochs):
        return [sum(step(x, y).item() for x, y in XOR) for _ in range(epochs)]

    errors = train(300)
    weights = [number for p in parameters for number in p.ravel().tolist()]
    errors += train(700)
    assert_allclose(errors[:501:100], ERRORS[optimizer], rtol=1e-6)
    assert_allclose([network(x).item() for x, _ in XOR], [y for _, y in XOR], atol=0.1)
    if optimizer is optim.LaggedSGD:
        assert_allclose(weights, WEIGHTS_AFTER_300, rtol=1e-10)
        assert errors[900] == pytest.approx(0.000381, rel=0.05)


def test_a_wrong_number_of_inputs_or_targets():
    model, _ = layered()
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        model([0, 1, 1])
    with pytest.raises(ValueError, match=r"\(1,\).*\(2,\)"):
        losses.half_sse(model([0, 1]), [1, 0])
