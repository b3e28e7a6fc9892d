"""Where a user's program keeps things: attributes, containers, closures, globals and generators."""

from __future__ import annotations

import gc
import json
import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...core import Value
from ...frames import OUR_FOLDER
from ...nn import Module
from ...nn.members import cells, codes
from ...optim import Optimizer

Members = dict[Any, Any]

# Anything larger is taken for data, which would be slow to compare after each epoch.
MOST_ITEMS, MOST_NUMBERS = 1000, 2**20
STREAM = "<state of the generator>"
LIBRARIES = (OUR_FOLDER, "site-packages", "dist-packages")
CACHED = type(cache(abs))


@dataclass
class Scope:
    """The globals of a module that some function names."""

    globals: dict[str, Any]
    names: frozenset[str]


def walk(roots: Mapping[str, Any], seen: set[int]) -> Iterator[tuple[str, Any, Members]]:
    """Each holder that the roots lead to: a path that is the same in every run, it, its members."""
    seen.update(map(id, roots.values()))
    waiting = deque(roots.items())
    while waiting:
        path, holder = waiting.popleft()
        members = members_of(holder)
        yield path, holder, members
        for name, item in members.items():
            if not is_plain(item) and id(item) not in seen:
                seen.add(id(item))
                waiting.append((f"{path}/{name}", item))


def is_plain(item: Any) -> bool:
    """Whether a file can hold it: a number, text, None, a tuple or list of those, or an array."""
    if type(item) is np.ndarray:
        return item.dtype.kind in "fiub" and item.itemsize <= 8 and item.size <= MOST_NUMBERS
    if type(item) is list:
        return len(item) <= MOST_ITEMS and all(map(_is_constant, item))
    return _is_constant(item)


def is_plain_tree(item: Any, depth: int = 4) -> bool:
    """Whether it is plain, or a few levels of containers around plain things: a `state_dict()`."""
    if is_plain(item):
        return True
    if not depth or type(item) not in (dict, list, tuple):
        return False
    parts = members_of(item).values()
    return len(parts) == len(item) and all(is_plain_tree(part, depth - 1) for part in parts)


def _is_constant(item: Any) -> bool:
    if isinstance(item, tuple):
        return len(item) <= MOST_ITEMS and all(map(_is_constant, item))
    is_scalar = isinstance(item, np.bool_ | np.integer | np.float32 | np.float64)
    return is_scalar or type(item) in (bool, int, float, str, type(None))


def members_of(holder: Any) -> Members:
    """What `holder` holds, by name. The insides of other libraries' objects are left alone."""
    if isinstance(holder, Value):
        return {} if holder.op else {"requires_grad": holder.requires_grad, "data": holder.data}
    if isinstance(holder, Scope):
        return {name: holder.globals[name] for name in sorted(holder.globals.keys() & holder.names)}
    if isinstance(holder, dict | list | tuple):
        items = list(holder.items()) if isinstance(holder, dict) else enumerate(holder)
        return (
            {k: v for k, v in items if type(k) in (int, str)} if len(holder) <= MOST_ITEMS else {}
        )
    if isinstance(holder, CellType):
        return {"cell_contents": holder.cell_contents} if holder != CellType() else {}
    if (state := _state_of_generator(holder)) is not None:
        return {STREAM: state}
    if isinstance(holder, FunctionType):
        return vars(holder) | (_reached_by(holder) if is_users(holder.__module__) else {})
    if isinstance(holder, type):
        if not is_users(holder.__module__):
            return {}
        own = {k: v for k, v in vars(holder).items() if callable(v) or not k.startswith("__")}
        return own | {"__bases__": holder.__bases__}
    if _is_open(holder):
        slots = [k for cls in type(holder).__mro__ for k in vars(cls).get("__slots__", ())]
        own = {name: getattr(holder, name) for name in slots if hasattr(holder, name)}
        return own | getattr(holder, "__dict__", {}) | {"__class__": type(holder)}
    return _wrapped_by(holder)


def assign(holder: Any, name: Any, item: Any) -> None:
    """Set a member, unless the holder is one that cannot change, such as a tuple."""
    if name == STREAM:
        _set_generator(holder, item)
    elif isinstance(holder, Scope):
        holder.globals[name] = item
    elif isinstance(holder, dict | list):
        holder[name] = item
    elif isinstance(holder, type):
        setattr(holder, name, item)
    elif isinstance(name, str):
        # The program may have made a new holder, such as a frozen dataclass, in this one's place.
        with suppress(AttributeError):
            object.__setattr__(holder, name, item)


def takes(holder: Any, name: Any) -> bool:
    """Whether the program could have added a member of this name."""
    if isinstance(holder, Scope):
        return name in holder.names
    return isinstance(holder, dict) or (_is_open(holder) and isinstance(name, str))


def remove(holder: Any, name: Any) -> None:
    if isinstance(holder, Scope | dict):
        del (holder.globals if isinstance(holder, Scope) else holder)[name]
    else:
        delattr(holder, name)


def is_users(module: str | None) -> bool:
    """Whether the module of this name is neither Python's, nor ours, nor an installed one."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package not in sys.stdlib_module_names and not any(part in file for part in LIBRARIES)


def _is_open(holder: Any) -> bool:
    kind = type(holder)
    is_settings = kind is SimpleNamespace or kind.__name__ == "Namespace"  # as from argparse
    return is_settings or isinstance(holder, Module | Optimizer) or is_users(kind.__module__)


def _reached_by(function: FunctionType) -> Members:
    names = frozenset(name for code in codes(function.__code__) for name in code.co_names)
    found: Members = cells(function)
    found |= {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    # Its own globals, and those of the user's modules that it names, as in `config.beta`.
    scope = found["<globals>"] = Scope(function.__globals__, names)
    waiting = [*members_of(scope).values(), *map(sys.modules.get, sorted(names))]
    waiting += [item for cell in function.__closure__ or () for item in members_of(cell).values()]
    for module in waiting:
        if type(module) is ModuleType and is_users(module.__name__):
            scope = Scope(vars(module), names)
            if found.setdefault(f"<{module.__name__}>", scope) is scope:
                waiting += members_of(scope).values()
    return found


def _wrapped_by(holder: Any) -> Members:
    if isinstance(holder, partial):
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if isinstance(holder, property):
        return {"fget": holder.fget}
    if type(holder) is CACHED:  # what it has returned is in a dict that has no public name
        results = [r for d in gc.get_referents(holder) if type(d) is dict for r in d.values()]
        return dict(enumerate(result for result in results if not _is_constant(result)))
    names = ("__self__", "__func__", "__wrapped__") if callable(holder) else ()
    return {name: getattr(holder, name) for name in names if hasattr(holder, name)}


def _state_of_generator(holder: Any) -> str | None:
    if holder is random or type(holder) is random.Random:
        return json.dumps(holder.getstate())
    if holder is np.random or isinstance(holder, np.random.RandomState):
        return json.dumps(holder.get_state(legacy=False), default=np.ndarray.tolist)
    if isinstance(holder, np.random.Generator):
        return json.dumps(holder.bit_generator.state, default=np.ndarray.tolist)
    return None


def _set_generator(holder: Any, state: str) -> None:
    if holder is random or type(holder) is random.Random:
        version, words, spare = json.loads(state)
        holder.setstate((version, tuple(words), spare))
    elif isinstance(holder, np.random.Generator):
        holder.bit_generator.state = json.loads(state)
    else:
        holder.set_state(json.loads(state))
