"""Guards notice every change to what a function reads, and no other."""

import functools
import os
import sys
import types

import numpy as np
import pytest

from minigrad.tracing import TraceError
from minigrad.tracing.guards import Guards

NS = types.SimpleNamespace

PRELUDE = """
import argparse, collections, contextlib, dataclasses, enum, itertools, logging, operator
import random, string
import minigrad as mg
from minigrad import Value
class Config:
    shared = 2.0
    def __init__(self): self.alpha, self.count, self.big, self.history = 1.0, 0, np.zeros(9), []
    @property
    def double(self): return [2 * self.alpha]
    def scaled(self, x): return self.alpha * x
    @classmethod
    def common(cls): return cls.shared
    @staticmethod
    def fixed(): return K
    def __call__(self, x): return self.scaled(x)
class Child(Config):
    shared = 5.0
    def scaled(self, x): return super().scaled(x) + 1
@dataclasses.dataclass(slots=True)
class Slots:
    alpha: float = 1.0
    count: int = 0
class Attributes(dict):
    __getattr__ = dict.__getitem__
class Proxy:
    def __init__(self, target): self.target = target
    def __getattr__(self, name): return getattr(self.target, name)
def alpha_of(thing): return thing.alpha
def times_k(x): return K * x
def closure(k):
    def read(): return k
    def write(new):
        nonlocal k
        k = new
    return read, write
K, OTHER, A, items = 2.0, 0, np.arange(6.0), [1.0, 2.0]
cfg, child, slots, d = Config(), Child(), Slots(), {"lr": 0.1, "count": 0}
rng = np.random.default_rng(0)
"""


def guarded(function, args, kwargs):
    guards = Guards(function, args, kwargs)
    guards.run(lambda: function(*args, **kwargs))
    guards.arguments = args, kwargs  # which the guards do not keep alive
    return guards


def program(body, setup=""):
    """The namespace of a script whose function `f` has this body, and guards on `f`."""
    script = {**globals(), "__name__": "script"}
    exec(f"{PRELUDE}\n{setup}\ndef f(x=1.0):\n    " + body.replace("\n", "\n    "), script)
    return script, Guards(script["f"], (), {})


