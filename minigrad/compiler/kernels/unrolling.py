"""Write out small statements element by element, so that their numbers can stay in registers.

A step of the driver's table costs as much as dozens of additions, and hands its results on through
memory. So in a loop, a run of small statements becomes one `Block`, and if that is the whole body,
the block repeats by itself. Where the arrays are small but for a batch axis, as under `vmap`, each
"element" is a vector along that axis.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from operator import mul
from typing import Any

import numpy as np

from ..llvm.elementary import FORMS
from ..lowering.listing import BOOL, INT
from ..lowering.memory import Memory, View, fresh
from ..lowering.statements import Block, Call, Loop, Map, Reduce, Statement, Unrolled, targets
from .fuse import reads

MOST_ELEMENTS, MOST_TERMS = 16, 128  # of one statement. Past these, a kernel's vectors are quicker.
MOST_OPERATIONS = 2000  # in a block, which LLVM compiles in about a tenth of a second
DEAR = 6  # cycles, from which it pays to gather elements into a vector for a function
SMALLEST_BATCH = 4
LARGE_BATCH, MANY_STATEMENTS = 256, 32  # from which blocks pay outside a loop
NARROW, FEW_STATEMENTS = 4, 3  # and so they do for this many on rows that fill no vector
EFFECTS = ("store", "check", "carried", "enter", "again", "repeat")  # which are kept even if unread


class _Misfit(Exception):
    """The statement cannot be a part of this block."""


class _Unroller:
    """Operations as (op, dtype, arguments, *details), and which of them each element holds.

    With a `batch`, an element stands for so many, which lie the memory's `pitch` apart.
    """

    def __init__(self, batch: int = 1) -> None:
        self.batch = batch
        self.statements: list[Statement] = []
        self.operations: list[tuple[Any, ...]] = []
        self.held: dict[Memory, dict[int, int]] = {}
        self.pitch: dict[Memory, int] = {}
        self.loaded: set[Memory] = set()
        self._numbers: dict[tuple[Any, ...], int] = {}

    def do(self, op: str, dtype: np.dtype, arguments: Sequence[int] = (), *details: Any) -> int:
        operation = (op, dtype, tuple(arguments), *details)
        if op == "store" or operation not in self._numbers:
            self._numbers[operation] = len(self.operations)
            self.operations.append(operation)
        return self._numbers[operation]

    def constant(self, number: Any, dtype: np.dtype) -> int:
        return self.do("constant", dtype, (), dtype.type(number).tobytes())

    def cast(self, x: int, dtype: np.dtype) -> int:
        return x if self.operations[x][1] == dtype else self.do("cast", dtype, [x])

    def element(self, memory: Memory, offset: int, pitch: int = 0, index: Any = None) -> int:
        """What is at `offset`, or further on by the result of the operation `index`."""
        if memory in self.held:
            if pitch != self.pitch[memory] or (pitch and index is not None):
                raise _Misfit
            if index is not None:
                found, *others = [self.element(memory, at) for at in _places(memory)]
                for at, other in enumerate(others, 1):
                    found = self._where_at(index, at - offset, other, found)
                return found
            if offset in self.held[memory]:
                return self.held[memory][offset]
            if pitch:
                raise _Misfit
        if memory.constant is not None and index is None and not pitch:
            return self.constant(memory.constant.flat[offset], memory.dtype)
        self.loaded.add(memory)
        return self.do(
            "load", memory.dtype, [] if index is None else [index], memory, offset, pitch
        )

    def _where_at(self, index: int, at: int, yes: int, no: int) -> int:
        here = self.do("equal", BOOL, [index, self.constant(at, INT)])
        return self.do("where", self.operations[no][1], [here, yes, no])

    def elements(self, view: View, axis: int | None = None) -> list[int]:
        pitch, offsets = self._layout(view, axis)
        indices = self.elements(view.index, axis) if view.index else [None] * len(offsets)
        return [self.element(view.memory, at, pitch, i) for at, i in zip(offsets, indices)]

    def _layout(self, view: View, axis: int | None) -> tuple[int, list[int]]:
        """The pitch, and the offsets for the first of the batch, which is the start of `axis`."""
        shape, pitch = list(view.shape), 0
        if axis is not None:
            shape[axis] //= self.batch
            pitch = shape[axis] * view.strides[axis]
        places = product(*map(range, shape))
        return pitch, [view.start + sum(map(mul, place, view.strides)) for place in places]

    def _batch_axis(self, statement: Map | Reduce) -> int | None:
        if self.batch == 1:
            return None
        shape = statement.target.shape
        axes = [axis for axis, n in enumerate(shape) if n % self.batch == 0]
        for view in (statement.target, *statement.operands):
            if view.memory in self.held:
                wanted = self.pitch[view.memory] * self.batch
                axes = [axis for axis in axes if shape[axis] * view.strides[axis] == wanted]
        if not axes:
            raise _Misfit
        return axes[0]

    def add(self, statement: Statement) -> None:
        """Raises `_Misfit` before any element has changed."""
        if not isinstance(statement, Map | Reduce) or not _is_small(statement, self.batch):
            raise _Misfit
        if len(self.operations) > MOST_OPERATIONS or statement.op == "masked":
            raise _Misfit
        target, axis = statement.target, self._batch_axis(statement)
        columns = [self.elements(view, axis) for view in statement.operands]
        pitch, offsets = self._layout(target, axis)
        if isinstance(statement, Map):
            values = self._map(statement, columns)
        else:
            values = self._reduce(statement, columns, len(offsets))
        memory, accumulate = target.memory, type(statement) is Map and statement.accumulate
        if self.batch > 1:  # each of the batch must have places of its own, which no other reads
            if pitch < 1 or any(at // pitch % self.batch for at in offsets) or target.index:
                raise _Misfit
            if memory in self.loaded or (accumulate and memory not in self.held):
                raise _Misfit

        indices = self.elements(target.index) if target.index else [None] * len(offsets)
        self.write(target, zip(offsets, indices, values), pitch, accumulate)
        self.statements.append(statement)

    def write(self, target: View, writes: Iterable[Any], pitch: int, accumulate: bool) -> None:
        """Each is an offset, the operation that moves it further or None, and a value."""
        memory = target.memory
        now = dict(self.held.get(memory, {}))
        if target.index:
            now = {at: self.element(memory, at) for at in _places(memory)}
        for offset, index, value in writes:
            for at in [offset] if index is None else now:
                new = value
                if accumulate:
                    old = now[at] if at in now else self.element(memory, at, pitch)
                    new = self.do("add", target.dtype, [old, value])
                now[at] = new if index is None else self._where_at(index, at - offset, new, now[at])
        self.held[memory], self.pitch[memory] = now, pitch

    def _map(self, statement: Map, columns: list[list[int]]) -> list[int]:
        op, dtype = statement.op, statement.target.dtype
        columns = [[self.cast(x, to) for x in xs] for xs, to in zip(columns, statement.dtypes)]
        if op == "copy":
            return columns[0]
        if FORMS[op].cycles < DEAR or len(columns[0]) == 1 or self.batch > 1:
            return [self.do(op, dtype, arguments) for arguments in zip(*columns)]
        vectors = [self.do("pack", to, xs) for xs, to in zip(columns, statement.dtypes)]
        result = self.do(op, dtype, vectors)
        return [self.do("lane", dtype, [result], lane) for lane in range(len(columns[0]))]

    def _reduce(self, statement: Reduce, columns: list[list[int]], count: int) -> list[int]:
        op, dtype = statement.op, statement.target.dtype
        terms = list(zip(*[[self.cast(x, dtype) for x in column] for column in columns]))
        depth, totals = len(terms) // count, []
        for start in range(0, len(terms), depth):
            total = None
            for factors in terms[start : start + depth]:
                if total is not None and len(factors) == 2 and dtype.kind == "f":
                    total = self.do("multiply_add", dtype, [*factors, total])
                else:
                    term = self.do("multiply", dtype, factors) if factors[1:] else factors[0]
                    total = term if total is None else self.do(op, dtype, [total, term])
            totals.append(total)
        return totals  # type: ignore[return-value]

    def finished(self) -> tuple[Unrolled, list[View]]:
        """The operations that have an effect or lead to one, and the memory that they name."""
        needed: set[int] = set()
        for number, (op, _, arguments, *_) in reversed(list(enumerate(self.operations))):
            if number in needed or op in EFFECTS:
                needed.update([number, *arguments])
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        operands: dict[Memory, int] = {}

        def named(detail: Any) -> Any:
            if type(detail) is tuple:
                return tuple(map(named, detail))
            return operands.setdefault(detail, len(operands)) if type(detail) is Memory else detail

        operations = tuple(
            (op, dtype, tuple(numbers[x] for x in arguments), *map(named, details))
            for op, dtype, arguments, *details in map(self.operations.__getitem__, numbers)
        )
        return Unrolled(operations, len(operands), self.batch), list(map(_whole, operands))


class _LoopUnroller(_Unroller):
    """The same for a loop's whole body, with its checks and the loops within it.

    Its function stops at a check that fails, or in an inner loop that takes long. It then leaves
    the carry that the step began with, and in `passed` the number of that check or inner loop. If
    Python raises nothing, it takes the step again and goes on from there.
    """

    def __init__(self, passed: Memory) -> None:
        super().__init__()
        self.passed, self.checks, self.is_nested = passed, list[Call](), False
        self.rows: dict[Memory, tuple[Memory, int, int]] = {}  # stack, shift, and moving offset
        # A large carried array stays in memory. It and its copies are known by the writes, as
        # (offset, value), that wait for the end of the step.
        self.edits: dict[Memory, tuple[Memory, list[tuple[int, int]]]] = {}

    def element(self, memory: Memory, offset: int, pitch: int = 0, index: Any = None) -> int:
        if memory in self.rows:
            stack, shift, move = self.rows[memory]
            move = move if index is None else self.do("add", INT, [index, move])
            return self.element(stack, offset + shift, 0, move)
        if memory not in self.edits:
            return super().element(memory, offset, pitch, index)
        place, (array, writes) = self._place(offset, index), self.edits[memory]
        found = self.do("load", array.dtype, [place], array, 0, 0)
        for at, value in writes:
            here = self.do("equal", BOOL, [place, at])
            found = self.do("where", array.dtype, [here, value, found])
        return found

    def _place(self, offset: int, index: int | None) -> int:
        start = self.constant(offset, INT)
        return start if index is None else self.do("add", INT, [index, start])

    def write(self, target: View, writes: Iterable[Any], pitch: int, accumulate: bool) -> None:
        if (memory := target.memory) not in self.edits:
            return super().write(target, writes, pitch, accumulate)
        for offset, index, value in writes:
            if accumulate:
                value = self.do(
                    "add", memory.dtype, [self.element(memory, offset, 0, index), value]
                )
            array, earlier = self.edits[memory]
            self.edits[memory] = array, [*earlier, (self._place(offset, index), value)]

    def add(self, statement: Statement) -> None:
        if type(statement) is Loop:
            self._inner_loop(statement)
        elif type(statement) is Call and not statement.targets:
            self._check(statement)
        elif _is_whole_copy(statement) and statement.operands[0].memory in self.edits:
            self.edits[targets(statement)[0].memory] = self.edits[statement.operands[0].memory]
        else:
            super().add(statement)

    def _check(self, call: Call) -> None:
        copies = [fresh(view.shape, view.dtype) for view in (call.skip_if, *call.operands)]
        self.checks.append(call._replace(skip_if=copies[0], operands=(*copies[1:],)))
        values = [x for view in (call.skip_if, *call.operands) for x in self.elements(view)]
        self.do("check", BOOL, values, self.passed, _each_place(view.memory for view in copies))

    def _inner_loop(self, loop: Loop) -> None:
        carry = {loop.going.memory: loop.going} | dict(loop.updates)
        if any(row.view.memory in carry for row in loop.rows) or loop.as_calls or self.is_nested:
            raise _Misfit
        places = _each_place(carry)
        first = [self.element(*place) for place in places]
        spares = _each_place(Memory(memory.size, memory.dtype) for memory in carry)
        enter = self.do("enter", BOOL, first, self.passed, spares)
        for i, (memory, at) in enumerate(places):
            self.held[memory][at] = self.do("state", memory.dtype, [enter], i)
        outer, self.is_nested = self._numbers.copy(), True
        self._body(loop)
        self.do("again", BOOL, [enter, *[x for new in carry.values() for x in self.elements(new)]])
        self._numbers, self.is_nested = outer, False  # nothing after the loop can see into it

    def _body(self, loop: Loop) -> None:
        for row, stack in loop.rows:
            factors = [*self.elements(loop.index), self.constant(stack.strides[0], INT)]  # type: ignore[arg-type]
            move = self.do("multiply", INT, factors)
            self.rows[row.memory] = stack.memory, stack.start - row.start, move
        for statement in loop.body:
            self.add(statement)

    def outer_loop(self, loop: Loop) -> None:
        rows = {row.view.memory for row in loop.rows}
        carry = [old for old, _ in loop.updates if old not in rows and old.size <= MOST_ELEMENTS]
        self.edits = {old: (old, []) for old, _ in loop.updates if old not in {*rows, *carry}}
        for old in carry:
            self.held[old] = {at: self.do("carried", old.dtype, (), old, at) for at in _places(old)}
            self.pitch[old] = 0
        self._body(loop)

        new, stores = {}, list[Any]()  # nothing is stored until all has been read
        for old, view in loop.updates:
            if view.is_whole() and self.edits.get(view.memory, [None])[0] is old:
                stores += [(old, [value, at], (0,)) for at, value in self.edits[view.memory][1]]
            elif _places(old) and old in rows:
                stack, shift, move = self.rows[old]
                offsets = tuple(range(shift, shift + old.size))
                stores.append((stack, [*self.elements(view), move], offsets))
            else:
                new[old] = self.elements(view)
        for memory, arguments, offsets in stores:
            self.do("store", memory.dtype, arguments, memory, offsets, 0)
        going = new.get(loop.going.memory) or self.elements(loop.going)
        self.do("repeat", BOOL, [*going, *[x for old in carry for x in new[old]]])


def unrolled_loop(loop: Loop, passed: View) -> tuple[Unrolled, list[View], list[Call]] | None:
    """A function that takes steps of the loop, its operands, and the checks to run after it."""
    if loop.as_calls:
        return None
    unroller = _LoopUnroller(passed.memory)
    try:
        unroller.outer_loop(loop)
    except _Misfit:
        return None
    return (*unroller.finished(), unroller.checks)


def with_blocks(loop: Loop) -> list[Statement]:
    """The loop's body, with each run of small statements as one block."""
    body, results = loop.body, {view.memory for _, view in loop.updates}
    if loop.as_calls:
        return body
    batch = max([view.shape[0] for view in loop.targets if _is_carried(view, loop)], default=1)
    large = [s for s in body if isinstance(s, Map | Reduce) and not _is_small(s, 1)]
    if (
        batch >= SMALLEST_BATCH
        and len(large) > len(body) / 3
        and all(_is_small(s, batch) and s.op != "masked" for s in large)  # a stencil is no batch
    ):
        body = _gathered(body, results, batch)
    return _gathered(body, results, 1)


