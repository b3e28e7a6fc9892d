"""Points where a derivative is easy to get wrong, or does not exist."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.ops.windows import windows

inf, nan = np.inf, np.nan
TINY = 4.24835425529e-18
norm, det = np.linalg.norm, np.linalg.det

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# A function, a point, and the gradient of the sum of the result there.
GRADIENTS = {
    "picked twice": (lambda x: x[[2, 0, 2, -1]] * [1, 10, 100, 1000], [1, 2, 3], [10, 0, 1101]),
    "taken twice": (lambda x: np.take(x, [[1, 1], [-1, 0]]), [1, 2], [1, 3]),
    "added twice": (lambda x: np.zeros_like(x).at[[0, 0]].add(x) * [2, 7], [1, 2], [2, 2]),
    "added to rows of places": (
        lambda x: np.zeros_like(x).at[np.array([[1, 0], [1, 0], [1, 1]])].add(x) ** 2,
        [1, 10],
        [78, 106],
    ),
    "set twice": (lambda x: np.zeros_like(x).at[[0, 0]].set(x) * [2, 7], [1, 2], [0, 2]),
    "set by a mask": (lambda x: x.at[x > 1].set(x[0] * 5), [1, 2, 3], [11, 0, 0]),
    "tied max": (np.max, [4, 1, 4], [0.5, 0, 0.5]),
    "tied min": (lambda x: x.min(1), [[1, 1, 1], [3, 2, 2]], [[1 / 3] * 3, [0, 0.5, 0.5]]),
    "tied maximum": (lambda x: np.maximum(x, x), [3], [1]),
    "tied fmin": (lambda x: np.fmin(x, [1, nan]), [1, 5], [0.5, 1]),
    "fmax of a list": (lambda x: np.fmax([nan, 1], x), [0, 0], [1, 0]),
    "tied clip": (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1], [0, 0.5, 1, 0.5]),
    "tied sort": (lambda x: np.sort(x) * [1, 10, 100], [4, 1, 4], [55, 1, 55]),
    "tied median": (np.median, [2, 1, 2, 2, 9], [1 / 3, 0, 1 / 3, 1 / 3, 0]),
    "tied norm": (lambda x: norm(x, inf), [-4, 1, 4], [-0.5, 0, 0.5]),
    "kinks": (lambda z: np.maximum(z, 0) - z + np.log1p(np.exp(-abs(z))), [0], [-0.5]),
    "abs and relu": (lambda x: abs(x) + mg.relu(x) + np.fabs(x) + np.copysign(x, -1), [0], [0]),
    "leaky_relu": (mg.leaky_relu, [0], [0.01]),
    "steps": (lambda x: np.floor(x) + np.sign(x) + np.round(x) + x % 1, [0], [1]),
    "interp at knots": (lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]), [0, 1, 2, 3], [1, 3, 3, 0]),
    "interp far out": (lambda x: np.interp(x, [0, 1, 1], [0, 1, 4]), [-inf, 1, inf], [0, 0, 0]),
    "powers of 0": (lambda x: [5, 3, 2] * x ** np.array([0.0, 1, 2]), 0, 3),
    "scalar powers of 0": (lambda x: 5 * x**0 + 3 * x**1 + x**2.0 + x**0.0, 0, 3),
    "unsigned powers": (lambda x: x ** np.array([0, 1], np.uint8), 1e10, 1),
    "base 0": (lambda b: b**2.0, [0, 3], [0, 6]),
    "exponent of 0": (lambda p: np.array([0, 3], np.uint8) ** p, 2, 9.88751059801),
    "negative base": (lambda x: x[0] ** x[1], [-2, 3], [12, nan]),
    "prod, one zero": (np.prod, [3, 0, 5], [0, 15, 0]),
    "prod, two zeros": (np.prod, [0, 7, 0], [0, 0, 0]),
    "cumprod": (np.cumprod, [3, 0, 5, 0], [1, 18, 0, 0]),
    "singular det": (det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "tiny det": (lambda a: det(a * 1e-200) * 1e300, np.eye(2), np.eye(2) * 1e-100),
    "zero det": (det, np.zeros((3, 3)), np.zeros((3, 3))),
    "singular slogdet": (lambda a: np.linalg.slogdet(a)[1], [[0]], [[nan]]),
    "repeated eigenvalues": (lambda a: np.linalg.eigh(a)[0], np.eye(2), np.eye(2)),
    "their vectors": (lambda a: np.linalg.eigh(a)[1], np.eye(2), np.full((2, 2), nan)),
    "another's vector": (
        lambda a: np.linalg.eigh(a)[1][0, 2] * np.linalg.eigh(a)[1][2, 2],
        np.diag([1, 1, 3]),
        [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]],
    ),
    "squared norm": (lambda x: norm(x) ** 2, [0, 0], [0, 0]),
    "no spread": (np.std, [2, 2, 2], [0, 0, 0]),
    "no spread, rounded": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "one row without spread": (lambda x: x.std(1), [[0.1, 0.1], [0, 2]], [[0, 0], [-0.5, 0.5]]),
    "origin": (lambda x: np.hypot(x[0], x[1]) + np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
    "where": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4], [0, 0.25]),
    "where, a quotient": (lambda x: np.where(x != 0, np.sin(x) / x, 1), [0], [0]),
    "where, an overflow": (lambda x: np.where(x < 9, np.log1p(np.exp(x)), x), [999], [1]),
    "index": (lambda x: np.log(x)[1], [0, 2], [0, 0.5]),
    "mask": (lambda x: np.arcsin(x)[abs(x) < 1], [2, 0, -1], [0, 1, 0]),
    "maximum": (lambda x: np.maximum(np.log(x), -9), [0, 2], [0, 0.5]),
    "nansum": (lambda x: np.nansum(x * [nan, 3]), [1, 1], [0, 3]),
    "unused slogdet": (lambda a: np.linalg.slogdet(a)[1][1], [[[0]], [[2]]], [[[0]], [[0.5]]]),
    "unused norm": (lambda x: norm(x, axis=1)[0], [[3, 4], [nan, 1]], [[0.6, 0.8], [0, 0]]),
    "unused var": (lambda x: x.var(1)[0], [[0, 2], [nan, 1]], [[-1, 1], [0, 0]]),
    "a flat step before an infinite slope": (lambda p: np.sqrt(p * np.arange(2)), 1, nan),
    "its remedy": (lambda p: np.where(np.arange(2) > 0, np.sqrt(p * np.arange(2)), 0), 1, 0.5),
    "far tanh": (np.tanh, [-20, 20], [0, 0]),
    "squared root": (lambda x: np.square(np.sqrt(x)), 0, 1),
    "poles by operators": (lambda x: 1 / (1 / x[0]) + x[1].log().exp(), [0, 0], [nan, nan]),
    "a pole undone": (lambda x: np.divide(1, 2 / x + 1), [0, 2], [nan, 0.125]),
    "a pole undone by powers": (lambda x: (x**-1) ** -1 + np.reciprocal(1 / x), [0], [nan]),
    "a logarithm undone": (lambda x: np.exp(np.log(x)), [0, 2], [nan, 1]),
    "an unused pole": (lambda x: np.where(x > 0, np.exp(np.log(x)), 0), [0, 2], [0, 1]),
    "a pole in the data": (lambda k: np.divide(1, 1 + k / np.arange(2.0)), 1, -0.25),
    "an angle from a quotient": (lambda x: np.arctan(1 / x), [0, 1], [nan, -0.5]),
    "far logistic": (lambda x: 1 / (1 + np.exp(-x)) + np.exp(-np.exp(-x)), [-800, 800], [0, 0]),
    "a slope that is infinite": (np.sqrt, 0, inf),
    "integers": (lambda x: x / 4 + x**-1, [1, 2], [-0.75, 0]),
    "masked entry": (mg.logsumexp, [-inf, 1000, 1000], [0, 0.5, 0.5]),
    "masked row": (mg.logsumexp, [-inf, -inf], [0, 0]),
    "masked pair": (lambda x: np.logaddexp(x, [-inf, 0, 1e9]), [-inf, -inf, 1e9], [0, 0, 0.5]),
    "masked softmax": (
        lambda x: mg.softmax(x)[:, 0],
        [[0, 0], [-inf] * 2],
        [[0.25, -0.25], [0, 0]],
    ),
    "far sigmoid": (mg.sigmoid, [-800, -40, 0, 40, 800], [0, TINY, 0.25, TINY, 0]),
    "far softplus": (mg.softplus, [-800, -40, 0, 800], [0, TINY, 0.5, 1]),
    "far gelu": (mg.gelu, [-1e200, 0, 1e200], [0, 0.5, 1]),
    "far arcsinh": (np.arcsinh, [1e200], [1e-200]),
    **{
        f"norm {order} of zero": (lambda x, order=order: norm(x, order), zeros, zeros)
        for zeros, orders in [
            (np.zeros(2), [None, 1, 3, 0.5, inf]),
            (np.zeros((2, 3)), ["fro", "nuc", 2, -1]),
        ]
        for order in orders
    },
}
MASKED = {"mask"}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradient(case):
    function, point, wanted = GRADIENTS[case]
    x = Value(point)
    function(x).sum().backward()
    assert_allclose(x.grad, wanted, rtol=1e-11)
    gradient = mg.grad(lambda x: function(x).sum())
    assert_allclose(gradient(np.array(point)), wanted, rtol=1e-11)


@pytest.mark.parametrize("case", [case for case in GRADIENTS if case not in MASKED])
def test_compiled_gradient(case):
    pytest.importorskip("llvmlite")
    function, point, wanted = GRADIENTS[case]
    gradient = mg.jit(mg.grad(lambda x: function(x).sum()))
    assert_allclose(gradient(np.array(point, float)), wanted, rtol=1e-11)


def test_values_at_the_extremes():
    x = Value([-800, -40, 0, 800])
    assert_allclose(mg.sigmoid(x).data, [0, TINY, 0.5, 1], rtol=1e-11)
    assert_allclose(mg.softplus(x).data, [0, TINY, 0.69314718056, 800], rtol=1e-11)
    assert mg.logsumexp(Value([-inf, 1000, 1000])).item() == pytest.approx(1000.69314718056, 1e-14)
    assert mg.logsumexp(Value([-inf, -inf])).item() == mg.logsumexp([]) == -inf
    assert np.isnan((Value(-4) ** 0.5).item())
    assert np.fmin([1, nan], Value([2, 3])).tolist() == [1, 3]
    assert np.modf(Value([inf, -1.5]))[0].tolist() == [0, -0.5]
    assert np.isnan(np.median(Value([1, nan, 2])).item())


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 4e-16), (np.float32, 3e-7)])
def test_gelu_keeps_its_digits_in_the_tail(dtype, tolerance):
    x = np.linspace(-12, 12, 4801, dtype=dtype)
    exact = x * scipy.special.ndtr(x.astype(float))
    assert np.all(abs(mg.gelu(x) - exact) <= tolerance * (2 + x * x) * abs(exact))


@pytest.mark.parametrize(
    "function",
    [lambda x: np.max(x, axis=1) * 0.5, lambda x: 2**x, lambda x: x.std() / 3, mg.gelu, norm],
)
def test_float32_stays(function):
    x = Value(np.array([[1, 2], [4, 3]], np.float32))
    y = function(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == mg.hessian(function)(x.data).dtype == np.float32


def test_numpy_on_the_left():
    t = Value([3.0, 4.0])
    assert (np.array([[1.0, 2]]) @ t).tolist() == [11]
    assert (np.float64(2) * t).tolist() == [6, 8]


def test_round_divmod_and_real_parts():
    assert type(round(Value(2.5))) is int and round(Value(2.5)) == 2
    assert round(Value(2.345), 1).item() == 2.3
    assert [part.item() for part in divmod(Value(7.5), 2)] == [3, 1.5]
    assert mg.grad(lambda x: divmod(7.5, x)[1] + x * round(x))(2.0) == -3 + 2
    assert mg.grad(lambda x: x.real * x.conj())(3.0) == 6


def test_squared_booleans_are_numbers():
    mask = Value([1.0, -1.0]) > 0
    assert (mask**2 + mask**2).tolist() == [2, 0]


def test_size_along_several_axes():
    assert np.size(Value(np.ones((2, 3, 4))), 1) == 3
    if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        assert np.size(Value(np.ones((2, 3, 4))), (0, 2)) == 8


@pytest.mark.parametrize("sample", [-inf, inf, nan])
def test_interp_beside_a_sample_that_is_not_finite(sample):
    x, xp, fp = [*np.arange(-1, 6, 0.5), nan], np.arange(6), [1, sample, sample, 2, 3, sample]
    assert_array_equal(np.interp(Value(x), xp, fp).data, np.interp(x, xp, fp))


@pytest.mark.parametrize(
    "use", [lambda m, v: m * v, lambda m, v: m - v, lambda m, v: m**v, lambda m, v: np.ma.log(v)]
)
def test_a_masked_array_does_not_cut_the_graph(use):
    with pytest.raises(TypeError, match="masked array"):
        use(np.ma.array([1.0, 2.0], mask=[True, False]), Value([1.0, 2.0]))


def test_a_large_gradient_is_the_callers_own():
    slope, x = np.ones(10_000), np.ones(10_000)
    leaky = mg.primitive(lambda g, out, x: slope)(np.sum)
    for function in (leaky, np.sum, lambda x: x @ slope, lambda x: np.exp(x).sum()):
        mg.grad(function)(x)[:] = 7
    assert np.all(slope == 1) and np.all(x == 1)
    assert not np.shares_memory(*mg.grad(lambda a, b: (a + b) @ slope, (0, 1))(x, x))


def test_a_condition_gets_no_gradient():
    assert not np.where(Value([0.0, 2.0]), 1, 0).requires_grad


HESSIANS = {
    "prod": (np.prod, [0, 7, 0], [[0, 0, 7], [0, 0, 0], [7, 0, 0]]),
    "powers": (lambda x: np.sum([5, 3, 2] * x ** np.arange(3)), 0, 4),
    "where": (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [-1, 4], [[0, 0], [0, -1 / 32]]),
    "unused rows": (
        lambda x: (norm(rows := x * np.array([[1], [nan]]), axis=1) ** 2 + rows.var(1))[0],
        [3, 4],
        [[2.5, -0.5], [-0.5, 2.5]],
    ),
    "a fit at its minimum": (lambda x: (np.exp(x) - 1) ** 2, 0, 2),
    "det of zeros": (lambda x: det(x.reshape(2, 2)), [0] * 4, np.fliplr(np.diag([1, -1, -1, 1]))),
}


@pytest.mark.parametrize("case", HESSIANS)
def test_hessian(case):
    function, point, wanted = HESSIANS[case]
    assert_allclose(mg.hessian(function)(np.array(point)), wanted, atol=1e-14)


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize("copies", [1, 3])
def test_an_infinite_slope_stays_in_its_own_place_in_a_jacobian(n, copies):
    wanted = np.diag([inf, *(1 / np.arange(1, n))])
    found = mg.jacobian(lambda x: np.tile(np.log(x), copies))(np.arange(n))
    assert_allclose(found, np.tile(wanted, (copies, 1)))


def test_det_has_a_third_derivative_at_a_singular_matrix():
    mg.gradcheck(det, np.outer([1.0, 2, 3], [1, -1, 2]), order=3)


def test_cholesky_reads_one_triangle():
    gradient = mg.grad(lambda a: np.linalg.cholesky(a).sum())(np.array([[4.0, 99], [2, 5]]))
    assert_allclose(gradient, [[0.1875, 0], [0.25, 0.25]])


def test_einsum_takes_numbered_axes():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(3.0)
    assert_array_equal(np.einsum(Value(a), [..., 1], b, [1], optimize=True).data, a @ b)
    assert_array_equal(np.einsum(Value(a), [0, 1], [1, 0]).data, a.T)


def test_einsum_avoids_a_large_intermediate():
    x = Value(np.ones(200_000))
    assert np.einsum("i,j,i,j", x, x, x, x).item() == 200_000**2


@pytest.mark.parametrize(
    "use, named",
    [
        (np.i0, "numpy.i0"),
        (np.i0, "numpy.i0"),
        (np.hypot.reduce, "numpy.hypot.reduce"),
        (lambda v: np.linalg.qr(v[None], "raw"), "mode='raw'"),
        (scipy.special.ber, r"support (scipy\S*)?ber"),
        (lambda v: np.logaddexp.reduce(v, initial=1), "numpy.logaddexp.reduce with initial="),
        (lambda v: np.add.outer(v, v, dtype=float), "numpy.add.outer with dtype="),
        (lambda v: np.quantile(v, 0.5, weights=v), "numpy.quantile with weights="),
        (lambda v: np.var(v, dtype=int), "dtype=int"),
        (lambda v: np.exp(v, where=True), "where="),
        (lambda v: np.pad(v, 1, print), "mode=<built-in"),
        (lambda v: np.pad(v, 1, "reflect", reflect_type="odd"), "reflect_type="),
        (lambda v: v.ravel("K"), "order='K'"),
    ],
)
def test_what_is_not_supported_is_named(use, named):
    with pytest.raises(TypeError, match=f"{named}.*mg.primitive"):
        use(Value([1.0, 2.0]))


@pytest.mark.parametrize(
    "use",
    [
        lambda v: np.split(v, 4),
        lambda v: np.tensordot(v, v, 1),
        lambda v: np.einsum("ij,ij", v, v.T),
        lambda v: np.einsum("ii", v[:1]),
        lambda v: np.einsum("ij->k", v),
        lambda v: np.average(v, weights=[1, 2, 3]),
        lambda v: np.average(v, 0, [1, -1]),
        lambda v: np.pad(v, -1),
        lambda v: np.pad(v, 1, "edge", constant_values=3),
        lambda v: np.repeat(v, -1),
        lambda v: np.tile(v, -1),
        lambda v: np.diff(v, -1),
        lambda v: np.clip(v, 0, 1, min=2),
        lambda v: np.sort(v, kind="bogus"),
        lambda v: np.take(v, np.array([1.5])),
        lambda v: np.take_along_axis(v, np.array([0]), 1),
        lambda v: np.vecdot(v, v[:, :1]),
        lambda v: np.cross(v, v.ravel()),
        lambda v: np.interp(1, v[0], v[:, 0]),
        lambda v: np.convolve(v[0], v[0], "bogus"),
        lambda v: np.linalg.norm(v, 3),
        lambda v: np.linalg.norm(v[0], "fro"),
        lambda v: np.linalg.cholesky(-v[:, :2]),
        lambda v: v.reshape(2.5, 2),
        lambda v: v.sum(2),
        lambda v: v.sum((0, 0)),
    ],
)
def test_what_numpy_refuses_is_refused(use):
    array = np.arange(1.0, 7).reshape(2, 3)
    for argument in (array, Value(array)):
        with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)):
            use(argument)


def compiled(function):
    pytest.importorskip("llvmlite")
    return mg.jit(function)


both_ways = pytest.mark.parametrize("run", [lambda f: f, compiled], ids=["eager", "compiled"])

N = 300_000
ONES, FIRST = np.ones((N, 2), np.float32), np.zeros(N, int)
# Each takes two zeros, and adds up N terms of the gradient, which is given beside it.
LONG_SUMS = {
    "bias": (lambda b: np.mean(ONES + b), [0.5, 0.5]),
    "row": (lambda b: np.mean((ONES + b[None]) ** 2), [1, 1]),
    "transposed": (lambda b: np.mean((ONES.T + b[:, None]).T ** 2), [1, 1]),
    "scatter": (lambda b: b[FIRST].mean(), [1, 0]),
    "embedding": (lambda b: np.mean((b[None][FIRST] + 1) ** 2), [1, 1]),
    "pad": (lambda b: np.pad(b, N // 2 - 1, "edge").mean(), [0.5, 0.5]),
    "cumsum": (lambda b: np.cumsum(np.append(b, ONES[:, 0])).mean(), [1, 1]),
    "product": (lambda b: np.mean((ONES @ b + 1) ** 2), [2, 2]),
    "convolve": (lambda b: np.convolve(ONES[:, 0], b, "valid").mean(), [1, 1]),
    "softmax": (lambda b: mg.log_softmax(ONES + b, axis=0).mean(), [0, 0]),
}


@both_ways
@pytest.mark.parametrize("case", LONG_SUMS)
def test_a_long_float32_sum_does_not_drift(case, run):
    function, wanted = LONG_SUMS[case]
    found = run(mg.grad(function))(np.zeros(2, np.float32))
    assert found.dtype == np.float32
    assert_allclose(found, wanted, atol=1e-4)


def test_long_windows_do_not_drift():
    x, n = Value(np.zeros(9999, np.float32)), 5000
    windows(x, size=(n,), stride=(1,), dilation=(1,)).mean().backward()
    assert_allclose(x.grad[n - 1], 1 / n, rtol=1e-6)


@both_ways
@pytest.mark.parametrize("triangle", "LU")
def test_eigenvectors_have_numpys_signs(triangle, run):
    a = np.random.default_rng(0).normal(size=(6, 4, 4))
    found = run(lambda a: np.linalg.eigh(Value(a), triangle).eigenvectors.data)(a)
    assert_allclose(found, np.linalg.eigh(a, triangle).eigenvectors, atol=1e-12)


# Each is infinite at 800 only because exp overflows.
OVERFLOWS = [
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.arcsinh, np.arccosh),
    lambda u: u**0.25,
    lambda u: u ** np.float32(0.25),
    lambda u: np.log(np.stack([u, u]).sum()),
    lambda u: scipy.special.xlogy(2, u),
    lambda u: norm(np.stack([np.minimum(u, 1), np.log(u)])),
]


@both_ways
@pytest.mark.parametrize("outer", OVERFLOWS)
def test_an_overflow_does_not_pass_for_an_unused_branch(outer, run):
    def slopes(x):
        used = mg.grad(lambda x: outer(1 + np.exp(x)))(x)
        return used, mg.grad(lambda x: np.where(x < 9, outer(1 + np.exp(x)), x))(x)

    assert_array_equal(run(slopes)(800.0), [nan, 1])


@both_ways
@pytest.mark.parametrize("length", [norm, np.std, lambda x: np.sqrt(x @ x)])
def test_a_length_that_overflows_has_no_slope_of_zero(length, run):
    assert np.isnan(run(mg.grad(length))(np.array([1e200, -1e200]))).all()


def huber(e):
    quadratic = np.minimum(size := abs(e), 1)
    return np.sum(0.5 * quadratic**2 + size - quadratic)


def twice(length, product):
    return lambda w: product(n := length(w), n)


EYE, ROWS = np.eye(2), np.array([[1.0, 0], [0, 0], [1, 1]])
# Each takes two zeros. Beside it is half of its Hessian there.
SQUARES = {
    "ridge": (
        lambda w: np.sum((np.vander([0, 1, 2], 2, True) @ w - 1) ** 2) + 10 * norm(w) ** 2,
        [[13, 3], [3, 15]],
    ),
    "operators": (twice(norm, lambda a, b: a * b + 0.5 * a * b + (a / 2) ** 2), 1.75 * EYE),
    "two norms": (lambda w: norm(w) * norm(w), EYE),
    "square": (lambda w: np.square(norm(w)), EYE),
    "power": (lambda w: np.power(norm(w), 2.0), EYE),
    "multiply": (twice(norm, np.multiply), EYE),
    "scaled factor": (twice(norm, lambda a, b: np.multiply(-a * 6 / 2, b)), -3 * EYE),
    "computed twice": (lambda w: np.multiply(abs(w), abs(w)).sum(), EYE),
    "abs": (lambda w: np.sum(abs(w) ** 2), EYE),
    "abs of a square": (lambda w: np.sum(abs(w * w)), EYE),
    "hypot": (lambda w: np.square(np.hypot(np.hypot(*w), w[0])), [[2, 0], [0, 1]]),
    "std": (lambda w: np.square(np.std(w, ddof=1)), [[0.5, -0.5], [-0.5, 0.5]]),
    "sqrt": (lambda w: np.square(np.sqrt(np.sum(w**2))), EYE),
    "power of a half": (lambda w: np.square((w @ w) ** 0.5), EYE),
    "rows": (lambda w: np.sum(norm(ROWS * w, axis=1, keepdims=True) ** 2), [[2, 0], [0, 1]]),
    "one row": (lambda w: np.square(norm(ROWS * w, axis=1)[0]), [[1, 0], [0, 0]]),
    "a Gaussian": (lambda w: np.exp(-np.square(norm(w) / 2)), -EYE / 4),
    "higher powers": (lambda w: norm(w) ** 4 + np.sum(abs(w) ** 3), 0 * EYE),
    "huber": (lambda w: mg.losses.huber(w, np.zeros(2)), EYE / 4),
    "huber by minimum": (huber, EYE / 2),
    "away from kinks": (lambda w: np.square(abs(mg.relu(w + [1, -1])).sum()), [[1, 0], [0, 0]]),
    "a length that stays zero": (lambda w: np.exp(norm(w - w)), 0),
}


@both_ways
@pytest.mark.parametrize("case", SQUARES)
def test_the_square_of_a_length_is_smooth(case, run):
    function, half = SQUARES[case]
    assert_allclose(run(mg.hessian(function))(np.zeros(2)), 2 * np.broadcast_to(half, (2, 2)))


@both_ways
def test_a_squared_length_in_a_batch_of_rows(run):
    def slopes(w):
        size = abs(w)
        return mg.jacobian(lambda y: size * (size * y))(np.ones(9)).diagonal()

    w = np.arange(9.0)
    value, slope = run(mg.value_and_grad(lambda w: slopes(w).sum()))(w)
    assert_allclose([value, *slope], [w @ w, *2 * w])


def test_a_squared_length_uses_the_numbers_that_the_length_saw():
    w = Value([0.0, 3.0])
    size = abs(w)
    w.data = 7
    (size**2).sum().backward()
    assert w.grad.tolist() == [0, 6]


LENGTHS = [
    norm,
    np.std,
    lambda d: abs(d).sum(),
    lambda d: norm(d, 3),
    lambda d: np.hypot(d[0], d[1]),
    lambda d: np.sqrt(5 * np.sum(d**2)),
    lambda d: np.sqrt(d @ d),
    lambda d: np.sqrt(d.var()),
    lambda d: (d[0] * d[0] + d[1] * d[1]) ** 0.5,
    lambda d: np.sqrt(np.mean((ROWS * d) ** 2, axis=1))[2],
]


@both_ways
@pytest.mark.parametrize("length", LENGTHS)
def test_other_curvature_through_a_length_of_zero_is_nan(length, run):
    def matern(d):
        return (1 + (r := length(d)) + r * r / 3) * np.exp(-r)

    def derivatives(d):
        along = mg.jvp(matern, (d,), (np.array([1.0, 2]),))[1]
        return mg.grad(matern)(d), along, mg.hessian(matern)(d)

    gradient, along, hessian = run(derivatives)(np.zeros(2))
    assert not gradient.any() and along == 0 and np.isnan(hessian.diagonal()).all()


@pytest.mark.parametrize("ordered", [np.sort, lambda x: np.linalg.eigvalsh(np.diag(x))])
def test_curvature_at_a_tie_is_nan(ordered):
    hessian = mg.hessian(lambda x: np.sum((ordered(x) - 1) ** 2))
    assert np.isnan(hessian(np.ones(2)).diagonal()).all()
    assert_allclose(hessian(np.array([1.0, 3])), 2 * EYE)
