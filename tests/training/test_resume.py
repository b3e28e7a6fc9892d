"""A run resumes wherever its program keeps what changes. Each call of `run` is a new program."""

import copy
import os
import sys
from textwrap import dedent
from types import ModuleType

import numpy as np
import pytest
from fit_cases import X, network, numbers, same, train, y

import minigrad as mg

PROGRAM = """
import argparse, collections, dataclasses, functools, os, random, types
import numpy as np
import minigrad as mg

class Noisy(mg.nn.Module):
    def __init__(self):
        self.inner = network()

    def forward(self, x):
        return self.inner(x + noise(x.shape) if self.training else x)

def penalty(model, x):
    return strength() * mg.losses.l2(model.parameters())

np.random.seed(0), random.seed(0)
noise, strength, callback = np.zeros, lambda: 0.01, lambda history: None
model = Noisy()
opt = mg.optim.SGD(model.parameters(), 0.1)
"""
HELD = {
    "np.random": "noise = lambda shape: np.random.normal(size=shape)",
    "random": "noise = lambda shape: random.gauss(0, 1)",
    "a global generator": "rng = np.random.default_rng(1); noise = lambda s: rng.normal(size=s)",
    "a generator's method": "noise = np.random.RandomState(1).standard_normal",
    "other generators": """
        model.rngs = [np.random.Generator(np.random.Philox(1)), random.Random(2)]
        noise = lambda shape: model.rngs[0].random(shape) * model.rngs[1].random()""",
    "a global": """
        beta, strength = 0.001, lambda: beta
        def callback(history):
            global beta
            beta *= 2""",
    "a closure": """
        def make(beta):
            def double(history):
                nonlocal beta
                beta *= 2
            return (lambda: beta), double
        strength, callback = make(0.001)""",
    "a new key": """
        settings, strength = {}, lambda: settings.get("beta", 0)
        callback = lambda history: settings.update(beta=history.epochs / 100)""",
    "a list that grows": """
        betas, strength = [0.0], lambda: betas[-1]
        callback = lambda history: betas.append(betas[-1] + 0.01)""",
    "an array and its view": """
        betas = np.zeros(3)
        strength = functools.partial(np.sum, betas[1:])
        callback = lambda history: np.add(betas, 0.01, out=betas)""",
    "an array made anew": """
        model.mask = ones = np.ones(3)
        noise = lambda shape: model.mask - ones
        callback = lambda history: setattr(model, "mask", model.mask / 2)""",
    "a State": """
        beta, strength = mg.State(0.0), lambda: beta.data
        callback = lambda history: setattr(beta, "data", beta.data + 0.01)""",
    "arguments": """
        args, strength = argparse.Namespace(beta=0.001), lambda: args.beta
        callback = lambda history: setattr(args, "beta", 2 * args.beta)""",
    "a class": """
        class Config:
            beta = 0.001
        strength = lambda: Config.beta
        callback = lambda _: setattr(Config, "beta", 2 * Config.beta)""",
    "a module": """
        import config
        strength = lambda: config.beta
        callback = lambda _: setattr(config, "beta", 2 * config.beta)""",
    "a named tuple": """
        now, strength = collections.namedtuple("Settings", "beta")(0.001), lambda: now.beta
        callback = lambda _: globals().update(now=now._replace(beta=2 * now.beta))""",
    "a frozen dataclass": """
        @dataclasses.dataclass(frozen=True)
        class Settings:
            beta: float
        now, strength = Settings(0.001), lambda: now.beta
        callback = lambda _: globals().update(now=dataclasses.replace(now, beta=2 * now.beta))""",
    "a cache": """
        settings, strength = functools.cache(lambda: {"beta": 0}), lambda: settings()["beta"]
        callback = lambda history: settings().update(beta=history.epochs / 100)""",
    "a callback's own count": """
        @dataclasses.dataclass(slots=True)
        class Slow:
            calls: int = 0
            def __call__(self, history):
                self.calls += 1
                opt.lr = 0.1 / self.calls
        callback = Slow()""",
    "a count in forward": """
        def noise(shape, calls=[0]):
            calls[0] += 1
            return calls[0] / 10""",
    "an optimizer's own slots": """
        class Heavy(mg.optim.SGD):
            def step(self):
                for i, p in enumerate(self.params):
                    self._m[i] = 0.9 * self._m.get(i, 0) + p.grad
                    p.data = p.data - self.lr * self._m[i]
        opt = Heavy(model.parameters(), 0.1)
        opt._m = {}""",
    "containers that the run made": """
        past, strength = None, lambda: 0.01 if past is None else past["w"][-1][0].std() / 10
        def callback(history):
            global past
            past = past or {"w": []}
            past["w"].append((model.parameters()[0].data, history.epochs))""",
    "a callback that reads its log": """
        log, calls = [], 0
        def callback(history):
            global calls
            log.append({"loss": history.loss[-1]})
            opt.lr, calls = log[calls]["loss"] / log[0]["loss"] / 10, calls + 1""",
}
NOT_HELD = {
    "the system's randomness": "noise = lambda shape: np.random.default_rng().normal(size=shape)",
    "the environment": """
        os.environ["BETA"], strength = "0", lambda: float(os.environ["BETA"])
        callback = lambda history: os.environ.update(BETA=str(history.epochs / 100))""",
}


