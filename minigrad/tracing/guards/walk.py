"""From a function to the facts about everything that it can read.

A path such as `self.cfg.alpha` is followed link by link, and each link becomes a fact. The object
at its end *escapes*: it may be called, iterated or passed on, so its insides matter too. For a
function those are its own paths, for a container its items, and for any other object those
attributes that are *mentioned*, that is, read somewhere from an object that cannot be identified,
as `t.cfg` is in `def helper(t)`. So `self.history` costs nothing if no such code names it.

A walk either assumes that every line runs, or is `watched`: told of each line just before it does.
Work that may prove needless waits for an *event*: that a name is mentioned, or that a line runs.
"""

from __future__ import annotations

import builtins
import inspect
import re
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from importlib.util import resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...arrays import ArrayLike
from ...core import Primitive, Value
from . import facts, kinds
from .bytecode import CONTENTS, EVERY_NAME, FORMATS, LAYOUT, Line, Path, Step, paths
from .facts import MISSING, Fact, Place, constant
from .kinds import INERT, is_library

# Library functions that read attributes which the code does not name.
REFLECTIVE = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "attrgetter", "methodcaller"),
    *("asdict", "astuple", "__getattribute__", "__setattr__"),
}
# Library functions and methods that may compare their arguments, or make text of them.
READ_CONTENTS = {
    *("str", "repr", "ascii", "format", "substitute", "safe_substitute", "__str__", "__repr__"),
    *("eq", "ne", "contains", "countOf", "indexOf", "mod", "groupby", "__eq__", "__ne__"),
    *("index", "count", "remove", "equal", "not_equal", "array_equal", "isin", "array2string"),
    *("array_equiv", "array_str", "array_repr", "str_", "UserString"),
}
# Python calls special methods unnamed, so they are followed. These only if they are seen to run.
SELDOM = {"__new__", "__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__"}
SELDOM |= {"__getstate__", "__setstate__", "__replace__", "__annotate__", "__annotate_func__"}
SHORT = 16  # a container of up to this many items gets a fact for each, which is faster to test


