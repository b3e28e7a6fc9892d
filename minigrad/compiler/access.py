"""Read and write vectors whose elements lie any distance apart in memory."""

from __future__ import annotations

import numpy as np

from .tiling import NEAR
from .vector import BOOL, BYTE, INT, Code, Vector


def _stored(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype.kind == "b" else dtype


def load(code: Code, pointer: str, dtype: np.dtype, lanes: int, stride: int | Vector = 1) -> Vector:
    """`lanes` elements, `stride` apart, or at the offsets in `stride` if that is a vector."""
    zeros = code.constant(0, _stored(dtype), lanes)
    if isinstance(stride, Vector) or not (lanes == 1 or 0 <= stride <= NEAR):
        arguments = [*_addresses(code, pointer, zeros, stride), str(zeros)]
        text = code.call(zeros.type, f"llvm.masked.gather.{zeros.suffix}.v{lanes}p0", arguments)
        return code.value(text, zeros.dtype, lanes).astype(dtype)
    span = code.constant(0, zeros.dtype, (lanes - 1) * stride + 1)
    text = f"load {span.type}, ptr {pointer}, align {dtype.itemsize}"
    vector = code.value(text, span.dtype, span.lanes)
    if span.lanes != lanes:
        vector = vector.shuffle([lane * stride for lane in range(lanes)])
    return vector.astype(dtype)


def store(code: Code, pointer: str, vector: Vector, stride: int | Vector = 1) -> None:
    vector, lanes = vector.astype(_stored(vector.dtype)), vector.lanes
    alignment = vector.dtype.itemsize
    if isinstance(stride, Vector) or not (lanes == 1 or 1 <= stride <= NEAR):
        arguments = [str(vector), *_addresses(code, pointer, vector, stride)]
        text = code.call("void", f"llvm.masked.scatter.{vector.suffix}.v{lanes}p0", arguments)
    elif lanes == 1 or stride == 1:
        text = f"store {vector}, ptr {pointer}, align {alignment}"
    else:
        places = range((lanes - 1) * stride + 1)
        spread = vector.shuffle([place // stride for place in places])
        mask = code.table([place % stride == 0 for place in places], BOOL)
        arguments = [str(spread), f"ptr {pointer}", f"i32 {alignment}", str(mask)]
        text = code.call("void", f"llvm.masked.store.{spread.suffix}.p0", arguments)
    code.lines.append(f"  {text}")


def _addresses(code: Code, pointer: str, like: Vector, stride: int | Vector) -> list[str]:
    """The arguments that a gather and a scatter share: addresses, alignment and a full mask."""
    offsets = stride
    if not isinstance(offsets, Vector):
        offsets = code.table([lane * offsets for lane in range(like.lanes)], INT)
    addresses = f"<{like.lanes} x ptr> {code.advance(pointer, like.dtype, offsets)}"
    return [addresses, f"i32 {like.dtype.itemsize}", str(code.constant(True, BOOL, like.lanes))]