class Crash(Exception):
    pass


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("BETA", "")

    def run(case, crash_at=None, **settings):
        def crash(history):
            if history.epochs == crash_at:
                raise Crash

        script, config = ModuleType("script"), ModuleType("config")
        script.network, config.beta = network, 0.001
        for module in (script, config):
            monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(PROGRAM + dedent(case), vars(script))
        callbacks = [script.callback, *[crash] * bool(crash_at)]
        settings |= {"optimizer": script.opt, "penalty": script.penalty, "callbacks": callbacks}
        # 22 rows leave a last one, which `fit` tries out before it starts.
        history = train(script.model, epochs=6, batch_size=7, **settings)
        return [*history.loss, *numbers(script.model.inner)]

    return run


@pytest.mark.parametrize("case", HELD)
def test_a_run_that_crashed_twice_ends_like_one_with_no_checkpoint(case, run, tmp_path, capsys):
    for epoch in (3, 5):
        with pytest.raises(Crash):
            run(HELD[case], epoch, checkpoint=tmp_path / "run")
    assert run(HELD[case], checkpoint=tmp_path / "run") == run(HELD[case]) != run("")
    printed = capsys.readouterr().err
    assert "after epoch 4" in printed and "will differ" not in printed


@pytest.mark.parametrize("case", NOT_HELD)
def test_a_run_goes_on_without_what_no_file_can_hold_and_says_so(case, run, tmp_path, capsys):
    with pytest.raises(Crash):
        run(NOT_HELD[case], 3, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="different loss"):
        run(NOT_HELD[case], checkpoint=tmp_path / "run", loss="hinge")
    run(NOT_HELD[case], checkpoint=tmp_path / "run")
    printed = capsys.readouterr().err
    assert "after epoch 2" in printed and "will differ" in printed


@pytest.mark.parametrize("case", [HELD["np.random"], NOT_HELD["the system's randomness"]])
def test_noise_hides_no_change_of_the_penalty(case, run, tmp_path):
    case += "\nstrength = lambda: beta\nbeta = "
    run(case + "0.01", checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="different loss, penalty"):
        run(case + "0.02", checkpoint=tmp_path / "run")


def test_a_refusal_takes_back_the_variables(tmp_path):
    def attempt(**settings):
        def penalty(model, x):
            return beta[0] * (extra.get("factor", 1) * mg.losses.l2(model.parameters()))

        def anneal(history):
            beta[0], extra["factor"] = history.epochs / 100, 2

        train(network(), penalty=penalty, callbacks=anneal, checkpoint=tmp_path / "run", **settings)

    beta, extra = np.zeros(1), {}
    attempt()
    beta, extra = np.zeros(1), {}
    with pytest.raises(ValueError, match="different loss"):
        attempt(loss="hinge")
    assert (beta[0], extra) == (0, {})


def test_a_flag_that_stopped_a_run_does_not_stop_the_next(tmp_path):
    def until_signal(at):
        def callback(history):
            nonlocal stop
            seen.append(history.epochs)
            stop = stop or history.epochs == at
            return stop

        stop, seen = False, []
        train(network(), epochs=5, callbacks=callback, checkpoint=tmp_path / "run")
        return seen

    assert [until_signal(2), until_signal(None)] == [[1, 2], [2, 3, 4, 5]]


def test_a_callback_that_lives_on_keeps_its_variables(tmp_path):
    def fail_once(history):
        nonlocal calls
        calls += 1
        if calls == 3:
            raise Crash

    calls, settings = 0, {"epochs": 5, "checkpoint": tmp_path / "run", "callbacks": fail_once}
    with pytest.raises(Crash):
        train(network(), **settings)
    assert train(network(), **settings).epochs == 5 and calls == 6


@pytest.mark.parametrize("keep", [mg.nn.Module.state_dict, copy.deepcopy])
def test_a_callback_never_resumes_with_its_best_score_but_not_its_best_model(keep, tmp_path):
    def attempt(epochs):
        def callback(history):
            nonlocal least, best
            if history.epochs < least:
                least, best = history.epochs, keep(model)

        model, least, best = network(), np.inf, None
        train(model, epochs=epochs, callbacks=callback, checkpoint=tmp_path / "run")
        return least, best

    attempt(2)
    least, best = attempt(4)
    train(expected := network(), epochs=least)
    model = network(1)
    model.load_state_dict(best if isinstance(best, dict) else best.state_dict())
    assert same(model, expected) and least == (1 if isinstance(best, dict) else 3)


def test_a_model_that_keeps_its_input_and_activations_resumes_and_leaves_the_data(tmp_path):
    class Remembers(mg.nn.MLP):
        def forward(self, x):
            self.last, self.hidden = x, self.layers[0](x)
            self.seen = [self.hidden.detach(), self.hidden.data]
            return super().forward(x)

    for epochs in (1, 2, 3):
        model = Remembers(3, [4, 3])
        model.last = data = X.copy()
        settings = {"batch_size": None, "validation": (X[:5], y[:5]), "epochs": epochs}
        train(model, data, checkpoint=tmp_path / "run", **settings)
        assert np.array_equal(data, X)
    assert os.listdir(tmp_path) == ["run"]
