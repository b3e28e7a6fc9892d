"""The native form of each elementwise primitive, on vectors.

LLVM has no vector exp, log, tanh or sine. These series are good to a few units in the last place.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import factorial, inf, log, nan, pi, sqrt
from typing import NamedTuple

import numpy as np

from .vector import Vector, where

DOUBLE = np.dtype(np.float64)

# ln 2 in two parts. The first has few digits, so its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.1219444005469058277e-4
LOG10_2 = 0.30078125, 2.48745663981195213739e-4
# pi / 2, likewise in three.
HALF_PI = [
    float.fromhex(h) for h in ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69")
]
# tanh(x) / x as a ratio of polynomials in x², fitted for the least relative error on [0, 9.02].
TANH_ABOVE = [1, 0.13382687159803, 3.49745754450513e-3, 2.06358200410239e-5, 1.33842873072069e-8]
TANH_BELOW = [1, 0.46716008407138, 2.58843604449608e-2, 3.28851712313812e-4, 7.79024776039081e-7]


def _integers(x: Vector) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _fma(a: Vector, b: Vector | float, c: Vector | float) -> Vector:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    if len(coefficients) > 6:  # as two halves, which do not wait for each other
        even, odd = (_polynomial(x * x, coefficients[start::2]) for start in (0, 1))
        return _fma(odd, x, even)
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


def _clamp(x: Vector, low: float, high: float) -> Vector:
    x = where(x < low, low, x)  # this way round, NaN stays
    return where(x > high, high, x)


def _split_exponential(x: Vector, low: Vector | None = None) -> tuple[Vector, Vector]:
    """The integer n and the small p for which exp(x + low) = 2**n * (1 + p)."""
    shifter = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding it rounds to a whole number
    shifted = _fma(x, 1 / log(2), shifter)
    n = shifted - shifter
    r = _fma(n, -LN2_HIGH, x)
    r = _fma(n, -LN2_LOW, r if low is None else r + low)
    terms = 7 if x.dtype.itemsize == 4 else 13
    p = _fma(r * r, _polynomial(r, [1 / factorial(k) for k in range(2, terms + 1)]), r)
    return shifted.view(_integers(x)) - shifter.view(_integers(x)), p


def _two_to(n: Vector, dtype: np.dtype) -> Vector:
    info = np.finfo(dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).view(dtype)


def _exp(x: Vector) -> Vector:
    limit = 1.5 * np.finfo(x.dtype).maxexp * log(2)
    n, p = _split_exponential(_clamp(x, -limit, limit))
    half = n >> 1  # in two steps, so that overflow and subnormal results come out right
    scale = _two_to(half, x.dtype)
    # To multiply by zero is far quicker than to underflow, as each masked score would.
    vanishes = x < log(np.finfo(x.dtype).smallest_subnormal) - 1
    return _fma(p, scale, scale) * where(vanishes, 0, _two_to(n - half, x.dtype))


def _ldexp(x: Vector, n: Vector) -> Vector:
    """x * 2**n in three steps, of which only the last can round. `n` is a whole float."""
    most = np.finfo(x.dtype).maxexp - 2
    n = _clamp(n, -3 * most, 3 * most).astype(np.dtype(np.int32)).astype(_integers(x))
    last = _clamp(n, -most, most)
    half = (n - last) >> 1
    return x * _two_to(half, x.dtype) * _two_to(n - last - half, x.dtype) * _two_to(last, x.dtype)


def _moderate_expm1(x: Vector) -> Vector:
    n, p = _split_exponential(x)
    scale = _two_to(n, x.dtype)
    return _fma(scale, p, scale - 1)


def _expm1(x: Vector) -> Vector:
    return where(x > 40, _exp(x), _moderate_expm1(_clamp(x, -40, 40)))


def _tanh(x: Vector) -> Vector:
    if x.dtype.itemsize == 4:  # networks spend so long here that it has a shorter form
        x = _clamp(x, -10, 10)
        ratio = x * _polynomial(x * x, TANH_ABOVE) / _polynomial(x * x, TANH_BELOW)
        return _clamp(ratio, -1, 1)
    size = x.intrinsic("fabs")
    e = _moderate_expm1(2 * where(size > 20, 20, size))
    return (e / (e + 2)).intrinsic("copysign", x)


def _split_binary(x: Vector) -> tuple[Vector, Vector]:
    """The whole n and the m between sqrt(1/2) and sqrt(2) for which x = 2**n * m."""
    info, integers = np.finfo(x.dtype), _integers(x)
    subnormal = x < info.tiny
    bits = where(subnormal, x * 2.0**info.nmant, x).view(integers)
    exponent = (bits - x.like(sqrt(0.5)).view(integers)) >> info.nmant
    m = (bits - (exponent << info.nmant)).view(x.dtype)
    n = exponent.astype(np.dtype(np.int32)).astype(x.dtype)
    return where(subnormal, n - info.nmant, n), m


def _log(x: Vector, of_e: float = 1, of_two: tuple[float, float] = (LN2_HIGH, LN2_LOW)) -> Vector:
    """To the base in which e and 2 have these logarithms."""
    n, m = _split_binary(x)
    s = (m - 1) / (m + 1)  # log(m) = 2 atanh(s)
    terms = 5 if x.dtype.itemsize == 4 else 11
    series = s * _polynomial(s * s, [2 * of_e / (2 * k + 1) for k in range(terms)])
    result = _fma(n, of_two[0], _fma(n, of_two[1], series))
    special = where(x == 0, -inf, where(x < 0, nan, x))
    return where((x > 0) & (x < inf), result, special)


def _log1p(x: Vector) -> Vector:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding took from x
    return _log(u) + where((u > 0) & (u < inf), lost, 0)


def _logaddexp(a: Vector, b: Vector) -> Vector:
    gap = where(a == b, 0, _absolute(a - b))  # equal infinities have no difference
    return _maximum(a, b) + _log1p(_exp(-gap))


def _sine(x: Vector, quarter_turns: int, exact: str) -> Vector:
    """sin(x + quarter_turns * pi / 2). For a huge x, the C library's function `exact` does it."""
    r = x.astype(DOUBLE)
    shifter = r.like(1.5 * 2.0**52)
    shifted = _fma(r, 2 / pi, shifter)
    for part in HALF_PI:
        r = _fma(shifted - shifter, -part, r)
    r, quadrant = r.astype(x.dtype), shifted.view(_integers(r)).astype(_integers(x)) + quarter_turns
    terms = range(6 if x.dtype.itemsize == 4 else 9)
    sine = r * _polynomial(r * r, [(-1) ** k / factorial(2 * k + 1) for k in terms])
    cosine = _polynomial(r * r, [(-1) ** k / factorial(2 * k) for k in terms])
    result = where((quadrant & 1) == 0, sine, cosine)
    result = where((quadrant & 2) == 0, result, -result)
    return x.code.unless_all(_absolute(x) < 1e5, result, lambda: x.intrinsic(exact))


