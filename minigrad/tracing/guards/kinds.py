"""The kinds of object that the guards understand. `objection` refuses all others."""

from __future__ import annotations

import array
import gc
import inspect
import operator
import os
import random
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache, partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ...arrays import ArrayLike, is_sparse
from ...core import Primitive, State, Value
from ..program import Program
from .bytecode import EVERY_NAME, paths

UNKNOWN = (
    "jit cannot tell what `{}` depends on or does, so compiled calls might differ from plain ones. "
    "Use it outside the function and pass the result as an argument, or wrap it in mg.primitive."
)
DRAWS = (
    "The function draws from `{}`, so every compiled call would get the same numbers. "
    "Draw from mg.random, or draw outside the function and pass the result as an argument."
)
CONSUMES = (
    "The function takes items from the iterator `{}`, so every compiled call would get the same "
    "ones. Take them outside the function and pass them as arguments."
)
PRINTS = "The function reports through `{}`, which compiled calls would not do. Use a callback."

# Code from anywhere else is the user's, and is read.
LIBRARIES = {"minigrad", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "tqdm", "torch"}
LIBRARIES |= {"jax", "cupy", "cupyx", "pytest", "_pytest"}
# Library modules whose functions depend on their arguments alone, and change nothing else,
PURE = (
    *("minigrad", "numpy", "scipy.special", "scipy.linalg", "scipy.fft", "scipy.constants"),
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy"),
    *("abc", "bisect", "contextlib", "dataclasses", "enum", "fractions", "heapq", "numbers", "re"),
    *("reprlib", "statistics", "string", "types", "typing", "argparse", "pytest.assertion"),
    *("scipy.stats._continuous_distns", "scipy.stats._discrete_distns", "scipy.signal", "json"),
    *("scipy.stats._distn_infrastructure", "scipy.spatial.distance", "scipy.ndimage", "textwrap"),
)
# apart from those with these names.
IMPURE = {
    *("open", "input", "eval", "exec", "globals", "locals", "__import__", "breakpoint"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "save"),
    *("savez", "savez_compressed", "savetxt", "datetime64", "seterr", "set_printoptions"),
    *("suppress", "redirect_stdout", "fit", "pretrain", "draw", "export_onnx", "ArgumentParser"),
    *("rand", "randn", "NormalDist", "clarkson_woodruff_transform"),
}
# Methods of arrays, distributions and data frames that draw or write files.
IMPURE_METHODS = {"tofile", "dump", "rvs", "to_csv", "to_pickle", "to_parquet", "to_json"}
# Pure if they get a seed. `Guards` sees it when they ask the operating system for one.
SEEDED = {"default_rng", "Generator", "SeedSequence", "PCG64", "MT19937", "Philox", "SFC64"}
LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30, "isEnabledFor": 0}

# Objects of exactly these types have no insides to guard.
INERT = {type(None), bool, int, float, complex, str, bytes, range, object, type(...), Value, State}
INERT |= {type(NotImplemented), np.finfo, np.iinfo, type(threading.Lock()), type(threading.RLock())}
INERT |= {types.CodeType, Program}
CONTAINERS = (list, tuple, dict, set, frozenset, deque, bytearray, array.array, type(os.environ))
# These never replace their parts.
_FROZEN: tuple[type, ...] = (
    *(partial, property, staticmethod, classmethod, slice, types.MappingProxyType, types.UnionType),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller, types.GenericAlias),
    *(types.MethodWrapperType, type({}.keys()), type({}.values()), type({}.items())),
)
_FIELD = type(vars(namedtuple("_", "field"))["field"])
# Types that are written in C, and keep no state but what the walk looks at.
_TRANSPARENT = {*INERT, *CONTAINERS, *_FROZEN, OrderedDict, defaultdict, types.SimpleNamespace}
_TRANSPARENT |= {FunctionType, types.MethodType, ModuleType, type, threading.local, weakref.ref}
_TRANSPARENT |= {np.ndarray, np.memmap, np.ufunc, MemberDescriptorType, _FIELD}
_PLAIN = {list, tuple, dict, np.ndarray}
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)  # methods in C
_OTHER_FUNCTIONS = {"cython_function_or_method", "_ArrayFunctionDispatcher", "_lru_cache_wrapper"}
_PURE = tuple(f"{module}." for module in PURE)
_RANDOM = ("numpy.random.", "random.", "secrets.")
_REPORTING = ("logging.", "warnings.", "py_warnings.")
_CACHED = type(lru_cache(len))
_STANDARD_FOLDER = inspect.__file__.rpartition("inspect.py")[0]


