"""One way to turn a NumPy ufunc into a primitive."""

from collections.abc import Callable

import numpy as np

from ..dispatch import FUNCTIONS
from ..storage import Array
from ..value import Primitive, Rule


def ufunc(
    function: np.ufunc, *rules: Rule | None, forward: Callable[..., Array] | None = None
) -> Primitive:
    """Register `function` as an elementwise primitive. With no rules, its result is a constant.

    `forward` may be the Python operator that means the same: on scalars it is ten times as fast.
    """
    op = Primitive(forward or function, *rules, name=function.__name__, elementwise=True)
    FUNCTIONS[function] = op
    return op
