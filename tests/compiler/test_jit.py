"""A jitted function gives what the plain one gives, or an error. Some faults need several calls."""

import copy
import functools
import multiprocessing
import pickle
import re
import sys
import time
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import Value, losses, nn, optim
from minigrad.compiler import Jitted, TraceError
from minigrad.compiler.llvm import machine

pytest.importorskip("llvmlite")
CALLS = range(5)


class Job:
    """A small classifier with its data. Two jobs made alike start alike."""

    def __init__(self, sizes=(5, 7, 3), batch=6, dtype="float64", make_optimizer=None, **options):
        mg.seed(0)
        rng = np.random.default_rng(0)
        self.model = nn.MLP(sizes[0], list(sizes[1:]), dtype=dtype, **options)
        make_optimizer = make_optimizer or (lambda p: optim.SGD(p, lr=0.1, momentum=0.9))
        self.opt = make_optimizer(self.model.parameters())
        self.x = rng.normal(size=(batch, sizes[0])).astype(dtype)
        self.y = rng.integers(sizes[-1], size=batch)

    def step(self, x, y):
        self.opt.zero_grad()
        loss = losses.cross_entropy(self.model(x), y)
        loss.backward()
        self.opt.step()
        return loss

    def numbers(self):
        arrays = [a for p in self.model.parameters() for a in (p.data, p.grad)]
        return np.concatenate([array.ravel() for array in arrays])


def compare(scenario, rtol=1e-10, **settings):
    """Run `scenario(job, step)` eagerly and jitted. Returns the jitted step."""
    outcomes = []
    for wrap in (lambda f: f, mg.jit):
        job = Job(**settings)
        step = wrap(job.step)
        outcomes.append(np.concatenate([np.ravel(scenario(job, step) or []), job.numbers()]))
    np.testing.assert_allclose(outcomes[1], outcomes[0], rtol=rtol, atol=rtol)
    return step


def train(job, step):
    return [step(job.x, job.y).item() for _ in CALLS]


def traces(step):
    return step._cache.traces


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-10)])
def test_steps_match_eager_on_random_shapes(seed, dtype, rtol):
    rng = np.random.default_rng(seed)
    sizes, batch = rng.integers(1, 150, rng.integers(2, 5)).tolist(), int(rng.integers(1, 300))
    step = compare(train, rtol, sizes=sizes, batch=batch, dtype=dtype)
    assert traces(step) == 1
    assert "Run by NumPy: nothing" in step.explain()


def test_rates_weights_and_contents_are_followed_with_one_trace():
    def scenario(job, step):
        weight = job.model.layers[0].weight
        for i in CALLS:
            step(job.x, job.y)
            job.opt.lr /= 2
            job.x[0] += 1
            if i % 2:
                weight.data[0] = i
            else:
                weight.data = weight.data * 0.5

    assert traces(compare(scenario)) == 1


def test_eager_and_jitted_steps_and_batch_sizes_mix():
    def scenario(job, step):
        for _ in CALLS:
            step(job.x, job.y)
            step(job.x[:2], job.y[:2])
            job.step(job.x, job.y)

    assert traces(compare(scenario)) == 2


def test_structure_is_followed():
    def scenario(job, step):
        first, last = job.model.layers
        changes = [
            job.model.eval,
            job.model.train,
            lambda: setattr(first.weight, "requires_grad", False),
            lambda: setattr(first.weight, "requires_grad", True),
            lambda: setattr(job.opt, "momentum", 0.5),
            lambda: setattr(last, "activation", np.tanh),
            lambda: job.model.layers.__setitem__(0, nn.Layer(5, 7, "relu")),
        ]
        results = train(job, step)
        for change in changes:
            change()
            results += train(job, step)
        return results

    compare(scenario, dropout=0.5)


def test_an_unused_parameter_that_thaws_starts_to_decay():
    w = Value(1.0, requires_grad=False)
    opt = optim.SGD([w], lr=0.5, weight_decay=1.0)
    step = mg.jit(opt.step)
    step()
    w.requires_grad = True
    step()
    assert w.data == 0.5


