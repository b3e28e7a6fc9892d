"""Write an unrolled block as LLVM IR. Each operation is a value, which LLVM gives a register."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..lowering.statements import Unrolled
from .access import load, store
from .codegen import OFFSET_BITS, PARAMETERS
from .elementary import FORMS
from .machine import Target
from .vector import BOOL, BYTE, INT, Code, Function, Index, Vector, least

OPERATIONS_AT_ONCE = 50_000  # after which a loop returns to the driver, which lets Ctrl-C through


def cycles(block: Unrolled) -> int:
    """Roughly, for one call."""
    repeats = block.operations[-1][0] == "repeat"
    return (OPERATIONS_AT_ONCE if repeats else len(block.operations) * -(-block.batch // 4)) // 2


def _lanes(block: Unrolled, target: Target) -> int:
    sizes = [dtype.itemsize for _, dtype, *_ in block.operations if dtype.kind == "f"]
    return min(block.batch, target.vector_bytes // max(sizes, default=8))


def units(block: Unrolled, target: Target) -> int:
    """Threads can share the vectors of a batch."""
    return -(-block.batch // _lanes(block, target))


def function(block: Unrolled, target: Target) -> Function:
    """It is called as a kernel is."""
    writer = _Writer(block, target)
    if block.operations[-1][0] == "repeat":
        writer.repeat()
    else:
        writer.across_batch()
    return writer.code.function(PARAMETERS)


class _Writer:
    def __init__(self, block: Unrolled, target: Target) -> None:
        self.code, self.operations, self.batch = Code(), block.operations, block.batch
        self.lanes = _lanes(block, target)
        self.first: Index = 0  # of the batch, in the vectors at hand
        self.values: dict[int, Any] = {}
        self.pointers = [self._operand(i) for i in range(block.operands)]

    def _operand(self, number: int) -> str:
        code = self.code
        word = code.value(f"load i64, ptr {code.advance('%operands', INT, number)}", INT)
        base = code.emit(f"load ptr, ptr {code.advance('%slots', INT, word >> OFFSET_BITS)}")
        return code.advance(base, BYTE, word & (2**OFFSET_BITS - 1))

    def across_batch(self) -> None:
        def vector(number: Index) -> None:  # the last is pulled back to be a whole one
            self.first = least(number * self.lanes, self.batch - self.lanes)
            for i in range(len(self.operations)):
                self._emit(i)

        begin, end = (Vector(self.code, name, INT, 0) for name in ("%begin", "%end"))
        if self.batch > self.lanes:
            self.code.loop(begin, end, vector)
        else:
            vector(0)

    def repeat(self) -> None:
        """The carry is in phi nodes, and goes back to memory when the function returns."""
        code, (*operations, (_, _, (going, *updates))) = self.code, self.operations
        carried = {i: x for i, x in enumerate(operations) if x[0] == "carried"}
        checks = [details[1:3] for op, _, _, *details in operations if op == "check"]
        for i, (op, _, arguments, *_) in enumerate(operations):  # what is the same at every step
            waits = op in ("carried", "check", "store") or (op == "load" and arguments)
            if not waits and all(x in self.values for x in arguments):
                self._emit(i)
        before = [self._load(dtype, [], i, at, 0) for _, dtype, _, i, at in carried.values()]
        for _, flag in checks:
            self._put(code.constant(True, BOOL, 1), flag)
        if checks:
            passed = checks[0][0]
            self.passed = self._load(INT, [], passed, 0, 0)
            self._put(self.passed.like(0), passed)

        def save(values: Any) -> None:
            for value, (*_, operand, offset) in zip(values, carried.values()):
                self._put(value, operand, offset)

        entry, start = code.block, [code.constant(0, INT), *before]
        code.start("step", "br label %step")
        top = len(code.lines)
        self.count, *state = phis = [code.value("phi", x.dtype, x.lanes) for x in start]
        self.values.update(zip(carried, state))
        for i in range(len(operations)):
            if i not in self.values:
                self._emit(i)
        after = [self.count + 1, *[self.values[i] for i in updates]]
        again = _scalar(self.values[going]) & (after[0] < OPERATIONS_AT_ONCE // len(operations))
        for i, (phi, a, b) in enumerate(zip(phis, start, after, strict=True)):
            code.lines[top + i] += f" {phi.type} [{a.name}, %{entry}], [{b.name}, %{code.block}]"
        code.start("done", f"br {again}, label %step, label %done")
        save(after[1:])
        if checks:
            code.start("failed", "ret void")
            save(state)

    def _emit(self, number: int) -> None:
        op, dtype, arguments, *details = self.operations[number]
        values = [self.values[i] for i in arguments]
        if op == "skip_unused" and values[0].lanes == 1:  # a branch, which nothing waits for
            share = values[0]
            self.values[number] = self.code.unless_all(
                share == share, share, lambda: FORMS[op].emit(*values)
            )
        elif op in FORMS:
            self.values[number] = FORMS[op].emit(*values)
        else:
            self.values[number] = getattr(self, f"_{op}")(dtype, values, *details)

    def _constant(self, dtype: np.dtype, values: Any, bits: bytes) -> Vector:
        return self.code.constant(np.frombuffer(bits, dtype)[0], dtype, self.lanes)

    def _cast(self, dtype: np.dtype, values: list[Vector]) -> Vector:
        return values[0].astype(dtype)

    def _multiply_add(self, dtype: np.dtype, values: list[Vector]) -> Vector:
        return values[0].intrinsic("fmuladd", *values[1:])

    def _pack(self, dtype: np.dtype, values: list[Vector]) -> Vector:
        """The vectors end to end, and then repeated up to a length that LLVM handles well."""
        values = (values * 2)[: 1 << (len(values) - 1).bit_length()]
        while len(values) > 1:
            values = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(values[::2], values[1::2])]
        return values[0]

    def _lane(self, dtype: np.dtype, values: list[Vector], lane: int) -> Vector:
        return values[0].shuffle([lane])

    def _address(self, dtype: np.dtype, operand: int, offset: int, pitch: int, moves: Any) -> str:
        pointer = self.pointers[operand]
        for move in [*map(_scalar, moves), pitch and self.first * pitch, offset]:
            pointer = self.code.advance(pointer, dtype, move)
        return pointer

    def _load(self, dtype: np.dtype, moves: Any, operand: int, offset: int, pitch: int) -> Vector:
        offsets: Any = [lane * pitch for lane in range(self.lanes)]
        if moves and self.batch > 1:
            offsets, moves = sum(moves, self.code.table(offsets, INT)), []
        return load(self.code, self._address(dtype, operand, offset, pitch, moves), dtype, offsets)

    def _store(self, dtype: np.dtype, values: Any, operand: int, offsets: Any, pitch: int) -> None:
        code, lanes, moves = self.code, self.lanes, values[len(offsets) :]
        if pitch > 1 and sorted(offsets) == [*range(pitch)]:  # interleaved, they leave no gaps
            order = [offsets.index(at) * lanes + i for i in range(lanes) for at in range(pitch)]
            whole = self._pack(dtype, values).shuffle(order)
            return store(code, self._address(dtype, operand, 0, pitch, moves), whole)
        apart = code.table([lane * pitch for lane in range(lanes)], INT) if pitch > 1 else None
        for value, offset in zip(values, offsets):
            store(code, self._address(dtype, operand, offset, pitch, moves), value, apart)

    def _put(self, value: Vector, operand: int, offset: int = 0) -> None:
        self._store(value.dtype, [value], operand, [offset], 0)

    def _check(
        self, dtype: np.dtype, values: Any, number: int, passed: int, flag: int, places: Any
    ) -> None:
        code, (ok, *operands) = self.code, values
        doubt, fail, go_on = (f"{name}{number}" for name in ("doubt", "fail", "checked"))
        usual = _scalar(ok).intrinsic("expect", True)
        code.start(doubt, f"br {usual}, label %{go_on}, label %{doubt}")
        seen = (self.count == 0) & _scalar(self.passed >= number)
        code.start(fail, f"br {seen}, label %{go_on}, label %{fail}")
        for value, place in zip(operands, places):
            self._put(value, *place)
        self._put(self.passed.like(number), passed)
        self._put(ok, flag)
        code.start(go_on, "br label %failed")


def _scalar(x: Vector) -> Vector:
    return x.code.value(f"extractelement {x}, i32 0", x.dtype)
