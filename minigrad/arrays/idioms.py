"""For NumPy code that does not dispatch: object arrays, and the type that a `Value` claims."""

import re
from abc import ABCMeta
from types import FrameType
from typing import Any
from weakref import ref

import numpy as np

from ..frames import NUMPY_FOLDER, OUR_FOLDER, line_of, users_line
from .scipy_calls import is_sparse_product

MOST_OBJECTS = 4096
IMPORT = "`import minigrad.numpy as np`"
TOO_MANY = (
    "This needs a node for each of {} elements, as np.array([a, b]), np.asarray(v) and A.dot(v) "
    f"do, and the limit is {MOST_OBJECTS}. Use {IMPORT}, and write `A @ v` for A.dot(v)."
)
NO_OBJECTS = (
    "np.array([a, b]) and np.asarray(v) give an array of objects, which only some of NumPy takes, "
    f"and which is no view of v. Use {IMPORT}, which gives one Value. NumPy said: {{}}"
)
COMPLEX_OBJECTS = (
    "np.array([a, b]) and np.asarray(v) give an array of objects, which NumPy takes to be real, so "
    f"its real, imag and norm would be wrong for these complex numbers. Use {IMPORT}."
)
NO_PANDAS = "pandas cannot do this with Values. Take the numbers with `.to_numpy()` first."
_ABOUT_OBJECTS = re.compile(
    r"dtype\('O'\)|dtype object|[Oo]bject arrays?|has no callable|not supported for the input types"
)


def as_objects(x: Any, writable: bool) -> np.ndarray:
    """An array of objects, each a scalar that keeps its gradient. NumPy computes with those."""
    if x.size > MOST_OBJECTS:
        raise TypeError(TOO_MANY.format(x.size) + users_line())
    if x.dtype.kind == "c":
        raise TypeError(COMPLEX_OBJECTS + users_line())
    objects = np.empty(x.shape, object)
    for index in np.ndindex(x.shape):
        objects[index] = x[index] if index else x
    objects.flags.writeable = writable
    if x.shape and not writable:  # NumPy's would be a view, so a write to `x` must find it
        root = x.origin[0] if x.origin else x
        root.views = root.views or {}
        root.views[id(objects)] = ref(objects)
    return objects


def explain(error: BaseException | None) -> None:
    """Raise a better error, if this one is NumPy's way to say that it met a `Value`."""
    if not isinstance(error, ValueError | TypeError) or IMPORT in (text := str(error)):
        return
    if text.startswith("setting an array element") and isinstance(error.__cause__, TypeError):
        raise error.__cause__ from None  # ours, from `out[i] = v`
    if _ABOUT_OBJECTS.search(text):
        raise TypeError(NO_OBJECTS.format(text) + line_of(error)) from error
    if re.match(r"Could not convert (Value|<).* to numeric", text):
        error.add_note(NO_PANDAS)
    if text.endswith("is read-only"):
        error.add_note(f"If that array is np.asarray(v), use {IMPORT}.")


def apparent_type(x: Any, caller: FrameType, as_plain: bool) -> type:
    """What `isinstance` takes `x` for. Our own code always gets the truth."""
    if is_sparse_product(caller):  # which would hand an array straight to C
        return type(x)
    if caller.f_code is ABCMeta.__instancecheck__.__code__:
        caller = caller.f_back or caller
    file = caller.f_code.co_filename
    if file.startswith(OUR_FOLDER):
        return type(x)
    # np.mean([a, b]) makes a float of its sum, unless that is an array: then it divides in place.
    is_average = caller.f_code.co_name in ("_mean", "_var", "_std")
    if is_average and file.startswith(NUMPY_FOLDER):
        return np.ndarray
    if not as_plain or x.device != "cpu":  # whose library must go on seeing that this is no array
        return type(x)
    return np.ndarray if x.shape else x.dtype.type
