"""`fit` compiles without being asked, so whatever the user's code does, it must equal jit=False."""

import logging
import random
import warnings

import numpy as np
import pytest

from minigrad import nn
from minigrad.training.cost import Cost

pytest.importorskip("llvmlite")

SCRIPT = """
import argparse, array, collections, contextvars, dataclasses, enum, functools, io, itertools
import logging, math, operator, os, queue, random, sys, threading, time, types, warnings, weakref
from pathlib import Path
import numpy as np
import minigrad as mg
from minigrad import losses, nn, optim

mg.seed(0); np.random.seed(0); random.seed(0)
X = np.random.default_rng(0).normal(size=(12, 2))
y = X[:, :1] * X[:, 1:]
class Box: pass
{setup}

class Net(nn.Module):
    def __init__(self):
        self.body, self.calls, self.kept = nn.MLP(2, [3, 1]), 0, None
    def forward(self, x):
        k = 1
        {forward}
        return k * self.body(x)
    def report(self):
        print(time.time())

class Descent(optim.SGD):
    def update(self, w, g, t, *slots):
        k = 1
        {update}
        return super().update(w, k * g, t, *slots)
    def step(self):
        k = 1
        {step}
        for p in self.params:
            p.grad = k * p.grad
        super().step()

def loss(p, t):
    k = 1
    {loss}
    return k * losses.mse(p, t)

def penalty(model, x):
    k = 1
    {penalty}
    return k * 0.01 * losses.l2(model.parameters())

def schedule(t):
    k = 1
    {schedule}
    return k * 0.1 * 0.99**t

def callback(history):
    {callback}

model = Net()
opt = Descent(model.parameters(), lr=schedule)
history = mg.fit(
    model, X, y, loss=loss, optimizer=opt, penalty=penalty, epochs=4, batch_size=4,
    callbacks=[callback], jit=JIT,
)
state = [{state}, model.calls, np.random.rand(), random.random(), mg.random.uniform(), opt.lr]
"""
PLACES = ["forward", "update", "step", "loss", "penalty", "schedule"]


def outcome(jit, capsys, caplog, **parts):
    script = {"__name__": "script", "JIT": jit}
    blanks = dict.fromkeys([*PLACES, "setup", "callback"], "pass") | {"state": "0"}
    with warnings.catch_warnings(record=True) as warned, caplog.at_level(logging.INFO, "script"):
        warnings.simplefilter("always")
        exec(SCRIPT.format(**blanks | parts), script)
    weights = [p.data.ravel() for p in script["model"].parameters()]
    numbers = np.hstack([script["history"].loss, *weights, *script["state"]]).astype(float)
    said = capsys.readouterr().out, caplog.messages, len(warned)
    caplog.clear()
    return numbers, said, script["history"]


@pytest.fixture
def compare(monkeypatch, capsys, caplog):
    """Run the script both ways, and give the default's history."""
    monkeypatch.setattr(Cost, "repays_compiling", lambda *_: True)
    monkeypatch.setenv("GAIN", "")

    def compare(**parts):
        want, want_said, _ = outcome(False, capsys, caplog, **parts)
        got, got_said, history = outcome("auto", capsys, caplog, **parts)
        np.testing.assert_allclose(got, want, rtol=1e-9, err_msg=str(parts))
        assert got_said == want_said, parts
        return history

    return compare


