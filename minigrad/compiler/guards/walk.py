"""From a function to the facts about everything that it can read.

A path such as `self.cfg.alpha` is followed link by link, and each link becomes a fact. The object
at its end *escapes*: it may be called, iterated or passed on, so its insides matter too. For a
function those are its own paths, for a container its items, and for any other object those
attributes that are *mentioned*, that is, read somewhere from an object that cannot be identified,
as `t.cfg` is in `def helper(t)`. So `self.history` costs nothing if no such code names it.
"""

from __future__ import annotations

import builtins
import inspect
import random
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib.util import resolve_name
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...devices import gpu_in_use
from ...dispatch import ArrayLike
from ...value import Value
from . import facts, kinds
from .bytecode import EVERY_NAME, Step, paths
from .facts import MISSING, Fact, Place, constant
from .kinds import INERT, is_library, is_special

# Library functions that read attributes which the code does not name.
REFLECTIVE = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "attrgetter", "methodcaller"),
    *("asdict", "astuple", "getmembers", "dumps"),
}
# Python calls special methods unnamed, so all are followed. But these run only to make an object,
CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# and these read every field of a dataclass. `__eq__` counts as mentioned by a comparison.
INCIDENTAL = {"__repr__", "__str__", "__eq__", "__hash__", "__getstate__", "__setstate__"}
INCIDENTAL |= {"__annotate__", "__annotate_func__"}  # since Python 3.14, annotations are code
# Called with no argument, these take a seed from the operating system.
SELF_SEEDING = {
    *("default_rng", "RandomState", "Random", "SeedSequence"),
    *("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"),
}
# What can be read from an array without its contents.
LAYOUT = ("shape", "ndim", "size", "dtype")
# A container of up to this many items gets a fact for each: faster to test, slower to compile.
SHORT = 16


