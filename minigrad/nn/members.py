"""Finding all that a module holds, however Python lets it be held."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Callable, Iterable, Iterator, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ..core import Value

UNORDERED = "{} is a set, whose order changes from run to run. Keep its members in a list or dict."

# The objects and functions of these packages are no parts of a model, and some lead very far.
CLOSED = {"minigrad", "numpy", "scipy", "pandas", "matplotlib", "torch", "jax", "cupy", "mpi4py"}
CLOSED |= {"logging", "threading", "asyncio", "multiprocessing", "IPython", "ipykernel", "tqdm"}
_ATOMS = {type(None), bool, int, float, str, bytes}

Parts = Iterable[tuple[Any, Any]]


class Model:
    """The base of `Module`, by which the files below it recognize one."""


_CONTAINERS = (Model, list, tuple, dict)


@dataclass(slots=True)
class Member:
    """`item`, found under `key` in its `holder`."""

    path: str
    item: Any
    holder: Any  # a Member, or None for the root
    key: Any
    direct: bool  # reached through modules' attributes, lists, tuples and dicts alone


def members(root: Any, enter: Callable[[Any], bool] | None = None) -> list[Member]:
    """`root` and what it holds, but for text and Python's numbers, in the order they were set.

    Direct members come first, so a parameter is named for its attribute, and not for a closure that
    also has it. `enter` says whether to look inside a module; by default, in all but those above
    `root`.
    """
    found, seen = [], set()
    waiting = [Member("", root, None, None, True)]
    indirect: deque[Member] = deque()
    while waiting or indirect:
        member = waiting.pop() if waiting else indirect.popleft()
        item = member.item
        if id(item) in seen:
            continue
        if isinstance(item, Value):
            seen.add(id(item))
            found.append(member)
            continue
        if is_numbers(item):  # each of its places counts
            found.append(member)
            continue
        seen.add(id(item))
        is_below = item is root or (member.direct and isinstance(item, _CONTAINERS))
        if not (enter or is_below) and _is_above(item, root):
            continue
        found.append(member)
        if enter and isinstance(item, Model) and item is not root and not enter(item):
            continue
        if isinstance(item, (set, frozenset)) and any(isinstance(v, Model | Value) for v in item):
            raise TypeError(UNORDERED.format(member.path))
        waiting += reversed(_within(member, _items(item), member.direct))
        if others := _other_parts(item):
            indirect += _within(member, others, False)
    return found


def is_numbers(item: Any) -> bool:
    """Whether this is a plain NumPy array or scalar, of numbers."""
    return (type(item) is np.ndarray or isinstance(item, np.generic)) and item.dtype.kind in "fiubc"


def replace(holder: Member, key: Any, new: Any) -> None:
    """Put `new` under `key`. A holder that cannot change is itself replaced."""
    item = holder.item
    if isinstance(item, tuple):
        parts = [*item[:key], new, *item[key + 1 :]]
        holder.item = tuple.__new__(type(item), parts)
    elif isinstance(item, MappingProxyType):
        holder.item = MappingProxyType({**item, key: new})
    elif isinstance(item, partial) and key == "args":
        holder.item = partial(item.func, *new, **item.keywords)
    elif isinstance(item, partial) and key == "func":
        holder.item = partial(new, *item.args, **item.keywords)
    elif isinstance(item, dict | list | deque):
        item[key] = new
    elif isinstance(item, np.ndarray):
        item.flat[key] = new
    elif isinstance(item, FunctionType) and key in item.__code__.co_freevars:
        cells(item)[key].cell_contents = new
    else:
        object.__setattr__(item, key, new)  # also for a frozen dataclass
    if holder.item is not item:
        replace(holder.holder, holder.key, holder.item)


def cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def closed_over(function: FunctionType) -> dict[str, Any]:
    """What its cells hold, with None for one that is not assigned yet, and then its defaults."""
    contents = dict.fromkeys(cells(function))
    for name, cell in cells(function).items():
        with suppress(ValueError):
            contents[name] = cell.cell_contents
    return contents | {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}


def codes(code: CodeType) -> list[CodeType]:
    """`code`, and that of the functions and comprehensions within it."""
    return [code, *(c for k in code.co_consts if isinstance(k, CodeType) for c in codes(k))]


def is_ours(definition: type | FunctionType) -> bool:
    return str(definition.__module__).startswith("minigrad.")


def _within(holder: Member, parts: Parts, direct: bool) -> list[Member]:
    prefix = f"{holder.path}." if holder.path else ""
    return [
        Member(f"{prefix}{key}", part, holder, key, direct)
        for key, part in list(parts)  # at one stroke, since another thread may be adding to them
        if type(part) not in _ATOMS
    ]


def _items(item: Any) -> Parts:
    if isinstance(item, Model):
        return vars(item).items()
    if isinstance(item, dict):
        return item.items()
    return enumerate(item) if isinstance(item, (list, tuple)) else ()


def _other_parts(item: Any) -> Parts:
    kind = type(item)
    if isinstance(item, Model):
        return () if is_ours(kind) else _declared(item)
    if kind in (list, tuple, dict, np.ufunc) or isinstance(item, type | ModuleType):
        return ()
    if isinstance(item, deque | ValuesView):
        return enumerate(item)
    if isinstance(item, MappingProxyType):
        return item.items()
    if isinstance(item, np.ndarray):
        return enumerate(item.flat) if item.dtype == object else ()
    if isinstance(item, FunctionType):
        return _captured(item)
    if isinstance(item, MethodType):
        return [("__self__", item.__self__)]
    if isinstance(item, partial):
        return [("func", item.func), ("args", item.args), ("keywords", item.keywords)]
    attributes = getattr(item, "__dict__", {})
    if any(_package(base.__module__) in CLOSED for base in kind.__mro__):
        return [(name, attributes[name]) for name in ("__wrapped__",) if name in attributes]
    return [*attributes.items(), *_declared(item)]


def _declared(item: Any) -> Iterator[tuple[str, Any]]:
    """What slots and class attributes hold."""
    hidden = set(getattr(item, "__dict__", ()))
    for base in type(item).__mro__[:-1]:
        if is_ours(base):
            continue
        for name, part in vars(base).items():
            if name in hidden or name.startswith("__"):
                continue
            if type(part) is MemberDescriptorType:
                yield name, getattr(item, name, None)
            elif not hasattr(type(part), "__get__"):
                yield name, part
        hidden.update(vars(base))


def _captured(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """A function's closure and defaults, and the globals that it would close over if nested."""
    if _package(function.__globals__.get("__name__")) in CLOSED:
        yield "__wrapped__", getattr(function, "__wrapped__", None)
        return
    yield from closed_over(function).items()
    for name in _global_names(function.__code__):
        part = function.__globals__.get(name)
        if any(isinstance(p, Model | Value) for _, p in [(name, part), *_items(part)]):
            yield name, part


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> list[str]:
    steps = [step for part in codes(code) for step in dis.get_instructions(part)]
    return [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]


def _is_above(item: Any, root: Any) -> bool:
    """Whether this leads away from `root`: to a model that it is part of, or to its trainer."""
    if isinstance(item, Model):
        return _holds(item, root)
    if isinstance(item, list | tuple | dict):
        return any(part is root for _, part in _items(item))
    if isinstance(item, (type, ModuleType, np.ufunc)):
        return False
    kinds = map(type, getattr(item, "__dict__", {}).values())
    has_optimizer = any(hasattr(kind, "slots") and hasattr(kind, "step") for kind in kinds)
    return has_optimizer and _holds(item, root)


def _holds(holder: Any, item: Any) -> bool:
    return any(member.item is item for member in members(holder, enter=lambda _: True))


def _package(module: Any) -> str:
    return str(module).partition(".")[0]
