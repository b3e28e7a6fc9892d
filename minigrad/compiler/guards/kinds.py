"""What kind of thing an object is: whose code, what it holds, whether it can change."""

from __future__ import annotations

import inspect
import io
import operator
import sys
from collections import namedtuple
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...dispatch import ArrayLike
from ...value import Primitive, State, Value
from .. import arguments
from .bytecode import EVERY_NAME, paths

# Like the standard library, these keep no settings of the user's in their code or globals.
LIBRARIES = {
    *("minigrad", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "tqdm", "torch", "jax"),
    *("cupy", "cupyx"),
    *("pytest", "_pytest"),  # which rewrites each `assert` into calls of its own
}
# Objects from these modules keep caches and bookkeeping, and nothing that reaches a result.
OPAQUE = {"abc", "_io", "cupy", "logging", "pathlib", "re", "threading", "typing"}
# Objects of exactly these types have no insides to guard.
INERT = {type(None), bool, int, float, complex, str, bytes, range, object, np.ufunc, Value, State}

_FIELD = type(vars(namedtuple("_", "field"))["field"])
_STANDARD_FOLDER = inspect.__file__.rpartition("inspect.py")[0]


def is_library(thing: FunctionType | type | ModuleType) -> bool:
    if isinstance(thing, FunctionType):  # `functools.wraps` copies `__module__`, not the globals
        module = thing.__globals__.get("__name__")
    else:
        module = thing.__module__ if isinstance(thing, type) else thing.__name__
    package = str(module).partition(".")[0]
    return package in LIBRARIES or _is_standard(package)


def _is_standard(package: str) -> bool:
    """A user's own `code.py` or `trace.py` is not."""
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(_STANDARD_FOLDER)


def is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_library(value)


def is_jitted(value: Any) -> bool:
    return _is_compilers(value) and hasattr(value, "__wrapped__")


def _is_compilers(value: Any) -> bool:
    return str(type(value).__module__).startswith("minigrad.compiler")


def library_name(value: Any) -> str | None:
    """The name of a library's function or class."""
    author = value if isinstance(value, FunctionType | type) else type(value)
    if type(value).__name__ == "cython_function_or_method":
        return value.__name__
    return getattr(value, "__name__", None) if callable(value) and is_library(author) else None


def _home(value: Any) -> str:
    """The module that a function, a class or an object's class comes from, or a module's name."""
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, FunctionType | type) else type(value)).__module__)


def may_draw(value: Any) -> bool:
    """Whether this module, function or object may use NumPy's or Python's global generator."""
    return _home(value).startswith(("random", "numpy.random", "scipy", "sklearn", "pandas"))


def uses_gpu(value: Any) -> bool:
    """Whether this is CuPy, something of CuPy's, or a `Value` that holds its array."""
    if isinstance(value, Value):
        return value.device != "cpu"
    return _home(value).partition(".")[0] in ("cupy", "cupyx")


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_table(value)


def is_data(argument: Any) -> bool:
    """Whether `jit` itself looks at this argument, rather than only at its identity."""
    return (
        type(argument) in INERT
        or arguments.is_container(argument)
        or arguments.is_array_like(argument)
    )


def is_container(value: Any) -> bool:
    """Whether its items can be listed without running anything of the user's."""
    if isinstance(value, list | tuple | dict | set):
        return True
    package = str(type(value).__module__).partition(".")[0]
    return isinstance(value, Collection) and _is_standard(package)


def is_iterator(value: Any) -> bool:
    """A generator or a built-in iterator. A user's keeps its position in attributes."""
    return (
        isinstance(value, Iterator) and is_library(type(value)) and not isinstance(value, io.IOBase)
    )


def hides_position(value: Any) -> bool:
    """An iterator of which nobody can tell whether it has advanced."""
    return is_iterator(value) and operator.length_hint(value, -1) < 0


def is_stored(declared: Any) -> bool:
    """Whether this member of a class gives an instance's attribute as it was stored."""
    plain = (MemberDescriptorType, _FIELD, staticmethod, cached_property)
    return isinstance(declared, plain) or not hasattr(type(declared), "__get__")


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_model(value: Any) -> bool:
    return hasattr(type(value), "named_parameters")


def may_hold_weights(value: Any) -> bool:
    """Whether `parameters()` finds something here, or might once an empty place is filled."""
    if not isinstance(value, list | tuple | dict):
        return value is None or isinstance(value, Value) or is_model(value)
    parts = value.values() if isinstance(value, dict) else value
    return not value or any(may_hold_weights(part) for part in parts if part is not None)


def fixed_parts(value: Any) -> Iterable[Any] | None:
    """All that matters in an object whose parts are never replaced. None for any other object."""
    if isinstance(value, FunctionType):
        return _enclosed(value) if is_library(value) else None
    if isinstance(value, ModuleType):
        return () if is_library(value) else None
    if value is sys.modules:  # the whole program
        return ()
    if isinstance(value, Primitive):
        return value.forward, *value.rules, value.joint_rule
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, np.random.Generator):
        return (value.bit_generator,)
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    if isinstance(value, BuiltinMethodType):
        return (value.__self__,)
    if isinstance(value, type) or not is_library(type(value)):
        return None
    if isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        return (value.__wrapped__,)  # `jit`, `lru_cache`, `staticmethod`
    if type(value).__module__ == "contextlib":  # as a decorator, it makes a new generator each time
        return [getattr(value, name, None) for name in ("func", "args", "kwds")]
    opaque = type(value).__module__.partition(".")[0] in OPAQUE or _is_compilers(value)
    plain = isinstance(value, ArrayLike | np.generic | np.dtype) or is_table(value)
    return () if opaque or plain else None


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            if not isinstance(cell.cell_contents, WeakKeyDictionary):  # a cache
                yield cell.cell_contents


@lru_cache(maxsize=1024)
def library_reads(kind: type) -> frozenset[str]:
    """The attributes that methods inherited from a library read from `self`, such as `forward`."""
    names: set[str] = set()
    for base in filter(is_library, kind.__mro__):
        if base.__module__.partition(".")[0] in LIBRARIES - {"minigrad"}:
            return frozenset({EVERY_NAME})
        for member in vars(base).values():
            for method in fixed_parts(member) or () if isinstance(member, property) else (member,):
                if isinstance(method, FunctionType):
                    names.update(_read_from_self(inspect.unwrap(method)))
    return frozenset(names - {EVERY_NAME})


def _read_from_self(method: Any) -> Iterator[str]:
    for scope, name, steps in paths(method.__code__):
        if (scope, name) == ("variable", "self") and steps and steps[0][0] == "attr":
            yield steps[0][1]
