"""What the compiler's stages hand to each other after the trace: statements, then kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .memory import Memory, Shape, View


class Map(NamedTuple):
    """`target = op(*operands)`, element by element. All have the target's shape."""

    op: str
    target: View
    operands: tuple[View, ...]
    dtypes: tuple[np.dtype, ...]  # to which the operands are converted first
    accumulate: bool = False  # `+=` instead of `=`


class Term(NamedTuple):
    """Elementwise work on a reduction's operands, whose `factors` are multiplied in their place.

    A step is (op, dtypes, arguments). Operands are numbered from 0 up, and steps from -1 down.
    """

    steps: tuple[tuple[str, tuple[np.dtype, ...], tuple[int, ...]], ...]
    factors: tuple[int, ...]


class Reduce(NamedTuple):
    """`target` = the product of the operands, combined by `op` over their extra, trailing axes.

    A matrix product is a sum with two operands. "flip" has no extra axes: it is a copy that
    changes which axis is contiguous, and like a reduction it is done a tile at a time.
    """

    op: str
    target: View
    operands: tuple[View, ...]
    term: Term | None = None


class Call(NamedTuple):
    """`targets = function(*operands)`, run by NumPy, unless the scalar `skip_if` is true."""

    op: str
    targets: tuple[View, ...]
    operands: tuple[View, ...]
    function: Callable[..., Any]
    skip_if: View
    reason: str  # why this has no native form, or "" if it runs only for unusual numbers
    can_fail: bool = True


class Row(NamedTuple):
    """`view` stands for `stack[index]`. Its memory is no block of its own, but a moving address."""

    view: View
    stack: View


class Loop(NamedTuple):
    """While the scalar `going` is true: run `body`, then make all the `updates` at once.

    An update gives a carried value, such as `going`, its next contents, or fills a row of a result.
    So whatever depends on no updated memory and on no row is the same at every step.
    """

    op: str
    targets: tuple[View, ...]  # what is carried, which earlier statements have set, and the results
    operands: tuple[View, ...]  # all that it reads from outside, besides constants
    going: View
    body: list[Statement]
    updates: list[tuple[Memory, View]]
    index: View | None = None  # type: ignore[assignment]  # the carried integer that picks the rows
    rows: tuple[Row, ...] = ()
    as_calls: bool = False  # each step must give the very bits that the body would outside a loop
    turn: View | None = None  # a carried 0 or 1, which picks the rows in `turns`
    turns: tuple[Row, ...] = ()


class Unrolled(NamedTuple):
    """Operations on single elements, as (op, dtype, earlier operations, *details).

    Like a `Kernel`, it names memory only by the number of an operand.
    """

    operations: tuple[tuple[Any, ...], ...]
    operands: int
    batch: int  # for how many elements each operation stands


class Block(NamedTuple):
    """Small statements that run as one function, whose operands are `views`."""

    op: str
    targets: tuple[View, ...]
    operands: tuple[View, ...]
    code: Unrolled
    views: list[View]


Statement = Map | Reduce | Call | Loop | Block


def targets(statement: Statement) -> tuple[View, ...]:
    return (statement.target,) if isinstance(statement, Map | Reduce) else statement.targets


class Operand(NamedTuple):
    """How a kernel steps through one array: a stride for each axis of `shape`, then of `depth`."""

    dtype: np.dtype
    strides: Shape
    offsets: int | None = None  # the operand that holds this one's index
    is_large: bool = False  # its index picks from more memory than a core's caches hold
    usually: bool | None = None  # what nearly all of it is, if it is the mask of a shift


class Kernel(NamedTuple):
    """One loop nest. It names no memory, so equal kernels share their machine code."""

    shape: Shape
    depth: Shape  # the axes that are reduced
    operands: tuple[Operand, ...]
    # What is computed for each element of `shape`, as (op, dtype, arguments). The arguments of
    # "load" and of "reduce" are operands; those of other steps are earlier steps. A "load" may
    # also name a step, its mask: it reads only where that is true.
    body: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]
    stores: tuple[tuple[int, int], ...]  # (operand, step)
    reduction: str = ""  # the `op` of the Reduce, which is the first step, if there is one
    accumulate: bool = False  # the last store is `+=`
    in_place: bool = False  # a store replaces what a load has read
    term: Term | None = None  # of the Reduce
