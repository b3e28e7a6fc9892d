"""Give every array an address, and list the steps to run.

Inputs, results and the fields of `Value`s each have a slot, which holds their address for one call.
Everything else lives in one arena, slot 0, and takes over the place of what is no longer needed.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..lowering.memory import ALIGNMENT, Memory, View, fresh
from ..lowering.statements import Call, Kernel, Map, Statement
from .fuse import Group, fuse, kernel_of, reads


class Step(NamedTuple):
    action: Kernel | Call
    views: list[View]
    statements: list[Statement]


class Plan(NamedTuple):
    steps: list[Step]
    arena_bytes: int
    constants: list[Memory]


def plan(statements: list[Statement], outputs: list[tuple[Memory, View]]) -> Plan:
    """Steps that leave each output's view in its memory, which, like an input's, has a slot."""
    overwritten = {destination for destination, _ in outputs}
    statements, outputs = statements.copy(), outputs.copy()
    for i, (destination, source) in enumerate(outputs):
        if source.memory in overwritten:  # save it first, as in `a.data, b.data = b.data, a.data`
            statements.append(saved := _copy(fresh(source.shape, source.dtype), source))
            outputs[i] = destination, saved.target

    groups, exported = fuse(statements, [source.memory for _, source in outputs])
    left = _write_in_place(groups, outputs)
    steps = [_step(group.members, exported) for group in groups]
    for destination, source in left:
        whole = fresh(source.shape, source.dtype)._replace(memory=destination)
        steps.append(_step([_copy(whole, source)], exported))
    return _allocate(steps)


def _copy(target: View, source: View) -> Map:
    return Map("copy", target, (source,), (target.dtype,))


def _step(members: list[Statement], exported: set[Memory]) -> Step:
    call = members[0]
    if type(call) is Call:
        return Step(call, [call.skip_if, call.target, *call.operands], members)
    kernel, views = kernel_of(members, exported)
    if kernel.shape:
        slots = [view.memory.slot for view in views]
        if any(slots[i] > 0 and slots.count(slots[i]) > 1 for i, _ in kernel.stores):
            kernel = kernel._replace(in_place=True)
    return Step(kernel, views, members)


def _write_in_place(
    groups: list[Group], outputs: list[tuple[Memory, View]]
) -> list[tuple[Memory, View]]:
    """Compute outputs straight into their memory where that is safe, and return the others.

    It is safe once the old contents are no longer needed and nothing can fail any more.
    """
    wanted = {memory for destination, source in outputs for memory in (destination, source.memory)}
    first_write: dict[Memory, int] = {}
    last_read: dict[Memory, int] = {}
    last_call = -1
    for position, group in enumerate(groups):
        for member in group.members:
            if type(member) is Call:
                last_call = position
            if member.target.memory in wanted:
                first_write.setdefault(member.target.memory, position)
            for view, _ in reads(member):
                if view.memory in wanted:
                    last_read[view.memory] = position

    left = []
    for destination, source in outputs:
        memory = source.memory
        written, read = first_write.get(memory, -1), last_read.get(destination, -1)
        if written == read >= 0:  # then each element must be read just before it is replaced
            group = groups[written]
            clear = destination.size == 1 or destination not in group.scattered
            clear = clear and all(member.target.is_whole() for member in group.members)
        else:
            clear = read < written
        if clear and written > last_call and memory.slot < 0 and source.is_whole():
            memory.slot = destination.slot
        elif source.size:
            left.append((destination, source))
    return left


def _allocate(steps: list[Step]) -> Plan:
    last_use = {view.memory: position for position, step in enumerate(steps) for view in step.views}
    constants = [memory for memory in last_use if memory.constant is not None]
    free: dict[int, list[int]] = defaultdict(list)
    end = 0

    def place(memory: Memory) -> None:
        nonlocal end
        size = _bytes(memory)
        if free[size]:
            memory.slot, memory.offset = 0, free[size].pop()
        else:
            end += -end % min(size, ALIGNMENT)
            memory.slot, memory.offset = 0, end
            end += size

    for memory in constants:
        place(memory)
        del last_use[memory]
    for position, step in enumerate(steps):
        for view in step.views:
            if view.memory.slot < 0:
                place(view.memory)
        for view in step.views:
            if view.memory.slot == 0 and last_use.get(view.memory) == position:
                del last_use[view.memory]
                free[_bytes(view.memory)].append(view.memory.offset)
    return Plan(steps, end, constants)


def _bytes(memory: Memory) -> int:
    """Rounded up to one of few sizes, so that blocks which are freed fit later ones."""
    size = memory.size * memory.dtype.itemsize
    if size <= 8:
        return 8
    unit = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return size + -size % unit