def _arctan(x: Vector) -> Vector:
    """From the nearest of the angles 0, pi / 4 and pi / 2."""
    size = _absolute(x)
    low, high = size < sqrt(2) - 1, size > sqrt(2) + 1
    t = where(low, size, where(high, -1, size - 1)) / where(low, 1, where(high, size, size + 1))
    terms = range(9 if x.dtype.itemsize == 4 else 20)
    series = _polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in terms])
    start = where(low, 0, where(high, pi / 2, x.like(pi / 4)))
    return _fma(t, series, start).intrinsic("copysign", x)


def _long_log(x: Vector) -> tuple[Vector, Vector]:
    """As a sum of two floats, with some 60 bits. A true `fma` finds what a product has lost."""
    n, m = _split_binary(x)
    inverse = 1 / (m + 1)
    s = (m - 1) * inverse
    lost = ((-s).intrinsic("fma", m - 1, _fma(s, -2, m - 1))) * inverse  # m + 1 was rounded too
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, 12)])
    high, low = _two_sum(n * LN2_HIGH, 2 * s)
    return _two_sum(high, low + _fma(n, LN2_LOW, _fma(s * s, _fma(s, series, 2 * lost), 2 * lost)))


def _two_sum(large: Vector, small: Vector) -> tuple[Vector, Vector]:
    """Their sum, and what rounding took from it."""
    total = large + small
    return total, small - (total - large)