# The function's body, what to set up first, and a change that alters its result.
CHANGES = [
    ("return K * x", "", "K = 3.0"),
    ("return K * x", "", "K = 2"),
    ("return K * x", "", "del K"),
    ("return K * x", "K = 0.0", "K = -0.0"),
    ("return K * x", "K = 1", "K = True"),
    ("return K * x", "K = np.float32(1)", "K = np.float32(2)"),
    ("return K * x", "K = np.float32(0)", "K = np.int32(0)"),
    ("return abs(x)", "", "abs = str"),
    ("return times_k(x)", "", "K = 3.0"),
    ("return times_k(x)", "", "times_k = abs"),
    ("return times_k(x)", "", "times_k.__code__ = (lambda x: 0).__code__"),
    ("return [K * i for i in range(3)]", "", "K = 3.0"),
    ("return [K for K in items], K", "", "K = 3.0"),
    ("return (lambda: (lambda: cfg.alpha)())()", "", "cfg.alpha = 3.0"),
    ("class Local: k = cfg.alpha\nreturn Local.k", "", "cfg.alpha = 3.0"),
    ("return read()", "read, write = closure(1.0)", "write(2.0)"),
    ("return g()", "def g(k=1): return k", "g.__defaults__ = (2,)"),
    ("return g()", "def g(c=d): return c['lr']", "d['lr'] = 1"),
    ("return g()", "def g(*, c=cfg): return c.alpha", "cfg.alpha = 3.0"),
    ("return g(cfg)", "def g(c=slots): return c.alpha", "cfg.alpha = 3.0"),
    ("return d['lr']", "", "d['lr'] = 0.25"),
    ("return d['lr']", "", "del d['lr']"),
    ("return d.get('decay', 0)", "", "d['decay'] = 0.1"),
    ("return d.get('l' + key)", "key = 'r'", "d['lr'] = 0.25"),
    ("return d[key]", "key = 'lr'", "d['lr'] = 0.25"),
    ("return dict(**d)", "", "d['new'] = 1"),
    ("return list(d)", "", "d['lr'] = d.pop('lr')"),
    ("return sum(d.values())", "d = dict.fromkeys(range(99), 1.0)", "d[50] = 2.0"),
    ("return d.lr", "d = Attributes(lr=1)", "d['lr'] = 2"),
    ("return os.environ.get('GUARDED')", "", "os.environ['GUARDED'] = '1'"),
    ("return items[-1]", "", "items.append(3.0)"),
    ("return len(items)", "", "items.append(3.0)"),
    ("return sum(items)", "", "items[0] = 3.0"),
    ("return sum(items)", "items = [1.0] * 99", "items[50] = 3.0"),
    ("return sum(items)", "items = collections.deque([1])", "items.append(2)"),
    ("return sum(items)", "items = {1}", "items.add(2)"),
    ("return [c.alpha for c in items]", "items = (cfg, slots)", "slots.alpha = 3.0"),
    ("return [c.alpha for c in items]", "items = np.array([slots])", "slots.alpha = 3.0"),
    ("return pair.b[0]", "pair = collections.namedtuple('P', 'a b')(1, items)", "items[0] = 0"),
    ("return cfg.alpha", "", "del cfg.alpha"),
    ("return cfg.alpha", "", "cfg = child; cfg.alpha = 3.0"),
    ("return slots.alpha", "", "slots.alpha = 3.0"),
    ("return cfg.shared", "", "Config.shared = 3.0"),
    ("return cfg.shared", "", "cfg.shared = 3.0"),
    ("return Config.shared", "", "Config.shared = 3.0"),
    ("return type(cfg).shared", "cfg.shared = 0", "Config.shared = 3.0"),
    ("return cfg.__class__.shared", "", "Config.shared = 3.0"),
    ("return cfg.double", "", "cfg.alpha = 3.0"),
    ("return cfg.common()", "", "Config.shared = 3.0"),
    ("return Child.common()", "", "Child.shared = 3.0"),
    ("return cfg.fixed()", "", "K = 3.0"),
    ("return cfg.scaled(x)", "", "cfg.alpha = 3.0"),
    ("return cfg.scaled(x)", "", "cfg.scaled = abs"),
    ("return cfg.scaled(x)", "", "Config.scaled = lambda self, x: 0"),
    ("return Config.scaled(cfg, x)", "", "cfg.alpha = 3.0"),
    ("return cfg(x)", "", "cfg.alpha = 3.0"),
    ("return child.scaled(x)", "", "child.alpha = 3.0"),
    ("return child.scaled(x)", "", "Config.scaled = lambda self, x: 0"),
    ("return Config().fixed()", "", "K = 3.0"),
    ("return Made().k", "class Made:\n  def __init__(self): self.k = K", "K = 3.0"),
    ("return g(x)", "g = cfg.scaled", "cfg.alpha = 3.0"),
    ("return g()", "g = functools.partial(alpha_of, cfg)", "cfg.alpha = 3.0"),
    ("return g(x)", "g = mg.no_grad()(times_k)", "K = 3.0"),
    ("return g(x)", "g = functools.singledispatch(times_k)", "K = 3.0"),
    ("return g(x)", "g = mg.grad(times_k)", "K = 3.0"),
    ("return g(x)", "g = mg.primitive(None)(times_k)", "K = 3.0"),
    ("return g()", "g = contextlib.contextmanager(lambda: (yield K))()(dict)", "K = 3.0"),
    ("return g('lr')", "g = d.get", "d['lr'] = 1"),
    ("return alpha_of(cfg)", "", "cfg.alpha = 3.0"),
    ("return alpha_of(slots)", "", "slots.alpha = 3.0"),
    ("return alpha_of(m)", "m = types.ModuleType('m'); m.alpha = 1", "m.alpha = 2"),
    ("return m.alpha", "m = types.ModuleType('m'); m.alpha = 1", "m.alpha = 2"),
    ("return p.scaled(x)", "p = Proxy(cfg)", "cfg.alpha = 3.0"),
    ("c = cfg\nreturn x, c.alpha", "", "cfg.alpha = 3.0"),
    ("return (cfg if x else slots).alpha", "", "cfg.alpha = 3.0"),
    ("return (cfg if not x else slots).alpha", "", "slots.alpha = 3.0"),
    ("return d['lr' if x else 'count']", "", "d['lr'] = 3.0"),
    ("return getattr(cfg, 'al' + 'pha')", "", "cfg.alpha = 3.0"),
    ("return getattr(cfg, 'beta', 0)", "", "cfg.beta = 3.0"),
    ("return vars(cfg)['alpha']", "", "cfg.alpha = 3.0"),
    ("return cfg.__dict__['alpha']", "", "cfg.alpha = 3.0"),
    ("return dataclasses.asdict(slots)", "", "slots.count = 3"),
    ("return slots == twin", "twin = Slots()", "slots.count = 3"),
    ("return '{0.alpha}'.format(cfg)", "", "cfg.alpha = 3.0"),
    ("return '{c.big[0]:>{c.count}}'.format(c=cfg)", "", "cfg.big[0] = 3.0"),
    ("return '{c.alpha}'.format_map({'c': slots})", "", "slots.alpha = 3.0"),
    ("return T.format(cfg)", "T = '{0.alpha}'", "cfg.alpha = 3.0"),
    ("return ('{0.' + key + '}').format(cfg)", "key = 'alpha'", "cfg.alpha = 3.0"),
    ("return str.format('{0.alpha}', cfg)", "", "cfg.alpha = 3.0"),
    ("return g(cfg)", "g = '{0.alpha}'.format", "cfg.alpha = 3.0"),
    ("return string.Formatter().format('{0.alpha}', cfg)", "", "cfg.alpha = 3.0"),
    ("return t.format(cfg)", "class T(str): pass\nt = T('{0.alpha}')", "cfg.alpha = 3.0"),
    ("return cfg.__getstate__()['alpha']", "", "cfg.alpha = 3.0"),
    *[
        (f"return {use}", f"ns = {kind}(k=1, inner=NS(sizes=[1], a=A)); twin = {kind}()", change)
        for use, kind, change in [
            ("ns == twin", "NS", "ns.k = 2"),
            ("[ns] != [twin]", "argparse.Namespace", "ns.k = 2"),
            ("ns in (twin, 0)", "NS", "ns.inner.sizes[0] = 2"),
            ("[twin].count(ns)", "NS", "ns.k = 2"),
            ("operator.eq(ns, twin)", "NS", "ns.k = 2"),
            ("str(ns)", "NS", "A[0] = 5"),
            ("list(map(repr, [ns]))", "argparse.Namespace", "ns.k = 2"),
            ("f'{ns!s:>9}'", "NS", "ns.k = 2"),
            ("'%s' % ns", "NS", "ns.j = vars(ns).pop('k')"),
            ("'{}'.format(ns)", "NS", "ns.k = 2"),
        ]
    ],
    ("match slots:\n  case Slots(a): return a", "", "slots.alpha = 3.0"),
    ("return mode.value", "Mode = enum.Enum('Mode', 'a b'); mode = Mode.a", "mode = Mode.b"),
    ("return p(x)", "p = np.poly1d([1.0, 2.0])", "p.coeffs[0] = 3"),
    ("return A * x", "", "A[3] = -1"),
    ("return A * x", "", "A = A.reshape(2, 3)"),
    ("return A * x", "", "A = A.view(np.int64)"),
    ("return A * x", "", "A[0] = -0.0"),
    ("return B * x", "B = A[::2]", "A[2] = -1"),
    ("return pair[0] * x", "pair = (A, 1)", "A[2] = -1"),
    ("return A.sum()", "A = np.ma.array(A)", "A[1] = np.ma.masked"),
    ("return A.shape[0]", "", "A = A[1:]"),
    ("return len(A)", "", "A = A[1:]"),
    ("return w * x", "w = Value([1.0, 2.0])", "w = Value([1.0, 2.0])"),
    ("return sum(items)", "items = [Value(1.0) for _ in range(99)]", "items[7] = Value(1.0)"),
    ("return w.scale", "class P(Value): scale = 1\nw = P(1.0)", "w.scale = 2"),
]


