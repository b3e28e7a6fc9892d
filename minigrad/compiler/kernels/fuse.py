"""Drop the statements that nobody needs, and merge the rest into few loop nests.

Working from the end, a statement joins the first group that reads its result, if that group reads
it element for element. Every other reader comes later, so the order of the groups stays valid.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from ..llvm.elementary import FORMS
from ..lowering.memory import Memory, View, merge_axes
from ..lowering.statements import Call, Kernel, Map, Operand, Reduce, Statement, targets

# Longer chains are cut, which keeps a kernel quick to compile. The pieces of a loop are all alike.
LONGEST = 48
MOST_INDEXED = 2  # cycles of work that join an indexed write
LARGE_TABLE = 2**18  # elements


class Group:
    """Statements that run as one step. `Map`s and at most one `Reduce`, or another kind alone."""

    __slots__ = ("members", "position", "reduces", "scattered")

    def __init__(self, last: Statement, position: int) -> None:
        self.members: list[Any] = [last]
        self.position = position
        self.reduces = type(last) is Reduce
        self.scattered: set[Memory] = set()  # what it reads other than element for element

    def admit(self, statement: Map | Reduce) -> Map | Reduce | None:
        """`statement` in this group's shape, if it can join."""
        root, target = self.members[0], statement.target
        if target.memory in self.scattered or not target.is_whole():
            return None
        if len(self.members) >= LONGEST:
            return None
        if type(statement) is Reduce and (self.reduces or not root.target.is_whole()):
            return None
        if root.target.index and sum(map(_cycles, [statement, *self.members])) > MOST_INDEXED:
            return None  # indexed writes keep their order, on one thread and often in one lane
        shape = root.target.shape
        if shape == target.shape:
            return statement
        views = [
            view.reshape(shape + view.shape[len(target.shape) :])
            for view in (target, *statement.operands)
        ]
        if not all(views):
            return None
        return statement._replace(target=views[0], operands=tuple(views[1:]))  # type: ignore[arg-type]


def _cycles(statement: Map | Reduce) -> float:
    return FORMS[statement.op].cycles if statement.op in FORMS else 1


def fuse(statements: list[Statement], results: list[Memory]) -> tuple[list[Group], set[Memory]]:
    """The groups in order, and the memory that is read outside the group which writes it."""
    groups: list[Group] = []
    first_reader: dict[Memory, Group] = {}
    exported = set(results)
    piecewise: set[Memory] = set()  # written by several statements, so never kept in registers
    written: set[Memory] = set()
    for statement in statements:
        for target in targets(statement):
            (piecewise if target.memory in written else written).add(target.memory)
    products = {s.target.memory for s in statements if type(s) is Reduce and len(s.operands) == 2}

    def keeps_its_product(statement: Statement) -> bool:
        """Whether it alone reads a product. A sum of many products then holds one at a time."""
        return any(
            view.memory in products and view.memory not in first_reader and view.is_whole()
            for view in statement.operands
        )

    def joined(statement: Map | Reduce, group: Group) -> Map | Reduce | None:
        # Scalars stay apart: a long scalar program then has only a few different kernels.
        if not statement.target.shape or statement.target.memory in piecewise:
            return None
        return None if group.reduces and keeps_its_product(statement) else group.admit(statement)

    for position in range(len(statements) - 1, -1, -1):
        statement = statements[position]
        if not isinstance(statement, Map | Reduce):
            groups.append(group := Group(statement, position))
        elif (reader := first_reader.get(statement.target.memory)) and (
            member := joined(statement, reader)
        ):
            group, statement = reader, member
            group.members.append(member)
            group.reduces |= type(member) is Reduce
        elif reader or statement.target.memory in exported:
            exported.add(statement.target.memory)
            groups.append(group := Group(statement, position))
        else:
            continue

        elementwise = type(statement) is Map and bool(statement.target.shape)
        for view, direct in reads(statement):
            if not (elementwise and direct and view.is_whole()):
                group.scattered.add(view.memory)
            other = first_reader.setdefault(view.memory, group)
            if other is not group:
                exported.add(view.memory)
                if group.position < other.position:
                    first_reader[view.memory] = group
    for group in groups:
        group.members.reverse()
    return groups[::-1], exported