def _power(x: Vector, y: Vector) -> Vector:
    """exp(y log x), whose logarithm needs more digits than x has. Rare cases go to C's `pow`."""
    size, is_whole = _absolute(x), y == y.intrinsic("rint")
    usual = ((x > 0) | is_whole) & (size > 0) & (size < inf) & (_absolute(y) < inf)
    if x.dtype != DOUBLE:
        result = _exp(y.astype(DOUBLE) * _log(size.astype(DOUBLE))).astype(x.dtype)
    else:
        high, low = _long_log(size)
        z = y * high
        n, p = _split_exponential(z, _fma(y, low, y.intrinsic("fma", high, -z)))
        result = where(y == 1, size, _fma(p, scale := _two_to(n, DOUBLE), scale))
        has_few_bits = (x.view(_integers(x)) << 38) == 0  # 10.0 ** 2.0 must be exact
        usual &= (_absolute(z) < 100) & ~(is_whole & has_few_bits)
    is_even = y * 0.5 == (y * 0.5).intrinsic("rint")
    result = where(is_even, result, result.intrinsic("copysign", x))
    return x.code.unless_all(usual, result, lambda: x.intrinsic("pow", y))


def _add(a: Vector, b: Vector) -> Vector:
    return a | b if a.dtype.kind == "b" else a + b


def _maximum(a: Vector, b: Vector) -> Vector:
    larger = where(a > b, a, b)
    return where(a != a, a, larger) if a.dtype.kind == "f" else larger


def _minimum(a: Vector, b: Vector) -> Vector:
    smaller = where(a < b, a, b)
    return where(a != a, a, smaller) if a.dtype.kind == "f" else smaller


def _absolute(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else where(x < 0, -x, x)


def _hypot(a: Vector, b: Vector) -> Vector:
    """By the ratio of the sides, whose own squares might overflow or vanish."""
    a, b = _absolute(a), _absolute(b)
    long, short = _maximum(a, b), _minimum(a, b)
    ratio = where(long == 0, 0, short / long)
    return where((a == inf) | (b == inf), inf, long * (1 + ratio * ratio).intrinsic("sqrt"))


def _sign(x: Vector) -> Vector:
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))


def _fmod(a: Vector, b: Vector) -> Vector:
    size, step = _absolute(a), _absolute(b)
    if a.dtype.kind != "f":
        rest = size % where(b == 0, 1, step)
        return where(a < 0, -rest, rest)
    count = (size / step).intrinsic("floor")  # one too many, if it was rounded up
    rest = (-count).intrinsic("fma", step, size)
    rest = where(rest < 0, rest + step, rest).intrinsic("copysign", a)
    usual = (count < 1 / np.finfo(a.dtype).eps) & (step < inf)
    return a.code.unless_all(usual, rest, lambda: a.libm("fmod", b))


def _floor_divide(a: Vector, b: Vector) -> Vector:
    if a.dtype.kind == "f":
        rest = _fmod(a, b)
        nearly = (a - rest) / b - _signs_differ(rest, b).astype(a.dtype)
        below = nearly.intrinsic("floor")
        whole = where(nearly - below > 0.5, below + 1, below)
        return where(b == 0, a / b, whole.intrinsic("copysign", a / b))
    # As in NumPy, an integer divided by 0 is 0; the processor's division would trap.
    size = where(b == 0, 1, _absolute(b))
    whole = _absolute(a) // size
    below = where(whole * size == _absolute(a), -whole, ~whole)  # ~n is -n - 1
    return where(b == 0, 0, where((a < 0) ^ (b < 0), below, whole))


def _remainder(a: Vector, b: Vector) -> Vector:
    rest = _fmod(a, b)
    rest = where(_signs_differ(rest, b), rest + b, rest)
    return rest.intrinsic("copysign", b) if a.dtype.kind == "f" else rest


def _signs_differ(rest: Vector, divisor: Vector) -> Vector:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _left_shift(x: Vector, count: Vector) -> Vector:
    return where((count >= 0) & (count < 8 * x.dtype.itemsize), x << count, 0)


