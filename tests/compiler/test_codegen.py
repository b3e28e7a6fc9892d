"""Generated code against NumPy, on each instruction set that this processor can run."""

import numpy as np
import pytest
from random_programs import RandomProgram, assert_same

import minigrad as mg
from minigrad.compiler.llvm import machine
from minigrad.compiler.llvm.machine import Target
from minigrad.compiler.runtime import runner as program
from minigrad.compiler.runtime.pacing import Pacer

llvm = pytest.importorskip("llvmlite.binding")
HOST = machine.host()
INSTRUCTION_SETS = {
    "avx512f": Target(HOST.triple, "x86-64-v4", "", 64, 32),
    "avx2": Target(HOST.triple, "x86-64-v3", "", 32, 16),
    "sse2": Target(HOST.triple, "x86-64", "", 16, 16),
}


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    """The host itself stands for the one that is as wide as it is."""
    if INSTRUCTION_SETS[request.param].vector_bytes != HOST.vector_bytes:
        if not llvm.get_host_cpu_features().get(request.param):
            pytest.skip(f"this processor has no {request.param}")
        monkeypatch.setattr(machine, "host", lambda: INSTRUCTION_SETS[request.param])
    return request.param


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_programs_match_eager(instruction_set, dtype):
    first = 1000 * [*INSTRUCTION_SETS].index(instruction_set) + 100 * dtype().itemsize
    for seed in range(first, first + 16):
        function = RandomProgram(seed, dtype, special=seed % 3 == 0)
        assert_same(mg.jit(function.__call__)(*function.inputs), function(*function.inputs))


def test_code_for_neon_compiles(monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    neon = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)
    compile_kernels, listings = program.compile_kernels, []

    def also_for_neon(kernels, target):
        module = machine.parse(str(program.codegen.module(kernels, neon)[0]), neon)
        listings.append(machine.code_generator(neon).emit_assembly(module))
        return compile_kernels(kernels, target)

    monkeypatch.setattr(program, "compile_kernels", also_for_neon)
    for seed in range(8):
        function = RandomProgram(seed, [np.float32, np.float64][seed % 2])
        mg.jit(function.__call__)(*function.inputs)
    assert "fmla\tv" in "".join(listings)


def assert_within_six_ulp(got, want):
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (abs(got - want)[finite] <= 6 * abs(np.spacing(want[finite]))).all()


