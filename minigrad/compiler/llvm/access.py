"""Read and write vectors whose elements lie anywhere in memory."""

from __future__ import annotations

import numpy as np

from ..kernels.tiling import WIDEST, Tiling, is_near, lane_offsets, stride
from ..lowering.statements import Kernel
from .vector import BOOL, BYTE, INT, Code, Index, Vector

# A kernel's function does the units of work from `begin` to `end`, as one thread's `share`.
PARAMETERS = ["ptr %operands", "ptr %slots", "i64 %begin", "i64 %end", "i64 %share"]
# A step names an operand by one number: its slot in the high bits, its byte offset in the rest.
OFFSET_BITS = 40

Pointers = dict[int, str]  # by operand
# How many elements past a pointer each lane is: a list if that is known while compiling.
Offsets = list[int] | Vector


def table_word(code: Code, number: int) -> Vector:
    """From the step's row of the table, counting from its first operand."""
    return code.value(f"load i64, ptr {code.advance('%operands', INT, number)}", INT)


def operand_address(code: Code, number: int) -> str:
    word = table_word(code, number)
    slot = (word + 2 ** (OFFSET_BITS - 1)) >> OFFSET_BITS  # a masked view may start below 0
    base = code.emit(f"load ptr, ptr {code.advance('%slots', INT, slot)}")
    return code.advance(base, BYTE, word - slot * 2**OFFSET_BITS)


def load(code: Code, pointer: str, dtype: np.dtype, offsets: Offsets) -> Vector:
    stored = _stored(dtype)
    if isinstance(offsets, list) and is_near(offsets):
        pointer, offsets = _from_lowest(code, pointer, dtype, offsets)
        span = code.constant(0, stored, max(offsets) + 1)
        text = f"load {span.type}, ptr {pointer}, align {dtype.itemsize}"
        vector = code.value(text, stored, span.lanes)
        return (vector if _is_dense(offsets) else vector.shuffle(offsets)).astype(dtype)
    lanes, addresses = _addresses(code, pointer, dtype, offsets)
    zeros = code.constant(0, stored, lanes)
    name = f"llvm.masked.gather.{zeros.suffix}.v{lanes}p0"
    text = code.call(zeros.type, name, [*addresses, str(zeros)])
    return code.value(text, stored, lanes).astype(dtype)


def masked_load(
    code: Code, pointer: str, dtype: np.dtype, offsets: Offsets, mask: Vector
) -> Vector:
    """Floats where the mask is true, and zeros elsewhere, whose addresses need not exist."""
    zeros = code.constant(0, dtype, mask.lanes)
    if isinstance(offsets, list) and _is_dense(offsets):
        name, source = f"load.{zeros.suffix}.p0", [f"ptr {pointer}", f"i32 {dtype.itemsize}"]
    else:
        name = f"gather.{zeros.suffix}.v{mask.lanes}p0"
        source = _addresses(code, pointer, dtype, offsets)[1][:2]
    text = code.call(zeros.type, f"llvm.masked.{name}", [*source, str(mask), str(zeros)])
    return code.value(text, dtype, mask.lanes)


def store(code: Code, pointer: str, vector: Vector, offsets: Offsets | None = None) -> None:
    vector, alignment = vector.astype(_stored(vector.dtype)), vector.dtype.itemsize
    if offsets is None or (isinstance(offsets, list) and _is_dense(offsets)):
        code.do(f"store {vector}, ptr {pointer}, align {alignment}")
    elif isinstance(offsets, list) and _has_gaps(offsets) and vector.lanes * alignment < 64:
        # Before AVX-512, a masked store can take five times as long as this.
        for lane, offset in enumerate(offsets):
            store(code, code.advance(pointer, vector.dtype, offset), vector.shuffle([lane]))
    elif isinstance(offsets, list) and is_near(offsets):
        pointer, offsets = _from_lowest(code, pointer, vector.dtype, offsets)
        lane_at = {offset: lane for lane, offset in enumerate(offsets)}
        places = range(max(offsets) + 1)
        spread = vector.shuffle([lane_at.get(place, 0) for place in places])
        mask = code.table([place in lane_at for place in places], BOOL)
        arguments = [str(spread), f"ptr {pointer}", f"i32 {alignment}", str(mask)]
        code.do(code.call("void", f"llvm.masked.store.{spread.suffix}.p0", arguments))
    else:
        lanes, addresses = _addresses(code, pointer, vector.dtype, offsets)
        name = f"llvm.masked.scatter.{vector.suffix}.v{lanes}p0"
        code.do(code.call("void", name, [str(vector), *addresses]))


