"""Parameter groups and the other parts of fine-tuning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import losses, nn, optim

X = np.random.default_rng(0).normal(size=(8, 3))
Y = np.sin(X[:, :2])


def network():
    mg.seed(0)
    return nn.MLP(3, [4, 2])


def grouped(model, first, second=None):
    groups = zip(model.layers, [first, second or {}])
    return [{"params": iter(layer.parameters()), **settings} for layer, settings in groups]


def stepper(model, opt):
    def step():
        opt.zero_grad()
        losses.mse(model(X), Y).backward()
        opt.step()

    return step


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
@pytest.mark.parametrize(
    ("name", "common", "own"),
    [
        ("SGD", {"momentum": 0.5}, {"lr": 0.3, "momentum": 0.9, "nesterov": True}),
        ("AdamW", {"weight_decay": 0.3}, {"weight_decay": 0.0, "betas": (0.5, 0.6)}),
        ("RMSprop", {}, {"lr": 0.002, "centered": True}),
    ],
)
def test_groups_match_pytorch(name, common, own, wrap):
    torch = pytest.importorskip("torch")
    model = network()
    opt = getattr(optim, name)(grouped(model, own), lr=0.01, **common)
    w, b, v, c = tensors = [torch.tensor(p.data, requires_grad=True) for p in model.parameters()]
    groups = [{"params": [w, b], **own}, {"params": [v, c]}]
    theirs, step = getattr(torch.optim, name)(groups, lr=0.01, **common), wrap(stepper(model, opt))
    for _ in range(4):
        step()
        theirs.zero_grad()
        (((torch.tensor(X) @ w + b).tanh() @ v + c - torch.tensor(Y)) ** 2).mean().backward()
        theirs.step()
        for group in [*opt.param_groups, *theirs.param_groups]:
            group["lr"] *= 0.5
    for parameter, tensor in zip(model.parameters(), tensors):
        assert_allclose(parameter.data, tensor.detach(), rtol=1e-9)


@pytest.mark.parametrize("jit", [False, True])
def test_scheduled_groups_resume(jit, tmp_path):
    def train(epochs, path):
        model = network()
        groups = grouped(model, {"lr": optim.LinearDecay(0.1, 20)}, {"weight_decay": 0.1})
        opt = optim.Adam(groups, optim.StepDecay(0.04, 0.5, 4))
        settings = {"epochs": epochs, "batch_size": 4, "checkpoint": path, "jit": jit}
        mg.fit(model, X, Y, loss="mse", optimizer=opt, **settings)
        assert_allclose([g["lr"] for g in opt.param_groups], [0.1 - epochs / 100, 0.04 / epochs])
        return model.layers[0].weight.data

    train(2, tmp_path / "a")
    assert_array_equal(train(4, tmp_path / "a"), train(4, tmp_path / "b"))


def test_a_saved_group_keeps_the_number_that_ended_its_schedule(tmp_path):
    model = network()
    a, b = (optim.SGD(grouped(model, {}), optim.LinearDecay(0.1, 10)) for _ in range(2))
    a.param_groups[0]["lr"] = 0.5
    mg.save(tmp_path / "file", model, a)
    mg.load(tmp_path / "file", model, b)
    b.step()
    assert_allclose([group["lr"] for group in b.param_groups], [0.5, 0.09])


def test_a_setting_reaches_the_groups_that_gave_none():
    opt = optim.SGD(grouped(network(), {"lr": 0.3}, {"momentum": 0.1}), 0.1)
    opt.lr, opt.momentum = 0.2, 0.7
    assert [(g["lr"], g["momentum"]) for g in opt.param_groups] == [(0.3, 0.7), (0.2, 0.1)]
    plain = optim.SGD(network().parameters(), 0.1)
    plain.param_groups[0]["lr"] = 0.4
    assert plain.lr == 0.4


def test_an_optimizer_of_ones_own_takes_groups():
    class Shift(optim.Optimizer):
        def __init__(self, params, lr, by=1.0):
            super().__init__(params, lr)
            self.by = by

        def update(self, w, g, t):
            return w + self.lr * self.by

    model = network()
    Shift(grouped(model, {"by": 3.0}), 2.0).step()
    assert [layer.bias.data[0] for layer in model.layers] == [6, 2]

    class Renaming(Shift):
        def __init__(self, params, lr, size=1.0):
            super().__init__(params, lr, size)

    with pytest.raises(ValueError, match="gives size, which Renaming would ignore"):
        Renaming(grouped(model, {"size": 3.0}), 2.0).step()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: optim.SGD(grouped(m, {"rate": 1}), 0.1), "no setting 'rate'"),
        (lambda m: optim.SGD(grouped(m, {"momentum": 2}), 0.1), "momentum must be in"),
        (lambda m: optim.SGD(grouped(m, {"lr": 1})), "needs lr"),
        (lambda m: optim.SGD([{"lr": 1}]), 'a dict with "params"'),
        (lambda m: optim.Adam([{"params": m.parameters()}] * 2), "more than one group"),
        (lambda m: setattr(optim.SGD(grouped(m, {"lr": 1}, {"lr": 2})), "lr", 3), "has its own"),
    ],
)
def test_a_wrong_group_is_named(call, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        call(network())


@pytest.mark.parametrize("how", ["eager", "jit", "fit"])
def test_all_state_follows_astype(how):
    basis = np.eye(2)
    model = nn.Sequential(nn.Layer(3, 2), nn.BatchNorm(2), lambda x: x @ basis)
    opt = optim.Adam(model.parameters())
    step = stepper(model, opt)
    fit = lambda: mg.fit(model, X, Y, loss="mse", optimizer=opt, epochs=2, jit=True)  # noqa: E731
    step = {"eager": step, "jit": mg.jit(step), "fit": fit}[how]
    step()
    model.astype("float32")
    step()
    step()
    arrays = [*model.state_dict().values(), *opt.state_dict().values(), model(X)]
    assert {array.dtype for array in arrays if array.ndim} == {np.dtype("float32")}
    assert mg.random.normal_like(model(X)).dtype == mg.random.uniform_like(model(X)).dtype == "f"


def test_astype_narrows_complex_numbers_and_leaves_integers():
    model = nn.Module()
    model.z, model.n = mg.Value(np.array([1 + 2j])), mg.State(np.arange(2))
    assert (model.astype("float32").z.dtype, model.n.dtype) == (np.complex64, np.int64)
