"""Write an unrolled block as LLVM IR. Each operation is a value, which LLVM gives a register."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.unrolling import EFFECTS
from ..lowering.statements import Unrolled
from .access import PARAMETERS, load, operand_address, store
from .elementary import FORMS
from .machine import Target
from .vector import BOOL, INT, Code, Function, Index, Vector, least, where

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
        self.count = self.code.constant(0, INT)  # the steps that all loops have taken in this call
        self.stops = 0  # the checks and inner loops so far
        self.inner_loops: list[Any] = []  # each one's carry, and where it is kept between calls
        self.pointers = [operand_address(self.code, i) for i in range(block.operands)]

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
        for i, (op, _, arguments, *_) in enumerate(operations):  # what is the same at every step
            waits = op in EFFECTS or (op == "load" and arguments)
            if not waits and all(x in self.values for x in arguments):
                self._emit(i)
        stops = [(op, *details) for op, _, _, *details in operations if op in ("check", "enter")]
        for op, _, places in stops:
            if op == "check":  # its flag, which has Python skip it
                self._put([code.constant(True, BOOL, 1)], places)
        if stops:
            self.passed = self._load(INT, [], stops[0][1], 0, 0)
            self._put([self.passed.like(0)], [(stops[0][1], 0)])

        self.most_steps = OPERATIONS_AT_ONCE // len(operations)
        places = [(operand, at) for *_, operand, at in carried.values()]
        before = [self._load(dtype, [], i, at, 0) for _, dtype, _, i, at in carried.values()]
        state, close = self._open("step", before)
        self.values.update(zip(carried, state))
        for i in range(len(operations)):
            if i not in self.values:
                self._emit(i)
        close(after := [self.values[i] for i in updates])
        again = _scalar(self.values[going]) & (self.count < self.most_steps)
        code.start("done", f"br {again}, label %step, label %done")
        self._put(after, places)
        if stops:
            code.start("stopped", "ret void")
            self._put(state, places)

    def _open(self, label: str, first: list[Vector]) -> tuple[list[Vector], Callable[..., None]]:
        """Start a loop. Gives its carry, and what to call with the next before jumping back."""
        code, entry = self.code, self.code.block
        code.start(label, f"br label %{label}")
        top = len(code.lines)
        self.count, *state = [
            code.value(f"phi {x.type} [{x.name}, %{entry}]", x.dtype, x.lanes)
            for x in (self.count, *first)
        ]

        def close(following: list[Vector]) -> None:
            self.count += 1
            for i, x in enumerate([self.count, *following]):
                code.lines[top + i] += f", [{x.name}, %{code.block}]"

        return state, close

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

    def _put(self, values: Any, places: Any) -> None:
        for value, (operand, offset) in zip(values, places):
            self._store(value.dtype, [value], operand, [offset], 0)

    def _resumes(self) -> Vector:
        """Whether the last call stopped in this step, at the next check or inner loop, or later."""
        self.stops += 1
        return (self.count == 0) & _scalar(self.passed >= self.stops)

    def _stop(self, passed: int, values: Any = (), places: Any = ()) -> None:
        self._put([self.passed.like(self.stops), *values], [(passed, 0), *places])
        for inner in self.inner_loops:
            self._put(*inner)
        self.code.start(f"dead{self.stops}", "br label %stopped")

    def _check(self, dtype: np.dtype, values: Any, passed: int, places: Any) -> None:
        code = self.code
        with code.only_if((~_scalar(values[0])).intrinsic("expect", False)):
            code.when(~self._resumes(), lambda: self._stop(passed, values, places))

    def _enter(self, dtype: np.dtype, first: Any, passed: int, places: Any) -> Any:
        """The head of an inner loop, whose first carried value says whether it goes on."""
        code, resumes = self.code, self._resumes()
        saved = [self._load(x.dtype, [], i, at, 0) for x, (i, at) in zip(first, places)]
        label = f"inner{self.stops}"
        state, close = self._open(label, [where(resumes, a, b) for a, b in zip(saved, first)])
        self.inner_loops.append((state, places))
        code.start(
            f"{label}.body", f"br {_scalar(state[0])}, label %{label}.body, label %{label}.end"
        )
        with code.only_if((self.count >= self.most_steps).intrinsic("expect", False)):
            self._stop(passed)
        return state, close, label, self.count

    def _state(self, dtype: np.dtype, values: Any, number: int) -> Vector:
        return values[0][0][number]

    def _again(self, dtype: np.dtype, values: Any) -> None:
        (_, close, label, count), *following = values
        close(following)
        self.code.start(f"{label}.end", f"br label %{label}")
        self.count = count


def _scalar(x: Vector) -> Vector:
    return x.code.value(f"extractelement {x}, i32 0", x.dtype)