SINGLETON = """
class Single(type):
    def __call__(cls): return cls.only
class Settings(metaclass=Single): pass
Settings.only = Box(); Settings.only.k = 1.0
"""
# Ways to hold a number: the set-up, how to read it, and how to write it if not by assignment.
UNDERSTOOD = [
    ("K = 1.0", "K", "globals().update(K={})"),
    ("d = {'k': 1.0}", "d['k']"),
    ("d = {'a': {'b': [1.0]}}; key = 'a'", "d[key]['b'][-1]"),
    ("d = collections.defaultdict(lambda: 1.0, k=1.0)", "d['k']"),
    ("d = collections.OrderedDict(k=1.0)", "sum(d.values())", "d['k'] = {}"),
    ("d = {'k': 1.0}; view = types.MappingProxyType(d)", "view['k']", "d['k'] = {}"),
    ("d = {'k': 1.0}; chain = collections.ChainMap({}, d)", "chain['k']", "d['k'] = {}"),
    ("d = {'k': 1.0}; values = d.values()", "max(values)", "d['k'] = {}"),
    ("d = collections.UserDict(k=1.0)", "d['k']"),
    ("d = {}", "d.get('k', 1.0)", "d['k'] = {}"),
    ("items = [1.0]", "items[-1]", "items.append({})"),
    ("items = collections.deque([1.0], 2)", "np.mean(items)", "items.append({})"),
    ("items = {1.0}", "min(items)", "items.add({})"),
    ("items = array.array('d', [1.0])", "items[0]"),
    ("A = np.ones(3)", "A[1]"),
    ("A = np.ones(3); B = A[1:]", "B.mean()", "A[2] = {}"),
    ("A = np.ones(3); B = A[:1]", "B.base[2]"),
    ("b = Box(); b.k = 1.0", "b.k"),
    ("b = Box(); b.k = 1.0", "float('{0.k}'.format(b))", "b.k = {}"),
    ("b = argparse.Namespace(k=1.0); c = argparse.Namespace(k=1.0)", "2 - (b == c)", "b.k = {}"),
    ("b = Box(); Box.k = 1.0", "b.k", "Box.k = {}"),
    ("b = Box()", "getattr(b, 'k', 1.0)", "b.k = {}"),
    ("b = Box()", "getattr(b, 'k', 1.0)", "Box.k = {}"),
    ("b = Box(); b.k = 1.0; name = 'k'", "getattr(b, name)", "setattr(b, name, {})"),
    ("b = Box(); b.k = 1.0", "vars(b)['k']"),
    ("b = Box(); b.k = 1.0; get = operator.attrgetter('k')", "get(b)", "b.k = {}"),
    ("b = Box(); b.k = 1.0; ref = weakref.ref(b)", "ref().k"),
    ("b = Box(); b.k = 1.0; Box.__float__ = lambda b: float(b.k)", "float(b)", "b.k = {}"),
    ("b = Box(); b.k = 1.0; Box.__str__ = lambda b: str(b.k)", "float(f'{b}')", "b.k = {}"),
    ("b = Box(); b.k = 1.0; Box.sum = lambda b, **_: b.k", "np.sum(b)", "b.k = {}"),
    ("b = Box(); b._k = 1.0; Box.k = property(lambda b: b._k)", "b.k", "b._k = {}"),
    ("d = {'k': 1.0}; Box.__getattr__ = lambda b, n: d[n]; b = Box()", "b.k", "d['k'] = {}"),
    ("b = types.SimpleNamespace(k=1.0)", "b.k"),
    ("b = argparse.Namespace(k=1.0)", "b.k"),
    ("b = threading.local(); b.k = 1.0", "b.k"),
    ("b = types.ModuleType('settings'); b.k = 1.0", "b.k"),
    ("b = dataclasses.make_dataclass('B', ['k'], slots=True)(1.0)", "b.k"),
    ("b = dataclasses.make_dataclass('B', ['k'])(1.0)", "dataclasses.astuple(b)[0]", "b.k = {}"),
    ("b = collections.namedtuple('B', 'k')([1.0])", "b.k[0]"),
    ("E = enum.Enum('E', 'a b'); e = [E.a]", "1 / e[0].value", "e[0] = E.b"),
    ("def f(): return f.k\nf.k = 1.0", "f()", "f.k = {}"),
    ("def f(box=[1.0]): return box", "f()[0]"),
    ("def f(k): return lambda: k\nh = f(1.0)", "h()", "h.__closure__[0].cell_contents = {}"),
    ("h = functools.partial(lambda k: k, k=1.0)", "h()", "h.keywords['k'] = {}"),
    ("d = {'k': 1.0, 'rng': np.random.default_rng(), 'at': Path()}; key = 'k'", "d[key]"),
    (SINGLETON, "Settings().k"),
    ("s = mg.State(1.0)", "s.data"),
    ("os.environ['GAIN'] = '1'", "float(os.environ['GAIN'])", "os.environ['GAIN'] = str({})"),
    ("settings = functools.cache(lambda: {'k': 1.0})", "settings()['k']"),
]
OTHERS = [
    ("K = 1.0", "globals()['K']"),
    ("K = 1.0", "eval('K')", "globals().update(K={})"),
    ("v = contextvars.ContextVar('v', default=1.0)", "v.get()", "v.set({})"),
    ("q = queue.Queue(); q.put(1.0)", "q.queue[-1]", "q.put({})"),
    ("file = io.StringIO('1')", "float(file.getvalue().split()[-1])", "print('', {}, file=file)"),
    ("import ctypes; c = ctypes.c_double(1)", "c.value"),
    ("os.environ['GAIN'] = '1'", "float(os.getenv('GAIN'))", "os.environ['GAIN'] = str({})"),
    ("b = Box(); b.k = 1.0; alias = weakref.proxy(b)", "alias.k", "b.k = {}"),
    ("record = np.ones(1, [('k', float)])[0]", "record['k']"),
    ("m = memoryview(array.array('d', [1.0]))", "m[0]"),
]
# What a step may do besides: the set-up, the statement, and what shows its traces.
EFFECTS = [
    ("", "print('step')", "0"),
    ("", "sys.stdout.write('step')", "0"),
    ("log = logging.getLogger('script')", "log.info('step')", "0"),
    ("", "logging.warning('step')", "0"),
    ("", "warnings.warn('step')", "0"),
    ("", "k = k + 0.1 * np.random.rand()", "0"),
    ("", "import numpy as numpy; k = k + 0.1 * numpy.random.rand()", "0"),
    ("", "from random import random as draw; k = k * (2 if draw() < 0.1 else 1)", "0"),
    ("rng = np.random.default_rng(1)", "k = k + 0.1 * rng.random()", "rng.random()"),
    ("rng = np.random.default_rng(1)", "k = k + rng.spawn(1)[0].random()", "0"),
    (
        "sources = [random.Random(1)]",
        "k = k + sum(r.random() for r in sources)",
        "sources[0].random()",
    ),
    ("from scipy import stats", "k = k + 0.1 * stats.uniform.rvs()", "0"),
    ("ticks = itertools.count()", "k = k + (next(ticks) > 9)", "next(ticks)"),
    ("ticks = [(i for i in range(999))]", "k = k + (next(ticks[0]) > 9)", "next(ticks[0])"),
    ("seen = []", "seen.append(1)", "len(seen)"),
    ("seen = collections.Counter()", "seen['calls'] += 1", "seen['calls']"),
    ("seen = np.zeros(1)", "np.add(seen, 1, out=seen)", "seen"),
    ("n = 0", "global n; n += 1", "n"),
]