def _from_lowest(code: Code, pointer: str, dtype: np.dtype, at: list[int]) -> tuple[str, list[int]]:
    """The same places with no offset below zero, for a view that runs backward."""
    lowest = min(at)
    return code.advance(pointer, dtype, lowest), [offset - lowest for offset in at]


def _stored(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype.kind == "b" else dtype


def _is_dense(offsets: list[int]) -> bool:
    return offsets == list(range(len(offsets)))


def _has_gaps(offsets: list[int]) -> bool:
    return max(offsets) - min(offsets) >= len(offsets)


def _addresses(
    code: Code, pointer: str, dtype: np.dtype, offsets: Offsets
) -> tuple[int, list[str]]:
    """The lanes of a gather or scatter, and the arguments that they share."""
    vector = code.table(offsets, INT) if isinstance(offsets, list) else offsets
    addresses = f"<{vector.lanes} x ptr> {code.advance(pointer, dtype, vector)}"
    everywhere = code.constant(True, BOOL, vector.lanes)
    return vector.lanes, [addresses, f"i32 {dtype.itemsize}", str(everywhere)]


class Writer:
    """Writes one function of a kernel. A tile's reduction is kept in the array `%scratch`."""

    def __init__(self, kernel: Kernel, tiling: Tiling) -> None:
        self.code, self.kernel, self.tiling = Code(), kernel, tiling
        self.lanes, self.columns, self.rows = tiling.lanes, tiling.columns, tiling.rows
        self.column_axis, self.row_axis = tiling.column_axis, tiling.row_axis
        self.dtype = kernel.body[0][1]  # of the reduction, if there is one
        self.factors = kernel.body[0][2] if kernel.reduction else ()

    def moved(self, pointers: Pointers, axis: int | None, count: Index) -> Pointers:
        """The operands' addresses, `count` elements further along an axis."""
        result, distances = dict(pointers), {1: count}
        for i, pointer in pointers.items():
            operand = self.kernel.operands[i]
            if step := stride(operand, axis):
                if step not in distances:
                    distances[step] = count * step
                result[i] = self.code.advance(pointer, operand.dtype, distances[step])
        return result

    def in_scratch(self, row: Index, column: Index, start: str = "%scratch") -> str:
        pitch = self.lanes * (1 if self.kernel.reduction == "flip" else WIDEST)
        return self.code.advance(start, self.dtype, row * pitch + column)

    def load(self, pointers: Pointers, number: int, axis: int | None, lanes: int) -> Vector:
        pointer, offsets = self.locate(pointers, number, axis, lanes)
        return load(self.code, pointer, self.kernel.operands[number].dtype, offsets)

    def locate(
        self, pointers: Pointers, number: int, axis: int | None, lanes: int
    ) -> tuple[str, Offsets]:
        """Where the lanes of an operand's vector are, when it runs along this axis."""
        code, operand, pointer = self.code, self.kernel.operands[number], pointers[number]
        offsets = lane_offsets(self.kernel, operand, axis, lanes, self.tiling.inner_axis)
        if operand.offsets is None:
            return pointer, offsets
        if lanes > 1 and stride(self.kernel.operands[operand.offsets], axis):
            index = self.load(pointers, operand.offsets, axis, lanes)
            return pointer, index + code.table(offsets, INT)
        shift = code.value(f"load i64, ptr {pointers[operand.offsets]}", INT)
        return code.advance(pointer, operand.dtype, shift), offsets
