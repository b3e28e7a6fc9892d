"""Optimizers, clipping and schedules, against PyTorch and values worked out on paper."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn, optim

START = [np.random.default_rng(0).normal(size=shape) for shape in [(3, 2), (4,), ()]]
LIKE_PYTORCH = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
# Each with the rates of its first steps.
SCHEDULES = {
    optim.LinearDecay(0.1, 4, end=0.02): [0.1, 0.08, 0.06, 0.04, 0.02, 0.02],
    optim.CosineDecay(0.1, 4): [0.1, 0.0853553391, 0.05, 0.0146446609, 0, 0],
    optim.ExponentialDecay(0.1, 0.5, every=2): [0.1, 0.0707106781, 0.05, 0.0353553391, 0.025],
    optim.StepDecay(0.1, 0.5, every=2): [0.1, 0.1, 0.05, 0.05, 0.025, 0.025],
    optim.Warmup(optim.CosineDecay(0.1, 3), 2): [0.05, 0.1, 0.1, 0.075, 0.025, 0],
}


class Adagrad(optim.Optimizer):
    """A user's optimizer, written in place, as users do."""

    slots = ("total",)

    def update(self, w, g, t, total):
        total += g * g
        w -= self.lr * g / (np.sqrt(total) + 1e-10)
        return w, total


def make(name, params, lr=0.1, **settings):
    return (Adagrad if name == "Adagrad" else getattr(optim, name))(params, lr, **settings)


def stepper(opt, params, between=lambda params: None):
    """A training step, for our optimizers and for PyTorch's."""

    def step():
        opt.zero_grad()
        sum(((p - 1) ** 2 + 0.1 * p**4).sum() for p in params).backward()
        between(params)
        opt.step()

    return step


@pytest.mark.parametrize(("name", "settings"), [*LIKE_PYTORCH, ("Adagrad", {})])
def test_steps_match_pytorch_through_freezing_and_a_new_rate(name, settings):
    torch = pytest.importorskip("torch")
    ours, theirs = [Value(a) for a in START], [torch.tensor(a, requires_grad=True) for a in START]
    opt, reference = (
        make(name, ours, **settings),
        getattr(torch.optim, name)(theirs, 0.1, **settings),
    )
    for t in range(10):
        ours[1].requires_grad = theirs[1].requires_grad = t not in (0, 1, 5)
        opt.lr = reference.param_groups[0]["lr"] = 0.1 if t < 4 else 0.03
        stepper(opt, ours)()
        stepper(reference, theirs)()
        for a, b in zip(ours, theirs):
            assert_allclose(a.data, b.detach(), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *LIKE_PYTORCH,
        ("Adagrad", {}),
        ("LaggedSGD", {"momentum": 0.05}),
        *[("SGD", {"lr": schedule}) for schedule in SCHEDULES],
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_equals_eager(name, settings, dtype):
    def clip(params):
        optim.clip_grad_value(params, 3.0)
        optim.clip_grad_norm(params, 4.0)

    runs = []
    for wrap in (mg.jit, lambda f: f):
        params = [Value(np.array(a, dtype)) for a in START]
        opt = make(name, params, **settings)
        step = wrap(stepper(opt, params, clip))
        for t in range(6):
            if t == 3 and not opt.schedule:
                opt.lr = 0.03
            step()
        assert {p.dtype for p in params} == {np.dtype(dtype)}
        runs.append([p.data for p in params] + list(opt.state_dict().values()))
    for a, b in zip(*runs):
        assert_allclose(a, b, rtol=0, atol=1e-5 if dtype == "float32" else 1e-12)


def test_compiled_steps_follow_freezing_and_a_rate_set_inside():
    def run(wrap):
        params = [Value(a) for a in START]
        opt = optim.Adam(params)
        step = wrap(stepper(opt, params, lambda _: setattr(opt, "lr", 0.1 / (1 + opt.t))))
        for t in range(6):
            params[0].requires_grad = t > 2
            step()
        return [opt.lr, *params[0].data.ravel(), *params[1].data]

    assert_allclose(run(mg.jit), run(lambda f: f), rtol=1e-12)


def test_a_tied_weight_is_updated_once():
    w = Value(1.0)
    opt = optim.SGD([w, w], lr=0.1)
    (2 * w + 3 * w).backward()
    opt.step()
    assert w.data == pytest.approx(0.5)


def test_an_unused_parameter_decays_and_a_frozen_one_does_not():
    unused, frozen = Value([1.0]), Value([1.0], requires_grad=False)
    optim.SGD([unused, frozen], lr=0.1, weight_decay=0.5).step()
    assert (unused.item(), frozen.item()) == (0.95, 1)


@pytest.mark.parametrize("resume", ["state_dict", "pickle", "deepcopy"])
def test_resuming(resume):
    opt, path = optim.SGD([Value(1.0)], lr=0.1, momentum=0.9), []
    for t in range(4):
        if t == 2 and resume == "state_dict":
            state, opt = opt.state_dict(), optim.SGD([Value(path[-1])], lr=7, momentum=0.9)
            opt.load_state_dict(state)
            for array in state.values():
                array[...] = 99
        elif t == 2:
            opt = pickle.loads(pickle.dumps(opt)) if resume == "pickle" else copy.deepcopy(opt)
        (w,) = opt.params
        opt.zero_grad()
        (w * w).backward()
        opt.step()
        path.append(w.data)
    assert path == pytest.approx([0.8, 0.46, 0.062, -0.3086])
    assert opt.t == 4


def test_the_state_of_another_optimizer_is_refused():
    w = Value([1.0])
    opt = optim.SGD([w], lr=0.1)
    with pytest.raises(ValueError, match=r"missing \['velocity.0'\]"):
        opt.load_state_dict(optim.Adam([w]).state_dict())
    assert opt.lr == 0.1


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_a_step_changes_no_array_that_others_hold(name):
    w = Value([3.0])
    opt, y = make(name, [w]), (w * w).sum()
    y.backward()
    opt.step()
    held, before = w.data, w.item()
    opt.step()
    opt.zero_grad()
    y.backward()
    assert (held[0], w.grad[0]) == (before, 6)
    assert w.item() < before


def test_a_step_that_fails_changes_nothing():
    class Lopsided(Adagrad):
        def update(self, w, g, t, total):
            return (w - 1, total + 1) if w.ndim == 2 else w

    params = [Value(a) for a in START]
    opt = Lopsided(params, 0.1)
    with pytest.raises(ValueError, match=r"must return \(w, total\)"):
        opt.step()
    assert_array_equal(params[0].data, START[0])
    assert opt.t == 0
    assert not opt.state_dict()["total.0"].any()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.jit(f)], ids=["eager", "jit"])