class Walk:
    """Collects `facts`, the `sources` of fresh values that must not be used, and `refusals`."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.facts: dict[tuple[Any, ...], Fact] = {}
        self.sources: list[Fact] = []
        self.refusals: list[str] = []
        self.values: dict[Value, None] = {}  # every one that was met
        self.may_draw = False  # from a global generator
        self.uses_gpu = False
        self._done: dict[tuple[Any, ...], Any] = {}
        self._todo: deque[Callable[[], Any]] = deque()
        self._mentioned: set[str] = set()
        self._on_mention: defaultdict[str, list[Callable[[], Any]]] = defaultdict(list)
        self._opened: list[Place] = []

        self._enter(constant(function, getattr(function, "__name__", "self")), args, kwargs)
        while self._todo:  # a queue, because a chain of objects may be too long for recursion
            self._todo.popleft()()
        for place in self._opened:  # last, because reading a cached property adds an attribute
            self._note(facts.same_attribute_count(place.value, place.path), place.value)

    # Functions

    def _enter(self, callee: Place, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Follow a call whose arguments are known."""
        function = callee.value
        if kinds.is_jitted(function):
            self._enter(constant(function.__wrapped__, callee.path), args, kwargs)
        elif isinstance(function, MethodType):
            owner = constant(function.__self__, "self")
            self._enter(constant(function.__func__, callee.path), (owner, *args), kwargs)
        elif isinstance(function, partial):
            fixed = [constant(arg, f"{callee.path}.args") for arg in function.args]
            named = {key: facts.item(function.keywords, key, key) for key in function.keywords}
            self._enter(constant(function.func, callee.path), (*fixed, *args), {**named, **kwargs})
        elif kinds.is_users_function(function):
            self._follow(function, self._bind(function, args, kwargs))
        else:
            self._bind(None, args, kwargs)
            self._escape(callee)

    def _bind(
        self, function: FunctionType | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, Place]:
        """The objects that parameters receive. Those that no parameter names escape."""
        bound = {}
        given: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
        for key, arg in given:
            name = _parameter(function, key) if function else None
            if name and type(arg) is Place:
                bound[name] = arg._replace(path=name)
            elif name and not kinds.is_data(arg):
                bound[name] = constant(arg, name)
            else:
                self._argument(arg, name or f"args[{key!r}]")
        return bound

    def _argument(self, arg: Any, path: str) -> None:
        if type(arg) is Place:
            self._escape(arg)
        elif not kinds.is_data(arg):
            self._escape(constant(arg, path))
        elif isinstance(arg, list | tuple | dict):
            self._escape(constant(type(arg), path))  # a named tuple may have methods
            for key, part in arg.items() if isinstance(arg, dict) else enumerate(arg):
                self._argument(part, f"{path}[{key!r}]")

    def _follow(self, function: FunctionType, bound: dict[str, Place]) -> None:
        """Follow the paths in a user's function, given the parameters that are known."""
        if not self._first("follow", function, *bound, *(place.value for place in bound.values())):
            return
        code, title = function.__code__, function.__name__
        self._pin(facts.attribute(function, "__code__", f"{title}.__code__"))
        known = dict(bound)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            known[name] = facts.cell(cell, name)
        defaults = {}
        if function.__defaults__:
            self._pin(facts.attribute(function, "__defaults__", f"{title}.__defaults__"))
            names = reversed(code.co_varnames[: code.co_argcount])
            defaults = {n: constant(v, n) for n, v in zip(names, reversed(function.__defaults__))}
        if function.__kwdefaults__:
            self._pin(facts.attribute(function, "__kwdefaults__", f"{title}.__kwdefaults__"))
            defaults |= {
                n: facts.item(function.__kwdefaults__, n, n) for n in function.__kwdefaults__
            }

        for path in paths(code):
            if path.scope == "global":
                self._walk(self._global(function, path.name), path.steps)
            elif path.scope == "import":
                self._import(function, path.name)
            elif path.name in known:
                self._walk(known[path.name], path.steps)
            else:
                self._mention_steps(path.steps)
                if path.name in defaults:
                    self._walk(defaults[path.name], path.steps)

    def _follow_method(self, function: Any, owner: Place) -> None:
        while kinds.is_jitted(function):
            function = function.__wrapped__
        if kinds.is_users_function(function) and (parameter := _parameter(function, 0)):
            self._todo.append(partial(self._follow, function, {parameter: _held(owner)}))
        else:
            self._escape(_held(owner))
            self._escape(constant(function, owner.path))

    def _global(self, function: FunctionType, name: str) -> Place:
        if type(function.__globals__.get(name)).__name__ == "lazy_import":
            try:  # the first use replaces it, which is no change to guard
                eval(name, function.__globals__)
            except ImportError:
                return constant(None, name)
        place = facts.item(function.__globals__, name, name)
        if place.value is not MISSING:
            return place
        self._pin(place)
        return constant(getattr(builtins, name, None), name)

    def _import(self, function: FunctionType, name: str) -> None:
        if name.startswith("."):
            name = resolve_name(name, function.__globals__["__package__"])
        for module in (name, name.partition(".")[0]):
            place = facts.item(sys.modules, module, module)
            if place.value is MISSING:  # the function may load it; the next call then looks inside
                self._note(facts.unchanged(place)._replace(complaint=""), *place.operands)
            else:
                self._escape(place)

    # Paths

    def _walk(self, place: Place, steps: Sequence[Step]) -> None:
        for at, (kind, key) in enumerate(steps):
            following = self._step(place, kind, key)
            if following is None:
                return self._mention_steps(steps[at + 1 :])
            place = following
        self._escape(place, directly=True)

    def _step(self, place: Place, kind: str, key: Any) -> Place | None:
        """Where one step leads. None if that is unknown, once all that it may read is covered."""
        value = place.value
        is_array = kinds.is_array(value)
        if kind == "len" and is_array:
            kind, key = "attr", "shape"
        if kind == "len" and type(value) in (list, dict, set, deque):
            self._note(facts.about(place, "len({x}) == {a}", len(value)), *place.operands)
            return None
        if is_array and kind == "attr" and key in LAYOUT and hasattr(value, key):
            layout = facts.about(place, f"{{x}}.{key} == {{a}}", getattr(value, key))
            self._note(layout, *place.operands)
            return None

        self._pin(place)
        if kind == "attr" and not is_array:
            return self._attribute(place, key)
        if kind in ("item", "get") and (following := self._item(place, key, kind)) is not None:
            return following
        if kind == "call" and kinds.library_name(value) in SELF_SEEDING:
            self.refusals.append(facts.DRAWS.format(f"{place.path}()"))
        if kind == "get":
            self._walk(place, [("attr", "get")])
        self._escape(place, directly=True)
        return None

    def _item(self, owner: Place, key: Any, kind: str) -> Place | None:
        container, path = owner.value, f"{owner.path}[{key!r}]"
        if kind == "get":
            plain = getattr(type(container), "get", None) in (dict.get, Mapping.get)
        elif isinstance(container, Mapping):
            plain = key in container or type(container) is dict
        else:
            plain = type(container) in (list, tuple, deque) and type(key) is int
            plain = plain and -len(container) <= key < len(container)
        return _if_steady(partial(facts.item, container, key, path)) if plain else None

    def _attribute(self, owner: Place, name: str) -> Place | None:
        """Look an attribute up as Python does, but read a property's code instead of running it."""
        value, path = owner.value, f"{owner.path}.{name}"
        if name == "label" and isinstance(value, Value):
            self._mention(name)
        if type(value) in INERT or (isinstance(value, ArrayLike) and hasattr(Value, name)):
            return None
        if isinstance(value, ModuleType | type) and is_library(value):
            return constant(getattr(value, name, None), path)

        is_class = isinstance(value, type)
        kind = value if is_class else type(value)
        definer = next((base for base in kind.__mro__ if name in vars(base)), kind)
        declared = vars(definer).get(name, MISSING)
        is_own = not is_class and name in getattr(value, "__dict__", ())
        if isinstance(declared, classmethod) and not is_own:
            self._pin(_function_of(facts.attribute(value, name, path)))
            self._follow_method(declared.__func__, constant(kind, owner.path))
            return None
        hidden = is_own and not inspect.isdatadescriptor(declared)
        if is_class or hidden or kinds.is_stored(declared):
            if (place := _if_steady(partial(facts.attribute, value, name, path))) is not None:
                return place
            self._mention(name)  # computed by `__getattr__`, from who knows what
        elif kinds.is_users_function(declared):
            self._pin(_function_of(facts.attribute(value, name, path)))
        elif isinstance(declared, property) or kinds.is_jitted(declared):
            self._pin(facts.definition(definer, name))
        elif name == EVERY_NAME:
            self._mention(name)
        if is_own:  # a descriptor may keep its data under its own name
            self._escape(facts.item(vars(value), name, path))
        self._run_descriptor(declared, owner)
        return None

    def _run_descriptor(self, declared: Any, owner: Place) -> None:
        if isinstance(declared, property):
            for accessor in filter(None, (declared.fget, declared.fset, declared.fdel)):
                self._follow_method(accessor, owner)
        else:
            self._follow_method(getattr(declared, "__func__", declared), owner)

    # Objects that escape

    def _escape(self, place: Place, directly: bool = False) -> None:
        self._pin(place)
        value = place.value
        if type(value) in INERT:
            return
        if directly and kinds.hides_position(value):
            self.refusals.append(facts.CONSUMES.format(place.path))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return
        if self._first("escape", value):
            self._todo.append(partial(self._look_inside, _held(place)))

    def _look_inside(self, place: Place) -> None:
        value, path = place.value, place.path
        if kinds.library_name(value) in REFLECTIVE:
            self._mention(EVERY_NAME)
        elif kinds.library_name(value) == "next":
            self._mention("__next__")

        if (parts := kinds.fixed_parts(value)) is not None:
            for part in parts:
                self._escape(constant(part, path))
        elif isinstance(value, MethodType):
            self._follow_method(value.__func__, constant(value.__self__, path))
        elif isinstance(value, random.SystemRandom):
            self.refusals.append(facts.DRAWS.format(path))
        elif isinstance(value, np.random.BitGenerator | np.random.RandomState | random.Random):
            self.sources.append(facts.undrawn(value, path))
        elif isinstance(value, weakref.ref | ContextVar):
            read = "{0}()" if isinstance(value, weakref.ref) else "{0}.get(None)"
            target = value() if isinstance(value, weakref.ref) else value.get(None)
            self._escape(Place(target, path, read, (value,)))
        elif kinds.hides_position(value):
            refusal = facts.CONSUMES.format(path)
            self._once_mentioned("__next__", partial(self.refusals.append, refusal))
        elif kinds.is_iterator(value):
            self.sources.append(facts.unconsumed(value, path))
        elif isinstance(value, type):
            self._open_class(place)
        else:
            if isinstance(value, FunctionType):
                self._follow(value, {})
            elif kinds.is_container(value):
                self._open_container(place)
            self._open_object(place)

    def _open_container(self, place: Place) -> None:
        container, path = place.value, place.path
        pairs = list(container.items() if isinstance(container, Mapping) else enumerate(container))
        one_by_one = len(pairs) <= SHORT and type(container) in (list, dict)
        if not isinstance(container, tuple | frozenset):
            self._note(facts.same_members(container, path, in_full=not one_by_one), container)
        for key, part in pairs:
            if one_by_one:
                self._escape(facts.item(container, key, f"{path}[{key!r}]"))
            elif type(part) not in INERT or isinstance(part, Value):
                self._escape(constant(part, f"{path}[{key!r}]"))
            if type(key) not in INERT or isinstance(key, Value):
                self._escape(constant(key, f"a key of {path}"))

    def _open_object(self, place: Place) -> None:
        value = place.value
        kind: type = type(value)
        own = getattr(value, "__dict__", {})
        if kind.__dictoffset__ and not isinstance(value, FunctionType | ModuleType):
            self._opened.append(place)
        bases = [base for base in kind.__mro__ if not is_library(base)]
        members = dict(own) | {
            name: member
            for base in reversed(kind.__mro__)
            for name, member in vars(base).items()
            if base in bases or isinstance(member, MemberDescriptorType)
        }

        needed = set(kinds.library_reads(kind))
        if EVERY_NAME in needed:
            needed.update(members)
        if kinds.is_model(value):
            needed.update(name for name in own if kinds.may_hold_weights(own[name]))
            self._walk(place, [("attr", "training")])
        for name, member in members.items():
            if name not in CONSTRUCTORS:
                read = partial(self._read_member, place, name, bases)
                self._when_used(name, member, needed, read)

    def _read_member(self, owner: Place, name: str, bases: list[type]) -> None:
        if (place := self._attribute(owner, name)) is not None:
            self._escape(place)
        # `super()` and `type(self)` reach the definitions that this one hides.
        definers = [base for base in bases if name in vars(base)]
        for base in definers[name not in getattr(owner.value, "__dict__", ()) :]:
            definition = facts.definition(base, name)
            if kinds.is_stored(definition.value):
                self._escape(definition)
            else:
                self._pin(definition)
                self._run_descriptor(definition.value, owner)

    def _open_class(self, place: Place) -> None:
        """A class may be instantiated, and the instance used in any way."""
        needed = kinds.library_reads(place.value)
        for base in place.value.__mro__:
            for name, member in () if is_library(base) else vars(base).items():
                definition = facts.definition(base, name)
                self._when_used(name, member, needed, partial(self._escape, definition))

    def _when_used(
        self, name: str, member: Any, needed: Collection[str], read: Callable[[], Any]
    ) -> None:
        """Read a member now if Python or a library may use it, else once the user's code does."""
        special = is_special(name)
        if special and (isinstance(member, type) or not callable(member)):
            return
        if name not in INCIDENTAL if special else name in needed:
            self._todo.append(read)
        else:
            self._once_mentioned(name, read)

    # Bookkeeping

    def _pin(self, place: Place) -> None:
        """Note that the place keeps what it holds."""
        value = place.value
        self.may_draw = self.may_draw or kinds.may_draw(value)
        self.uses_gpu = self.uses_gpu or (gpu_in_use() and kinds.uses_gpu(value))
        if isinstance(value, Value) and value not in self.values:
            self.values[value] = None
            label = partial(facts.attribute, value, "label", f"{place.path}.label")
            self._once_mentioned("label", lambda: self._pin(label()))
        can_change = place.template != "{0}" or kinds.is_array(place.value)
        if can_change and self._first(place.template, *place.operands):
            self._note(facts.unchanged(place), *place.operands)

    def _note(self, fact: Fact, *subjects: Any) -> None:
        self.facts.setdefault((fact.template, *map(id, subjects)), fact)

    def _first(self, *subjects: Any) -> bool:
        """Whether this is the first time that we meet these objects together."""
        key = tuple(subject if type(subject) is str else id(subject) for subject in subjects)
        return self._done.setdefault(key, subjects) is subjects

    def _once_mentioned(self, name: str, action: Callable[[], Any]) -> None:
        (self._todo if self._is_mentioned(name) else self._on_mention[name]).append(action)

    def _mention(self, name: str) -> None:
        self._mentioned.add(name)
        for due in list(self._on_mention) if name == EVERY_NAME else [name]:
            if self._is_mentioned(due):
                self._todo.extend(self._on_mention.pop(due, ()))

    def _is_mentioned(self, name: str) -> bool:
        return name in self._mentioned or (EVERY_NAME in self._mentioned and not is_special(name))

    def _mention_steps(self, steps: Iterable[Step]) -> None:
        for kind, key in steps:
            if kind in ("attr", "get"):
                self._mention(key if kind == "attr" else "get")


def _parameter(function: FunctionType, key: int | str) -> str | None:
    """The parameter that takes the argument at this position or of this name."""
    code = function.__code__
    if isinstance(key, int):
        return code.co_varnames[key] if key < code.co_argcount else None
    named = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    return key if key in named else None


def _held(place: Place) -> Place:
    """The object itself, once the way to it is pinned."""
    return constant(place.value, place.path)


def _function_of(method: Place) -> Place:
    """A bound method is a new object each time, but its function is not."""
    function = getattr(method.value, "__func__", None)
    return method._replace(value=function, template=method.template + ".__func__")


def _if_steady(read: Callable[[], Place]) -> Place | None:
    """The place, unless reading it fails or gives something new each time."""
    with suppress(Exception):
        place = read()
        if facts.same(read().value, place.value):
            return place
    return None