def objection(value: Any, strict: bool) -> str:
    """Why a compiled function may not use this, with `{}` for its name. Empty if it may."""
    kind: Any = type(value)
    if kind in _PLAIN and value is not sys.modules:
        return ""
    name = library_name(value)
    if isinstance(value, (ArrayLike, np.generic, np.dtype, ModuleType)) or is_cached(value):
        return UNKNOWN if isinstance(value, np.void) else ""  # which is a view of a record
    if prints(value):
        return PRINTS if strict else ""
    if isinstance(value, random.Random) or _library(value).startswith(_RANDOM):
        return "" if name in SEEDED else DRAWS
    if isinstance(value, Iterator) and is_library(kind):
        return CONSUMES
    if is_table(value) or is_sparse(value):  # a change to one could not be undone
        return UNKNOWN if strict else ""
    if name:
        understood = is_pure(value) and getattr(value, "__qualname__", name) not in IMPURE
        understood = understood and name not in IMPURE_METHODS
    elif isinstance(value, type):
        understood = all(not is_library(base) or is_pure(base) for base in value.__mro__)
    else:
        understood = _is_transparent(kind) or _receiver(value) is not None
    return "" if understood and value is not sys.modules else UNKNOWN


@lru_cache(maxsize=1024)
def _is_transparent(kind: Any) -> bool:
    """Whether all that its instances hold is in their attributes and items."""
    return kind.__name__ in ("_abc_data", "Pattern", "float_info") or all(
        base in _TRANSPARENT
        or base.__name__ == "Generic"
        or (not is_native(base) and (not is_library(base) or is_pure(base)))
        for base in kind.__mro__
    )


def is_native(kind: type) -> bool:
    immutable = kind.__flags__ & 1 << 8  # which no `class` statement makes
    return bool(immutable) or inspect.isbuiltin(vars(kind).get("__new__"))


def _receiver(value: Any) -> Any:
    """The object to which a method in C is bound."""
    owner = value.__self__ if inspect.isbuiltin(value) else None
    return None if isinstance(owner, ModuleType) else owner


def _is_native_function(value: Any) -> bool:
    if issubclass(type(value), types.BuiltinFunctionType):
        return _receiver(value) is None
    return type(value).__name__ in _OTHER_FUNCTIONS


def _library(value: Any) -> str:
    """Where a function, a class or an object comes from, as "numpy.linalg.". "" if the user's."""
    kind = type(value)
    if kind is FunctionType:  # `functools.wraps` copies `__module__`, not the globals
        home = value.__globals__.get("__name__")
    elif issubclass(kind, ModuleType):
        home = value.__name__
    elif kind in _UNBOUND:
        home = value.__objclass__.__module__
    else:
        home = (value if issubclass(kind, type) or _is_native_function(value) else kind).__module__
    return _library_module(home := str(home), id(sys.modules.get(home)))


@lru_cache(maxsize=1024)
def _library_module(home: str, identity: int) -> str:
    package = home.partition(".")[0]
    if package in sys.stdlib_module_names:  # unless it is a user's own `code.py` or `trace.py`
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        if file.endswith(".py") and not file.startswith(_STANDARD_FOLDER):
            return ""
    elif package not in LIBRARIES:
        return ""
    return home.lstrip("_") + "."  # `_operator` counts as `operator`


def is_library(value: Any) -> bool:
    return bool(_library(value))


def is_pure(value: Any) -> bool:
    return _library(value).startswith(_PURE)


def library_name(value: Any) -> str:
    """The name of a function or class whose code cannot be read, or need not be."""
    in_python = isinstance(value, (FunctionType, type)) and is_library(value)
    named = in_python or type(value) in _UNBOUND or _is_native_function(value)
    return getattr(value, "__name__", "?") if named else ""


def library_names(module: ModuleType) -> list[str]:
    """The names for which a library is suspected, when code reads them from an unknown object."""
    home = module.__name__.removeprefix("minigrad.")  # our SciPy borrows all names that it lacks
    if not home.startswith("scipy") or home not in sys.modules:
        return dir(module)
    # `lib.np.exp` is no use of `scipy.stats.exp`, nor `dist.entropy` of `scipy.stats.entropy`.
    namesakes = {"entropy", "moment", "mode", home.rpartition(".")[2]}
    names = [name for name in dir(sys.modules[home]) if name not in namesakes]
    return [name for name in names if not callable(vars(np).get(name))]


def is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and not is_library(value)


def is_ours(kind: type) -> bool:
    return str(kind.__module__).startswith("minigrad.")


def is_jitted(value: Any) -> bool:
    return is_ours(type(value)) and hasattr(value, "__wrapped__")


def is_cached(value: Any) -> bool:
    """Whether this is a user's function under `functools.cache` or `lru_cache`."""
    return type(value) is _CACHED and not is_library(value)


def cache_of(function: Any) -> tuple[dict[Any, Any], list[Any]]:
    """A cached function's table, and objects among which are its results."""
    parts = [part for part in gc.get_referents(function) if part is not vars(function)]
    table = [part for part in parts if type(part) is dict][-1]
    if function.cache_parameters()["maxsize"] is None:
        return table, list(table.values())
    return table, [part for part in parts if part is not table and not isinstance(part, type)]


def prints(value: Any) -> bool:
    is_stream = value is print or value is sys.stdout or value is sys.stderr
    return is_stream or _library(value).startswith(_REPORTING)