def test_a_step_changes_no_array_that_the_user_or_a_graph_holds():
    def scenario(job, step):
        weight, path, graphs = job.model.layers[0].weight, [], []
        for _ in CALLS:
            step(job.x, job.y)
            path += [weight.data[1:], weight.grad[1:]]
            step(job.x, job.y)
            graphs.append((weight * weight).sum())
        weight.grad = 0
        sum(graphs).backward()
        return path

    compare(scenario)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_bad_label_raises_the_eager_error_and_changes_nothing(label):
    job = Job(dropout=0.5)
    step, bad = mg.jit(job.step), np.where(np.arange(6) == 4, label, job.y)
    train(job, step)
    before, counter = job.numbers(), mg.random.counter().data.copy()
    with pytest.raises(ValueError) as jitted:
        step(job.x, bad)
    np.testing.assert_array_equal(job.numbers(), before)
    assert (job.opt.t, mg.random.counter().data) == (5, counter)
    with pytest.raises(ValueError) as eager:
        job.step(job.x, bad)
    assert str(jitted.value) == str(eager.value)
    assert np.isfinite(train(job, step)).all()


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
def test_a_bad_index_raises_even_after_an_update(index):
    w = Value(np.zeros((3, 4)))

    @mg.jit
    def pick(i):
        w.data += 1
        return w[:, i]

    assert pick(np.array([-4, 3])).shape == (3, 2)
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 1 with size 4"):
        pick(np.array([0, index]))
    assert (w.data == 1).all()


def test_settings_are_followed():
    cfg, w = {"lr": 0.1}, np.array(1.0)
    descend = mg.jit(lambda w: w - cfg["lr"] * 2 * w)
    assert [descend(w) for _ in CALLS] == [0.8] * 5
    cfg["lr"] = 0.25
    assert descend(w) == 0.5
    assert "making 0 new kernel" in descend.explain()


def test_floats_are_inputs_that_do_not_widen_and_results_stay():
    scale, x = mg.jit(lambda x, k: x * (k / 2)), np.ones(3, np.float32)
    results = [scale(x, 2.0 * k) for k in CALLS]
    assert [(r.dtype, r[0]) for r in results] == [(np.float32, k) for k in CALLS]
    assert traces(scale) == 1
    assert scale(x, np.float64(1)).dtype == np.float64


def test_other_arguments_trace_again_within_a_bound():
    first = mg.jit(lambda x, n, how: getattr(x[:n], how)())
    assert [first(np.arange(50.0), n, how="max") for n in range(1, 50)] == list(range(49))
    assert first(np.arange(50.0), 49, how="min") == 0
    assert len(first._cache.variants) == 32


def test_arguments_and_results_as_people_hold_them():
    Pair = namedtuple("Pair", "a b")
    function = mg.jit(lambda p, d: {"sum": [p.a + p.b * d["k"], None], "pair": Pair(p.b, "text")})
    base = np.arange(20_000.0).reshape(100, 200)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), offset=1).reshape(base.shape)
    for a in (
        base,
        np.asfortranarray(base),
        base[::-1],
        base.astype(">f8"),
        unaligned,
        base[::9, ::9],
    ):
        result = function(Pair(a, 2.0), d={"k": 3.0})
        np.testing.assert_array_equal(result["sum"][0], a + 6)
        assert (result["sum"][1], result["pair"]) == (None, Pair(2.0, "text"))


def test_lists_and_frames_train_like_arrays():
    compare(lambda job, step: [step(job.x.tolist(), job.y.tolist()).item() for _ in CALLS])
    compare(lambda job, step: [step(pd.DataFrame(job.x), pd.Series(job.y)).item() for _ in CALLS])
    with pytest.raises(TraceError, match="to_numpy"):
        mg.jit(lambda series: series.std())(pd.Series([1.0, 2.0]))


def test_random_draws_are_fresh_and_the_same_as_eager():
    def draw():
        r = mg.random
        return r.uniform((3, 5)), r.normal(7), r.integers(9, shape=4), r.permutation(6)

    runs = []
    for function in (draw, mg.jit(draw)):
        mg.seed(3)
        runs.append([np.concatenate(function(), axis=None) for _ in CALLS])
    np.testing.assert_allclose(runs[1], runs[0], rtol=1e-13)
    assert len({run[0] for run in runs[1]}) == 5


