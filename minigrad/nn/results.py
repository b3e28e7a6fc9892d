"""Telling a module's parameters from the results that it holds.

A result that `forward` keeps is harmless. One that was computed once, to stand for a parameter, is
not: it keeps its first numbers while the parameter moves on.
"""

from collections.abc import Callable, Container, Iterable
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from ..core import State, Value, current, next_birth
from .evaluation import note_built
from .members import Member, Model, members

NEVER_TRAINS = (
    "{} was computed from a Value that the module does not hold, so it would never train. {}"
)
COMPUTED_ONCE = (
    "{} was computed once from a parameter (by {}), so it would not follow that parameter in "
    "training. Compute it anew in every forward, as in `x @ self.embed.weight.T`. For a constant, "
    "use v.detach(); for a parameter of its own, Value(v.data)."
)

CONSTRUCTORS = ("__init__", "__post_init__")

# By id, the results that a module was built with, or that took a parameter's place.
_computed_once: WeakValueDictionary[int, Value] = WeakValueDictionary()


def noting_results(constructor: Callable[..., None]) -> Callable[..., None]:
    """The constructor, made to note the results that it leaves in the module.

    They are refused only when the parameters are asked for, since a module may be built around
    results for one use, as under `mg.grad`.
    """

    @wraps(constructor)
    def construct(self: Model, /, *args: Any, **kwargs: Any) -> None:
        if current().scope:  # built within a forward, and so anew each time
            note_built(self)
            return constructor(self, *args, **kwargs)
        start = next_birth()
        constructor(self, *args, **kwargs)
        for member in members(self, enter=lambda _: True):
            value, holders = member.item, _holders(member)
            if not (isinstance(value, Value) and value.op) or _made_by(value, holders):
                continue
            if value.birth > start or len(holders) == 1:  # not what a part had before
                _computed_once[id(value)] = value

    return construct


def note_replacement(parameter: Value, result: Value) -> None:
    """Note a result that takes a parameter's place, outside any forward."""
    if not result.scope and parameter not in ancestors([result]):
        _computed_once[id(result)] = result


def is_result(member: Member) -> bool:
    """Whether this `Value` has a graph, or was made in the `forward` of a module that holds it."""
    value = member.item
    if value.op or value.requires_grad or isinstance(value, State):
        return bool(value.op)
    return _made_by(value, _holders(member))


def check_results(results: list[Member], leaves: Iterable[Value]) -> None:
    """Refuse a result that stands where a parameter was meant."""
    for member in results:
        value = member.item
        suspect = id(value) in _computed_once or (value.op and member.direct and not value.scope)
        if suspect and ancestors([value]).isdisjoint(leaves):
            raise ValueError(NEVER_TRAINS.format(member.path, how_to_make_a_leaf(value)))
    check_none_computed_once(results)


def check_none_computed_once(results: list[Member]) -> None:
    for member in results:
        if id(member.item) in _computed_once:
            raise ValueError(COMPUTED_ONCE.format(member.path, member.item.op))


def check_recomputed(first: list[Value], second: list[Value], trained: Iterable[Value]) -> None:
    """Given the losses of two steps, refuse a result of a trained parameter that both of them use.

    This finds what no look at the model can: a global, or a cache that `forward` fills once.
    """
    shared = [value for value in ancestors(first) & ancestors(second) if value.op]
    moving = {parameter for parameter in trained if parameter.requires_grad}
    for value in sorted(shared, key=lambda value: value.birth):
        if not moving.isdisjoint(value.parents):
            raise ValueError(COMPUTED_ONCE.format("A Value that several steps use", value.op))


def how_to_make_a_leaf(value: Value) -> str:
    if value.op == "to":
        return 'Move the array first, as in Value(cupy.asarray(array)), or call model.to("cuda").'
    return (
        "Do the arithmetic first: Value(0.1 * array), not 0.1 * Value(array). "
        "Or hold that Value, and compute from it in forward."
    )


def ancestors(values: Iterable[Value], through: Container[Any] | None = None) -> set[Value]:
    """What these were computed from. With `through`, the search passes only those operations."""
    found: set[Value] = set()
    waiting = list(values)
    while waiting:
        parents = set(waiting.pop().parents) - found
        found |= parents
        waiting += [parent for parent in parents if through is None or parent.op in through]
    return found


def _holders(member: Member) -> set[int]:
    """The ids of the modules on the way to this member."""
    found = set()
    while member := member.holder:
        if isinstance(member.item, Model):
            found.add(id(member.item))
    return found


def _made_by(value: Value, modules: set[int]) -> bool:
    return any(id(module) in modules for module in value.scope)
