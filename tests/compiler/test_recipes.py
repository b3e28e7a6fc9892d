"""What the compiler builds from simpler primitives gives NumPy's results, and NumPy's errors."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError, cholesky, det, inv, slogdet, solve

import minigrad as mg
from minigrad.ops.linalg import solve_triangular
from minigrad.ops.sorting import ranks

pytest.importorskip("llvmlite")
rng = np.random.default_rng(0)


def agrees(function, *args, tolerance=1e-10, native=True):
    jitted = mg.jit(function)
    with np.errstate(all="ignore"):
        found, expected = jitted(*args), function(*args)
    for a, b in zip(*[x if isinstance(x, tuple | list) else [x] for x in (found, expected)]):
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)
    assert ("Run by NumPy: nothing" in jitted.explain()) == native


def everything(a, b):
    triangles = [solve_triangular(a, b, lower=lower) for lower in (True, False)]
    return solve(a, b), inv(a), det(a), *slogdet(a), cholesky(a @ a.mT), *triangles


@pytest.mark.parametrize(
    ("a", "b"),
    [((1, 1), (1, 2)), ((2, 2), (5, 2, 1)), ((19, 3, 3), (3, 2)), ((2, 1, 7, 7), (3, 7, 2))],
)
def test_small_matrices_and_stacks_of_them(a, b):
    agrees(everything, rng.normal(size=a), rng.normal(size=b), tolerance=1e-8)


@pytest.mark.parametrize(("n", "right"), [(9, (2, 9, 3)), (16, (16, 1)), (29, (29, 5))])
def test_a_lone_matrix_of_more_rows_is_done_in_a_loop(n, right):
    a, b = rng.normal(size=(n, n)), rng.normal(size=right)
    a[0, 0] = 1e-3
    agrees(everything, a, b, tolerance=1e-7)
    agrees(lambda a: tuple(slogdet(a[::-1] * np.sign(np.arange(n)))), a)
    for function, message in [(inv, "Singular matrix"), (cholesky, "not positive definite")]:
        with pytest.raises(LinAlgError, match=message):
            mg.jit(lambda a: function(a * np.sign(np.arange(n))))(a)  # noqa: B023


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("shape", [(5, 2), (2, 4), (9, 3, 3)])
def test_qr_has_lapacks_signs(shape, mode):
    a = rng.normal(size=shape)
    agrees(lambda a: tuple(np.linalg.qr(a, mode)), a)


def test_qr_of_a_triangle_of_zeros_and_of_extreme_elements():
    a = rng.normal(size=(3, 3))
    agrees(lambda a: tuple(np.linalg.qr(a)), np.stack([np.triu(a), 0 * a, 1e200 * a, 1e-200 * a]))


@pytest.mark.parametrize(("n", "width", "dtype"), [(21, 1, "float64"), (40, 33, "float32")])
def test_larger_triangles_are_solved_by_blocks(n, width, dtype):
    def both(a, b):
        spoiled = [np.where(np.tri(n, dtype=bool), a, np.nan), np.triu(a)]
        return [solve_triangular(x, b, lower=lower) for x, lower in zip(spoiled, (True, False))]

    a, b = (x.astype(dtype) for x in (rng.random((n, n)) + 9 * np.eye(n), rng.random((n, width))))
    a[3, 3] = np.inf  # whose unknown is 0
    agrees(both, a, b, tolerance=100 * np.finfo(dtype).eps)
    a[n - 2, n - 2] = 0
    with pytest.raises(LinAlgError, match="Singular matrix"):
        mg.jit(both)(a, b)


def test_large_and_empty_matrices_are_left_to_numpy():
    for shape in [(40, 40), (0, 0)]:
        agrees(det, rng.normal(size=shape), native=False)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_other_dtypes_are_solved_in_float64(dtype):
    a = np.array([[1000, 999], [999, 998]], dtype)
    agrees(lambda a, b: (solve(a, b), det(a)), a, a[0] - 1, tolerance=1e-6)


@pytest.mark.parametrize(
    "a",
    [
        [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
        [[0, 0, 1], [0, 1, 0], [1, 0, 0]],
        [[1e-20, 1, 0], [1, 1, 0], [0, 2, -1]],
        [[1e200, 0, 0], [0, 1e200, 0], [0, 0, 1e-200]],
        [[2, 1, 0], [1, np.inf, 0], [0, 0, 1]],
    ],
)
def test_pivoting_and_extreme_elements(a):
    agrees(lambda a, b: (solve(a, b), det(a), *slogdet(a)), np.array(a, float), np.arange(3.0))


@pytest.mark.parametrize("singular", [[[1, 2, 3], [2, 4, 6], [1, 0, 1]], np.zeros((3, 3))])
def test_one_bad_matrix_in_a_stack(singular):
    good = np.stack([np.eye(3)] * 5)
    bad = np.concatenate([good[1:], [singular]])
    agrees(lambda a: (det(a), *slogdet(a), mg.grad(lambda a: det(a).sum())(a)), bad)
    for function, message in [(inv, "Singular matrix"), (cholesky, "not positive definite")]:
        jitted = mg.jit(lambda a: (function(a), a)[1])  # noqa: B023
        jitted(good)
        with pytest.raises(LinAlgError, match=message):
            jitted(bad)


def test_a_singular_matrix_in_a_loop():
    def last(matrices):
        return mg.scan(lambda x, a: (solve(a, x), None), np.ones(2), matrices)[0]

    matrices = rng.normal(size=(6, 2, 2))
    agrees(mg.grad(lambda matrices: last(matrices).sum()), matrices)
    matrices[3] = 1
    with pytest.raises(LinAlgError, match="Singular matrix"):
        mg.jit(last)(matrices)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
def test_running_sums_and_products(dtype):
    def running(x):
        sums = [f(x, axis) for f in (np.cumsum, np.cumprod) for axis in (0, -1)]
        return *sums, np.prod(x, 0), np.prod(x, 1, keepdims=True), np.prod(x[:2, :3])

    agrees(running, rng.uniform(0.9, 2.1, (3, 20)).astype(dtype), tolerance=0)


def test_a_product_keeps_the_order_that_spares_it_an_overflow():
    agrees(np.prod, np.tile([1e200, 1e-200], 50))


@pytest.mark.parametrize("n", [2, 5, 40])
def test_the_gradients_of_products_with_zeros(n):
    x = rng.uniform(0.5, 1.5, (3, n))
    x[1, n // 2] = x[2, 0] = x[2, -1] = 0
    agrees(mg.grad(lambda x: np.sin(np.cumprod(x, 1)).sum() + np.prod(x, 1).sum()), x)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_sorting_and_searching_with_ties_and_nans(dtype):
    x = rng.integers(0, 6, (3, 11)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, [1, 4, 7]], x[1, 3] = np.nan, -np.inf

    def ordered(x):
        found = [np.searchsorted(np.sort(x[0]), x, side) for side in ("left", "right")]
        found += [np.searchsorted(x[2, :1], 3), *ranks(x, axis=1)]
        return *found, np.sort(x), np.sort(x, 0), np.argsort(x, stable=True)

    agrees(ordered, x, tolerance=0)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("length", [4, 30, 3000])
def test_convolutions(mode, length):
    def convolutions(a, v):
        pairs = (a, v), (v[:2], a), (a[::-1], v[:1]), (a[::-2], a[:400])
        return [np.convolve(*pair, mode) for pair in pairs]

    agrees(convolutions, rng.normal(size=length), np.array([1, -2, np.inf, 3]))
