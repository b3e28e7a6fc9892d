"""Read and write vectors whose elements lie any distance apart in memory."""

from __future__ import annotations

import numpy as np

from .statements import Kernel
from .tiling import NEAR, Tiling, stride
from .vector import BOOL, BYTE, INT, Code, Index, Vector

Pointers = dict[int, str]  # by operand


def _stored(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype.kind == "b" else dtype


def load(code: Code, pointer: str, dtype: np.dtype, lanes: int, step: int | Vector = 1) -> Vector:
    """`lanes` elements, `step` apart, or at the offsets in `step` if that is a vector."""
    zeros = code.constant(0, _stored(dtype), lanes)
    if isinstance(step, Vector) or not (lanes == 1 or 0 <= step <= NEAR):
        arguments = [*_addresses(code, pointer, zeros, step), str(zeros)]
        text = code.call(zeros.type, f"llvm.masked.gather.{zeros.suffix}.v{lanes}p0", arguments)
        return code.value(text, zeros.dtype, lanes).astype(dtype)
    span = code.constant(0, zeros.dtype, (lanes - 1) * step + 1)
    text = f"load {span.type}, ptr {pointer}, align {dtype.itemsize}"
    vector = code.value(text, span.dtype, span.lanes)
    if span.lanes != lanes:
        vector = vector.shuffle([lane * step for lane in range(lanes)])
    return vector.astype(dtype)


def store(code: Code, pointer: str, vector: Vector, step: int | Vector = 1) -> None:
    vector, lanes = vector.astype(_stored(vector.dtype)), vector.lanes
    alignment = vector.dtype.itemsize
    if isinstance(step, Vector) or not (lanes == 1 or 1 <= step <= NEAR):
        arguments = [str(vector), *_addresses(code, pointer, vector, step)]
        text = code.call("void", f"llvm.masked.scatter.{vector.suffix}.v{lanes}p0", arguments)
    elif lanes == 1 or step == 1:
        text = f"store {vector}, ptr {pointer}, align {alignment}"
    else:
        places = range((lanes - 1) * step + 1)
        spread = vector.shuffle([place // step for place in places])
        mask = code.table([place % step == 0 for place in places], BOOL)
        arguments = [str(spread), f"ptr {pointer}", f"i32 {alignment}", str(mask)]
        text = code.call("void", f"llvm.masked.store.{spread.suffix}.p0", arguments)
    code.do(text)


def _addresses(code: Code, pointer: str, like: Vector, step: int | Vector) -> list[str]:
    """The arguments that a gather and a scatter share: addresses, alignment and a full mask."""
    offsets = step
    if not isinstance(offsets, Vector):
        offsets = code.table([lane * offsets for lane in range(like.lanes)], INT)
    addresses = f"<{like.lanes} x ptr> {code.advance(pointer, like.dtype, offsets)}"
    return [addresses, f"i32 {like.dtype.itemsize}", str(code.constant(True, BOOL, like.lanes))]


class Writer:
    """Writes one function of a kernel. A tile's reduction is kept in the array `%scratch`."""

    def __init__(self, code: Code, kernel: Kernel, tiling: Tiling) -> None:
        self.code, self.kernel, self.tiling = code, kernel, tiling
        self.dtype = kernel.body[0][1]  # of the reduction, if there is one
        self.factors = kernel.body[0][2] if kernel.reduction else ()

    def moved(self, pointers: Pointers, axis: int | None, count: Index) -> Pointers:
        """The operands' addresses, `count` elements further along an axis."""
        result = dict(pointers)
        for i, pointer in pointers.items():
            operand = self.kernel.operands[i]
            if step := stride(operand, axis):
                distance = count if step == 1 else count * step
                result[i] = self.code.advance(pointer, operand.dtype, distance)
        return result

    def in_scratch(self, row: Index, column: Index) -> str:
        return self.code.advance("%scratch", self.dtype, row * self.tiling.columns + column)

    def load(self, pointers: Pointers, number: int, axis: int | None, lanes: int) -> Vector:
        pointer, spacing = self.locate(pointers, number, axis, lanes)
        return load(self.code, pointer, self.kernel.operands[number].dtype, lanes, spacing)

    def locate(
        self, pointers: Pointers, number: int, axis: int | None, lanes: int
    ) -> tuple[str, int | Vector]:
        """Where a vector of an operand starts, and its stride or its lanes' offsets."""
        code, operand = self.code, self.kernel.operands[number]
        pointer, step = pointers[number], stride(operand, axis)
        if operand.offsets is None:
            return pointer, step
        if lanes > 1 and stride(self.kernel.operands[operand.offsets], axis):
            offsets = self.load(pointers, operand.offsets, axis, lanes)
            return pointer, offsets + code.table([lane * step for lane in range(lanes)], INT)
        offset = code.value(f"load i64, ptr {pointers[operand.offsets]}", INT)
        return code.advance(pointer, operand.dtype, offset), step
