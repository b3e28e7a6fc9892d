"""What a user's own code changes as a run goes on: an annealed global, a counter, a generator."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...core import Value
from ...nn.members import codes
from ...nn.module import named_leaves
from ...saving.archive import OPTIMIZER
from ..step import Step
from .fingerprints import fingerprint
from .references import (
    STREAM,
    Members,
    assign,
    is_plain,
    is_plain_tree,
    is_users,
    members_of,
    remove,
    takes,
    walk,
)

Key = tuple[str, Any]  # the path of a holder, and the name of a member

CALLBACK = "<callback>"


class Change(NamedTuple):
    """A variable's latest contents. A checkpoint of format 1 has the first three fields."""

    path: str
    name: Any
    contents: Any
    in_place: bool = False  # whether it is the same list or array, which other names may share
    at_start: str | None = None  # the fingerprint of its first contents

    @property
    def callback(self) -> str | None:
        """The callback that it belongs to, if the step cannot reach it."""
        return self.path.partition("/")[0] if self.path.startswith(CALLBACK) else None


class Variables:
    """The plain variables that the model, loss, penalty, optimizer and callbacks can reach."""

    def __init__(self, step: Step, callbacks: Iterable[Any] = ()) -> None:
        self.step, self.callbacks = step, {}
        counts: Counter[str] = Counter()
        for callback in callbacks:  # by name, since a resumed run may have others too
            name = getattr(callback, "__qualname__", type(callback).__qualname__)
            counts[name] += 1
            self.callbacks[f"{CALLBACK} {name} {counts[name]}"] = callback
        self._first = {  # with no fingerprint for a holder, whose members have their own
            key: (item, fingerprint(item) if is_plain(item) else None)
            for key, item in self._members(self.callbacks).items()
        }
        self._changed: dict[Key, str | None] = {}  # each with its `Change.at_start`

    def changes(self) -> list[Change]:
        """Every variable that has differed from what it was at the start of the run."""
        found = []
        whole: tuple[str, ...] = ()  # containers that the run made, which cover their members
        for key, item in self._members(self.callbacks).items():
            first, at_start = self._first.get(key, (None, fingerprint(None)))
            if f"{key[0]}/".startswith(whole):
                continue
            if is_plain(item):
                if (
                    key in self._first
                    and key not in self._changed
                    and fingerprint(item) == at_start
                ):
                    continue
            elif (at_start or key in self._changed) and is_plain_tree(item):
                whole += ("{}/{}/".format(*key),)
            else:
                continue
            found.append(Change(*key, item, item is first, self._changed.setdefault(key, at_start)))
        return found

    def restore(self, changes: list[Change], undo: ExitStack, *, leader: bool = True) -> None:
        """Make these changes, and tell `undo` how to take them back.

        A callback's own variable may have been set anew, and under MPI each rank has its own. Those
        change only if they are as the saved run found them.
        """
        holders = self._holders(self.callbacks)
        # A callback starts afresh if it only keeps a log, or if we could restore only a part of it.
        resumed = {c.callback for c in changes if not _has_grown(c, holders)}
        resumed -= {c.callback for c in changes if c.path not in holders}
        for change in changes:
            path, name, contents, in_place, at_start = change
            if path not in holders or (change.callback and change.callback not in resumed):
                continue
            holder, members = holders[path]
            if name in members or takes(holder, name):
                self._changed[path, name] = at_start
                is_own = change.callback or not leader
                if not is_own or at_start in (None, fingerprint(members.get(name))):
                    _set(holder, members, name, contents, in_place, undo)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """For a trial of the step that an uninterrupted run, or one with no checkpoint, lacks."""
        before = [
            (holder, {name: (item, copy(item)) for name, item in members.items() if is_plain(item)})
            for holder, members in self._holders().values()
        ]
        try:
            yield
        finally:
            for holder, plain in before:
                members = members_of(holder) if plain else {}
                for name in plain.keys() & members.keys():
                    (item, contents), now = plain[name], members[name]
                    if not is_plain(now) or fingerprint(now) != fingerprint(contents):
                        if _can_fill(holder, item, contents):
                            _fill(item, contents)
                        assign(holder, name, item)

    def program(self) -> dict[str, str]:
        """Fingerprints of the step's code, and of the variables that it can read."""
        code, numbers = set(), set()
        for path, (holder, members) in self._holders().items():
            if STREAM not in members:
                code.add(_code_of(holder))
                plain = [(name, item) for name, item in members.items() if is_plain(item)]
                numbers |= {(path, repr(name), fingerprint(item)) for name, item in plain}
        return {"code": fingerprint(sorted(code)), "variables": fingerprint(sorted(numbers))}

    def _holders(self, *others: dict[str, Any]) -> dict[str, tuple[Any, Members]]:
        """What the step leads to, and then what only the `others` do."""
        step, model = self.step, self.step.model
        roots = dict([*model.named_modules(), *model.named_parameters()])
        roots |= {OPTIMIZER: step.optimizer, "<loss>": step.loss, "<penalty>": step.penalty}
        roots |= {"<np.random>": np.random, "<random>": random}
        saved = {*step.parameters, *named_leaves(model).values()}
        saved.update(step.optimizer._states().values())
        found = {}
        seen: set[int] = set()
        for group in (roots, *others):
            for path, holder, members in walk(group, seen):
                if isinstance(holder, Value) and holder in saved:
                    members.pop("data", None)
                found[path] = holder, members
        return found

    def _members(self, *others: dict[str, Any]) -> dict[Key, Any]:
        holders = self._holders(*others).items()
        return {(path, name): item for path, (_, held) in holders for name, item in held.items()}


def _has_grown(change: Change, holders: dict[str, tuple[Any, Members]]) -> bool:
    item = holders[change.path][1].get(change.name) if change.path in holders else None
    return type(item) is list and type(change.contents) is list and len(item) < len(change.contents)


def _set(
    holder: Any, members: Members, name: Any, contents: Any, in_place: bool, undo: ExitStack
) -> None:
    item: Any = members.get(name)
    if isinstance(holder, Value) and np.shape(item) != np.shape(contents):
        return  # not the same Value, but a result that `forward` keeps
    if isinstance(contents, tuple) and hasattr(item, "_make"):  # a named tuple
        contents = item._make(contents)
    if name not in members:
        assign(holder, name, contents)
        undo.callback(remove, holder, name)
    elif in_place and _can_fill(holder, item, contents):
        undo.callback(_fill, item, copy(item))
        _fill(item, contents)
    else:
        undo.callback(assign, holder, name, item)
        assign(holder, name, contents)


def _can_fill(holder: Any, item: Any, contents: Any) -> bool:
    if type(item) is type(contents) is np.ndarray and not isinstance(holder, Value):
        return item.flags.writeable and (item.shape, item.dtype) == (contents.shape, contents.dtype)
    return type(item) is type(contents) is list


def _fill(item: Any, contents: Any) -> None:
    item[slice(None) if type(item) is list else ...] = contents


def _code_of(holder: Any) -> str:
    if not isinstance(holder, FunctionType | np.ufunc):
        return ""
    if isinstance(holder, np.ufunc) or not is_users(holder.__module__):
        return holder.__name__
    parts = codes(holder.__code__)
    return repr([(c.co_code, c.co_names, [*filter(is_plain, c.co_consts)]) for c in parts])
