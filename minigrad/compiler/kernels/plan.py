"""Give every array an address, and list the steps to run.

Inputs, results and the fields of `Value`s each have a slot, which holds their address for one call.
Everything else lives in one arena, slot 0, and takes over the place of what is no longer needed.
A loop's body lies between two jumps, and each row that it reads or writes has a slot that moves.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..llvm.machine import Target
from ..lowering.listing import INT
from ..lowering.memory import ALIGNMENT, Memory, View, fresh, padded
from ..lowering.statements import Block, Call, Kernel, Loop, Map, Row, Statement, Unrolled, targets
from .chunks import in_chunks
from .flips import with_flips
from .fuse import Group, fuse, kernel_of, reads
from .terms import with_terms
from .unrolling import across_batch, unrolled_loop, with_blocks


class Jump(NamedTuple):
    """Skip `distance` steps, or go back if that is negative, when the scalar `flag` is `when`."""

    flag: View
    when: bool
    distance: int


class Seek(NamedTuple):
    """Point the slots of these rows at the ones that have this number."""

    number: View
    rows: tuple[Row, ...]


class Step(NamedTuple):
    action: Kernel | Unrolled | Call | Jump | Seek
    views: list[View]
    statements: list[Statement]


class Plan(NamedTuple):
    steps: list[Step]
    arena_bytes: int
    constants: list[Memory]


def plan(statements: list[Statement], outputs: list[tuple[Memory, View]], target: Target) -> Plan:
    """Steps that leave each output's view in its memory, which, like an input's, has a slot."""
    statements = across_batch(statements, {view.memory for _, view in outputs})
    return _allocate(_block(statements, outputs, target, atomic=True))


def _block(
    statements: list[Statement], outputs: list[tuple[Memory, View]], target: Target, atomic: bool
) -> list[Step]:
    """If `atomic`, an error or Ctrl-C must leave the outputs' memory as it was."""
    overwritten = {destination for destination, _ in outputs}
    saves: list[Statement] = []
    outputs = outputs.copy()
    for i, (destination, source) in enumerate(outputs):
        # Save it first, as in `a.data, b.data = b.data, a.data`.
        if source.memory in overwritten and source.size:
            saves.append(saved := _copy(fresh(source.shape, source.dtype), source))
            outputs[i] = destination, saved.target

    results = [source.memory for _, source in outputs]
    statements = with_terms(saves + statements, results, target)
    statements = [part for s in statements for part in in_chunks(s, target)]
    groups, exported = fuse([part for s in statements for part in with_flips(s)], results)
    left = _write_in_place(groups, outputs, atomic)
    steps = []
    for group in groups:
        first = group.members[0]
        steps += _loop(first, target) if type(first) is Loop else _steps(group.members, exported)
    for destination, source in left:
        whole = fresh(source.shape, source.dtype)._replace(memory=destination)
        steps += _steps(with_flips(_copy(whole, source)), exported)
    return steps


def _copy(target: View, source: View) -> Map:
    return Map("copy", target, (source,), (target.dtype,))


def _steps(members: list[Any], exported: set[Memory]) -> list[Step]:
    first = members[0]
    if type(first) is Block:
        return [Step(first.code, first.views, members)]
    if type(first) is Call:
        return [Step(first, [first.skip_if, *first.targets, *first.operands], members)]
    kernel, views = kernel_of(members, exported)
    if kernel.shape:
        places = [view.memory.host or view.memory for view in views]
        if any(places.count(places[i]) > 1 for i, _ in kernel.stores if views[i].memory.host):
            if len(members) == 1 and first.op == "copy" and not first.accumulate:
                return []  # onto itself, as before `x[i] = y` changes a little of a carried array
            kernel = kernel._replace(in_place=True)
    return [Step(kernel, views, members)]


def _loop(loop: Loop, target: Target) -> list[Step]:
    passed, before = fresh((), INT), []
    if unrolled := unrolled_loop(loop, passed):
        code, views, checks = unrolled
        body = [Step(code, views, [loop]), *[s for call in checks for s in _steps([call], set())]]
        if any(view.memory is passed.memory for view in views):
            before = _steps([_copy(passed, fresh((), INT, np.zeros((), INT)))], set())
    else:
        body = _block(with_blocks(loop), loop.updates, target, atomic=False)
        for number, rows in [(loop.index, loop.rows), (loop.turn, loop.turns)]:
            if number and rows:
                body.insert(0, Step(Seek(number, rows), [], [loop]))
    # Both jumps name all that the loop shares with the outside, which so lives from end to end.
    shared, n = [*loop.operands, *loop.targets, passed], len(body) + 1
    enter, repeat = Jump(loop.going, False, n), Jump(loop.going, True, -n)
    return [*before, Step(enter, shared, [loop]), *body, Step(repeat, shared, [loop])]


def _write_in_place(
    groups: list[Group], outputs: list[tuple[Memory, View]], atomic: bool
) -> list[tuple[Memory, View]]:
    """Compute outputs straight into their memory where that is safe, and return the others.

    It is safe once the old contents are no longer needed and, if `atomic`, nothing can fail later.
    """
    wanted = {memory for destination, source in outputs for memory in (destination, source.memory)}
    first_write: dict[Memory, int] = {}
    last_read: dict[Memory, int] = {}
    last_risk = -1
    for position, group in enumerate(groups):
        for member in group.members:
            if atomic and (type(member) is Loop or (type(member) is Call and member.can_fail)):
                last_risk = position
            for view in targets(member):
                if view.memory in wanted:
                    first_write.setdefault(view.memory, position)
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
            clear = clear and all(view.is_whole() for m in group.members for view in targets(m))
        else:
            clear = read < written
        if clear and written > last_risk and not memory.host and source.is_whole():
            memory.host = destination.host or destination
        elif source.size:
            left.append((destination, source))
    return left


def _allocate(steps: list[Step]) -> Plan:
    blocks = [[view.memory.host or view.memory for view in step.views] for step in steps]
    last_use = {memory: position for position, used in enumerate(blocks) for memory in used}
    rows = {row.view.memory for s in steps if type(s.action) is Seek for row in s.action.rows}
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
    for position, used in enumerate(blocks):
        for memory in used:
            if memory.slot < 0 and memory not in rows:
                place(memory)
        for memory in used:
            if memory.slot == 0 and last_use.get(memory) == position:
                del last_use[memory]
                free[_bytes(memory)].append(memory.offset)
    return Plan(steps, end, constants)


def _bytes(memory: Memory) -> int:
    """Rounded up to one of few sizes, so that blocks which are freed fit later ones."""
    size = memory.size * memory.dtype.itemsize
    if size <= 8:
        return 8
    unit = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return padded(size + -size % unit)