def whole_range(dtype):
    """Random bit patterns, which cover every exponent, then the common range and the edges."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(20_000 * info.bits // 8), dtype)
    limit = np.log(info.max)
    edges = [
        0.0,
        -0.0,
        1,
        -1,
        np.inf,
        -np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
    ]
    common = [
        rng.normal(size=20_000),
        np.arange(-60_000, 60_000, 7) * np.pi / 2,
        1 + rng.normal(size=5000) / 100,
    ]
    return np.concatenate(
        [patterns, *common, np.linspace(-1.2 * limit, 1.2 * limit, 20_001), edges]
    ).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "function", [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, np.sqrt]
)
def test_elementary_functions_are_good_to_six_ulp(instruction_set, function, dtype):
    x = whole_range(dtype)
    assert_within_six_ulp(mg.jit(function)(x), function(x.astype(np.longdouble)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_are_good_to_six_ulp(instruction_set, dtype):
    edges = [0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, np.inf, -np.inf, np.nan]
    x, y = whole_range(dtype)[:40_000], np.random.default_rng(1).normal(size=40_000).astype(dtype)
    x[:144], y[:144] = np.repeat(edges, 12), np.tile(edges, 12)
    assert_within_six_ulp(mg.jit(np.power)(x, y), (x.astype(np.longdouble) ** y).astype(dtype))


def test_large_powers_keep_their_digits_and_whole_ones_are_exact(instruction_set):
    rng, power = np.random.default_rng(0), mg.jit(np.power)
    x = np.exp(rng.normal(size=40_000) * rng.choice([1e-6, 0.3, 100], 40_000))
    y = rng.uniform(-150, 150, x.size) / np.log(x)
    assert_within_six_ulp(power(x, y), (x.astype(np.longdouble) ** y).astype(float))
    x, y = rng.normal(size=(5000, 1)), np.arange(-9.0, 10)
    for dtype in np.float32, np.float64:
        wanted = (x.astype(dtype).astype(np.longdouble) ** y).astype(dtype)
        assert_within_six_ulp(found := power(x.astype(dtype), y.astype(dtype)), wanted)
        np.testing.assert_array_equal(found[:, 9:11], wanted[:, 9:11])
    np.testing.assert_array_equal(power(10.0, np.arange(19.0)), 10 ** np.arange(19))
    np.testing.assert_array_equal(power(np.arange(999.0) ** 2, 1.5), np.arange(999) ** 3)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 3000, 1),
        (5000, 3, 2),
        (3, 5001, 40),
        (300, 1100, 130),
        (201, 257, 515),
        (0, 3, 2),
        (2, 0, 3),
    ],
)
def test_products_of_all_proportions(instruction_set, m, k, n):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(m, k)).astype(np.float32), rng.normal(size=(k, n)).astype(np.float32)

    def products(a, b, a_flipped, b_flipped):
        return [a @ b, a_flipped.T @ b, a @ b_flipped.T, a_flipped.T @ b_flipped.T]

    inputs = (a, b, a.T.copy(), b.T.copy())
    assert_same(mg.jit(products)(*inputs), products(*inputs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_machine_code_is_right_for_each_size_that_shares_it(instruction_set, dtype):
    def many(x, v, w, rows):
        sums = [x.sum(0), x.sum(1), x.max(1), x.T @ x, v @ v, v.min(), 1.0 * (v > -2).all()]
        return [*sums, np.tanh(x @ w), x @ w[:, :3], v @ x, x[rows], 2 * v, x[:, :3] - v[:, None]]

    rng = np.random.default_rng(0)
    for n in [31, 32, 33, 47, 63, 64, 65, 79, 127, 129, 513, 1031]:
        x, v, w = (rng.normal(size=shape).astype(dtype) for shape in [(n, 11), n, (11, 37)])
        inputs = x, v, w, rng.permutation(n)
        assert_same(mg.jit(many)(*inputs), many(*inputs))


@pytest.mark.parametrize("shape", [(17,), (1029,), (5, 19), (70, 37)])
def test_an_update_in_place_reaches_each_element_once(instruction_set, shape):
    counts, x = mg.State(np.zeros(shape)), np.ones((3, shape[-1]))

    @mg.jit
    def count(x):
        counts.data = counts.data + (np.ones((shape[0], 3)) @ x if shape[1:] else x.sum(0))

    count(x)
    count(x)
    np.testing.assert_array_equal(counts.data, 6)


def test_another_batch_size_needs_little_new_machine_code(instruction_set, monkeypatch):
    monkeypatch.setattr(program, "_libraries", {})
    model, counts = mg.nn.MLP(13, [41, 3]), []
    step = mg.jit(lambda x, y: mg.losses.cross_entropy(model(x), y).backward())
    for n in (200, 75):
        step(np.ones((n, 13)), np.ones(n, int))
        counts.append(len(program._libraries[machine.host()].functions))
    assert counts[1] < 1.4 * counts[0]


@pytest.mark.parametrize(
    "mean",
    [
        np.mean,
        lambda x: x.mean((0, 2, 3)),
        lambda x: x.reshape(2, -1)[:, 1:].mean(),
        lambda x: x.reshape(-1, 4).mean(0),
    ],
)
def test_a_long_float32_sum_keeps_its_digits(mean):
    x = np.full((2, 2, 2000, 2000), 0.1, np.float32)
    np.testing.assert_allclose(mg.jit(mean)(x), 0.1, rtol=2e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_integers_and_booleans_follow_numpy(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-100, 100, (2, 5, 19)).astype(dtype)

    def mixed(a, b):
        return [
            *[a + b, a * b, a & b, a ^ b, ~a, a < b, a >= -3, a == 300, a / 4, abs(a), a >> 2],
            *[np.maximum(a, b), np.logical_and(a, b), np.where(a, b, 0.5), a.astype("float32")],
            *[a.sum(0), a.max(1), a.min(), a.mean(), a.any(0), a.all(1), a @ b.T, a.T.ravel()],
        ]

    for got, want in zip(mg.jit(mixed)(a, b), mixed(a, b), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize(
    "index",
    [
        lambda i, j: (i, j),
        lambda i, j: (slice(None), i, j),
        lambda i, j: (i, slice(None), j),
        lambda i, j: (1, slice(None), j),
        lambda i, j: (slice(None), i, ..., j, 1),
        lambda i, j: (None, ..., i[:, None], j),
        lambda i, j: (slice(None, None, -1), i[0], None, j),
        lambda i, j: (i[:0], ...),
        lambda i, j: (np.array([True, False, True]), j[:2]),
    ],
)
def test_advanced_indexing_follows_numpy(index):
    x = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
    i, j = np.array([2, -3, 2]), np.array([-1, 0, -1], np.int8)

    def pick_and_put(x, i, j):
        v = mg.Value(x)
        part = v[index(i, j)]
        return [part.data, v.at[index(i, j)].add(part).data, v.at[index(i, j)].set(2 * part).data]

    got = mg.jit(pick_and_put)(x, i, j)
    np.testing.assert_array_equal(got[0], x[index(i, j)])
    assert_same(got, pick_and_put(x, i, j))


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3000, 70)), rng.normal(size=(70, 130))
    results = []
    for threads in (1, 2, 3, 5):
        monkeypatch.setattr(program, "thread_limit", lambda n=threads: n)
        function = mg.jit(lambda a, b: (np.tanh(a @ b), a.T @ np.tanh(a @ b), (a * a).sum()))
        results += [function(a, b) for _ in range(3)]
        assert f"on {threads} thread" in function.explain()
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])


def test_a_small_training_step_is_shared_and_changes_no_bit(monkeypatch):
    x, trained = np.random.default_rng(0).normal(size=(40, 70)), []
    for threads in (1, 2):
        monkeypatch.setattr(program, "thread_limit", lambda n=threads: n)
        w = mg.State(np.full((70, 70), 0.01))

        def step(x, w=w):
            w.data = w.data - 0.01 * x.T @ np.tanh(x @ w.data)

        step = mg.jit(step)
        for _ in range(600):  # long enough to be tried both with the threads and without
            step(x)
        assert f"on {threads} thread" in step.explain()
        trained.append(w.data)
    np.testing.assert_array_equal(*trained)


@pytest.mark.parametrize(("shared_seconds", "mostly_shared"), [(1, True), (1.9, False), (3, False)])
def test_threads_are_used_while_they_pay(shared_seconds, mostly_shared):
    pacer, runs = Pacer(cycles_a_run=1e5), {True: 0, False: 0}
    for _ in range(20_000):
        runs[pacer.shared] += 1
        pacer.report(1e5, shared_seconds if pacer.shared else 2)
    assert runs[mostly_shared] > 10 * runs[not mostly_shared] > 0


def natively(function, *args):
    """The result of `function`, compiled with no help from NumPy."""
    jitted = mg.jit(function)
    result = jitted(*args)
    assert "Run by NumPy: nothing" in jitted.explain()
    return result


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_division_follows_numpy_to_its_limits(instruction_set, dtype):
    info = np.iinfo(dtype)
    small = np.arange(-7, 8).astype(dtype)
    a = np.concatenate([small, np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)])
    for got, want in zip(natively(np.divmod, a[:, None], a), np.divmod(a[:, None], a)):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "int8", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (1,), (40_001,), (3, 1, 19), (70, 5, 300)])
def test_argmax_and_argmin_find_the_first_extreme_or_nan(dtype, shape):
    rng = np.random.default_rng(0)
    x = np.array(rng.integers(-9, 9, shape)).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(shape) < 0.03] = np.inf
        x[rng.random(shape) < 0.03] = np.nan

    def places(x):
        found = [x.argmax(axis) for axis in (None, *range(-1, x.ndim))]
        return [*found, x.T.argmin(), x.T.argmin(0, keepdims=True)]

    for got, want in zip(natively(places, x), places(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_and_logaddexp_follow_numpy(instruction_set, dtype):
    x = np.concatenate([whole_range(dtype), np.arange(-9, 9, dtype=dtype) / 2])
    for function in (np.ceil, np.trunc, np.rint, np.reciprocal):
        np.testing.assert_array_equal(natively(function, x), function(x), strict=True)
    few, eps = x[-30:, None], np.finfo(dtype).eps
    got, want = natively(np.logaddexp, few, x[::-7]), np.logaddexp(few, x[::-7])
    np.testing.assert_allclose(got, want, rtol=4 * eps, atol=2 * eps)
    np.testing.assert_allclose(natively(np.logaddexp, x, x), x + np.log(2), 4 * eps, 2 * eps)
