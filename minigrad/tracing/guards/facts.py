"""Facts about Python state: how each is tested, what to say when it breaks, how to restore it."""

from __future__ import annotations

import inspect
import operator
import struct
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from keyword import iskeyword
from types import CodeType
from typing import Any, NamedTuple, cast

import numpy as np

from ...arrays import is_sparse
from .kinds import definitions, is_model, is_table

CHANGES = (
    "The function changes `{}`, which its compiled calls would not do. Keep numbers that change "
    "from call to call in an mg.State, or return the value and store it outside the function."
)
SWITCHES_MODE = (
    "The function changes `{}`, which its compiled calls would not do. Call train() or eval() "
    "outside the function, or switch back before it returns."
)

MISSING: Any = object()
_BY_VALUE = (int, float, complex, str, bytes)


class Items(list[Any]):
    """What a container held."""


class Definitions(list[Any]):
    """What a class held."""


class Place(NamedTuple):
    """Somewhere that holds `value`, which `template.format(*names of operands)` reads again."""

    value: Any
    path: str
    template: str = "{0}"
    operands: tuple[Any, ...] = ()
    restore: Callable[[], Any] = lambda: None


class Fact(NamedTuple):
    """An expression, `template.format(*names of subjects and expected)`, that is true for now."""

    path: str
    template: str
    subjects: tuple[Any, ...]  # what it reads
    expected: tuple[Any, ...] = ()  # what it compares that with
    undo: Callable[[], Any] = lambda: None
    complaint: str = CHANGES  # if the function itself makes it false
    nbytes: int = 0
    # The path in more detail, which is known only once the fact is false.
    detail: Callable[[], str] = str


def conjunction(facts: Iterable[Fact], weak: Iterable[weakref.ref[Any]] = ()) -> Callable[[], bool]:
    """A function that tests all the facts in one expression, several times faster than a loop.

    It does not keep the objects of the `weak` references alive, and is false once one is dead.
    """
    names: dict[int, str] = {}
    operands: dict[str, Any] = {}
    terms = []
    for i, reference in enumerate(weak):
        names[id(reference())], operands[f"weak{i}"] = f"strong{i}", reference
        terms.append(f"(strong{i} := weak{i}()) is not None")

    def name(operand: Any) -> str:
        if operand is None or isinstance(operand, bool):
            return repr(operand)
        if id(operand) not in names:
            operands[names.setdefault(id(operand), f"_{len(operands)}")] = operand
        return names[id(operand)]

    terms += [fact.template.format(*map(name, fact.subjects + fact.expected)) for fact in facts]
    namespace = {**operands, "same": same, "same_array": same_array, "same_items": same_items}
    exec(_compiled(" and ".join(terms) or "True"), namespace)
    hold = namespace.pop("hold")
    hold.__code__ = hold.__code__.replace()  # its own copy, which Python specialises for it
    return hold


@lru_cache(maxsize=64)
def _compiled(expression: str) -> CodeType:
    test = f"True if {expression} else False"  # as a condition it runs faster
    source = f"def hold():\n try: return {test}\n except Exception: return False"
    return compile(source, "<guards>", "exec")


# Places


def constant(value: Any, path: str) -> Place:
    """A place that cannot change, such as an item of a tuple. What it holds still can."""
    return Place(value, path, "{0}", (value,))


def attribute(owner: Any, name: str, path: str) -> Place:
    value = getattr(owner, name, MISSING)
    own = getattr(owner, "__dict__", {})
    was_own = name in own

    def restore() -> None:
        if value is MISSING or (name in own and not was_own):
            delattr(owner, name)
        elif was_own or inspect.isdatadescriptor(getattr(type(owner), name)):
            setattr(owner, name, value)
        else:
            setattr(type(owner), name, value)

    if value is not MISSING and name.isascii() and name.isidentifier() and not iskeyword(name):
        return Place(value, path, "{0}." + name, (owner,), restore)
    return Place(value, path, "getattr({0}, {1}, {2})", (owner, name, MISSING), restore)


def definition(kind: type, name: str) -> Place:
    """A member as the class holds it, unbound."""
    member = vars(kind)[name]
    restore = partial(setattr, kind, name, member)
    return Place(member, f"{kind.__name__}.{name}", "{0}.__dict__[{1}]", (kind, name), restore)


def item(owner: Any, key: Any, path: str) -> Place:
    """`owner[key]`, of a mapping or of a sequence that is long enough."""
    if isinstance(owner, Mapping) and key not in owner:
        template = "({2} if {1} not in {0} else None)"
        remove = partial(operator.delitem, cast(Any, owner), key)
        return Place(MISSING, path, template, (owner, key, MISSING), remove)
    value = owner[key]
    restore = partial(operator.setitem, owner, key, value)
    return Place(value, path, "{0}[{1}]", (owner, key), restore)


def cell(owner: Any, path: str) -> Place:
    try:
        return attribute(owner, "cell_contents", path)
    except ValueError:  # not assigned yet
        return Place(MISSING, path, "({2} if {0} == {1} else 0)", (owner, type(owner)(), MISSING))


# Facts


def about(place: Place, test: str, *expected: Any, **fields: Any) -> Fact:
    """The fact `test`, in which `{x}` is what the place holds and `{a}`, `{b}` are `expected`."""
    first = len(place.operands)
    template = test.format(x=place.template, a=f"{{{first}}}", b=f"{{{first + 1}}}")
    fields.setdefault("undo", place.restore)
    return Fact(place.path, template, place.operands, expected, **fields)