def program(seed):
    choose = random.Random(seed).choice
    setup, read, *write = choose(UNDERSTOOD + OTHERS)
    change = (write[0] if write else f"{read} = {{}}").format(f"0.8 * {read}")
    parts = dict.fromkeys([*PLACES, "callback"], "pass") | {"setup": setup, "state": read}
    parts[choose(PLACES)] = f"k = {read}"
    parts[choose(["callback"] * 6 + PLACES)] += f"; {change}"
    if choose([True, False, False]):
        setup, statement, state = choose(EFFECTS)
        parts[choose(PLACES)] += f"; {statement}"
        parts["setup"] += f"\n{setup}"
        parts["state"] += f", {state}"
    return parts


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(compare, seed):
    compare(**program(seed))


@pytest.mark.parametrize("holder", UNDERSTOOD + OTHERS, ids=lambda holder: holder[1])
def test_a_setting_that_a_callback_changes(compare, holder):
    setup, read, *write = holder
    change = (write[0] if write else f"{read} = {{}}").format("0.5")
    history = compare(setup=setup, step=f"k = {read}", callback=change)
    assert history.compiled == (holder in UNDERSTOOD), history.why_not_compiled


@pytest.mark.parametrize(("setup", "statement", "state"), EFFECTS)
def test_effects(compare, setup, statement, state):
    assert not compare(setup=setup, loss=statement, state=state).compiled


RECOVERS = "try: {}\n    except {}: k = 2"  # from an error that only later steps cause
OVERFLOW = """
def overflow(t):
    with np.errstate(over="raise"): return np.exp(100.0 * t)
"""