def test_a_scalar_program_with_a_handwritten_update():
    def run(wrap):
        weights = [Value(0.1 * i - 0.2) for i in range(5)]

        @wrap
        def step(xs, lr):
            loss = (sum((w * x).tanh() for w, x in zip(weights, xs)) - 1) ** 2
            loss.backward()  # with no zeroing first: gradients add up across calls
            for p in weights:
                p.data -= lr * p.grad
            weights[0].grad = 0
            return loss

        xs = [[Value(i + j / 3) for j in range(5)] for i in CALLS]
        values = [step(row, 0.01 * i) for i, row in enumerate(xs)] + weights + xs[-1]
        return [(v.data, v.grad) for v in values]

    np.testing.assert_allclose(run(mg.jit), run(lambda f: f), rtol=1e-12)


def test_one_value_under_two_names():
    w, other = Value([1.0]), Value([5.0])

    @mg.jit
    def bump(a, b):
        a.data += 1
        return b.data + w.data

    got = [bump(*pair).item() for pair in [(w, w), (other, other), (other, w), (w, other), (w, w)]]
    assert got == [4, 8, 4, 10, 8]


def test_values_swap_and_transpose_in_place():
    a, b, square = Value([1.0, 2.0]), Value([3.0, 4.0]), Value(np.arange(400.0).reshape(20, 20))

    @mg.jit
    def shuffle():
        a.data, b.data = b.data, a.data[::-1]
        square.data = square.data.T + 1

    for _ in CALLS:
        shuffle()
    assert (a.tolist(), b.tolist()) == ([3, 4], [2, 1])
    np.testing.assert_array_equal(square.data, np.arange(400.0).reshape(20, 20).T + 5)


def add_to_argument(x):
    x += 1


def catch_refusal(x):
    try:
        return float(x[0])
    except TypeError:
        return 1.0


def catch_bad_data(x):
    try:
        return np.linalg.cholesky(-np.diag(x))
    except np.linalg.LinAlgError:
        return x


def assign_into(x):
    out = np.zeros(2)
    out[0] = x[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 2 * x if x.sum() > 0 else -3 * x, r"(?s)Branching.*np\.where.*2 \* x if x"),
        (lambda x: float(Value(x).detach().sum()), r"(?s)float\(.*test_jit.py, line"),
        (lambda x: np.asarray(x, float), "NumPy array"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: x + np.random.rand(), "mg.random"),
        (lambda x: object(), "cannot return"),
        (lambda x: x.astype(np.float16), "float16"),
        (add_to_argument, r"(?s)in place.*x \+= 1"),
        (catch_refusal, "needs the numbers"),
        (catch_bad_data, "catches an error"),
        (assign_into, "needs the numbers"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, message):
    with pytest.raises(TraceError, match=message):
        mg.jit(function)(np.ones(2))


def reshape_in_place(x):
    y = x * 2
    y.shape = (-1, 1)
    return y + x


SERIES = pd.Series([1, np.nan, 3])


