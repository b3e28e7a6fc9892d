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

from ..value import Value
from .fingerprints import fingerprint
from .holders import STREAM, Members, assign, codes, is_plain, is_users, remove, takes, walk
from .saving import OPTIMIZER
from .step import Step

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
    def is_a_callbacks(self) -> bool:
        """Whether only a callback can reach it."""
        return self.path.startswith(CALLBACK)


class Variables:
    """The plain variables that the model, loss, penalty, optimizer and callbacks can reach."""

    def __init__(self, step: Step, callbacks: Iterable[Any] = ()) -> None:
        self.step, self.callbacks = step, {}
        counts: Counter[str] = Counter()
        for callback in callbacks:  # by name, since a resumed run may have others too
            name = getattr(callback, "__qualname__", type(callback).__qualname__)
            counts[name] += 1
            self.callbacks[f"{CALLBACK} {name} {counts[name]}"] = callback
        plain = self._plain(self.callbacks)
        self._first = {key: (item, fingerprint(item)) for key, item in plain.items()}
        self._changed: dict[Key, str | None] = {}  # each with its `Change.at_start`

    def changes(self) -> list[Change]:
        """Every variable that has differed from what it was at the start of the run."""
        found = []
        for key, item in self._plain(self.callbacks).items():
            first, at_start = self._first.get(key, (None, fingerprint(None)))
            if key in self._changed or key not in self._first or fingerprint(item) != at_start:
                self._changed.setdefault(key, at_start)
                found.append(Change(*key, item, item is first, self._changed[key]))
        return found

    def restore(self, changes: Iterable[Change], undo: ExitStack, *, leader: bool = True) -> None:
        """Make these changes, and tell `undo` how to take them back.

        A callback's own variable may have been set anew, and under MPI each rank has its own. Those
        change only if they are as the saved run found them. A callback's log is not refilled.
        """
        holders = self._holders(self.callbacks)
        for change in changes:
            path, name, contents, in_place, at_start = change
            holder, members = holders.get(path, (None, {}))
            if name not in members and not takes(holder, name):
                continue
            item: Any = members.get(name)
            self._changed[path, name] = at_start
            of_callback = change.is_a_callbacks
            if (of_callback or not leader) and at_start not in (None, fingerprint(item)):
                continue
            if of_callback and type(item) is type(contents) is list and len(item) < len(contents):
                continue
            if isinstance(holder, Value) and np.shape(item) != np.shape(contents):
                continue  # not the same Value, but a result that `forward` keeps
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

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """For a trial of the step that an uninterrupted run, or one with no checkpoint, lacks."""
        before = {key: (item, copy(item)) for key, item in self._plain().items()}
        try:
            yield
        finally:
            for path, (holder, members) in self._holders().items():
                for name in [name for name in members if (path, name) in before]:
                    item, contents = before[path, name]
                    if not is_plain(now := members[name]) or fingerprint(now) != fingerprint(
                        contents
                    ):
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
        saved = {*step.parameters, *model._leaves().values(), *step.optimizer._states().values()}
        found = {}
        seen: set[int] = set()
        for group in (roots, *others):
            for path, holder, members in walk(group, seen):
                if isinstance(holder, Value) and holder in saved:
                    members.pop("data", None)
                found[path] = holder, members
        return found

    def _plain(self, *others: dict[str, Any]) -> dict[Key, Any]:
        return {
            (path, name): item
            for path, (_, members) in self._holders(*others).items()
            for name, item in members.items()
            if is_plain(item)
        }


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