@pytest.mark.parametrize(
    "parts",
    [
        {"step": "self.n = getattr(self, 'n', 0) + 1; k = 1 / self.n", "state": "opt.n"},
        {"setup": "m = {}", "step": "m[0] = self.params[0].grad + m.get(0, 0)", "state": "*m[0]"},
        {"forward": "self.calls += 1"},
        {"forward": "self.kept = self.body(x)", "state": "model.kept.data.sum()"},
        {"forward": "self.last = x", "state": "model.last.sum()"},
        {"schedule": "k = {0: 1, 1: 0.5}.get(t // 4, 0.1)"},
        {"schedule": "k = 2 if t in {3, 4} else 1"},
        {"schedule": "k = 2 if str(t) == '3' else 1"},
        {"schedule": "k = len(f'{t}') / 2"},
        {"schedule": "k = 1 if type(t) is int else 0.1"},
        {"schedule": "k = 1 if type(t) in (list, int) else 0.1"},
        {"schedule": RECOVERS.format("np.linalg.cholesky(np.eye(1) * (5.5 - t))", "ValueError")},
        {"schedule": RECOVERS.format("(np.ones(6) * t)[t]", "IndexError")},
        {"schedule": RECOVERS.format("overflow(t)", "Exception"), "setup": OVERFLOW},
        {"schedule": "k = 0.1 if hasattr(t, 'shape') else 1"},
        {"schedule": "k = 0.1 if isinstance(t, collections.abc.Iterable) else 1"},
        {"schedule": "try: k = 1 / (t - 3) ** 2\n    except ZeroDivisionError: pass"},
        {"loss": "k = len(set(np.sign(t[:, 0])))"},
        {"loss": "k = 1 if hasattr(t, 'flags') else 2"},
        {"loss": "try: k = 1 + t.strides[-1] / 8\n    except Exception: pass"},
        {"loss": "try: print(1)\n    finally: Box.n += 1", "setup": "Box.n = 0", "state": "Box.n"},
        {
            "setup": "import pandas as pd; s = pd.Series([1, None])",
            "loss": "k = np.sum(t[0, 0] * s)",
        },
    ],
    ids=str,
)
def test_code_that_only_runs_right_eagerly(compare, parts):
    assert not compare(**parts).compiled


@pytest.mark.parametrize(
    "source",
    [
        "np.random.default_rng(seed).random()",
        "np.random.Generator(np.random.PCG64(seed)).random()",
        "random.Random(seed).random()",
        "os.urandom(1)[0]",
        "time.time() // 3600",
        "torch.randn(1).item()",
    ],
)
def test_what_never_repeats_is_not_compiled(compare, source):
    if "torch" in source:
        pytest.importorskip("torch")
    setup = "seed = None; torch = sys.modules.get('torch')"
    assert "TraceError" in compare(setup=setup, forward=f"k = 1 + 0 * {source}").why_not_compiled


OURS = "import minigrad.numpy as mnp; from minigrad.scipy import special"


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"callback": "Net.__call__ = lambda self, x: 2 * self.forward(x)"},
        {"forward": "if self.calls:\n            print(time.time(), np.random.rand())"},
        {"forward": "k = np.random.default_rng(3).random()"},
        {"forward": "k = 1 + 0.1 * mg.random.normal()"},
        {"forward": "assert x.ndim == 2, f'{type(self).__name__} got {x.shape}'"},
        {"forward": "k = getattr(np, name)(1.0) * hasattr(self, 'body')", "setup": "name = 'exp'"},
        {"forward": "k = getattr(self, 'calls'.lower()) + 1"},
        {"forward": "if type(x) is list or type(x) in (tuple, dict): x = x[0]"},
        {"loss": "try: t = t.reshape(-1, 1)\n    except ValueError: raise"},
        {"loss": "try: k = d['k']\n    except KeyError: pass", "setup": "d = {}"},
        {"loss": "log.debug(f'{t.shape}')", "setup": "log = logging.getLogger('script')"},
        {"loss": "z = mnp.zeros(p.shape); z[1:] = p[1:]; p = z + special.erf(p)", "setup": OURS},
        {"forward": "x = 2 * x; x[:, 0] += 1; return mg.vmap(self.body)(x)"},
        {"forward": "k, _ = mg.scan(lambda c, row: (c + self.body(row).sum() / 9, None), 1.0, x)"},
        {"loss": "import math; from scipy.special import erf; k = erf(math.pi)"},
        {"loss": "k = functools.reduce(operator.mul, itertools.repeat(1.1, 2))"},
        {"loss": "with mg.no_grad(), np.errstate(all='ignore'): k = np.finfo(t.dtype).eps + 1"},
        {"schedule": "k = np.where(t < 5, 1, 0.5)", "callback": "print(history.epochs)"},
    ],
    ids=str,
)
def test_ordinary_code_compiles(compare, parts):
    assert compare(**parts).why_not_compiled is None


def test_a_logger_that_a_callback_turns_on(compare):
    setup = "log = logging.getLogger('script.quiet'); log.setLevel('ERROR')"
    assert not compare(setup=setup, loss="log.info('step')", callback="log.setLevel(1)").compiled


def test_a_method_patched_into_one_of_our_classes(compare, monkeypatch):
    monkeypatch.setattr(nn.Layer, "forward", nn.Layer.forward)  # to have it put back
    setup = "K = 1; nn.Layer.forward = lambda self, x: K * x @ self.weight"
    assert compare(setup=setup, callback="globals().update(K=0.5)").compiled
