"""NumPy's functions, made to find the `Value`s in lists and in any of their arguments."""

import functools
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import FUNCTIONS, ArrayLike, as_array, holds_values

# These take a list of separate arrays, and not a list that stands for one array.
_OF_SEVERAL = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack),
    *(np.select, np.choose, np.piecewise, np.lexsort, np.linalg.multi_dot),
}


def gathered(x: Any) -> Any:
    """One `Value` for a list or an array of objects that holds some. Anything else as it is."""
    return as_array(x) if holds_values([x]) and not isinstance(x, ArrayLike) else x


def _each_gathered(x: Any) -> Any:
    return [gathered(part) for part in x] if isinstance(x, list | tuple) else gathered(x)


def wrapped(function: Any) -> Any:
    if type(function) is not type(np.sum) or function is np.block:
        return function
    prepared = _each_gathered if function in _OF_SEVERAL else gathered

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_values([*args, *kwargs.values()]):
            return function(*args, **kwargs)
        args = tuple(map(prepared, args))
        kwargs = {name: x if name == "out" else prepared(x) for name, x in kwargs.items()}
        ours = [x for x in (*args, *kwargs.values()) if isinstance(x, ArrayLike)]
        if ours and function in FUNCTIONS:  # NumPy looks at only some of the arguments
            return ours[0].__array_function__(function, (), args, kwargs)
        return function(*args, **kwargs)

    return call


def namespace(parent: str, module: ModuleType) -> ModuleType:
    """A module under `parent` that can be imported, with the functions of `module` wrapped."""
    name = f"{parent}.{module.__name__.rpartition('.')[2]}"
    sys.modules[name] = ours = ModuleType(name, f"`{module.__name__}`, for lists of `Value`s too.")
    vars(ours).update({key: wrapped(getattr(module, key)) for key in module.__all__})
    return ours