def across_batch(statements: list[Statement], results: set[Memory]) -> list[Statement]:
    """A program that does much to each of many short rows, as under `vmap`, also gets blocks."""
    plain = [s for s in statements if isinstance(s, Map | Reduce) and s.target.shape]
    batch = max((max(s.target.shape) for s in plain), default=1)
    if batch < LARGE_BATCH or len(statements) > MOST_OPERATIONS:
        return statements
    sizes = [s.target.size // (batch if batch in s.target.shape else 1) for s in plain]
    rows = [(s, n) for s, n in zip(plain, sizes) if batch in s.target.shape]
    is_short = len(rows) >= 0.8 * len(plain) and max(sizes) <= 2 * MOST_ELEMENTS
    length = sum(n * max(1, FORMS[s.op].cycles if s.op in FORMS else 1) for s, n in rows)
    is_long = sum(n > 1 for _, n in rows) >= MANY_STATEMENTS
    is_awkward = sum(n <= NARROW and _mixes_columns(s, batch) for s, n in rows) >= FEW_STATEMENTS
    if is_short and length <= 2 * MOST_OPERATIONS and (is_long or is_awkward):
        return _gathered(statements, results, batch)
    return statements


def _mixes_columns(statement: Map | Reduce, batch: int) -> bool:
    """Whether a kernel could not take its arrays as flat ones."""
    return type(statement) is Reduce or any(
        view.memory.size >= batch and not view.is_whole()
        for view in (statement.target, *statement.operands)
    )


def _is_carried(view: View, loop: Loop) -> bool:
    return bool(view.shape) and view in loop.operands


def _gathered(statements: list[Statement], results: set[Memory], batch: int) -> list[Statement]:
    """Each statement joins the block, or goes before it, or waits for a later one."""
    done: list[Statement] = []
    while statements:
        unroller, later = _Unroller(batch), list[Statement]()
        read_later, written_later, check_waits = set[Memory](), set[Memory](), False
        for statement in statements:
            views = [*targets(statement), *[view for view, _ in reads(statement)]]
            written, touched = ({view.memory for view in vs} for vs in (targets(statement), views))
            is_check = isinstance(statement, Call | Loop)
            waits = check_waits and (is_check or any(view.index for view in views))
            if not (waits or touched & written_later or written & read_later):
                if _joins(unroller, statement):
                    continue
                # A large array is read in order, so that its last reader may write over it.
                kept = written | {memory for memory in touched if memory.size > MOST_ELEMENTS}
                if touched.isdisjoint(unroller.held) and kept.isdisjoint(
                    unroller.loaded | read_later
                ):
                    done.append(statement)
                    continue
            later.append(statement)
            read_later |= touched
            written_later |= written
            check_waits |= is_check
        done += _block(unroller, read_later | results)
        statements = later
    return done


def _block(unroller: _Unroller, wanted: set[Memory]) -> list[Statement]:
    kept = [memory for memory in unroller.held if memory in wanted]
    if len(unroller.statements) < 2 or not kept:
        return unroller.statements
    for memory in kept:
        held, pitch = unroller.held[memory], unroller.pitch[memory]
        unroller.do("store", memory.dtype, [*held.values()], memory, (*held,), pitch)
    code, views = unroller.finished()
    operands = tuple(view for view in views if view.memory in unroller.loaded)
    return [Block("block", tuple(map(_whole, kept)), operands, code, views)]


def _joins(unroller: _Unroller, statement: Statement) -> bool:
    loaded = unroller.loaded.copy()
    try:
        unroller.add(statement)
    except _Misfit:
        unroller.loaded = loaded
        return False
    return True


def _is_small(statement: Map | Reduce, batch: int) -> bool:
    terms = prod(statement.operands[0].shape)
    small = statement.target.size <= MOST_ELEMENTS * batch and terms <= MOST_TERMS * batch
    is_shallow = batch == 1 or terms <= MOST_ELEMENTS * statement.target.size
    return small and is_shallow and terms > 0 and terms % batch == 0


def _places(memory: Memory) -> range:
    if memory.size > MOST_ELEMENTS:
        raise _Misfit
    return range(memory.size)


def _each_place(memories: Iterable[Memory]) -> tuple[tuple[Memory, int], ...]:
    return tuple((memory, at) for memory in memories for at in _places(memory))


def _is_whole_copy(statement: Statement) -> bool:
    if type(statement) is not Map or statement.op != "copy" or statement.accumulate:
        return False
    source, target = statement.operands[0], statement.target
    return source.dtype == target.dtype and source.is_whole() and target.is_whole()


def _whole(memory: Memory) -> View:
    return View(memory, 0, (memory.size,), (1,))
