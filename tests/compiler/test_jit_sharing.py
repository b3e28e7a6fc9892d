"""Models of one shape share a trace, and calls that differ in any setting do not."""

import collections
import copy
import dataclasses
import functools
import gc
import weakref
from types import SimpleNamespace as Record

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.compiler import jitted

pytest.importorskip("llvmlite")
X = np.linspace(-1, 1, 12).reshape(4, 3)


@pytest.fixture
def traces(monkeypatch):
    made, capture = [], jitted.capture
    monkeypatch.setattr(jitted, "capture", lambda *args: made.append(1) or capture(*args))
    monkeypatch.setattr(jitted, "_shared_by_strict", jitted.Shared())
    return made


class Net(nn.Module):
    def __init__(self, scale=1.0, powers=(1, 2), activation="tanh", table=(1.0, 2.0), tied=False):
        self.first = nn.Layer(3, 3, activation)
        self.second = self.first if tied else nn.Layer(3, 3, activation)
        self.scale, self.powers, self.table = scale, powers, np.array(table)

    def forward(self, x):
        y = self.second(self.first(x)) * getattr(self, "scale") * self.table.sum()  # noqa: B009
        return sum(y**power for power in self.powers)

    @mg.jit
    def total(self, x):
        return self(x).sum()


def total(model, x):
    return model(x).sum()


@pytest.mark.parametrize("method", [False, True])
def test_models_of_one_shape_share_a_trace_and_are_not_kept_alive(traces, method):
    f, models = mg.jit(total), [Net(scale=7.0) for _ in range(3)]
    for model in models * 3:
        found = model.total(X) if method else f(model, X)
        assert found.item() == pytest.approx(total(model, X).item())
    assert len(traces) == 1
    dead = [weakref.ref(x) for model in models for x in (model, model.first.weight)]
    del models, model, found
    gc.collect()
    assert not any(reference() for reference in dead)


def test_models_that_differ_share_nothing():
    settings = [{}, {"scale": 2.0}, {"powers": (1, 3)}, {"activation": "relu"}, {"tied": True}]
    f = mg.jit(total)
    for model in [Net(**each) for each in [*settings, {"table": (1.0, 5.0)}, {}]] * 2:
        assert f(model, X).item() == pytest.approx(total(model, X).item())
    model.scale = 4.0
    assert f(model, X).item() == pytest.approx(total(model, X).item())


@pytest.mark.parametrize(
    ("read", "settings"),
    [
        (lambda s: s == Record(a=1), [Record(a=1), Record(a=2)]),
        (lambda s: len(str(s)), [Record(a=1), Record(a=22)]),
        (lambda s: s.maxlen, [collections.deque(maxlen=1), collections.deque(maxlen=2)]),
        (lambda s: s.stop, [range(0), range(3, 3)]),
    ],
)
def test_settings_that_only_python_itself_reads_are_not_shared(read, settings):
    f = mg.jit(lambda model, x: x * read(model.setting))
    assert [f(Record(setting=s), 1.0) for s in settings] == list(map(read, settings))


def test_a_value_with_a_graph_does_not_share_the_trace_of_a_leaf():
    step, w = mg.jit(lambda model: (model.w**2).sum().backward()), Value([1.0, 2.0])
    step(Record(w=Value([1.0, 2.0])))
    step(Record(w=2 * w))
    assert w.grad.tolist() == [8, 16]


def test_a_second_fit_reuses_the_first_ones_trace(traces):
    def fitted(seed, jit, momentum=0.9):
        mg.seed(seed)
        model = nn.MLP(3, [4, 1], dropout=0.2)
        opt = optim.SGD(model.parameters(), lr=0.1 / (1 + seed), momentum=momentum)
        options = {"loss": "mse", "optimizer": opt, "epochs": 3, "batch_size": 2, "jit": jit}
        return mg.fit(model, X, X[:, :1], **options).loss

    fitted(0, True)
    count = len(traces)
    copy.deepcopy(nn.MLP(3, [1]))  # which leaves a note in the classes
    assert fitted(1, True) == pytest.approx(fitted(1, False)) and len(traces) == count
    assert fitted(1, True, 0.5) == pytest.approx(fitted(1, False, 0.5))


def test_a_call_like_the_last_is_checked_in_full():
    def f(model, v, *, options):
        return model(v * options["k"]).sum() * options["n"] + options["w"].sum()

    fast, model, other, w = mg.jit(f), Net(), Net(), Value(X)
    usual = (model, Value(X), {"k": 2.0, "n": 3, "w": w})
    for changed in [
        (other, *usual[1:]),
        (model, Value(X[:2]), usual[2]),
        (model, w, usual[2]),
        (model, model.first.weight, usual[2]),
        (*usual[:2], {"k": 2.0, "n": 4, "w": w}),
        (*usual[:2], {"w": w, "n": 3, "k": 5.0}),
    ]:
        for m, v, options in [usual] * 3 + [changed]:
            expected = f(m, v, options=options).item()
            assert fast(m, v, options=options).item() == pytest.approx(expected)


@dataclasses.dataclass
class Particle:
    place: np.ndarray
    time: float


def test_dataclasses_are_trees(traces):
    move, particle = mg.jit(lambda p: Particle(p.place + p.time, p.time + 1)), Particle(X, 0.0)
    for _ in range(4):
        particle = move(particle)
    assert np.allclose(particle.place, X + 6) and particle.time == 4 and len(traces) == 1


def test_settings_in_a_dataclass_or_a_subclass_of_dict_may_decide_branches():
    class Settings(dict):
        pass

    f = mg.jit(lambda x, p, s: x * p.time if p.time > 0 and s["k"] > 0 else -x)
    particle, settings = Particle(X, 2.0), Settings(k=1.0)
    assert [f(1.0, particle, settings) for _ in range(3)] == [2] * 3
    particle.time = 3.0
    assert f(1.0, particle, settings) == 3
    settings["k"] = -1.0
    assert f(1.0, particle, settings) == -1
    assert mg.jit(lambda p: float(p is particle))(particle) == 1


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])
def test_a_cached_table_is_guarded(cache):
    mask = cache(lambda n: np.tril(np.ones((n, n))))
    f = mg.jit(lambda x: (x @ mask(3)).sum())
    assert f(X + 1) == pytest.approx(((X + 1) @ mask(3)).sum())
    mask(3)[...] = 0
    assert f(X + 1) == 0
    mask.cache_clear()
    assert f(X + 1) == pytest.approx(((X + 1) @ mask(3)).sum())

    w = Value(2.0)
    doubled = cache(lambda: w.data * 2)
    with pytest.raises(mg.TraceError, match="cache"):
        mg.jit(lambda x: x * doubled())(1.0)
    assert doubled() == 4