@pytest.mark.parametrize(("body", "setup", "change"), CHANGES)
def test_a_change_to_what_is_read_is_seen(body, setup, change, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    script, guards = program(body, setup)
    guards.run(script["f"])
    assert guards.hold() is True
    exec(change, script)
    assert not guards.hold()


UNREAD = "cfg.count += 1; cfg.big[0] = 1; cfg.history.append(1)"
HARMLESS = [
    ("return K * x", "", "OTHER = 1; K = float('2')"),
    ("return K * x", "K = float('nan')", "K = float('nan')"),
    ("return K * x", "K = np.float32('nan')", "K = np.float32('nan')"),
    ("return K", "K = 'tanh'", "K = 'TANH'.lower()"),
    ("return d['lr']", "", "d['count'] += 1; d['new'] = A"),
    ("return d.get('lr'), d.get('decay', 0.0)", "", "d['count'] += 1"),
    ("return d.get('decay', None), d.get('on', True)", "", "d['count'] += 1"),
    ("return items[-1]", "", "items[0] = 0"),
    ("return d.lr", "d = Attributes(lr=1, count=0)", "d['count'] += 1"),
    ("return items[0]", "", "items.append(1); items[1] = 0"),
    ("return cfg.alpha", "", UNREAD),
    ("return cfg.double", "", UNREAD),
    ("return cfg.scaled(x)", "", UNREAD),
    ("return cfg(x)", "", UNREAD),
    ("return cfg(x)", "cfg = child", UNREAD),
    ("return alpha_of(cfg), isinstance(cfg, Config)", "", UNREAD),
    ("return alpha_of(cfg), slots.count", "", UNREAD),
    ("return alpha_of(slots)", "", "slots.count += 1"),
    ("return '{0.alpha:.1f}'.format(cfg), x == K", "", UNREAD),
    ("return alpha_of(ns) == 1", "ns = NS(alpha=1, count=0)", "ns.count += 1"),
    ("if not x:\n  return str(ns)\nalpha_of(ns)", "ns = NS(alpha=1, count=0)", "ns.count += 1"),
    ("return str(ns)", "ns = NS(parts=[rng, open, iter(items)])", "rng.normal()"),
    ("return len(cfg.big) + cfg.big.shape[0]", "", UNREAD),
    ("return w * x", "w = Value([1.0])", "w.data += 1; w.grad = 3; w.requires_grad = False"),
    ("return w.data", "w = mg.State([1.0])", "w.data = [2.0]"),
    ("return mg.random.normal(3)", "", "mg.seed(1)"),
    ("return np.random.default_rng(0).normal()", "", "np.random.rand(); random.random()"),
    ("if not x:\n  return rng.normal()", "", "rng.normal()"),
    ("log.debug('step'); print(file=sys.stderr)", "log = logging.getLogger('t')", "log.info('')"),
]


@pytest.mark.parametrize(("body", "setup", "change"), HARMLESS)
def test_what_is_not_read_costs_nothing(body, setup, change):
    script, guards = program(body, setup)
    guards.run(script["f"])
    exec(change, script)
    assert guards.hold()
    assert guards.snapshots == []


def test_arrays_are_compared_by_content_and_listed():
    script, guards = program("return A + cfg.big[0]", "A[0] = np.nan")
    guards.run(script["f"])
    assert sorted(guards.snapshots) == [("A", 48), ("cfg.big", 72)]
    exec("A = np.repeat(A, 2)[::2]", script)
    assert guards.hold()


@pytest.mark.parametrize("change", ["t.iloc[0, 0] = 5", "t.columns = ['b', 'a']", "t = t.a"])
def test_data_frames(change):
    pytest.importorskip("pandas")
    setup = "import pandas; t = pandas.DataFrame({'a': [1, np.nan], 'b': ['x', 'y']})"
    script, guards = program("return t.a.sum()", setup)
    guards.run(script["f"])
    assert guards.hold()
    assert [path for path, _ in guards.snapshots] == ["t"]
    exec(change, script)
    assert not guards.hold()


# The function's body, the set-up, the name in the error, and what shows that it was undone.
EFFECTS = [
    ("global K\nK += 1", "", "`K`.*mg.State", "K == 2"),
    ("global NEW\nNEW = x", "", "`NEW`", "'NEW' not in globals()"),
    ("write(5)", "read, write = closure(1)", "`k`", "read() == 1"),
    ("items.append(x)", "", "`items`.*return the value", "items == [1, 2]"),
    ("items.append(x)", "items = [0] * 99", "`items`", "items == [0] * 99"),
    ("items.add(x)", "items = set()", "`items`", "not items"),
    ("cfg.history.append(x)", "", "`cfg.history`", "cfg.history == []"),
    ("cfg.count += 1", "", "`cfg.count`", "cfg.count == 0"),
    ("slots.count += 1", "", "`slots.count`", "slots.count == 0"),
    ("cfg.last = x", "", "`cfg.last`", "not hasattr(cfg, 'last')"),
    ("c = cfg\nc.last = x", "", "`cfg.last`", "not hasattr(cfg, 'last')"),
    ("cfg.shared = 9", "", "`cfg.shared`", "cfg.shared == 2 and 'shared' not in vars(cfg)"),
    ("type(cfg).shared += 1", "", "shared`", "Config.shared == 2"),
    ("f.calls = 1", "", "`f.calls`", "not vars(f)"),
    ("d['count'] += 1", "", r"`d\['count'\]`", "d['count'] == 0"),
    ("d['loss'] = x", "", "`d`", "list(d) == ['lr', 'count']"),
    ("d['n'] += 1", "d = collections.Counter(a=2)", "`d`", "d == {'a': 2}"),
    ("A[1] = 9", "", "`A`", "A[1] == 1"),
    ("np.add(B, 1, out=B)", "B = A.reshape(2, 3).T", "`B`", "list(A) == [0, 1, 2, 3, 4, 5]"),
    ("np.random.normal()", "np.random.seed(1)", "np.random.*mg.random", "rewound(np.random)"),
    (
        "from numpy.random import rand\nrand()",
        "np.random.seed(1)",
        "numpy.random|np.random",
        "rewound(np.random)",
    ),
    ("random.random()", "random.seed(1)", "`random.random`.*argument", "rewound(random)"),
    ("r.random()", "r = random.Random(1)", "`r`", "rewound(r)"),
    ("r.rand()", "r = np.random.RandomState(1)", "`r`", "rewound(r)"),
    ("rng.normal()", "", "`rng`", "rng.normal() == np.random.default_rng(0).normal()"),
    ("draw()", "draw = rng.normal", "`draw`", "draw() == np.random.default_rng(0).normal()"),
    ("r.random()", "r = random.SystemRandom()", "`r`", "True"),
    ("np.random.default_rng().normal()", "", "no seed", "True"),
    ("random.Random().random()", "", "random.Random", "True"),
    ("next(it)", "it = iter(items)", "iterator `it`.*argument", "True"),
    ("next(it)", "it = (i for i in items)", "iterator `it`", "True"),
    ("next(it)", "it = itertools.cycle(items)", "iterator `it`", "True"),
    ("c = cfg\nnext(c.it)", "cfg.it = itertools.count()", "iterator `cfg.it`", "True"),
]


def rewound(generator):
    """Whether the next draw is the first after seed 1."""
    drawn = generator.random()
    generator.seed(1)
    return drawn == generator.random()


@pytest.mark.parametrize(("body", "setup", "message", "undone"), EFFECTS)
def test_an_effect_is_an_error_that_changes_nothing(body, setup, message, undone):
    script, guards = program(body, setup)
    with pytest.raises(TraceError, match=message):
        guards.run(script["f"])
    assert eval(undone, script)


@pytest.mark.parametrize(
    "call",
    [
        "cfg, (1.0,), {}",
        "cfg.scaled, (1.0,), {}",
        "alpha_of, (cfg,), {}",
        "alpha_of, (), {'thing': cfg}",
        "functools.partial(alpha_of, cfg), (), {}",
        "functools.partial(alpha_of, thing=cfg), (), {}",
        "mg.no_grad()(alpha_of), (cfg,), {}",
        "mg.grad(Config.scaled, 1), (cfg, 1.0), {}",
        "(lambda *args: args[0].alpha), (cfg, A), {}",
        "(lambda pack: pack['c'][0].alpha), ({'c': [cfg], 'a': A},), {}",
        "(lambda g: g(1)), (cfg.scaled,), {}",
        "(lambda c: (lambda: c.alpha)()), (cfg,), {}",
        "(lambda a, c: (a, c.alpha)), (A, cfg), {}",
    ],
)
def test_any_callable_and_objects_among_its_arguments(call):
    script, _ = program("pass")
    guards = guarded(*eval(call, script))
    exec(f"{UNREAD}; A[0] = 5", script)
    assert guards.hold()
    assert guards.snapshots == []
    exec("cfg.alpha = 3.0", script)
    assert not guards.hold()


def test_data_fixed_by_a_partial_is_guarded():
    array, settings = np.ones(2), {"lr": 0.1}
    function = functools.partial(lambda a, cfg: a * cfg["lr"], array, cfg=settings)
    for container, key in [(array, 0), (settings, "lr")]:
        guards = guarded(function, (), {})
        assert guards.hold()
        container[key] = 7
        assert not guards.hold()


def test_a_named_tuple_argument_is_data_with_methods():
    setup = "class Batch(collections.namedtuple('B', 'x')):\n  def scaled(self): return K * self.x"
    script, _ = program("pass", setup)
    guards = guarded(lambda batch: batch.scaled(), (script["Batch"](np.ones(2)),), {})
    assert guards.snapshots == []
    script["K"] = 3.0
    assert not guards.hold()


def test_a_jitted_function_is_followed_but_its_cache_is_not_state():
    pytest.importorskip("llvmlite")
    setup = "inner = mg.jit(times_k)\nConfig.scaled = mg.jit(Config.scaled)"
    script, guards = program("return inner(x) + cfg.scaled(x)", setup)
    assert guards.run(script["f"]) == 3
    exec(UNREAD, script)
    assert guards.hold()
    for change in ["K = 3.0", "cfg.alpha = 3.0"]:
        guards = guarded(script["f"], (), {})
        exec(change, script)
        assert not guards.hold()


def test_a_parameter_that_is_rebound():
    def step(cfg):
        cfg = other
        return cfg.alpha

    other = NS(alpha=1)
    guards = guarded(step, (NS(alpha=0),), {})
    other.alpha = 2
    assert not guards.hold()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_lazy_import_is_no_change():
    script, guards = program("return pi if x else gone", "lazy from math import pi, gone")
    guards.run(script["f"])
    script["pi"] = 3
    assert not guards.hold()


def test_a_module_imported_inside_the_function(tmp_path, monkeypatch):
    def step():
        from guarded_settings import RATE

        return RATE

    (tmp_path / "guarded_settings.py").write_text("RATE = 1", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    guards = guarded(step, (), {})
    assert guards.hold()
    sys.modules.pop("guarded_settings").RATE = 2
    assert not guards.hold()


def test_a_cached_property_is_no_effect():
    class Table:
        @functools.cached_property
        def rows(self):
            return np.arange(3.0)

    table = Table()
    guards = guarded(lambda: [t.rows for t in [table]], (), {})
    assert guards.hold()
    table.rows[1] = 5
    assert not guards.hold()


def test_long_chains_and_cycles_need_no_recursion():
    last = first = NS(value=0)
    for _ in range(3000):
        first = NS(value=0, link=first)
    last.link = first
    guards = guarded(lambda: [node.link.value for node in [first]], (), {})
    assert guards.hold()
    last.value = 1
    assert not guards.hold()


TRAINING = """
from minigrad import losses, nn, optim
class Net(nn.Module):
    def __init__(self):
        self.body, self.gain = nn.MLP(2, [4, 4, 1], lambda h: np.tanh(K * h), dropout=0.5), 1.0
        self.spare, self.seen, self.inputs, self.history = [], 0, np.zeros(9), [0.5]
    def forward(self, x): return self.gain * self.body(x)
class Signed(optim.Optimizer):
    def update(self, w, g, t): return (w - self.lr * d["lr"] * np.sign(g),)
model = Net()
opt = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
"""
STEP = "opt.zero_grad()\nlosses.mse(model([[1, 2]]), [[1]]).backward()\nopt.step()"


@pytest.mark.parametrize(
    "change",
    [
        "model.eval()",
        "model.body.dropout.eval()",
        "model.body.dropout.p = 0.1",
        "model.gain = 2.0",
        "K = 3.0",
        "model.body.layers[1] = nn.Layer(4, 4)",
        "model.body.layers.append(nn.Layer(1, 1))",
        "model.body.layers[0].activation = mg.relu",
        "model.body.layers[0].bias = None",
        "model.body.layers[0].weight = Value(np.ones((2, 4)))",
        "model.body.forward = abs",
        "Net.forward = lambda self, x: x",
        "model.spare.append(Value(1.0))",
        "model.more = Value(1.0)",
        "opt.momentum = 0.5",
        "opt = optim.SGD(model.parameters(), lr=0.1)",
    ],
)
def test_a_training_step(change):
    script, guards = program(STEP, TRAINING)
    guards.run(script["f"])
    exec("opt.lr = 0.01; f(); model.seen += 1; model.history.append(1.0)", script)
    assert guards.hold()
    assert guards.snapshots == []
    exec(change, script)
    assert not guards.hold()


def test_a_users_optimizer():
    script, guards = program(STEP, TRAINING + "opt = Signed(model.parameters(), lr=0.1)")
    guards.run(script["f"])
    script["d"]["lr"] = 1
    assert not guards.hold()


@pytest.mark.parametrize("body", ["model.train()", "model.eval()\nmodel([1, 2])\nmodel.train()"])
def test_switching_mode_is_fine_if_it_ends_as_it_began(body):
    script, guards = program(body, TRAINING)
    guards.run(script["f"])
    assert guards.hold()


def test_a_lasting_switch_of_mode_is_refused_and_undone():
    script, guards = program("model.eval()", TRAINING)
    with pytest.raises(TraceError, match=r"model.training.*eval\(\) outside"):
        guards.run(script["f"])
    assert all(module.training for _, module in script["model"].named_modules())
