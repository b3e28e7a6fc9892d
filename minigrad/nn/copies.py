"""Pickling and deep-copying a module. The results that it kept come along as constants."""

from collections.abc import Container
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any

from ..core import Value
from ..recording import no_grad
from .members import Member, Model, cells, closed_over, members, replace
from .results import check_none_computed_once, is_result

KEPT = "kept results"  # no attribute has this name


def get_state(module: Any) -> Any:
    """Python's own state, and a list of the results in it, which would come back as parameters."""
    state: Any = object.__getstate__(module)
    kept = [m for m in members(module) if isinstance(m.item, Value) and is_result(m)]
    check_none_computed_once(kept)
    extra: dict[str, Any] = {KEPT: [member.item for member in kept]} if kept else {}
    if module.training != vars(module).get("training", type(module).training):
        extra["training"] = module.training  # within `predict`, as for a worker process
    if not extra:
        return state
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    attributes = {**(attributes or {}), **extra}
    return (attributes, slots) if slots else attributes


def set_state(module: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(module).update(attributes or {})
    for name, item in slots.items():
        object.__setattr__(module, name, item)
    for value in vars(module).pop(KEPT, ()):
        if value.op is None:  # a shallow copy shares the original, graph and all
            value.requires_grad, value.scope = False, (module, *value.scope)


def deep_copy(module: Any, memo: dict[int, Any]) -> Any:
    """Python shares functions, so a copy's closures would go on using the original's parameters."""
    functions = [m.item for m in members(module) if type(m.item) is FunctionType]
    twins = {
        f: _blank(f) for f in functions if id(f) not in memo and _holds_weights(closed_over(f))
    }
    memo.update({id(function): twin for function, twin in twins.items()})
    memo[id(module)] = copy = object.__new__(type(module))
    with no_grad():
        if state := module.__getstate__():
            copy.__setstate__(deepcopy(state, memo))
        for function, twin in twins.items():
            parts = [
                deepcopy(part, memo) if id(part) in memo or _holds_weights(part) else part
                for part in closed_over(function).values()
            ]
            *contents, twin.__defaults__, twin.__kwdefaults__ = parts
            for cell, part in zip(cells(twin).values(), contents):
                cell.cell_contents = part
    # From Python 3.14, deepcopy passes a function on without looking for it in the memo.
    copies = set(map(id, memo.values()))
    while twins and (left := [m for m in members(copy) if _is_left_in(m, twins, copies)]):
        replace(left[0].holder, left[0].key, twins[left[0].item])
    return copy


def _is_left_in(member: Member, originals: Container[Any], copies: set[int]) -> bool:
    """Whether this is one of the original functions, in a place that belongs to the copy alone."""
    if type(member.item) is not FunctionType or member.item not in originals:
        return False
    while isinstance(member.holder.item, tuple):
        member = member.holder
    holder = member.holder.item
    is_global = type(holder) is FunctionType and member.key not in cells(holder)
    return id(holder) in copies and not is_global


def _blank(function: FunctionType) -> FunctionType:
    """The same function, with empty cells of its own."""
    closure = tuple(CellType() for _ in cells(function))
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, closure)
    vars(twin).update(vars(function))
    return twin


def _holds_weights(item: Any) -> bool:
    return any(isinstance(m.item, Model | Value) for m in members(item, enter=lambda _: False))