def unchanged(place: Place) -> Fact:
    """The place holds the same: a number or text by value, an array by content, else itself."""
    value = place.value
    if issubclass(type(value), np.ndarray):  # `isinstance` asks a Value what it passes for
        return _unchanged_array(place)
    if is_table(value):
        test = "type({x}) is type({a}) and {a}.equals({x})"
        nbytes = int(np.sum(value.memory_usage()))
        return about(place, test, value.copy(deep=True), nbytes=nbytes)
    if is_sparse(value):
        test = "(type({x}), {x}.shape, {x}.dtype) == {b} and not ({x} != {a}).nnz"
        layout = type(value), value.shape, value.dtype
        return about(place, test, value.copy(), layout, nbytes=value.nnz * value.dtype.itemsize)
    if type(value) in _BY_VALUE or isinstance(value, np.generic):
        return about(place, "({x} is {a} or same({x}, {a}))", value)
    complaint = SWITCHES_MODE if place.path.endswith(".training") else CHANGES
    return about(place, "{x} is {a}", value, complaint=complaint)


def _unchanged_array(place: Place) -> Fact:
    array = place.value
    # The bytes of an object array are addresses, which a copy keeps from being used again.
    keep = array.copy() if array.dtype.hasobject else None
    snapshot = (type(array), array.shape, array.dtype, bytearray(array.tobytes()), keep)

    def undo() -> None:
        if not same_array(array, snapshot):
            if array.shape != snapshot[1]:
                array.resize(snapshot[1], refcheck=False)
            before = np.ndarray(array.shape, array.dtype, snapshot[3]) if keep is None else keep
            np.copyto(array, before)
        place.restore()

    return about(place, "same_array({x}, {a})", snapshot, undo=undo, nbytes=array.nbytes)


def same_attribute_count(owner: Any, path: str) -> Fact:
    """No attribute was added, such as one that hides a method."""
    own, names = vars(owner), set(vars(owner))
    # These may appear with no change of meaning: `train()` sets `training` to the class's default.
    free = _cached_properties(cast(Any, type(owner)))
    free = (free | {"training"} if is_model(owner) else free) - names
    appeared = "".join(f" + ({name!r} in {{0}})" for name in free)
    test = f"(len({{0}}) == {len(names)} or len({{0}}) == {len(names)}{appeared})"

    def undo() -> None:
        for name in own.keys() - names - free:
            del own[name]

    def detail() -> str:
        return "".join(f".{name}" for name in sorted((own.keys() ^ names) - free)[:1])

    return Fact(path, test, (own,), undo=undo, detail=detail)


@lru_cache(maxsize=1024)
def _cached_properties(kind: type) -> set[str]:
    members = [pair for base in kind.__mro__ for pair in vars(base).items()]
    return {name for name, member in members if isinstance(member, cached_property)}


def same_models_served(flags: Mapping[int, Any]) -> Fact:
    """Other threads evaluate the same models, if any, of those that hold these modules."""
    flag, modules = next(iter(flags.values())), list(flags)
    models = flag.served(modules)
    test = "{0}.served({2}) == {3}" if models else "not ({1} and {0}.served({2}))"
    return Fact("training", test, (flag, flag.running, modules), (models,))


def same_definitions(kind: type) -> Fact:
    """Nothing was added to a class, or replaced in it."""
    expected = Definitions(definitions(kind).values())
    return Fact(
        kind.__name__, "same_items({0}({1}).values(), {2})", (definitions, kind), (expected,)
    )


def same_members(container: Any, path: str, in_full: bool) -> Fact:
    """The container has the same keys or length and, `in_full`, the same items."""
    members = Items(container)
    pairs = dict(container) if isinstance(container, Mapping) else None

    def undo() -> None:
        while container:
            container.pop() if pairs is None else container.popitem()
        if pairs is None:
            (container.update if isinstance(container, set) else container.extend)(members)
        for key, value in (pairs or {}).items():
            container[key] = value

    values = Items(pairs.values()) if pairs and in_full else None
    if pairs is None:
        test = "same_items({x}, {a})" if in_full else f"len({{x}}) == {len(members)}"
    else:
        all_text = all(type(key) is str for key in members)
        test = "[*{x}] == {a}" if all_text else "same_items({x}, {a})"
        test += " and same_items({x}.values(), {b})" if values else ""
    return about(constant(container, path), test, members, values, undo=undo)


# Comparisons


def same(new: Any, old: Any) -> bool:
    """Numbers bit for bit, so that NaN is itself and -0.0 is not 0.0. Never `==` on a stranger."""
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if isinstance(old, np.generic):
        return new.dtype == old.dtype and new.tobytes() == old.tobytes()
    if type(old) in (float, complex):
        return struct.pack("dd", new.real, new.imag) == struct.pack("dd", old.real, old.imag)
    return type(old) in _BY_VALUE and new == old


def same_items(new: Any, old: Sequence[Any]) -> bool:
    return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))


def same_array(new: Any, snapshot: tuple[Any, ...]) -> bool:
    kind, shape, dtype, content, _ = snapshot
    if type(new) is not kind or new.shape != shape or new.dtype != dtype:
        return False
    # A bytearray compares itself with contiguous memory in place, and declines anything else.
    equal = content.__eq__(new) if kind is np.ndarray else NotImplemented
    return content == new.tobytes() if equal is NotImplemented else equal
