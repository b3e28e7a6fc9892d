"""The Python numbers that a constructor draws at random, which a module's state holds.

A Python number is usually a setting, which a loaded state must leave alone. A drawn one is part of
the model, and only the code that made it tells the two apart.
"""

import dis
import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from inspect import isfunction, unwrap
from types import CodeType
from typing import Any

import numpy as np

from ..tracing import trees
from .members import Member, Model, codes, is_ours
from .results import CONSTRUCTORS

DRAWS = {"random", "rand", "randn", "randint", "randrange", "integers", "uniform", "normal"}
DRAWS |= {"gauss", "standard_normal", "choice", "choices", "permutation", "shuffle", "rvs"}
DRAWS |= {"default_rng", "RandomState", "Random"}
IN_PLACE = {"append", "extend", "insert", "shuffle"}
_PYTHONS = (bool, int, float)


def drawn_numbers(held: list[Member]) -> dict[str, np.ndarray]:
    """Those of the modules among these members, by the path of their attribute."""
    return {path: _encoded(vars(m.item)[key]) for path, (m, key) in _drawn(held).items()}


def redrawn(held: list[Member], arrays: Mapping[str, np.ndarray]) -> list[tuple[Member, str, Any]]:
    """The drawn attributes with the numbers in `arrays`, as arguments for `replace`."""
    found = []
    for path, (module, key) in _drawn(held).items():
        if (array := arrays.get(path)) is None:
            continue
        old, numbers = vars(module.item)[key], _decoded(array)
        if type(old) in (list, tuple) and all(type(x) in _PYTHONS for x in old):
            if len(old) != len(numbers):  # its length was drawn too
                old = type(old)(numbers)
        elif (n := len(_python_numbers(old))) != len(numbers):
            raise ValueError(f"{path} holds {n} drawn numbers, but the state has {len(numbers)}.")
        rest = iter(numbers)
        new = [type(x)(next(rest)) if type(x) in _PYTHONS else x for x in trees.leaves(old)]
        found.append((module, key, trees.rebuilt(old, new)))
    return found


def _drawn(held: list[Member]) -> dict[str, tuple[Member, str]]:
    """The places of drawn Python numbers, or of containers of them, by path."""
    places = {}
    for member in held:
        kind: type = type(member.item)
        if isinstance(member.item, Model):
            for key in sorted(_drawn_attributes(kind) & vars(member.item).keys()):
                if _python_numbers(vars(member.item)[key]):
                    places[f"{member.path}.{key}".lstrip(".")] = member, key
    return places


def _encoded(tree: Any) -> np.ndarray:
    """Its numbers, as the bytes of their text if one is a seed, say, that a float would round."""
    numbers = _python_numbers(tree)
    if any(type(x) is int and abs(x) > 2**53 for x in numbers):
        return np.frombuffer(json.dumps(numbers).encode(), np.uint8)
    return np.array(numbers)


def _decoded(array: np.ndarray) -> list[Any]:
    return json.loads(array.tobytes()) if array.dtype == np.uint8 else array.ravel().tolist()


def _python_numbers(tree: Any) -> list[Any]:
    return [x for x in trees.leaves(tree) if type(x) in _PYTHONS]


@lru_cache(maxsize=256)
def _drawn_attributes(kind: type) -> set[str]:
    """Those that a statement assigns from a draw, or from a variable that holds one."""
    drawn: set[str] = set()
    for base in kind.__mro__:
        for name in () if is_ours(base) else CONSTRUCTORS:
            if isfunction(constructor := vars(base).get(name)):
                drawn |= _drawn_by(unwrap(constructor), kind, (constructor,))
    return drawn


def _drawn_by(function: Any, kind: type, callers: tuple[Any, ...]) -> set[str]:
    """The variables and attributes that it draws, with "return" for its result."""
    code, drawn = function.__code__, set[str]()
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for loaded, stored in _statements(code):
        draws = not loaded.isdisjoint((DRAWS - arguments) | drawn | {"rng"})
        for name in loaded:
            helper = getattr(kind, name, None) or function.__globals__.get(name)
            if isfunction(helper) and not is_ours(helper) and helper not in callers:
                inner = _drawn_by(unwrap(helper), kind, (*callers, helper))
                draws |= "return" in inner
                drawn |= inner - {"return", *unwrap(helper).__code__.co_varnames}
        if draws and loaded.isdisjoint(("Value", "State")):
            drawn |= stored - arguments if len(stored) > 1 else stored
            drawn |= loaded - arguments if loaded & IN_PLACE else set()
    return drawn


def _statements(code: CodeType) -> Iterator[tuple[set[str], set[str]]]:
    """For each statement, the names that it reads and those that it assigns to."""
    loaded: set[str] = set()
    stored: set[str] = set()
    ended, line = False, 0
    for step in dis.get_instructions(code):
        now = (step.positions and step.positions.lineno) or line
        if ended and now > line:
            yield loaded, stored
            loaded, stored = set(), set()
        # Since Python 3.13, one instruction may name two variables.
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        if isinstance(step.argval, CodeType):  # a comprehension
            loaded.update(*[inner.co_names + inner.co_freevars for inner in codes(step.argval)])
        elif step.opname == "STORE_SUBSCR":
            loaded.add("insert")
        elif step.opname == "RETURN_VALUE":
            stored.add("return")
        elif step.opname.startswith(("LOAD", "STORE")) and "CONST" not in step.opname:
            named = [name for name in names if type(name) is str]  # and not a small integer
            (loaded if step.opname.startswith("LOAD") else stored).update(named)
        ended, line = step.opname.startswith(("STORE", "POP", "RETURN")), now
    yield loaded, stored
