"""Comparisons and logic, whose results are constants, and `where`, which chooses by them."""

from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from ..value import Primitive
from .ufuncs import ufunc

equal, not_equal = ufunc(np.equal), ufunc(np.not_equal)
less, less_equal = ufunc(np.less), ufunc(np.less_equal)
greater, greater_equal = ufunc(np.greater), ufunc(np.greater_equal)
isnan, isfinite, isinf = ufunc(np.isnan), ufunc(np.isfinite), ufunc(np.isinf)

logical_and, logical_or = ufunc(np.logical_and), ufunc(np.logical_or)
logical_xor, logical_not = ufunc(np.logical_xor), ufunc(np.logical_not)
bitwise_and, bitwise_or = ufunc(np.bitwise_and), ufunc(np.bitwise_or)
bitwise_xor, invert, right_shift = ufunc(np.bitwise_xor), ufunc(np.invert), ufunc(np.right_shift)

where = Primitive(
    np.where,
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0),
    lambda g, out, condition, x, y: np.where(condition, 0, g),
)


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Array:
    return where(condition, *choices) if choices else np.nonzero(condition != 0)


# The branch not taken: where the upstream gradient is exactly zero, an infinite or NaN slope
# contributes zero. Other products stay, or second derivatives would be lost wherever g is zero.
skip_unused = Primitive(
    lambda share, g: np.where((g == 0) & np.isnan(share), 0, share),
    lambda g, out, share, upstream: np.where((upstream == 0) & np.isnan(share), 0, g),
    None,
    name="skip_unused",
    inline=True,
)
implements("skip_unused")(skip_unused)
