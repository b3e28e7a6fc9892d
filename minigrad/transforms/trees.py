"""Nested lists, tuples and dicts. Anything else in them is a leaf, and None is an empty branch."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

Tree = Any
_BRANCHES = (list, tuple, dict, type(None))


def mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The same nesting, with `function` applied to each leaf."""
    if not isinstance(tree, _BRANCHES):
        return function(tree)
    if tree is None:
        return None
    if isinstance(tree, dict):
        twin = copy.copy(tree)
        for key, item in tree.items():
            twin[key] = mapped(function, item)
        return twin
    items = [mapped(function, item) for item in tree]
    return getattr(type(tree), "_make", type(tree))(items)  # a named tuple has `_make`


def leaves(tree: Tree) -> list[Any]:
    if not isinstance(tree, _BRANCHES):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree or ()
    return [leaf for item in items for leaf in leaves(item)]


def rebuilt(like: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The nesting of `like` around other leaves."""
    remaining = iter(new_leaves)
    if not isinstance(like, _BRANCHES):
        return next(remaining)
    return mapped(lambda _: next(remaining), like)


def aligned(tree: Tree, like: Tree, name: str) -> list[Any]:
    """The part of `tree` at each leaf of `like`. Dicts are matched by key, not by order."""
    if not isinstance(like, _BRANCHES):
        return [tree]
    if like is None:
        return []
    if isinstance(like, dict):
        if not isinstance(tree, dict) or tree.keys() != like.keys():
            raise ValueError(f"{name} must be a dict with the keys {list(like)}.")
        return [part for key in like for part in aligned(tree[key], like[key], name)]
    if not isinstance(tree, list | tuple) or len(tree) != len(like):
        raise ValueError(f"{name} must be a list or a tuple of {len(like)} item(s).")
    return [part for pair in zip(tree, like) for part in aligned(pair[0], pair[1], name)]


def paths(tree: Tree) -> list[str]:
    """How each leaf is reached, such as "['layers'][0]"."""
    if not isinstance(tree, _BRANCHES):
        return [""]
    items = tree.items() if isinstance(tree, dict) else enumerate(tree or ())
    return [f"[{key!r}]{path}" for key, item in items for path in paths(item)]
