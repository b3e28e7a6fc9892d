"""For the functions whose results have a shape or a type that depends on the numbers."""

from typing import Any

import numpy as np

from ..arrays import ArrayLike, as_array, to_numpy
from ..core import Value, current, read
from .arithmetic import detached
from .kinks import needs_grad


def numbers(x: Any) -> np.ndarray:
    """`x` as a plain array with no gradient. `jit` and `vmap` refuse this for their own data."""
    x = detached(as_array(x))
    if isinstance(x, ArrayLike):
        x = x.__plain__("A function whose result has a shape that depends on the data")
    return np.asarray(to_numpy(x))


def is_traced(x: Any) -> bool:
    """Whether `x` stands for numbers that are not known yet, or that differ within a batch."""
    x = detached(x)
    return isinstance(read(x) if isinstance(x, Value) else x, ArrayLike)


def is_recorded(x: Any) -> bool:
    """Whether taking the bare numbers of `x` would lose a gradient."""
    return needs_grad(x) and bool(current().recording)
