"""Matrix products against NumPy. With tiny caches, small ones are packed, blocked and sliced."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.kernels.tiling import best_tiling
from minigrad.compiler.llvm import machine
from minigrad.compiler.runtime import runner
from minigrad.compiler.runtime.pacing import Pacer

llvm = pytest.importorskip("llvmlite.binding")
detect = machine.host.__wrapped__


@pytest.fixture(params=["avx512", "avx2", "sse"])
def tilings(request, monkeypatch):
    """Those of the kernels that the test compiles."""
    monkeypatch.setenv("MINIGRAD_MAX_ISA", request.param)
    target = detect()._replace(l1=8192, l2=65536)
    monkeypatch.setattr(machine, "host", lambda: target)
    compile_kernels, seen = runner.compile_kernels, []

    def noted(kernels, target):
        seen.extend(best_tiling(kernel, target) for kernel in kernels)
        return compile_kernels(kernels, target)

    monkeypatch.setattr(runner, "compile_kernels", noted)
    return seen


def whole_numbers(dtype, *shapes):
    """Their products are exact in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


def in_every_layout(a, b, a_flipped, b_flipped):
    return [a @ b, a_flipped.mT @ b, a @ b_flipped.mT, a_flipped.mT @ b_flipped.mT]


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        ("float32", (128, 64), (64, 256)),
        ("float32", (181, 530), (530, 203)),
        ("float64", (3, 67, 45), (3, 45, 301)),
        ("float64", (3, 101, 40), (3, 40, 333)),
        ("int32", (70, 33), (2, 33, 150)),
    ],
)
def test_packed_products_are_exact(tilings, dtype, left, right):
    a, b = whole_numbers(dtype, left, right)
    for got in mg.jit(in_every_layout)(a, b, a.mT.copy(), b.mT.copy()):
        np.testing.assert_array_equal(got, a @ b, strict=True)
    assert any(tiling.packed is not None for tiling in tilings)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_few_rows_times_a_large_matrix(tilings, rows):
    a, b = whole_numbers("float32", (rows, 203), (203, 512))
    for got in mg.jit(in_every_layout)(a, b, a.T.copy(), b.T.copy()):
        np.testing.assert_array_equal(got, a @ b, strict=True)


@pytest.mark.parametrize("depth", [131, 1031, 9001])
@pytest.mark.parametrize("stack", [(), (3,), (2, 1, 2)])
def test_long_sums_in_chunks(tilings, stack, depth):
    def sums(a, b):
        return [a.mT @ b, a.sum(-2), b[..., ::-1, :].max(-2), (a[..., :9] * b).sum((-2, -1))]

    a, b = whole_numbers("float32", (*stack, depth, 24), (*stack, depth, 9))
    np.testing.assert_equal(mg.jit(sums)(a, b), sums(a, b))


def test_windows_are_packed_for_the_gradient_of_many_filters(tilings):
    slope = mg.grad(lambda layer, x, g: (layer(x) * g).sum())
    for channels, *settings in (128, 3, 1, 1), (37, (2, 3), 2, 0), (64, 3, 1, 2, 2, 2):
        layer = mg.nn.Conv2d(channels, 256, *settings, bias=False, dtype="float32")
        (x,) = whole_numbers("float32", (2, channels, 7, 9))
        (g,) = whole_numbers("float32", layer(x).shape)
        with mg.no_grad():
            np.testing.assert_equal(mg.jit(slope)(layer, x, g), slope(layer, x, g))
    assert any(tiling.packed is not None for tiling in tilings)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
@pytest.mark.parametrize("shape", [(8, 131), (67, 45), (3, 40, 33)])
def test_transposed_operands_are_flipped(tilings, dtype, shape):
    def turned(a, b):
        joined = np.concatenate([a, b.mT], -1)
        return [
            b.mT,
            a + b.mT,
            b.mT * b[..., ::-1, :].mT,
            a.T * a.max(),
            joined,
            a @ b + (a @ b).mT,
        ]

    a, b = whole_numbers(dtype, shape, (*shape[:-2], shape[-1], shape[-2]))
    compiled = mg.jit(turned)
    np.testing.assert_equal(compiled(a, b), turned(a, b))
    assert "transpose, add" in compiled.explain()


