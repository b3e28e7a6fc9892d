"""Elementwise functions in native code, over the whole range of floats and at its edges."""

import numpy as np
import pytest

import minigrad as mg

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def natively(function, *args):
    jitted = mg.jit(lambda *args: function(*args))
    result = jitted(*args)
    assert "Run by NumPy: nothing" in jitted.explain()
    return result


def numbers(dtype, count=3000):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 0.5, 1, 2, 3, np.inf, info.max, info.tiny, info.smallest_subnormal]
    edges += [1 - info.epsneg, 1 + info.eps, np.log(info.max) + 0.5, info.maxexp - 0.5]
    common = [rng.normal(0, scale, count) for scale in (0.3, 2, 20, 500)]
    patterns = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    parts = [edges, np.negative(edges), [np.nan], *common, patterns[~np.isnan(patterns)]]
    return np.concatenate(parts).astype(dtype)


def pairs(dtype):
    x = numbers(dtype, 30)
    return x[:, None], x


def assert_within(ulps, got, want, floor=0):
    assert got.dtype == want.dtype
    exact = ~np.isfinite(want) | (got == want)
    np.testing.assert_array_equal(got[exact], want[exact])
    unit = np.spacing(np.maximum(abs(want), floor) / 2) * 2
    assert (
        np.max((abs(got - want) / np.maximum(unit, np.spacing(want * 0)))[~exact], initial=0)
        <= ulps
    )


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@FLOATS
@pytest.mark.parametrize(
    "name",
    [
        "exp2",
        "log2",
        "log10",
        "cbrt",
        "tan",
        "arcsin",
        "arccos",
        "arctan",
        "sinh",
        "cosh",
        "arcsinh",
        "arccosh",
        "arctanh",
    ],
)
def test_functions_of_one_number(name, dtype):
    function, x = getattr(np, name), numbers(dtype)
    got, want = natively(function, x), function(x.astype(np.longdouble)).astype(dtype)
    assert_within(6, got, want)
    assert_identical(got[x == 0][want[x == 0] == 0], want[x == 0][want[x == 0] == 0])


@FLOATS
def test_functions_of_two_numbers(dtype):
    a, b = pairs(dtype)
    for function, floor in [(np.arctan2, 0), (np.hypot, 0), (np.logaddexp2, 1)]:
        want = function(a.astype(np.longdouble), b).astype(dtype)
        assert_within(6, natively(function, a, b), want, floor)
    for function in (np.fmod, np.remainder, np.copysign, np.nextafter, np.heaviside, np.isclose):
        assert_identical(natively(function, a, b), function(a, b))
    assert_identical(natively(np.floor_divide, a, b), a // b)


@FLOATS
def test_what_is_exact_in_numpy_is_exact(dtype):
    x, n = numbers(dtype), np.arange(-120, 120, dtype=dtype)
    assert_identical(natively(np.exp2, n), 2**n)
    assert_identical(natively(np.log2, 2**n), n)
    assert_identical(natively(np.cbrt, n * n * n), n)
    tens = np.array([10.0**k for k in range(-30, 31)], dtype)
    assert_identical(natively(np.log10, tens), np.arange(-30, 31, dtype=dtype))
    exponents = np.random.default_rng(0).integers(-2200, 2200, x.shape) >> np.arange(5)[:, None]
    assert_identical(natively(np.ldexp, x, exponents), np.ldexp(x, exponents))

    def parts(x):
        return *np.frexp(x), *np.modf(x), np.signbit(x), np.spacing(x), x.round(2), x.round(-1)

    for got, want in zip(natively(parts, x), parts(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_integers(dtype):
    def functions(a, b):
        return (
            np.fmod(a, b),
            a << b,
            a**3,
            np.sign(a),
            np.floor(a),
            np.isclose(a, b, 0.3),
            a.round(),
        )

    a = np.array([*range(-9, 10), 64, 127, -128]).astype(dtype)
    if np.floor(a).dtype == np.float16:  # before NumPy 2.1
        a = a.astype("int32")
    for got, want in zip(natively(functions, a[:, None], a), functions(a[:, None], a)):
        assert_identical(got, want)


def test_pythons_floats_still_cannot_be_divided_by_zero():
    def remainder(t):
        return mg.scan(lambda t, _: (t - 1, 5.0 % t), t, length=3)[1]

    with pytest.raises(ZeroDivisionError):
        mg.jit(lambda: remainder(2.0))()


@FLOATS
@pytest.mark.parametrize("name", ["gamma", "gammaln", "psi", "erf", "erfc", "log_ndtr", "logit"])
def test_scipys_functions(name, dtype):
    special, mpmath = pytest.importorskip("scipy.special"), pytest.importorskip("mpmath")
    exactly = {
        "gammaln": lambda x: mpmath.loggamma(x).real,
        "psi": mpmath.digamma,
        "log_ndtr": lambda x: (
            mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))
        ),
        "logit": lambda p: mpmath.log(p / (1 - p)),
    }.get(name) or getattr(mpmath, name)
    function, x = getattr(special, name), np.append(numbers(dtype, 60), dtype(1.4616321))
    got, want = natively(function, x), function(x)
    usual = np.isfinite(got) & (abs(x) < 1e6)
    assert usual[np.isfinite(want) & (abs(x) < 1e6)].all()
    with mpmath.workdps(40):
        want[usual] = [float(exactly(mpmath.mpf(float(number)))) for number in x[usual]]
    # Between its poles, digamma is a difference that passes through 0.
    assert_within(8, got, want, np.where((x < 0) & (name == "psi"), 8, 0).astype(dtype))


def test_the_orders_of_polygamma():
    special, x = pytest.importorskip("minigrad.scipy.special"), np.array([-1.3, 0.2, 7])
    for n in (0, 1, 2, np.arange(3)):
        found = mg.jit(lambda x, n=n: special.polygamma(n, x))(x)
        np.testing.assert_allclose(found, special.polygamma(n, x), 1e-13)


def test_the_derivatives_of_scipys_functions():
    special = pytest.importorskip("scipy.special")
    x = np.concatenate([np.linspace(-8.05, 8.05, 20), [-500.5, -41.5, 1e-3, 30, 1e4]])
    functions = special.psi, special.log_ndtr, special.gammaln
    for function in (*functions, lambda x: special.xlogy(x, x * x) + special.xlog1py(x, x * x)):
        slope = mg.grad(lambda x: function(x).sum())  # noqa: B023
        np.testing.assert_allclose(natively(slope, x), slope(x), 1e-12)


def test_an_inverse_root_of_either_zero_is_plus_infinity():
    found = mg.jit(lambda x: x**-0.5)(np.array([0.0, -0.0, 4.0]))
    np.testing.assert_array_equal(found, [np.inf, np.inf, 0.5])