def test_a_schedule_that_turns_negative_stops_the_step(wrap):
    w = Value([5.0])
    opt = optim.SGD([w], lambda t: 0.01 - 0.008 * t)
    step = wrap(stepper(opt, [w]))
    step()
    before = w.item()
    with pytest.raises(ValueError, match="lr must be"):
        step()
    assert (w.item(), opt.t) == (before, 1)


def test_a_numpy_setting_does_not_widen_float32():
    w = Value(np.ones(2, "float32"))
    opt = optim.SGD([w], np.float64(0.1), momentum=0.5)
    opt.momentum = np.float64(0.9)
    stepper(opt, [w])()
    assert w.dtype == opt.state_dict()["velocity.0"].dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: optim.SGD([], 0.1), ValueError, "empty"),
        (lambda w: optim.SGD([2 * w], 0.1), ValueError, "result of an operation"),
        (lambda w: optim.SGD([w.data], 0.1), TypeError, "are Values"),
        (lambda w: optim.SGD(nn.Layer(1, 1), 0.1), TypeError, r"model.parameters\(\)"),
        (lambda w: optim.SGD({w}, 0.1), TypeError, "as a list"),
        (lambda w: optim.SGD([w], -0.1), ValueError, "lr must be"),
        (lambda w: optim.SGD([w], np.nan), ValueError, "lr must be"),
        (lambda w: optim.SGD([w], "0.1"), TypeError, "lr must be a number"),
        (lambda w: optim.SGD([w], np.ones(2)), TypeError, "one number"),
        (lambda w: optim.SGD([w], 0.1, nesterov=True), ValueError, "needs a momentum"),
        (lambda w: optim.SGD([w], 0.1, 0.9, 1e-4), TypeError, "nesterov must be True or False"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), ValueError, r"\[0, 1\)"),
        (lambda w: optim.Adam([w], betas=0.9), ValueError, "a pair"),
        (lambda w: optim.clip_grad_norm([w], -1), ValueError, "max_norm"),
        (lambda w: optim.LinearDecay(0.1, 0), ValueError, "steps"),
    ],
)
def test_bad_settings_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(Value([1.0]))


@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize("name", ["clip_grad_norm", "clip_grad_value"])
def test_clipping_matches_pytorch(name, limit):
    torch = pytest.importorskip("torch")
    ours, theirs = [Value(a) for a in START], [torch.tensor(a, requires_grad=True) for a in START]
    for params in (ours, theirs):
        sum((p**2).sum() for p in params).backward()
    norm = getattr(optim, name)([*ours, ours[0], Value(1.0)], limit)
    expected = getattr(torch.nn.utils, f"{name}_")(theirs, limit)
    assert norm == (None if expected is None else pytest.approx(expected.item()))
    for a, b in zip(ours, theirs):
        assert_allclose(a.grad, b.grad, rtol=1e-12)


def test_clipping_tames_a_gradient_whose_square_overflows():
    w = Value(np.zeros(2, "float32"))
    w.grad = [3e30, 4e30]
    assert optim.clip_grad_norm([w], 1) == pytest.approx(5e30)
    assert_allclose(w.grad, [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize(("schedule", "rates"), SCHEDULES.items())
def test_a_schedule_sets_each_steps_rate(schedule, rates):
    opt = pickle.loads(pickle.dumps(optim.SGD([Value(0.0)], schedule)))
    (w,) = opt.params
    w.grad = -1
    for rate in rates:
        assert opt.lr == pytest.approx(rate)
        opt.step()
    assert w.data == pytest.approx(sum(rates))
    opt.lr = 0.5
    opt.step()
    assert opt.lr == 0.5


@pytest.mark.parametrize("ended", [False, True])
def test_loading_restores_whether_the_schedule_has_ended(ended, tmp_path):
    def build():
        model = nn.Layer(1, 1)
        return model, optim.SGD(model.parameters(), optim.LinearDecay(0.1, 10))

    model, opt = build()
    opt.step()
    if ended:
        opt.lr = 0.001
    mg.save(tmp_path / "run", model, opt)
    opt.lr = 0.5  # going back to an earlier state brings back its schedule, too
    for pair in (build(), (model, opt)):
        mg.load(tmp_path / "run", *pair)
        assert pair[1].lr == pytest.approx(0.001 if ended else 0.09)
        pair[1].step()
        assert pair[1].lr == pytest.approx(0.001 if ended else 0.08)