def reads(statement: Statement) -> Iterator[tuple[View, bool]]:
    """Each view that a statement reads, and whether as an operand, not as an index."""
    for view in statement.operands:
        yield view, True
        if view.index is not None:
            yield view.index, False
    if type(statement) is Call:
        yield statement.skip_if, False
    elif type(statement) is Map and statement.target.index is not None:
        yield statement.target.index, False


def kernel_of(
    members: list[Map | Reduce], exported: Container[Memory] | None = None
) -> tuple[Kernel, list[View]]:
    """The loop nest of a group, and the views that its operands stand for."""
    last = members[-1]
    if type(last) is Map and len(members) == 1 and last.target.size == 1:
        views = [*last.operands, last.target]
        if all(view.index is None for view in views):
            stored = tuple([view.memory.dtype for view in views])
            return _scalar_kernel(last.op, stored, last.dtypes, last.accumulate), views
    return _describe(members, exported)


@lru_cache(maxsize=1024)
def _scalar_kernel(
    op: str, stored: tuple[np.dtype, ...], dtypes: tuple[np.dtype, ...], accumulate: bool
) -> Kernel:
    *operands, target = [View(Memory(1, dtype), 0, (), ()) for dtype in stored]
    return _describe([Map(op, target, tuple(operands), dtypes, accumulate)], None)[0]


def _describe(
    members: list[Map | Reduce], exported: Container[Memory] | None
) -> tuple[Kernel, list[View]]:
    views: dict[View, int] = {}
    body: dict[tuple[str, np.dtype, tuple[int, ...]], int] = {}
    computed: dict[Memory, int] = {}
    stores = []

    def operand(view: View) -> int:
        if view.index is not None:
            operand(view.index)
        return views.setdefault(view, len(views))

    def step(op: str, dtype: np.dtype, *arguments: int) -> int:
        return body.setdefault((op, dtype, arguments), len(body))

    def value(view: View, dtype: np.dtype) -> int:
        found = computed.get(view.memory)
        found = step("load", view.dtype, operand(view)) if found is None else found
        return found if view.dtype == dtype else step("cast", dtype, found)

    last = members[-1]
    shape, depth, reduction, term = last.target.shape, (), "", None
    for member in sorted(members, key=lambda member: type(member) is not Reduce):
        target = member.target
        if type(member) is Map and member.op == "masked":
            inside, source = value(member.operands[0], member.dtypes[0]), member.operands[1]
            computed[target.memory] = step("load", target.dtype, operand(source), inside)
        elif type(member) is Map:
            arguments = map(value, member.operands, member.dtypes)
            computed[target.memory] = step(member.op, target.dtype, *arguments)
        else:
            depth, reduction = member.operands[0].shape[len(shape) :], member.op  # type: ignore[assignment]
            term = member.term  # type: ignore[union-attr]
            computed[target.memory] = step("reduce", target.dtype, *map(operand, member.operands))
        if member is last or (exported is not None and target.memory in exported):
            stores.append((operand(target), computed[target.memory]))

    rank = len(shape)
    padded = [view.strides + (0,) * (rank + len(depth) - len(view.shape)) for view in views]
    shape, outer = merge_axes(shape, [strides[:rank] for strides in padded])
    merged, inner = merge_axes(depth, [strides[rank:] for strides in padded])
    shifts = any(member.op == "masked" for member in members)
    operands = [
        Operand(view.dtype, a + b, usually=_usual(view) if shifts else None)
        if view.index is None
        else Operand(view.dtype, a + b, views[view.index], view.memory.size > LARGE_TABLE)
        for view, a, b in zip(views, outer, inner)
    ]
    accumulate = type(last) is Map and last.accumulate
    kernel = Kernel(shape, merged, (*operands,), (*body,), (*stores,), reduction, accumulate)
    return kernel._replace(term=term), list(views)


def _usual(view: View) -> bool | None:
    mask = view.memory.constant
    return bool(mask.mean() > 0.5) if mask is not None and mask.dtype == bool else None