def test_a_matrix_is_not_overwritten_while_it_is_flipped():
    (start,) = whole_numbers("float64", (70, 70))
    v, w = mg.State(start), mg.State(start)

    def update():
        v.data, w.data = v.data.T, w.data - w.data.T

    mg.jit(update)()
    np.testing.assert_equal([v.data, w.data], [start.T, start - start.T])


def test_factors_may_be_reversed_or_have_gaps(tilings):
    def products(a, b):
        return [a[::-1, ::2] @ b[::-2, ::-1], a[:, 3:53] @ b[:50, ::3], b.T[5:] @ b[:, 1:-1]]

    a, b = whole_numbers("float32", (90, 100), (100, 250))
    np.testing.assert_equal(mg.jit(products)(a, b), products(a, b))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_an_update_in_place_is_made_once_by_any_number_of_threads(tilings, threads, monkeypatch):
    monkeypatch.setattr(runner, "thread_limit", lambda: threads)
    x, g, start = whole_numbers("float32", (60, 256), (60, 523), (256, 523))
    w = mg.State(start)

    @mg.jit
    def update(x, g):
        w.data = w.data - x.T @ g

    for _ in range(3):
        update(x, g)
    np.testing.assert_array_equal(w.data, start - 3 * x.T @ g)
    assert f"on {threads} thread" in update.explain()
    assert any(tiling.packed is not None for tiling in tilings)


def test_no_room_for_packing_is_a_memory_error(monkeypatch):
    monkeypatch.setattr(runner, "_libraries", {})
    monkeypatch.setattr(runner.codegen, "block_bytes", lambda kernel, tiling: 2**60)
    with pytest.raises(MemoryError):
        mg.jit(lambda a: a @ a)(np.ones((300, 300)))


def test_a_huge_product_is_native():
    (a,) = whole_numbers("float32", (2048, 1024))
    gram = mg.jit(lambda a: a @ a.T)
    np.testing.assert_array_equal(gram(a), a @ a.T)
    assert "Run by NumPy: nothing" in gram.explain()


@pytest.mark.parametrize(("isa", "used", "unused"), [("avx2", "ymm", "zmm"), ("sse", "xmm", "ymm")])
def test_the_instruction_set_can_be_limited(monkeypatch, isa, used, unused):
    if not llvm.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no avx2")
    monkeypatch.setenv("MINIGRAD_MAX_ISA", isa)
    target = detect()
    source = "define <16 x float> @f(<16 x float> %x) {\n%y = fadd <16 x float> %x, %x\n"
    module = machine.parse(source + "ret <16 x float> %y }", target)
    assembly = machine.code_generator(target).emit_assembly(module)
    assert used in assembly
    assert unused not in assembly


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("MINIGRAD_MAX_ISA", "avx3")
    with pytest.raises(ValueError, match="Set it to avx512, avx2 or sse"):
        detect()


def test_caches_are_read_from_the_system(monkeypatch, tmp_path):
    described = ["1 Data 48K", "1 Instruction 32K", "2 Unified 0K", "3 Unified 9000K", "2 Data"]
    for i, words in enumerate(described):
        (folder := tmp_path / f"index{i}").mkdir()
        for name, word in zip(["level", "type", "size"], words.split()):
            (folder / name).write_text(word + "\n")
    monkeypatch.setattr(machine, "CACHES", tmp_path)
    assert (detect().l1, detect().l2) == (48 * 1024, 512 * 1024)


def test_threads_come_back_soon_after_another_program_has_had_their_cores():
    pacer, alone = Pacer(cycles_a_run=1e6), 0
    for run in range(300):
        alone += not pacer.shared
        pacer.report(1e6, (5 if run < 60 else 1) if pacer.shared else 2)
    assert alone < 100


def test_threads_soon_give_way_to_another_program():
    pacer, shared = Pacer(cycles_a_run=1e6), 0
    for run in range(2000):
        shared += run >= 1000 and pacer.shared
        pacer.report(1e6, (1 if run < 1000 else 5) if pacer.shared else 2)
    assert shared < 30


def test_threads_pay_for_rare_long_waits():
    """As when the system now and then gives a helper's core to another program."""
    pacer, shared = Pacer(cycles_a_run=1e5), 0
    for _ in range(50_000):
        shared += pacer.shared
        pacer.report(1e5, (1 if shared % 97 else 300) if pacer.shared else 2)
    assert shared < 10_000
