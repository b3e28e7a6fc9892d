"""Trees: nested lists, tuples, named tuples, dicts and dataclasses.

None is an empty branch. Anything else is a leaf, and so is a dataclass that can be called, such as
a module or a schedule.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core import Value

Tree = Any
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
    if (kind := type(branch)) is dict:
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


def leaves(tree: Tree, on_branch: Callable[[Tree], Any] | None = None) -> list[Any]:
    if not is_branch(tree):
        return [tree]
    if on_branch:
        on_branch(tree)
    found = []
    for part in parts(tree):
        found += leaves(part, on_branch)
    return found


def rebuilt(like: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The nesting of `like` around other leaves."""
    remaining = iter(new_leaves)
    if not is_branch(like):
        return next(remaining)
    return with_children(like, [rebuilt(part, remaining) for part in parts(like)])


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
