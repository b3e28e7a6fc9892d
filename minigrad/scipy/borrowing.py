"""What we take from SciPy as it is: the names that we lack, and all work on plain arrays."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, in_dtype
from ..core import Value, read
from ..ops.arithmetic import floats
from ..tracing import trees


def other_names(module: ModuleType) -> Callable[[str], Any]:
    """The `__getattr__` for our version of this module."""

    def borrow(name: str) -> Any:
        if name == "__path__":  # or Python would load SciPy's files again, as parts of ours
            raise AttributeError(name)
        found = getattr(module, name)
        inner = getattr(found, "__wrapped__", None)  # SCIPY_ARRAY_API=1 hides the ufuncs
        return inner if isinstance(inner, np.ufunc) else found

    return borrow


def in_float64(x: Any) -> Array:
    """`x` in float64, in which SciPy gives distributions and solutions whatever it is given."""
    return in_dtype(floats(x), np.dtype(np.float64))


def bare(x: Array) -> Array:
    """The numbers of `x`, to be compared. That is quicker if they are no `Value`."""
    return read(x) if isinstance(x, Value) else x


def is_plain(*args: Any) -> bool:
    """Whether there is no `Value` or tracer among these, also in a list or an array of objects."""
    return not any(
        isinstance(x, ArrayLike) or (type(x) is np.ndarray and x.dtype == object)
        for x in trees.leaves(args)
    )


def unless_plain(ours: Callable[..., Any]) -> Callable[..., Any]:
    """Use this function in place of SciPy's of the same name, unless the arguments are plain."""

    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_plain(*args, *kwargs.values()):
            return ours(*args, **kwargs)
        module = sys.modules[ours.__module__.removeprefix("minigrad.")]
        return getattr(module, ours.__name__)(*args, **kwargs)

    return call