def log_level(value: Any) -> int:
    """The lowest level that a logger, or the `logging` module, reports. 0 for anything else."""
    logging = sys.modules.get("logging")
    logger = logging.root if logging and value is logging else value
    if logging is None or type(logger) not in (logging.Logger, logging.RootLogger):
        return 0
    return 99 if logger.disabled else max(logger.getEffectiveLevel(), logger.manager.disable + 1)


def is_passive(value: Any) -> bool:
    """Whether this, though not understood, does nothing until one of its methods is named."""
    return _library(type(value)).startswith(("numpy.random.", "random.", "pathlib.", "datetime."))


def is_namespace(value: Any) -> bool:
    """Whether Python's own `==` and `str` read all of its attributes."""
    argparse = sys.modules.get("argparse", types)
    return issubclass(type(value), (types.SimpleNamespace, getattr(argparse, "Namespace", ())))


def uses_gpu(value: Any) -> bool:
    """Whether this is CuPy, something of CuPy's, or a `Value` that holds its array."""
    return value.device != "cpu" if isinstance(value, Value) else _library(value).startswith("cupy")


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_table(value) or is_sparse(value)


def is_stored(declared: Any) -> bool:
    """Whether this member of a class gives an instance's attribute as it was stored."""
    plain = (MemberDescriptorType, _FIELD, staticmethod, cached_property)
    return isinstance(declared, plain) or not hasattr(type(declared), "__get__")


def is_model(value: Any) -> bool:
    return hasattr(type(value), "named_parameters")


def may_hold_weights(value: Any, depth: int = 6) -> bool:
    """Whether `parameters()` finds something here, or might once an empty place is filled."""
    if value is None or isinstance(value, Value) or is_model(value):
        return True
    if isinstance(value, list | tuple | deque | dict):
        parts = value.values() if isinstance(value, dict) else value
        filled = (part for part in parts if part is not None and depth)
        return not value or any(may_hold_weights(part, depth - 1) for part in filled)
    kind: Any = type(value)
    is_record = kind is types.SimpleNamespace or not (is_library(value) or callable(value))
    is_record = is_record and _is_transparent(kind) and hasattr(value, "__dict__")
    return is_record and may_hold_weights(vars(value), depth)


def fixed_parts(value: Any) -> Iterable[Any] | None:
    """All that matters in an object whose parts are never replaced. None for any other object."""
    if type(value) in (list, tuple, dict) or isinstance(value, ModuleType):
        return None
    if type(value) is FunctionType and is_library(value):
        held = gc.get_referents(*value.__closure__ or ())
        return [part for part in held if not isinstance(part, weakref.WeakKeyDictionary)]  # a cache
    if type(value) is partial:  # whose `__dict__` is among its referents only once it is asked for
        return value.func, value.args, value.keywords, vars(value)
    if type(value) in _FROZEN:
        return gc.get_referents(value)
    if isinstance(value, np.ufunc):  # `np.frompyfunc` makes one around a function
        return filter(callable, gc.get_referents(value))
    if isinstance(value, np.ndarray) and is_library(value):
        return value.flat if value.dtype == object else ()
    if is_jitted(value):
        return (value.__wrapped__,)
    if inspect.isbuiltin(value):
        return (_receiver(value),)
    if (home := _library(type(value))) == "contextlib." and hasattr(
        value, "kwds"
    ):  # in use as a decorator
        return value.func, value.args, value.kwds
    plain = isinstance(value, ArrayLike | np.generic | np.dtype | Primitive) and is_library(value)
    sealed = prints(value) or is_table(value) or home.startswith(("scipy.", "typing."))
    return () if plain or sealed or library_name(value) else None


def definers(kind: type, name: str) -> list[type]:
    return [base for base in kind.__mro__ if name in base.__dict__]


def definitions(kind: type) -> dict[str, Any]:
    """What a class holds, but for the note that `copy` and `pickle` leave in it."""
    found = vars(kind).copy()
    found.pop("__slotnames__", None)
    return found


def users_members(kind: type) -> dict[str, Any]:
    """What the user put in this very class, and fields in C such as `default_factory`."""
    if not is_library(kind):
        return definitions(kind)
    pairs = vars(kind).items()
    return {name: x for name, x in pairs if type(x) is MemberDescriptorType or is_users_function(x)}


@lru_cache(maxsize=1024)
def library_reads(kind: type) -> frozenset[str]:
    """What the library's own bases define, like `step`, or use of `self`, like `forward`."""
    names: set[str] = set()
    for base in filter(is_library, kind.__mro__):
        for name, member in vars(base).items():
            names.add(name)
            method = inspect.unwrap(getattr(member, "fget", None) or member)
            for path in paths(method.__code__) if isinstance(method, FunctionType) else ():
                if path[1:3] == ("variable", "self"):
                    names.update(key for step, key in path.steps[:1] if step == "attr")
    # A training step only hands its MPI communicator to primitives, which run at every call.
    return frozenset(names - {EVERY_NAME, "comm"})
