"""What keeps a trace from going stale: checks on the Python state that the function reads.

`bytecode` lists the paths that a function's code reads, such as `cfg.alpha`. `walk` follows them
through live objects and notes `facts` about what it finds. A trace is good while those hold. Every
object on the way must be of one of the `kinds` that are understood, or the function is refused.

Reading the code cannot always tell what runs: a branch may never be taken, and a method may be
called by a library. Then the function runs under a `watch`, and only the lines that run count.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...arrays import devices_in_use
from ...core import Primitive, Value
from .. import arguments
from ..errors import TraceError
from . import kinds
from .facts import Fact, Place, conjunction, constant
from .walk import Walk
from .watch import Watcher


class Guards:
    """The state that `function(*args, **kwargs)` reads. `strict` refuses printing too.

    After `run`, `hold()` says whether all of it is still the same. `snapshots` lists the arrays
    that this compares in full, each as its path and its size in bytes, and `values` are the
    `Value`s that were met.
    """

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool = False
    ) -> None:
        call = function, [*map(_places, args)], {key: _places(kwargs[key]) for key in kwargs}
        walk = Walk(call, strict)
        met = walk.met.values()
        self.uses_gpu = devices_in_use() and any(map(kinds.uses_gpu, met))
        # A primitive runs at every call, so it may use anything. It must change nothing.
        forwards = [op.forward for op in met if isinstance(op, Primitive) and op.foreign]
        inner = [Walk((forward, (), {}), strict=True) for forward in forwards]
        self._inner = [fact for each in inner for fact in each.facts.values()]
        self._assumed = walk
        self._walk = Walk(call, strict, watched=True) if walk.unsure and not self.uses_gpu else walk
        self._watcher = Watcher(self._walk)

    def run(self, call: Callable[[], Any]) -> Any:
        """Make the call. If it changes any state, change that back and raise `TraceError`."""
        walk, assumed, watcher = self._walk, self._assumed, self._watcher
        del self._walk, self._assumed, self._watcher  # with their copies of arrays
        try:
            result = watcher.run(call) if walk.watched else call()
        except BaseException:
            # A `finally` block runs unwatched, so put back what any line could have changed.
            _undo([*assumed.facts.values(), *self._conclude(walk)])
            raise
        facts = self._conclude(walk)
        if not self.hold() and (complaints := _undo(facts)):
            raise TraceError(complaints[0])
        return result

    def _conclude(self, walk: Walk) -> list[Fact]:
        facts = [*walk.facts.values(), *self._inner]
        self.hold = conjunction(sorted(facts, key=lambda fact: fact.nbytes))  # cheap ones first
        self.snapshots = [(fact.path, fact.nbytes) for fact in facts if fact.nbytes]
        self.values = [value for value in walk.met.values() if isinstance(value, Value)]
        self.prints = any(kinds.prints(x) for x in walk.met.values() if type(x) not in kinds.INERT)
        return facts


def _undo(facts: list[Fact]) -> list[str]:
    """Make the facts true again, and say what was wrong."""
    broken = [fact for fact in facts if not fact.holds()]
    complaints = [fact.complain() for fact in broken]
    for fact in reversed(broken):  # the oldest knows best how things were
        with suppress(Exception):
            fact.undo()
    return complaints


def _places(argument: Any) -> Place | list[Place]:
    """An argument that `jit` knows by its identity alone, or a list of those within it."""
    if arguments.is_container(argument):
        parts = [*argument, *argument.values()] if isinstance(argument, dict) else argument
        found = [constant(type(argument), "an argument")]  # a named tuple may have methods
        for part in map(_places, parts):
            found += [part] if isinstance(part, Place) else part
        return found
    is_data = type(argument) in kinds.INERT or arguments.is_array_like(argument)
    return [] if is_data else constant(argument, "an argument")