@pytest.mark.parametrize(
    "function",
    [
        reshape_in_place,
        lambda x: np.sum(x * SERIES),
        lambda x: np.sum(SERIES + x),
        lambda x: np.maximum(x, SERIES).sum(),
        lambda x: np.clip(SERIES, 0, x).sum(),
        lambda x: x * SERIES.sample(1).values,
        lambda x: {1.0: 5.0}.get(x[0], 0.0),
        lambda x: len(set(x)),
        lambda x: len(str(x)),
        lambda x: type(x) is np.ndarray,
        lambda x: hasattr(x, "flags"),
        lambda x: x * time.time(),
        lambda x: x * functools.cache(float)(x[0]),
    ],
)
def test_what_a_tracer_would_answer_otherwise_is_refused(function):
    with pytest.raises(TraceError):
        mg.jit(function)(np.array([1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    "alias",
    [
        "y.astype(float, copy=False)",
        "np.astype(y, y.dtype, copy=False)",
        "y.astype(np.float32, copy=False)",
        *("y.real", "y.conj()", "y.ravel()", "y.squeeze()", "y.T", "y[...]", "y.swapaxes(0, 1)"),
        *("np.atleast_2d(y)", "np.flip(y)", "np.split(y, 2)[0]", "np.expand_dims(y, 0)"),
        *(
            "np.moveaxis(y, 0, 0)",
            "np.einsum('ij->ij', y)",
            "np.einsum('ii->i', y)",
            "next(iter(y))",
        ),
        *("np.nan_to_num(y, copy=False)", "np.broadcast_arrays(y, y)[0]", "np.diff(y, 0)"),
    ],
)
def test_a_write_through_another_name_is_seen(alias):
    script = {"np": np}
    exec(f"def f(x):\n y = x * 2\n z = {alias}\n z += 1\n return y", script)
    np.testing.assert_array_equal(mg.jit(script["f"])(np.eye(2)), script["f"](np.eye(2)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_taken_for_an_array():
    with pytest.raises(TraceError, match="asarray"):
        mg.jit(lambda m: m * m)(np.matrix([[1.0, 2.0], [3.0, 4.0]]))


def test_a_captured_frame_serves_as_numbers():
    assert mg.jit(lambda x: np.nansum(SERIES.to_numpy()) * x + SERIES.sum())(2.0) == 12


def test_print_runs_once_unless_strict(capsys):
    def shout(x):
        print(f"got {x}")
        return x

    with pytest.raises(TraceError, match="print"):
        Jitted(shout, strict=True)(1.0)
    jitted = mg.jit(shout)
    assert [jitted(1.0), jitted(2.0)] == [1, 2]
    assert capsys.readouterr().out == "got <traced float64[]>\n"


def test_a_primitive_may_use_anything_since_it_runs_at_every_call(tmp_path):
    file = tmp_path / "gain"
    scaled = mg.primitive(None)(lambda x: x * float(file.read_text("utf-8")))
    function = mg.jit(lambda x: scaled(x) + scaled(10.0))
    for gain in (2, 3):
        file.write_text(str(gain), "utf-8")
        assert function(1.0) == 11 * gain


def test_a_debuggers_hook_is_put_back():
    previous, hook = sys.gettrace(), lambda *_: None
    sys.settrace(hook)
    try:
        with pytest.raises(TraceError, match=r"(?s)time\.time.*test_jit.py, line"):
            mg.jit(lambda: time.time())()
        assert sys.gettrace() is hook
    finally:
        sys.settrace(previous)


def test_effects_on_python_state_are_refused():
    log = []
    with pytest.raises(TraceError, match="log"):
        mg.jit(lambda x: log.append(x))(np.ones(2))
    assert log == []
    with pytest.raises(TraceError, match="list or dict"):
        mg.jit(lambda xs: xs.append(1.0))([1.0])


def test_a_users_primitive_runs_between_native_steps():
    sine = mg.primitive(lambda g, out, x: g * np.cos(x))(lambda x: np.sin(np.asarray(x)))

    @mg.jit
    def slope(x):
        v = Value(x)
        (sine(2 * v) ** 2).sum().backward()
        return v.grad

    for i in CALLS:
        np.testing.assert_allclose(slope(np.arange(3.0) + i), 2 * np.sin(4 * (np.arange(3.0) + i)))
    assert "a user's primitive" in slope.explain()


def test_a_shape_that_depends_on_data_is_refused():
    distinct = mg.jit(mg.primitive(None)(np.unique))
    assert distinct(np.array([1.0, 2.0])).tolist() == [1, 2]
    with pytest.raises(TraceError, match="decide shapes"):
        distinct(np.array([1.0, 1.0]))


def test_a_gradient_through_a_jitted_function_is_right():
    w, cube = Value(2.0), mg.jit(lambda x: x**3)
    cube(w * 1).backward()
    assert w.grad == 12
    assert mg.grad(cube)(2.0) == mg.jit(mg.grad(cube))(2.0) == 12
    (cube(w) + w).backward()
    assert w.grad == 12 + 13
    assert mg.grad(lambda x: mg.jit(lambda: x * x)())(2.0) == 4


def test_scan_is_a_loop_of_calls():
    def scenario(job, step):
        xs = job.x * np.arange(1, 6)[:, None, None]
        if hasattr(step, "scan"):
            results = step.scan(xs, shared=(job.y,)).tolist()
        else:
            results = [step(x, job.y).item() for x in xs]
        return results + train(job, step)

    compare(scenario, dropout=0.2)


def test_scan_stops_at_a_bad_row_and_runs_numpy_steps():
    total = mg.State(0.0)

    @mg.jit
    def add(i, table):
        total.data += table[i]
        return np.argsort(-table * (i - 1))[0], total.data

    table = np.array([1.0, 10.0, 100.0])
    assert np.array(add.scan([0, 2, 2], shared=(table,))).tolist() == [[0, 2, 2], [1, 101, 201]]
    with pytest.raises(IndexError, match="index 7"):
        add.scan([1, 7, 1], shared=(table,))
    assert total.data == 211


def test_a_jitted_method_scans_and_tells_its_objects_apart():
    class Counter:
        def __init__(self, start):
            self.total = mg.State(start)

        @mg.jit
        def add(self, x):
            self.total.data += x
            return self.total, 0.5, None

    a, b = Counter(0.0), Counter(100.0)
    assert [c.add(1.0)[0].data for c in (a, b, a, a, b)] == [1, 101, 2, 3, 102]
    totals, halves, nothing = a.add.scan([1.0, 2.0])
    assert (totals.tolist(), halves.tolist(), nothing) == ([4, 6], [0.5, 0.5], None)


def test_a_thread_whose_first_draw_is_jitted_draws_afresh():
    draw = mg.jit(mg.random.uniform)
    with ThreadPoolExecutor(1) as pool:
        assert len(set(pool.map(draw, [()] * 5))) == 5


def test_a_value_made_at_the_first_call_is_followed():
    class Lazy:
        weight = functools.cached_property(lambda self: Value(2.0))

    lazy = Lazy()
    scale = mg.jit(lambda x: lazy.weight.data * x)
    assert scale(1.0) == 2
    lazy.weight.data = 3
    assert scale(1.0) == 3


def test_python_sees_arguments_as_it_would_uncompiled():
    def look(x, k):
        kinds = [isinstance(x, np.ndarray), isinstance(k, float), np.isscalar(k)]
        return kinds, (x * abs(k) * (k < 0)).dtype, (k < 0) + (k < 0)

    x = np.ones(2, np.float32)
    assert mg.jit(look)(x, -1.0) == look(x, -1.0) == ([True] * 3, np.float32, 2)


def test_a_value_keeps_its_identity_label_and_class():
    a, b, c = Value(1.0, "a"), Value(1.0, "b"), mg.State(1.0)
    bonus = {a: 10}

    @mg.jit
    def score(p):
        return (
            p.data * bonus.get(p, 1) + len(p.label) + 100 * isinstance(p, mg.State) + len(a.label)
        )

    assert [score(p) for p in (b, a, c, b)] == [3, 12, 102, 3]
    a.label = b.label = "long"
    assert score(b) == 9


def test_a_primitive_may_call_the_function_that_holds_it():
    halve = mg.primitive(None)(lambda x: x if x < 1 else outer(np.float64(x / 2)))
    outer = mg.jit(lambda x: halve(x + 0.0) + x)
    assert [outer(np.float64(x)) for x in (0.5, 0.5, 2, 4)] == [1, 1, 4, 8]


def test_the_remedy_for_indexing_a_constant_works():
    with pytest.raises(TraceError, match=r"Value\(table, requires_grad=False\)"):
        mg.jit(lambda i: np.eye(3)[i])(np.array([2]))
    one_hot = mg.jit(lambda i: Value(np.eye(3), requires_grad=False)[i])
    assert one_hot(np.array([2])).tolist() == [[0, 0, 1]]


def test_tracing_all_the_time_is_pointed_out():
    add = mg.jit(lambda x, step: x + step)
    with pytest.warns(UserWarning, match="pass numbers as floats"):
        assert [add(0.0, step) for step in range(100)] == list(range(100))


def test_tracing_frees_arrays_as_running_does():
    def diffuse(u):
        for _ in range(100):
            u = 0.5 * (u + u[::-1])
        return u

    tracemalloc.start()
    mg.jit(diffuse)(np.ones(200_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 1_600_000


def test_threads_share_a_function():
    job = Job(sizes=(64, 256, 10), batch=128)
    predict = mg.jit(mg.no_grad()(job.model))
    inputs = [job.x + i for i in range(40)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(predict, inputs))
    for x, result in zip(inputs, results):
        np.testing.assert_allclose(result.data, job.model(x).data, atol=1e-12)


@mg.jit
def heavy(x):
    return np.tanh(x @ x).sum()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_other_processes(method):
    x = np.full((200, 200), 0.01)
    want = heavy(x)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(heavy, [x] * 3).get(60) == [want] * 3


def test_jitted_methods_copy_and_pickle():
    job = Job()
    job.fast = mg.jit(job.step)
    job.fast(job.x, job.y)
    twins = [copy.deepcopy(job), pickle.loads(pickle.dumps(job))]
    want = train(job, job.fast)
    assert [train(twin, twin.fast) for twin in twins] == [want, want]


def test_memory_stays_flat():
    job = Job()
    step = mg.jit(job.step)
    train(job, step)
    tracemalloc.start()
    for _ in range(5000):
        step(job.x, job.y)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 20_000


def test_a_long_loop_compiles_few_kernels():
    def unrolled(h, w):
        for _ in range(300):
            h = np.tanh(h @ w + 0.123)
        return h

    h, w, function = np.ones((3, 11)), np.eye(11) / 2, mg.jit(unrolled)
    np.testing.assert_allclose(function(h, w), unrolled(h, w))
    assert "matmul, add, tanh (300 times)" in function.explain()
    assert function._cache.last.runner.compiled_now <= 1


def test_without_llvmlite_jit_says_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    monkeypatch.setattr(machine, "host", machine.host.__wrapped__)
    with pytest.raises(TraceError, match="needs llvmlite"):
        mg.jit(np.tanh)(1.0)


def scratch_bytes(jitted):
    return int(re.search(r"([\d,]+) bytes of scratch", jitted.explain())[1].replace(",", ""))


def test_the_gradient_of_a_large_table_is_not_held_twice():
    table = nn.Embedding(10_000, 16)
    rows = np.array([3, 9_999, 3])

    @mg.jit
    def step(rows):
        table.zero_grad()
        table(rows).sum().backward()

    step(rows)
    np.testing.assert_array_equal(table.weight.grad[:, 0], np.bincount(rows))
    assert scratch_bytes(step) < table.weight.data.nbytes / 10


def test_a_language_model_draws_its_batch_and_its_next_token_natively():
    logits = Value(np.random.default_rng(0).normal(size=(7, 7)), requires_grad=False)

    def draw(text):
        window = text[mg.random.integers(len(text) - 4, shape=(5, 1)) + np.arange(4)]
        return mg.random.categorical(logits[window])

    jitted, results = mg.jit(draw), []
    for function in (draw, jitted):
        mg.seed(1)
        results.append([function(np.arange(100) % 7) for _ in CALLS])
    np.testing.assert_array_equal(*results)
    assert "Run by NumPy: nothing" in jitted.explain()


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x, i: np.eye(9)[i + np.arange(2)], "pass that array as an argument"),
        (lambda x, i: np.eye(9)[i], "pass that array as an argument"),
        (lambda x, i: x[i : i + 2], r"x\[i \+ np.arange\(n\)\]"),
        (lambda x, i: np.array([x, x], float), "minigrad.numpy"),
    ],
)
def test_a_refused_index_names_its_own_remedy(function, remedy):
    with pytest.raises(TraceError, match=remedy):
        mg.jit(function)(np.ones(9), np.int64(3))


def test_a_recurrent_weights_gradient_is_summed_one_product_at_a_time():
    rng = np.random.default_rng(0)
    weight, start = rng.normal(size=(128, 128)) / 12, rng.normal(size=(2, 128))

    @mg.grad
    def slope(weight, h):
        for _ in range(60):
            h = np.tanh(h @ weight + 0.1)
        return h.sum()

    jitted = mg.jit(slope)
    np.testing.assert_allclose(jitted(weight, start), slope(weight, start), atol=1e-12)
    assert scratch_bytes(jitted) < 8 * weight.nbytes


@pytest.mark.parametrize("size", [5, 100_000])
def test_results_are_the_callers_own(size):
    def f(x):
        y = 2 * x
        return y, y, x, mg.Value(y + 1, requires_grad=False)

    jitted, inputs = mg.jit(f), [np.full(size, float(i)) for i in range(4)]
    results = [jitted(x) for x in inputs]
    for i, (y, twin, same, value) in enumerate(results):
        y += 1
        same += 1
        found = [y, twin, same, value.data, inputs[i]]
        expected = [2 * i + 1, 2 * i, i + 1, 2 * i + 1, i]
        assert all((array == number).all() for array, number in zip(found, expected))
