"""Large arrays take quicker ways through NumPy than small ones, to the same numbers."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses, nn
from minigrad.ops import by_rows, temporaries

torch = pytest.importorskip("torch")


def agree(ours, theirs, x):
    """`ours` and `theirs` are layers or functions."""
    mine, other = Value(x), torch.tensor(x, requires_grad=True)
    pairs = [(mine, other)]
    if isinstance(ours, nn.Module):
        for parameter in theirs.double().parameters():
            parameter.data = torch.tensor(mg.random.normal(parameter.shape))
        ours.load_state_dict(theirs.state_dict(), layout="torch")
        pairs += zip(ours.parameters(), theirs.parameters(), strict=True)
    found, wanted = ours(mine), theirs(other)
    np.sin(found).sum().backward()
    wanted.sin().sum().backward()
    assert_allclose(found.data, wanted.detach(), rtol=1e-9, atol=1e-10)
    for a, b in pairs:
        assert_allclose(a.grad, b.grad, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", ["Conv1d", "Conv2d", "ConvTranspose2d"])
def test_a_convolution_by_rows(name, seed, monkeypatch):
    pick, axes = random.Random(seed).choice, int(name[-2])

    def sizes(*choices):
        return tuple(pick(choices) for _ in range(axes))

    for constant, choices in ("NARROW", [1]), ("SMALL", [1, 9000]), ("WIDE", [1, 20]):
        monkeypatch.setattr(by_rows, constant, pick(choices))
    monkeypatch.setattr(by_rows, "FEW", 1)
    monkeypatch.setattr(by_rows, "CACHED", pick([1, 2**20]))
    settings = {"stride": sizes(1, 2, 2, 3), "padding": sizes(0, 1, 4), "groups": pick([1, 2, 4])}
    settings |= {"kernel_size": sizes(1, 2, 3, 4, 5), "dilation": sizes(1, 1, 1, 1, 2)}
    if name == "ConvTranspose2d":
        settings["output_padding"] = tuple(pick(range(s)) for s in settings["stride"])
    layers = [getattr(library, name)(4, 8, **settings) for library in (nn, torch.nn)]
    agree(*layers, np.moveaxis(mg.random.normal((5, *sizes(9, 10, 11), 4)), -1, 1))


def test_transforms_of_a_network_are_the_same_by_rows(monkeypatch):
    layers = nn.Conv2d(2, 6, 3, 1, 1), nn.BatchNorm(6).eval(), mg.relu, nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.GroupNorm(2, 6), nn.ConvTranspose2d(6, 2, 3, 2))
    x, v = mg.random.normal((2, 8, 2, 20, 20))

    def loss(x):
        out = model(x)
        out[:, 0] += 1
        return np.sin(out).sum()

    @mg.no_grad()
    def results():
        second = mg.jvp(mg.grad(loss), (x,), (v,))[1], mg.grad(lambda x: mg.grad(loss)(x).std())(x)
        return *second, mg.vmap(mg.grad(loss))(np.stack([x, v]))

    found = results()
    monkeypatch.setattr(by_rows, "NARROW", np.inf)
    monkeypatch.setattr(temporaries, "LARGE", np.inf)
    for got, wanted in zip(found, results(), strict=True):
        assert_allclose(got, wanted, atol=1e-10)


def test_a_nan_reaches_only_its_own_window():
    x = np.ones((8, 1, 8, 8))
    x[0, 0, 2, 2] = np.nan
    assert np.isnan(nn.ConvTranspose2d(1, 1, 3, 2)(x).data).sum() == 9


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: nn.BatchNorm(6), lambda: torch.nn.BatchNorm2d(6)),
        (lambda: nn.LayerNorm(20), lambda: torch.nn.LayerNorm(20)),
        (lambda: nn.LayerNorm((18, 20)), lambda: torch.nn.LayerNorm((18, 20))),
        (lambda: nn.GroupNorm(2, 6), lambda: torch.nn.GroupNorm(2, 6)),
        (lambda: mg.relu, torch.nn.ReLU),
        (lambda: nn.MaxPool2d(2), lambda: torch.nn.MaxPool2d(2)),
        (lambda: nn.AvgPool2d(3, 2), lambda: torch.nn.AvgPool2d(3, 2)),
        (lambda: mg.softmax, lambda: torch.nn.Softmax(-1)),
        (lambda: mg.log_softmax, lambda: torch.nn.LogSoftmax(-1)),
    ],
)
@pytest.mark.parametrize("after_a_convolution", [False, True])  # which leaves the channels last
def test_a_large_batch(ours, theirs, after_a_convolution):
    ours, theirs = ours(), theirs()
    if after_a_convolution:
        ours = nn.Sequential(nn.Conv2d(6, 6, 1), ours)
        theirs = torch.nn.Sequential(torch.nn.Conv2d(6, 6, 1), theirs)
    agree(ours, theirs, mg.random.normal((9, 6, 18, 20)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_cross_entropy_of_many_classes(reduction):
    labels, options = mg.random.integers(300, shape=(4, 20)), {"reduction": reduction}
    options["ignore_index"] = int(labels[0, 0])
    agree(
        lambda x: losses.cross_entropy(x, labels.astype(float), **options),
        lambda x: torch.nn.CrossEntropyLoss(**options)(x.mT, torch.tensor(labels)),
        mg.random.normal((4, 20, 300)),
    )


def test_many_rows_of_a_table():
    rows = mg.random.integers(20, shape=(5, 40)) - 10
    agree(lambda x: x[rows], lambda x: x[torch.tensor(rows)], mg.random.normal((10, 3, 4)))
