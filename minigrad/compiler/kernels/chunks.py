"""Cut a long reduction into chunks. Each fits the cache, rounds less, and can go to a thread."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from ...ops.shapes import Shape, along
from ..llvm.machine import Target
from ..lowering.listing import sliced
from ..lowering.memory import View, fresh, merge_axes
from ..lowering.statements import Reduce, Statement
from .tiling import STRIP, blocks, rows_collide

CHUNK = 512  # terms that are added in one go


def in_chunks(statement: Statement, target: Target) -> Iterator[Statement]:
    """Statements that do the same, of which none is a long reduction."""
    if type(statement) is not Reduce or statement.operands[0].size < 64 * CHUNK:
        yield statement
        return
    whole, result = _merged(statement), statement.target
    count, depth = _count(whole, target), whole.operands[0].shape[len(result.shape) :]
    if count == 1:
        yield statement
        return
    if len(depth) > 1 and count > depth[0]:
        partials = fresh((*result.shape, depth[0]), result.dtype)
        yield from in_chunks(whole._replace(target=partials), target)
    else:
        length, rest = divmod(depth[0], count)
        axis, at = len(result.shape), _batch_axes(whole)
        stack = fresh(_inserted(result.shape, at, count + bool(rest)), result.dtype)
        shape = *_inserted(result.shape, at, count), length, *depth[1:]
        chunks = [
            View(x.memory, x.start, shape, _inserted(x.strides, at, length * x.strides[axis]))
            for x in whole.operands
        ]
        yield whole._replace(target=sliced(stack, *along(at, slice(count))), operands=(*chunks,))
        if rest:
            tails = [sliced(x, *along(axis, slice(-rest, None))) for x in whole.operands]
            yield whole._replace(target=sliced(stack, *along(at, count)), operands=(*tails,))
        partials = stack.transpose([*range(at), *range(at + 1, axis + 1), at])
    yield from in_chunks(Reduce(whole.op, result, (partials,)), target)


def _inserted(items: Shape, at: int, item: int) -> Shape:
    return *items[:at], item, *items[at:]


def _batch_axes(statement: Reduce) -> int:
    """How many axes lie outside the reduced ones in memory. Threads split those in other steps."""
    kept = len(statement.target.shape)
    outside = [
        all(abs(x.strides[axis]) > abs(x.strides[kept]) for x in statement.operands)
        for axis in range(kept)
    ]
    return [*outside, False].index(False)


def _merged(statement: Reduce) -> Reduce:
    """With as few reduced axes as the strides allow."""
    operands, kept = statement.operands, len(statement.target.shape)
    depth, strides = merge_axes(operands[0].shape[kept:], [x.strides[kept:] for x in operands])
    merged = [
        View(x.memory, x.start, x.shape[:kept] + depth, x.strides[:kept] + steps)
        for x, steps in zip(operands, strides)
    ]
    return statement._replace(operands=tuple(merged))


def _count(statement: Reduce, target: Target) -> int:
    operands, shape = statement.operands, statement.target.shape
    first, depth = operands[0], operands[0].shape[len(shape) :]
    if not depth:
        return 1
    # Long enough that the partial results are small beside the operands.
    length = CHUNK * (1 + prod(shape[-2:]) // 2**14) * (1 if len(shape) in (1, 2) else 8)
    is_vector = len(operands) > 1 and prod(shape) == max(shape, default=0)
    if is_vector and first.size * first.dtype.itemsize > target.l2 // 2:
        # A vector times a matrix that no cache would keep if it were read down its columns.
        length = STRIP if any(map(rows_collide, operands)) else length
    count = max(blocks(prod(depth), length), _product_count(statement, depth, target))
    return next((n for n in range(count, 2 * count) if depth[0] % n == 0), count)


def _product_count(statement: Reduce, depth: Shape, target: Target) -> int:
    """For a product that sums over the rows of a factor much larger than itself.

    In two chunks, each thread reads the rows that it wrote: its half of a batch, or of a weight. A
    convolution has more reduced axes, and chunks that fit the cache.
    """
    operands, result = statement.operands, statement.target
    sizes = list(map(_elements, operands))
    read = sum(sizes) * result.dtype.itemsize
    if 8 * max(sizes) > operands[0].size or _batch_axes(statement) or read < target.l2 // 2:
        return 1
    if len(depth) > 1:
        return 2 * min(blocks(read, target.l2), min(sizes) // (2 * result.size), depth[0] // 2)
    return 1 + any(x.strides[-1] > 1 and n >= 2 * result.size for x, n in zip(operands, sizes))


def _elements(view: View) -> int:
    """About how many different ones it shows."""
    return min(view.memory.size, prod(n for n, step in zip(view.shape, view.strides) if step))
