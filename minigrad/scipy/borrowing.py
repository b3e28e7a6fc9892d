"""What we take from SciPy as it is: the names that we lack, and all work on plain arrays."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike
from ..ops.arithmetic import floats
from ..tracing import trees


def other_names(module: ModuleType) -> Callable[[str], Any]:
    """The `__getattr__` for our version of this module."""

    def borrow(name: str) -> Any:
        if name == "__path__":  # or Python would load SciPy's files again, as parts of ours
            raise AttributeError(name)
        found = getattr(module, name)
        inner = getattr(found, "__wrapped__", None)  # SCIPY_ARRAY_API=1 hides the ufuncs
        found = inner if isinstance(inner, np.ufunc) else found
        if isinstance(found, np.ufunc):  # keep it, since a miss takes as long as an operation
            setattr(sys.modules[f"minigrad.{module.__name__}"], name, found)
        return found

    return borrow


def in_float64(x: Any) -> Array:
    """`x` in float64, in which SciPy gives distributions and solutions whatever it is given."""
    if type(x) is float:
        return np.float64(x)
    return x if (x := floats(x)).dtype == np.float64 else x.astype(np.float64)


def is_plain(*args: Any) -> bool:
    """Whether there is no `Value` or tracer among these, also in a list or an array of objects."""
    for x in args:
        if isinstance(x, ArrayLike) or (type(x) is np.ndarray and x.dtype == object):
            return False
        if trees.is_branch(x) and not is_plain(*trees.leaves(x)):
            return False
    return True


def unless_plain(ours: Callable[..., Any]) -> Callable[..., Any]:
    """Use this function in place of SciPy's of the same name, unless the arguments are plain."""

    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_plain(*args, *kwargs.values()):
            return ours(*args, **kwargs)
        module = sys.modules[ours.__module__.removeprefix("minigrad.")]
        return getattr(module, ours.__name__)(*args, **kwargs)

    return call