class Walk:
    """Collects `facts`, and `refusals` for what is not understood."""

    def __init__(self, call: tuple[Any, Any, Any], strict: bool, watched: bool = False) -> None:
        self.strict, self.watched = strict, watched
        self.facts: dict[tuple[Any, ...], Fact] = {}
        self.refusals: list[str] = []
        self.refused: dict[int, tuple[str, str]] = {}  # by id: the objection, and the path
        self.met: dict[int, Any] = {}  # every object, by its id
        self.modes: dict[int, Any] = {}  # the flag of each module whose own mode counts, by its id
        self.visits: list[Any] = []  # those again, each time that they were met
        self.events: list[tuple[Any, ...]] = []  # what a watcher said, for `replay`
        self.statements: defaultdict[Line, set[Path]] = defaultdict(set)  # for a watcher to check
        self.code_names: set[str] = set()  # of the code that a watcher must report
        self.needs_watching = False  # whether reading its code leaves open what the function does
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._todo: deque[Callable[[], Any]] = deque()
        self._fired: set[Hashable] = set()
        self.waiting: defaultdict[Hashable, list[Callable[[], Any]]] = defaultdict(list)
        self._uncalled: set[tuple[int, str]] = set()  # methods that no code is known to call
        self._searched: set[int] = set()  # by `parameters()`
        self._members: dict[type, dict[str, Any]] = {}

        function, args, kwargs = call
        self._enter(constant(function, getattr(function, "__name__", "self")), args, kwargs)
        self._drain()
        self.needs_watching |= bool(self.refusals or self.statements or self._uncalled)
        self.needs_watching |= not self._fired.isdisjoint({"__class__", *FORMATS})

    def look_up(self, owner: Any, name: str) -> None:
        """Go on, now that `getattr(owner, name)` is about to run."""
        if id(owner) in self.met and self._is_new(("look up", name), owner):
            self.events.append((name, list(self.met).index(id(owner))))
            self._walk(constant(owner, type(owner).__name__), [("attr", name)])
        self.tell(name)

    def tell(self, event: Hashable) -> None:
        """Go on, now that this line is about to run or this attribute name is mentioned."""
        if event not in self._fired:
            self.events.append((event,))
        self._fire(event)
        self._drain()

    def replay(self, events: Sequence[tuple[Any, ...]]) -> None:
        """Go on as if the function ran, and did what it did when another walk was watched."""
        for event, *owner in events:
            if not owner:
                self.tell(event)
            elif owner[0] < len(self.met):
                self.look_up(list(self.met.values())[owner[0]], event)

    def _drain(self) -> None:
        while self._todo:  # a queue, because a chain of objects may be too long for recursion
            self._todo.popleft()()

    # Functions

    def _enter(self, callee: Place, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Follow a call of which some arguments are known: those that are `Place`s."""
        function = callee.value
        if kinds.is_jitted(function):
            return self._enter(constant(function.__wrapped__, callee.path), args, kwargs)
        if isinstance(function, MethodType):
            owner = constant(function.__self__, "self")
            return self._enter(constant(function.__func__, callee.path), (owner, *args), kwargs)
        code = function.__code__ if kinds.is_users_function(function) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        bound = dict(zip(names, args)) | {key: kwargs[key] for key in kwargs if key in names}
        for place in [*args[len(names) :], *(kwargs[key] for key in kwargs if key not in names)]:
            for part in [place] if type(place) is Place else place:
                self._escape(part)
        if code is None:
            return self._escape(callee)
        known = {name: at._replace(path=name) for name, at in bound.items() if type(at) is Place}
        for name in bound.keys() - known:
            for part in bound[name]:
                self._escape(part._replace(path=name))
        self._follow(function, known)

    def _follow(self, function: FunctionType, bound: dict[str, Place]) -> None:
        """Follow the paths in a user's function, given the parameters that are known."""
        if not self._is_new(("follow", *bound), function, *[at.value for at in bound.values()]):
            return
        code, title = function.__code__, function.__name__
        self._guard(facts.attribute(function, "__code__", f"{title}.__code__"))
        cells = zip(code.co_freevars, function.__closure__ or ())
        known = bound | {name: facts.cell(cell, name) for name, cell in cells}
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = {n: constant(v, n) for n, v in zip(names, reversed(function.__defaults__ or ()))}
        for name in function.__kwdefaults__ or ():
            defaults[name] = facts.item(function.__kwdefaults__, name, name)
        for name in filter(partial(getattr, function), ("__defaults__", "__kwdefaults__")):
            self._guard(facts.attribute(function, name, f"{title}.{name}"))

        def follow(path: Path) -> None:
            if path.scope == "global":
                self._walk(self._global(function, path.name), path.steps)
            elif path.scope == "constant":
                self._walk(constant(path.name, "a template"), path.steps)
            elif path.scope == "import":
                self._import(function, path.name)
            elif path.scope == "variable" and path.name in known:
                self._walk(known[path.name], path.steps)
            else:
                self._mention(path.steps)
                if path.scope == "variable" and path.name in defaults:
                    self._walk(defaults[path.name], path.steps)

        for path in paths(code):
            self.code_names.add(path.line[0].co_qualname)
            if path.scope == "probe" and path.name in function.__globals__:  # not the built-in
                path = path._replace(scope="global", steps=())
            if path.scope in ("probe", "except"):
                self.statements[path.line].add(path)
            elif self.watched:
                self._when(path.line, partial(follow, path))
            else:
                follow(path)

    def _global(self, function: FunctionType, name: str) -> Place:
        if type(function.__globals__.get(name)).__name__ == "lazy_import":
            try:  # the first use replaces it, which is no change to guard
                eval(name, function.__globals__)
            except ImportError:
                return constant(None, name)
        place = facts.item(function.__globals__, name, name)
        if place.value is not MISSING:
            return place
        self._guard(place)
        place = facts.item(vars(builtins), name, name)
        return _itself(place) if kinds.library_name(place.value) else place

    def _import(self, function: FunctionType, name: str) -> None:
        name = resolve_name(name, function.__globals__.get("__package__"))
        self.needs_watching = True  # loading a module runs its code, so wait for the line
        if self.watched:
            with suppress(ImportError):
                import_module(name)
        for module in {name, name.partition(".")[0]} & sys.modules.keys():
            self._escape(facts.item(sys.modules, module, module))

    # Paths

    def _walk(self, place: Place, steps: Sequence[Step]) -> None:
        for at, (kind, key) in enumerate(steps):
            following = self._step(place, kind, key)
            if following is None:
                return self._mention(steps[at + 1 :])
            place = following
        self._escape(place)

    def _step(self, place: Place, kind: str, key: Any) -> Place | None:
        """Where one step leads. None if that is unknown, once all that it may read is covered."""
        value = place.value
        if kinds.is_array(value) and (kind == "len" or (key in LAYOUT and hasattr(value, key))):
            key = key or "shape"
            layout = facts.about(place, f"{{x}}.{key} == {{a}}", getattr(value, key))
            self._note(layout)
            return None
        if kind == "len" and type(value) in (list, dict, set, deque):
            self._note(facts.about(place, "len({x}) == {a}", len(value)))
            return None
        logs = self.strict and kind == "attr" and key in kinds.LOG_LEVELS
        if logs and kinds.LOG_LEVELS[key] < (level := kinds.log_level(value)):  # it says nothing
            muted = facts.about(place, "{a}({x}) == {b}", kinds.log_level, level)
            self._note(muted)
            return None
        if not self._guard(place):
            return None
        if kind == "attr" and (isinstance(value, type) or kinds.fixed_parts(value) is None):
            return self._attribute(place, key)
        if kind in ("item", "get") and _is_plain_item(value, key, kind):
            return facts.item(value, key, f"{place.path}[{key!r}]")
        self._escape(place)
        self._mention([(kind, key)])
        return None

    def _attribute(self, owner: Place, name: str) -> Place | None:
        """Look an attribute up as Python does, but read a user's code instead of running it."""
        value, path = owner.value, f"{owner.path}.{name}"
        if name in FORMATS and isinstance(value, str):
            self._mention([("attr", field) for field in [CONTENTS, *re.findall(r"\.(\w+)", value)]])
        if type(value) in INERT or (isinstance(value, ArrayLike) and hasattr(Value, name)):
            if name == "label":
                self._fire(name)
            return None
        if isinstance(value, ModuleType | type) and is_library(value):
            place = facts.attribute(value, name, path)
            steady = isinstance(value, type) or (kinds.is_pure(value) and not self.strict)
            return constant(place.value, path) if steady else place

        is_class = isinstance(value, type)
        kind = value if is_class else type(value)
        definer = (kinds.definers(kind, name) or [kind])[0]
        declared = vars(definer).get(name, MISSING)
        is_own = not is_class and name in getattr(value, "__dict__", ())
        hook = "__getattribute__" if is_own or declared is not MISSING else "__getattr__"
        computed = getattr(type(value), hook, None)
        if isinstance(value, ModuleType):
            computed = vars(value).get(hook, computed)
        if name == EVERY_NAME or kinds.is_users_function(computed):
            self._fire(name)
            self._escape(constant(computed if name != EVERY_NAME else None, path))
            self._escape(_itself(owner))
            return None
        if name == "__class__":
            return constant(type(value), path)
        if isinstance(declared, cached_property) and not (is_own or self.watched):
            self.needs_watching = True  # reading it runs it
            return None
        if isinstance(declared, classmethod) and not is_own:
            self._guard(_function_of(facts.attribute(value, name, path)))
            self._run_descriptor(declared, constant(kind, owner.path))
            return None
        is_hidden = is_own and not inspect.isdatadescriptor(declared)
        if name == "training" and hasattr(declared, "evaluation") and not is_class:
            place = facts.attribute(value, name, path)
            if declared.evaluation() is not None:
                return place
            # The same, and quicker to test: no evaluation is running, and the module's own mode.
            self._guard(Place(None, path, "{0}()", (declared.evaluation,)))
            self.modes[id(value)] = declared
            own, template = vars(value), '{0}.get("training", {1})'
            mode = own.get("training", declared.default)
            return Place(mode, path, template, (own, declared.default), place.restore)
        if is_class or is_hidden or kinds.is_stored(declared):
            with suppress(Exception):
                return facts.attribute(value, name, path)
            self._escape(_itself(owner))
            return None
        if kinds.is_users_function(declared):
            self._guard(_function_of(facts.attribute(value, name, path)))
        elif not is_library(definer) or isinstance(declared, property):
            self._guard(facts.definition(definer, name))
        if is_own:  # a descriptor may keep its data under its own name
            self._escape(facts.item(vars(value), name, path))
        self._run_descriptor(declared, owner)
        return None

    def _run_descriptor(self, declared: Any, owner: Place) -> None:
        if is_library(declared) and hasattr(declared, "__objclass__"):
            return self._escape(_itself(owner))  # a method or a field in C, of a type that passed
        functions = [getattr(declared, "__func__", declared)]
        if isinstance(declared, property):
            functions = [declared.fget, declared.fset, declared.fdel]
        for function in filter(None, functions):
            callee = constant(function, owner.path)
            self._todo.append(partial(self._enter, callee, [_itself(owner)], {}))

    # Objects that escape

    def _escape(self, place: Place) -> None:
        if (
            self._guard(place)
            and type(place.value) not in INERT
            and self._is_new("in", place.value)
        ):
            self._todo.append(partial(self._look_inside, _itself(place)))

    def _look_inside(self, place: Place) -> None:
        value, path = place.value, place.path
        name = kinds.library_name(value) or (is_library(value) and type(value).__name__)
        called = getattr(value, "__name__", "") if name and callable(value) else ""
        if name in REFLECTIVE or (called in FORMATS and value is not format):
            self._fire(EVERY_NAME)
        if called in READ_CONTENTS:
            self._fire(CONTENTS)
        self.needs_watching |= name in kinds.SEEDED
        if kinds.is_array(value):
            self._when("base", lambda: self._escape(constant(getattr(value, "base", 0), path)))
        if kinds.is_table(value):
            self._when("sample", partial(self.refusals.append, kinds.DRAWS.format(path)))
        if isinstance(value, Primitive):  # a user's `forward` runs at every call: see `Guards`
            rules = (*value.rules, value.joint_rule, value.foreign and value.batching_rule)
            for part in (*rules, self.strict and value.forward):
                self._escape(constant(part, path))
        if kinds.is_cached(value):
            table, results = kinds.cache_of(value)
            for key in table:
                self._note(facts.unchanged(facts.item(table, key, path)))
            for part in (value.__wrapped__, *results):
                self._escape(constant(part, f"{path}(...)"))
        elif (parts := kinds.fixed_parts(value)) is not None:
            for part in parts:
                self._escape(constant(part, path))
        elif isinstance(value, MethodType):
            if self._guard(owner := constant(value.__self__, path)):
                self._enter(constant(value.__func__, path), [owner], {})
        elif isinstance(value, weakref.ref):
            self._escape(Place(value(), path, "{0}()", (value,)))
        elif isinstance(value, ModuleType) and is_library(value):
            for name in kinds.library_names(value):
                self._when(name, partial(self._read_library, place, name))
        else:
            if isinstance(value, FunctionType):
                self._follow(value, {})
            elif isinstance(value, kinds.CONTAINERS):
                self._open_container(place)
            self._open_object(place)

    def _read_library(self, module: Place, name: str) -> None:
        if EVERY_NAME in self._fired:  # reading all of a library would load all of it
            self.refusals.append(kinds.UNKNOWN.format(module.path))
        else:
            self._walk(module, [("attr", name)])

    def _open_container(self, place: Place) -> None:
        container, path = place.value, place.path
        pairs = list(container.items() if isinstance(container, Mapping) else enumerate(container))
        one_by_one = len(pairs) <= SHORT and type(container) in (list, dict)
        if not isinstance(container, tuple | frozenset):
            self._note(facts.same_members(container, path, in_full=not one_by_one))
        for key, part in pairs:
            if one_by_one or type(part) not in INERT or isinstance(part, Value):
                where = f"{path}[{key!r}]"
                item = facts.item(container, key, where) if one_by_one else constant(part, where)
                if kinds.is_passive(part):  # a dict of settings may hold a path or a generator
                    self._note(facts.unchanged(item))
                    for name in dir(part):
                        self._when(name, partial(self._guard, item))
                else:
                    self._escape(item)
            if type(key) not in INERT or isinstance(key, Value):
                self._escape(constant(key, f"a key of {path}"))

    def _open_object(self, place: Place) -> None:
        """Read each member of an object or a class, now or once something may use it."""
        value, is_class = place.value, isinstance(place.value, type)
        kind: type = value if is_class else type(value)
        own = {} if is_class else getattr(value, "__dict__", {})
        if kind.__dictoffset__ and not isinstance(value, type | FunctionType | ModuleType):
            self._note(facts.same_attribute_count(value, place.path))
        members: dict[str, Any] = {}
        for base in kind.__mro__[-2::-1]:
            if base not in self._members:
                self._members[base] = kinds.users_members(base)
                if self.strict and not kinds.is_native(base):
                    self._note(facts.same_definitions(base))
            members |= self._members[base]
        members |= own
        needed = kinds.library_reads(kind)
        if is_class and not is_library(type(value)):  # a metaclass decides what calling it gives
            self._escape(constant(type(value), place.path))
        if kinds.is_namespace(value):
            self._when(CONTENTS, partial(self._read_contents, place))
        if kinds.is_model(value):
            self._walk(place, [("attr", "training")])
        for name, member in members.items():
            read = partial(self._read_member, place, name, kind)
            if name.startswith("__") and name.endswith("__"):
                is_code = isinstance(member, property | classmethod) or callable(member)
                if not is_code or isinstance(member, type):
                    continue
                now = name not in SELDOM
            else:
                now = name in needed or (name in own and self._holds_weights(value, member))
            if now:
                self._todo.append(read)
                continue
            self._when(name, read)
            if name not in own and (method := _users_code(member)):  # a library may call it
                self.code_names.add(method.co_qualname)
                self._when((method, 0), read)
                if is_class or name not in ("__init__", "__post_init__"):
                    self._uncalled.add((id(value), name))

    def _read_contents(self, place: Place) -> None:
        """Guard what `==` or `str` reads. They call nothing in it, so nothing is refused."""
        value = vars(place.value) if kinds.is_namespace(place.value) else place.value
        self.needs_watching = True  # they may be on a line that does not run, such as a `raise`
        if not isinstance(value, kinds.CONTAINERS):
            if not (kinds.objection(value, self.strict) or inspect.isroutine(value)):
                self._escape(place)
        elif self._is_new("contents", value):
            if not isinstance(value, tuple | frozenset):
                self._note(facts.same_members(value, place.path, in_full=True))
            for part in value.values() if isinstance(value, Mapping) else value:
                self._todo.append(partial(self._read_contents, constant(part, place.path)))

    def _holds_weights(self, owner: Any, member: Any) -> bool:
        """Whether `parameters()` may look at this member, which it does without naming it."""
        is_searched = kinds.is_model(owner) or id(owner) in self._searched
        if found := is_searched and kinds.may_hold_weights(member):
            self._searched.add(id(member))
        return found

    def _read_member(self, owner: Place, name: str, kind: type) -> None:
        self._uncalled.discard((id(owner.value), name))
        is_class = owner.value is kind
        if not is_class and (place := self._attribute(owner, name)) is not None:
            self._escape(place)
        # `super()` and `type(self)` reach the definitions that this one hides.
        definers = [base for base in kinds.definers(kind, name) if not is_library(base)]
        for base in definers[not is_class and name not in getattr(owner.value, "__dict__", ()) :]:
            definition = facts.definition(base, name)
            if is_class or kinds.is_stored(definition.value):
                self._escape(definition)
            elif self._guard(definition):
                self._run_descriptor(definition.value, owner)

    # Bookkeeping

    def _guard(self, place: Place) -> bool:
        """Note that the place keeps what it holds, and say whether that is understood."""
        value = place.value
        can_change = place.template != "{0}" or (type(value) not in INERT and kinds.is_array(value))
        if can_change and self._is_new(place.template, *place.operands):
            self._note(facts.unchanged(place))
        if isinstance(value, Value) and id(value) not in self.met:
            self._when("label", lambda: self._guard(facts.attribute(value, "label", place.path)))
        is_known = type(value) in INERT or (id(value) in self.met and id(value) not in self.refused)
        self.met[id(value)] = value
        self.visits.append(value)
        if is_known:
            return True
        if objection := kinds.objection(value, self.strict):
            self.refusals.append(objection.format(place.path))
            self.refused[id(value)] = objection, place.path
        return not objection

    def _note(self, fact: Fact) -> None:
        self.facts.setdefault((fact.template, *map(id, fact.subjects)), fact)

    def _is_new(self, task: Hashable, *subjects: Any) -> bool:
        """Whether this is the first time that this task comes up for these very objects."""
        if (key := (task, *map(id, subjects))) in self._seen:
            return False
        self._seen[key] = subjects  # so that their ids are not used again
        return True

    def _when(self, event: Hashable, action: Callable[[], Any]) -> None:
        (self._todo if self._has_fired(event) else self.waiting[event]).append(action)

    def _fire(self, event: Hashable) -> None:
        self._fired.add(event)
        if event in kinds.IMPURE_METHODS:
            self.refusals.append(kinds.UNKNOWN.format(event))
        if event in FORMATS:  # of a template that is not known
            self._fire(EVERY_NAME)
        if event in READ_CONTENTS:
            self._fire(CONTENTS)
        for due in list(self.waiting) if event == EVERY_NAME else [event]:
            if self._has_fired(due):
                self._todo.extend(self.waiting.pop(due, ()))

    def _has_fired(self, event: Hashable) -> bool:
        plain_name = type(event) is str and not event.startswith("__")
        return event in self._fired or (plain_name and EVERY_NAME in self._fired)

    def _mention(self, steps: Sequence[Step]) -> None:
        for kind, key in steps:
            if kind in ("attr", "get"):
                self._fire(key if kind == "attr" else "get")


def _is_plain_item(container: Any, key: Any, kind: str) -> bool:
    """Whether looking this up runs nothing of the user's, and adds nothing."""
    if type(container) in (list, tuple, deque):
        return kind == "item" and type(key) is int and -len(container) <= key < len(container)
    plain = isinstance(container, Mapping) and isinstance(container, kinds.CONTAINERS)
    plain = plain and is_library(container)
    return plain and (kind == "get" or type(container) is dict or key in container)


def _users_code(member: Any) -> Any:
    """The code that starts when a method or property is used, if it is the user's."""
    function: Any = member.fget if isinstance(member, property) else member
    if inspect.isroutine(function):
        function = inspect.unwrap(function, stop=kinds.is_users_function)
    return function.__code__ if kinds.is_users_function(function) else None


def _itself(place: Place) -> Place:
    """The object itself, once the way to it is guarded."""
    return constant(place.value, place.path)


def _function_of(method: Place) -> Place:
    """A bound method is a new object each time, but its function is not."""
    function = getattr(method.value, "__func__", None)
    return method._replace(value=function, template=method.template + ".__func__")
