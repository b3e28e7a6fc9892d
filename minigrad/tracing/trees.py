"""Trees: nested lists, tuples, named tuples, dicts and dataclasses.

None is an empty branch. Anything else is a leaf, and so is a dataclass that can be called, such as
a module or a schedule.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ..core import Value

Tree = Any
Unflatten = Callable[[list[Any]], Tree]
_ONLY_LEAF = itemgetter(0)
_BRANCHES = (list, tuple, dict, type(None))
_USUAL_LEAVES = {np.ndarray, Value, float, int, np.float64}


def is_branch(item: Any) -> bool:
    if (kind := type(item)) in _USUAL_LEAVES:
        return False
    return issubclass(kind, _BRANCHES) or (
        hasattr(kind, "__dataclass_fields__") and not callable(item)
    )


def children(branch: Tree) -> dict[Any, Tree]:
    """Its parts, by key, position or field name."""
    if isinstance(branch, dict):
        return branch
    if isinstance(branch, _BRANCHES):
        return dict(enumerate(branch or ()))
    return {field.name: getattr(branch, field.name) for field in dataclasses.fields(branch)}


def parts(branch: Tree) -> Iterable[Tree]:
    return branch if type(branch) in (list, tuple) else children(branch).values()


def with_children(branch: Tree, new_parts: Iterable[Tree]) -> Tree:
    """A copy of `branch` that holds these parts instead."""
    kind: Any = type(branch)
    if kind is dict:
        return dict(zip(branch, new_parts))
    if issubclass(kind, (list, tuple)):
        return (kind._make if hasattr(branch, "_make") else kind)(new_parts)  # a named tuple
    if branch is None:
        return None
    twin = copy.copy(branch)
    # A dataclass may be frozen, and its `__init__` may check or convert what it is given.
    assign = type(twin).__setitem__ if isinstance(twin, dict) else object.__setattr__
    for key, part in zip(children(branch), new_parts):
        assign(twin, key, part)
    return twin


def mapped(
    function: Callable[[Any], Any], tree: Tree, is_branch: Callable[[Any], bool] = is_branch
) -> Tree:
    """The same nesting, with `function` applied to each leaf."""
    if not is_branch(tree):
        return function(tree)
    return with_children(tree, [mapped(function, part, is_branch) for part in parts(tree)])


def leaves(tree: Tree) -> list[Any]:
    if not is_branch(tree):
        return [tree]
    found = []
    for part in parts(tree):
        found += leaves(part)
    return found


def flatten(tree: Tree, check: Callable[[Any], Any] = id) -> tuple[list[Any], Unflatten]:
    """The leaves, and a function that puts others in their places. `check` sees each dataclass."""
    if not is_branch(tree):
        return [tree], _ONLY_LEAF
    found: list[Any] = []
    build = _builder(tree, found, check)
    return found, lambda new_leaves: build(iter(new_leaves))


def _builder(branch: Tree, found: list[Any], check: Any) -> Callable[[Iterator[Any]], Tree]:
    builders: list[Any] = []
    for part in parts(branch):
        if is_branch(part):
            builders.append(_builder(part, found, check))
        else:
            builders.append(next)
            found.append(part)
    make: Any = type(branch)
    if make not in (list, tuple):
        if not isinstance(branch, _BRANCHES):
            check(branch)
        make = partial(with_children, dict(branch) if make is dict else copy.copy(branch))
    return lambda remaining: make([build(remaining) for build in builders])


def rebuilt(like: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The nesting of `like` around other leaves."""
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), like)


def aligned(tree: Tree, like: Tree, name: str, spread: bool = False) -> list[Any]:
    """The part of `tree` at each leaf of `like`. Dicts are matched by key, not by order.

    With `spread`, a leaf or None in `tree` stands for the whole branch at that place.
    """
    if not is_branch(like) or (spread and (tree is None or not is_branch(tree))):
        return [tree] * len(leaves(like))
    if like is None:
        return []
    wanted = children(like)
    if not is_branch(tree) or (found := children(tree)).keys() != wanted.keys():
        if isinstance(like, list | tuple):
            raise ValueError(f"{name} must be a list or a tuple of {len(like)} item(s).")
        kind = "a dict with the keys" if isinstance(like, dict) else "a dataclass with the fields"
        raise ValueError(f"{name} must be {kind} {list(wanted)}.")
    return [part for key in wanted for part in aligned(found[key], wanted[key], name, spread)]


def paths(tree: Tree) -> list[str]:
    """How each leaf is reached, such as "['layers'][0]"."""
    if not is_branch(tree):
        return [""]
    step = "[{!r}]" if isinstance(tree, _BRANCHES) else ".{}"
    return [step.format(key) + path for key, part in children(tree).items() for path in paths(part)]
