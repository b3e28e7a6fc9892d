"""What the compiler's stages hand to each other after the trace: statements, then kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .memory import Shape, View


class Map(NamedTuple):
    """`target = op(*operands)`, element by element. All have the target's shape."""

    op: str
    target: View
    operands: tuple[View, ...]
    dtypes: tuple[np.dtype, ...]  # to which the operands are converted first
    accumulate: bool = False  # `+=` instead of `=`


class Reduce(NamedTuple):
    """`target` = the product of the operands, combined by `op` over their extra, trailing axes.

    A matrix product is a sum with two operands. "flip" has no extra axes: it is a copy that
    changes which axis is contiguous, and like a reduction it is done a tile at a time.
    """

    op: str
    target: View
    operands: tuple[View, ...]


class Call(NamedTuple):
    """`target = function(*operands)`, run by NumPy, unless the scalar `skip_if` is true."""

    op: str
    target: View
    operands: tuple[View, ...]
    function: Callable[..., Any]
    skip_if: View
    reason: str  # why this has no native form, or "" for a check, which runs only to raise


Statement = Map | Reduce | Call


class Operand(NamedTuple):
    """How a kernel steps through one array: a stride for each axis of `shape`, then of `depth`."""

    dtype: np.dtype
    strides: Shape
    offsets: int | None = None  # the operand that holds this one's index


class Kernel(NamedTuple):
    """One loop nest. It names no memory, so equal kernels share their machine code."""

    shape: Shape
    depth: Shape  # the axes that are reduced
    operands: tuple[Operand, ...]
    # What is computed for each element of `shape`, as (op, dtype, arguments). The arguments of
    # "load" and of "reduce" are operands; those of other steps are earlier steps.
    body: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]
    stores: tuple[tuple[int, int], ...]  # (operand, step)
    reduction: str = ""  # the `op` of the Reduce, which is the first step, if there is one
    accumulate: bool = False  # the last store is `+=`
    in_place: bool = False  # a store replaces what a load has read
