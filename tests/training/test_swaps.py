"""Resuming a run whose callback swapped a schedule or a layer."""

import pytest

import minigrad as mg
from minigrad import nn, optim


def run(epochs, path, swap, lr=0.1, swap_first=False):
    mg.seed(0)
    X, model = mg.random.normal((16, 2)), nn.MLP(2, [3, 1])
    optimizer = optim.SGD(model.parameters(), lr)
    if swap_first:
        swap(model, optimizer)
    callbacks = [lambda history: history.epochs == 2 and swap(model, optimizer)]
    settings = {"loss": "mse", "batch_size": 4, "callbacks": callbacks, "checkpoint": path}
    return mg.fit(model, X, X[:, 0], optimizer=optimizer, epochs=epochs, **settings).loss


@pytest.mark.parametrize("first", [0.1, optim.LinearDecay(0.1, 30)])
@pytest.mark.parametrize(
    "second", [optim.StepDecay(0.05, 0.5, 6), optim.Warmup(optim.CosineDecay(0.2, 20), 14)]
)
def test_a_swapped_schedule_resumes(first, second, tmp_path):
    def swap(model, optimizer):
        optimizer.lr = second

    for epochs in (3, 4, 6):
        resumed = run(epochs, tmp_path / "run", swap, first)
    assert resumed == run(6, None, swap, first)


def test_a_swapped_layer_resumes_once_the_program_makes_the_swap(tmp_path):
    def swap(model, optimizer):
        model.layers.insert(1, nn.Dropout(0.2))

    run(3, tmp_path / "run", swap)
    with pytest.raises(ValueError, match="make the same change before calling fit"):
        run(5, tmp_path / "run", swap)
    assert run(5, tmp_path / "run", swap, swap_first=True) == run(5, None, swap)
