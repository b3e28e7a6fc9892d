"""Comparisons and logic, whose results are constants, and `where`, which chooses by them."""

from typing import Any

import numpy as np

from ..arrays import Array, as_array, implements, in_dtype, may_hold_nan
from ..core import Primitive, skip_unused
from .arithmetic import floats
from .checks import replaced
from .complexes import from_parts
from .ufuncs import ufunc

for function in (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.isnan, np.isfinite, np.isinf),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    *(np.left_shift, np.right_shift, np.gcd, np.lcm, np.bitwise_count),
):
    ufunc(function)

where = Primitive(
    np.where,
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0),
    lambda g, out, condition, x, y: np.where(condition, 0, g),
    elementwise=True,
    selects=True,
)


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Array:
    if getattr(condition, "dtype", None) != np.bool_:
        condition = as_array(condition) != 0
    return where(condition, *choices) if choices else np.nonzero(condition)


# The shape of its result depends on the data, so that is plain.
implements(np.nonzero)(lambda a: np.nonzero(np.asarray(a != 0)))
implements(np.isposinf)(lambda x: floats(x) == np.inf)
implements(np.isneginf)(lambda x: floats(x) == -np.inf)

isclose = Primitive(np.isclose, elementwise=True)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    return isclose(a, b, rtol, atol, equal_nan=equal_nan)


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a1, a2 = as_array(a1), as_array(a2)
    return a1.shape == a2.shape and bool(((a1 == a2) | (a1 != a1) & (a2 != a2) & equal_nan).all())


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> bool:
    pairs = zip(np.shape(a1)[::-1], np.shape(a2)[::-1])
    return all(m == n or 1 in (m, n) for m, n in pairs) and bool(np.equal(a1, a2).all())


@implements(np.nan_to_num)
def _nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if not copy and x.shape:
        x[...] = _nan_to_num(x, True, nan, posinf, neginf)
        return x
    if x.dtype.kind == "c":
        real, imag = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return from_parts(real, imag)
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    finite = replaced(x, np.isnan(x), nan)
    finite = replaced(finite, x == np.inf, largest if posinf is None else posinf)
    return in_dtype(replaced(finite, x == -np.inf, -largest if neginf is None else neginf), x.dtype)


def spare_unused(share: Array, g: Array) -> Array:
    """`skip_unused` for a rule that is not elementwise. It is quick on plain numbers."""
    return skip_unused(share, g) if may_hold_nan(share) else share
