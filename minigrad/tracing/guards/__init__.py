"""What keeps a trace from going stale: checks on the Python state that the function reads.

`bytecode` lists the paths that a function's code reads, such as `cfg.alpha`. `walk` follows them
through live objects and notes `facts` about what it finds. A trace is good while those hold. Every
object on the way must be of one of the `kinds` that are understood, or the function is refused.

Reading the code cannot always tell what runs: a branch may never be taken, and a method may be
called by a library. Then the function runs under a `watch`, and only the lines that run count.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import MethodType
from typing import Any

from ...arrays import devices_in_use
from ...core import DATA, Primitive, Value, held, switched
from .. import trees
from ..arguments import NO_PINS, Pins, is_array_like
from ..tracer import TraceError, Tracer, refusal
from . import kinds
from .facts import Fact, Place, conjunction, constant, same_models_served
from .fingerprint import Fingerprint
from .walk import Walk
from .watch import Watcher

CACHES_DATA = "`{}` caches what it computes from a Value or from data. Take its cache off."
BODY_CHANGES = (
    "The body of a compiled loop changes `{}`, which would happen while it is traced and not at "
    "each step. Put what changes in the carry, or return it as the step's y."
)
BODY_TAKES = (
    "The body of a compiled loop takes from `{}`, so every step would get the same. Pass the "
    "items as xs, or draw from mg.random."
)

_outer: ContextVar[Mapping[int, Any]] = ContextVar("met by the running guards", default={})  # noqa: B039


class Guards:
    """The state that `function(*args, **kwargs)` reads. `strict` refuses printing too.

    After `run` or `replay`, `hold()` says whether all of it is still the same, and `fingerprint`
    what it is. `snapshots` lists the arrays that `hold` compares in full, each as its path and its
    size in bytes, and `values` are the `Value`s that were met. `weak` refers to the arguments that
    are known by their identity, which the guards do not keep alive.
    """

    def __init__(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        strict: bool = False,
        pins: Pins = NO_PINS,
    ) -> None:
        places = {key: _places(kwargs[key], pins) for key in kwargs}
        self._call = function, [_places(arg, pins) for arg in args], places
        self._strict, self._dataclasses = strict, pins.dataclasses_in((args, kwargs))
        methods = [function, *function.args] if isinstance(function, partial) else [function]
        owner = [method.__self__ for method in methods if isinstance(method, MethodType)]
        leaves = [x for x in pins.nodes((args, kwargs)) if not pins.is_branch(x)]
        self._objects = [*owner, *filter(pins.is_object, leaves)]

    def run(self, call: Callable[[], Any]) -> Any:
        """Make the call. If it changes any state, change that back and raise `TraceError`."""
        walk = assumed = Walk(self._call, self._strict)
        met = assumed.met.values()
        self.uses_gpu = devices_in_use() and any(map(kinds.uses_gpu, met))
        inner = _facts_of_primitives(assumed)
        misses = {cached: cached.cache_info().misses for cached in filter(kinds.is_cached, met)}
        if assumed.needs_watching and not self.uses_gpu:
            walk = Walk(self._call, self._strict, watched=True)
        token = _outer.set(assumed.met)
        try:
            result = Watcher(walk).run(call) if walk.watched else call()
        except BaseException:
            # A `finally` block runs unwatched, so put back what any line could have changed.
            _undo([*assumed.facts.values(), *self._conclude(walk, inner)])
            raise
        finally:
            _outer.reset(token)
            filled = [cached for cached in misses if cached.cache_info().misses != misses[cached]]
            for cached in (spoiled := list(filter(_holds_tracers, filled))):
                cached.cache_clear()
        if spoiled:
            raise TraceError(CACHES_DATA.format(spoiled[0].__name__))
        self.filled_a_cache = bool(filled)
        facts = self._conclude(walk, inner)
        if not self.hold() and (broken := _undo(facts)):
            raise TraceError(broken[0][0].format(broken[0][1]))
        return result

    def replay(self, events: Any) -> bool:
        """In place of `run`: suppose that the call does what one with these `events` did."""
        walk = Walk(self._call, self._strict, watched=events is not None)
        walk.replay(events or ())
        self._conclude(walk, _facts_of_primitives(walk))
        return not (
            walk.refusals or self.reaches_a_dataclass or (events is None and walk.needs_watching)
        )

    def _conclude(self, walk: Walk, inner: list[Fact]) -> list[Fact]:
        facts, met = [*walk.facts.values(), *inner], walk.met.values()
        self.weak = [weakref.ref(x) for x in self._objects if type(x).__weakrefoffset__]
        self._strong = [x for x in self._objects if not type(x).__weakrefoffset__]  # for their ids
        cheapest_first = sorted(facts, key=lambda fact: fact.nbytes)
        # Another thread decides this one, so the function is not blamed if it breaks.
        served = [same_models_served(walk.modes)] if walk.modes else []
        self.hold = conjunction(served + cheapest_first, self.weak)
        self.snapshots = [(fact.path, fact.nbytes) for fact in facts if fact.nbytes]
        self.prints = any(kinds.prints(x) for x in met if type(x) not in kinds.INERT)
        self.primitives = {x for x in met if isinstance(x, Primitive)}
        self.reaches_a_dataclass = any(id(x) in walk.met for x in self._dataclasses)
        self.events = tuple(walk.events) if walk.watched else None
        stated = [x for f in walk.facts.values() for x in (f.template, *f.subjects, *f.expected)]
        stated += [tuple(fact.expected[0]) for fact in served]
        self.fingerprint = Fingerprint([self._call[0], *self._objects, *walk.visits, *stated])
        self.values = self.fingerprint.values
        walk.waiting.clear()  # it refers back to the walk, which would keep the model alive
        del self._call, self._objects, self._dataclasses
        return facts


@contextmanager
def changing_nothing(*functions: Callable[..., Any]) -> Iterator[None]:
    """For the body of a loop, which is traced a few times however many steps there are."""
    with switched(interpreter=None):
        walk = Walk((functions, (), {}), strict=False)
    for key, (objection, path) in walk.refused.items():
        # The guards of the whole function see to what is older than its call, line by line.
        is_local = key not in _outer.get() and not callable(walk.met[key])
        if is_local and objection in (kinds.CONSUMES, kinds.DRAWS):
            raise refusal(BODY_TAKES.format(path))
    yield
    if not conjunction(walk.facts.values())() and (broken := _undo(list(walk.facts.values()))):
        raise refusal(BODY_CHANGES.format(broken[0][1]))


def _facts_of_primitives(walk: Walk) -> list[Fact]:
    """A user's primitive runs at every call, so it may use anything. It must change nothing."""
    forwards = [op.forward for op in walk.met.values() if isinstance(op, Primitive) and op.foreign]
    return [fact for f in forwards for fact in Walk((f, (), {}), strict=True).facts.values()]


def _holds_tracers(cached: Any) -> bool:
    results = trees.leaves(kinds.cache_of(cached)[1])
    return any(isinstance(held(x, DATA) if isinstance(x, Value) else x, Tracer) for x in results)


def _undo(facts: list[Fact]) -> list[tuple[str, str]]:
    """Make the facts true again. Gives the complaint and the path of each that was not."""
    broken = [fact for fact in facts if not conjunction([fact])()]
    complaints = [(fact.complaint, fact.path + fact.detail()) for fact in broken]
    for fact in reversed(broken):  # the oldest knows best how things were
        with suppress(Exception):
            fact.undo()
    return complaints


def _places(argument: Any, pins: Pins) -> Place | list[Place]:
    """An argument that `jit` knows by its identity alone, or a list of those within it."""
    if pins.is_branch(argument):
        found = [constant(type(argument), "an argument")]  # a named tuple may have methods
        keys = argument if isinstance(argument, dict) else ()
        for part in [*keys, *trees.children(argument).values()]:
            place = _places(part, pins)
            found += [place] if isinstance(place, Place) else place
        return found
    is_data = type(argument) in kinds.INERT or is_array_like(argument)
    return [] if is_data else constant(argument, "an argument")