def _right_shift(x: Vector, count: Vector) -> Vector:
    bits = 8 * x.dtype.itemsize
    return where((count >= 0) & (count < bits), x >> count, (x >> (bits - 1)) >> 1)


def _intrinsic(name: str) -> Callable[..., Vector]:
    return lambda x, *others: x.intrinsic(name, *others)


class Form(NamedTuple):
    emit: Callable[..., Vector]
    kinds: str = "fiub"  # of dtype, as in `np.dtype.kind`
    cycles: float = 0.25  # roughly, for one vector


COMPARISONS = {
    "equal": Form(operator.eq),
    "not_equal": Form(operator.ne),
    "less": Form(operator.lt),
    "less_equal": Form(operator.le),
    "greater": Form(operator.gt),
    "greater_equal": Form(operator.ge),
}
FLOAT_TESTS = {
    "isnan": Form(lambda x: x != x),
    "isinf": Form(lambda x: _absolute(x) == inf),
    "isfinite": Form(lambda x: _absolute(x) < inf),
    "signbit": Form(lambda x: x.view(_integers(x)) < 0),
}
FORMS = {
    **COMPARISONS,
    **FLOAT_TESTS,
    "copy": Form(lambda x: x, cycles=0),
    "where": Form(where),
    "skip_unused": Form(lambda share, g: where((g == 0) & (share != share), 0, share), "f", 1),
    "add": Form(_add),
    "subtract": Form(operator.sub, "fiu"),
    "multiply": Form(operator.mul),
    "divide": Form(operator.truediv, "f", 4),
    "reciprocal": Form(lambda x: 1 / x, "f", 4),
    "floor_divide": Form(_floor_divide, "fiu", 60),
    "remainder": Form(_remainder, "fiu", 60),
    "fmod": Form(_fmod, "fiu", 20),
    "negative": Form(operator.neg, "fiu"),
    "square": Form(lambda x: x * x),
    "maximum": Form(_maximum, cycles=1),
    "minimum": Form(_minimum, cycles=1),
    "absolute": Form(_absolute),
    "sign": Form(_sign, "fiu"),
    "copysign": Form(_intrinsic("copysign"), "f"),
    "ldexp": Form(_ldexp, "f", 4),
    "nextafter": Form(lambda a, b: a.libm("nextafter", b), "f", 60),
    **{name: Form(_intrinsic(name), "f") for name in ("floor", "ceil", "trunc", "rint")},
    "sqrt": Form(_intrinsic("sqrt"), "f", 6),
    "hypot": Form(_hypot, "f", 12),
    "exp": Form(_exp, "f", 8),
    "expm1": Form(_expm1, "f", 14),
    "tanh": Form(_tanh, "f", 6),
    "log": Form(_log, "f", 12),
    "log2": Form(partial(_log, of_e=1 / log(2), of_two=(1, 0)), "f", 12),
    "log10": Form(partial(_log, of_e=1 / log(10), of_two=LOG10_2), "f", 12),
    "log1p": Form(_log1p, "f", 16),
    "logaddexp": Form(_logaddexp, "f", 26),
    "sin": Form(lambda x: _sine(x, 0, "sin"), "f", 16),
    "cos": Form(lambda x: _sine(x, 1, "cos"), "f", 16),
    "arctan": Form(_arctan, "f", 16),
    "power": Form(_power, "f", 100),
    "pow": Form(_intrinsic("pow"), "f", 100),  # quicker for a lone number
    "gamma": Form(lambda x: x.libm("tgamma"), "f", 400),
    "gammaln": Form(lambda x: where(x == -inf, x, x.libm("lgamma")), "f", 300),  # as in SciPy
    "left_shift": Form(_left_shift, "iu"),
    "right_shift": Form(_right_shift, "iu"),
    **dict.fromkeys(["logical_and", "bitwise_and"], Form(operator.and_, "iub")),
    **dict.fromkeys(["logical_or", "bitwise_or"], Form(operator.or_, "iub")),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], Form(operator.xor, "iub")),
    **dict.fromkeys(["logical_not", "invert"], Form(operator.invert, "iub")),
}
