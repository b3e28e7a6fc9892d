"""Write the function that reduces one tile in registers: the heart of a matrix product.

It is a function of its own so that nothing else competes with its accumulators for registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from ..kernels.tiling import Tiling, as_packed, stride
from ..lowering.statements import Kernel, Term
from .access import Pointers, Writer, store
from .elementary import FORMS
from .vector import INT, Function, Index, Vector, least, where


def tile_function(kernel: Kernel, tiling: Tiling, width: int) -> Function:
    """`function(scratch, depth, *factors)`, for tiles of this width.

    `depth` is the length of the first reduced axis.
    """
    # Only what the function depends on, so that other sizes find it written.
    kernel = as_packed(kernel, tiling)
    operands = kernel.operands[: max(kernel.body[0][2]) + 1]
    depth = kernel.depth if tiling.along_depth or not kernel.depth else (0, *kernel.depth[1:])
    bare = Kernel((0,) * len(kernel.shape), depth, operands, kernel.body[:1], (), kernel.reduction)
    unblocked = tiling._replace(cycles=0, block=0, packed=None, by_rows=False)
    return _written(bare._replace(term=kernel.term), unblocked, width)


def pack_function(kernel: Kernel, tiling: Tiling, factor: int, width: int) -> Function:
    """`function(panel, depth, source)`, which copies a panel of this width out of a factor."""
    writer, operand = Writer(kernel, tiling), kernel.operands[factor]
    code, lanes, axis = writer.code, tiling.lanes, tiling.column_axis
    depth = Vector(code, "%depth", INT, 0)

    def source(k: Index, start: Index) -> Pointers:
        return writer.moved(writer.moved({factor: "%source"}, -1, k), axis, start)

    def put(k: Index, start: Index, vector: Vector) -> None:
        store(code, code.advance("%panel", operand.dtype, k * tiling.columns + start), vector)

    def copy(k: Index) -> None:
        for start in range(0, width, lanes):
            put(k, start, writer.load(source(k, start), factor, axis, min(lanes, width - start)))

    def flip(start: Index, used: int) -> None:
        def square(number: Index) -> None:
            k = least(number * lanes, depth - lanes)  # the last is pulled back to fit
            corner = source(k, start)
            rows = [writer.moved(corner, axis, i) for i in range(used)]
            vectors = [writer.load(at, factor, -1, lanes) for at in rows]
            for i, vector in enumerate(_transposed(vectors)):
                put(k + i, start, vector)

        code.loop(0, (depth + (lanes - 1)) // lanes, square)

    if operand.strides[-1] == 1 and stride(operand, axis) != 1:
        full, rest = divmod(width, lanes)
        code.loop(0, full, lambda i: flip(i * lanes, lanes))
        code.when(rest > 0, lambda: flip(full * lanes, rest))
    else:
        code.loop(0, depth, copy)
    return code.function(["ptr %panel", "i64 %depth", "ptr %source"])


def _transposed(vectors: list[Vector]) -> list[Vector]:
    """A square's columns, by interleaving its rows again and again. Missing rows are zeros."""
    lanes = vectors[0].lanes
    vectors = vectors + [vectors[0].like(0)] * (lanes - len(vectors))
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :])
        vectors = [
            a.shuffle(half, b) for a, b in pairs for half in (zipped[:lanes], zipped[lanes:])
        ]
    return vectors


def _factors(term: Term | None, operands: list[Vector]) -> list[Vector]:
    if term is None:
        return operands
    values = dict(enumerate(operands))
    for number, (op, dtypes, arguments) in enumerate(term.steps):
        values[~number] = FORMS[op].emit(
            *[values[i].astype(to) for i, to in zip(arguments, dtypes)]
        )
    return [values[i] for i in term.factors]


@lru_cache(maxsize=256)
def _written(kernel: Kernel, tiling: Tiling, width: int) -> Function:
    return TileWriter(kernel, tiling).write(width)


class TileWriter(Writer):
    def write(self, width: int) -> Function:
        self.depth: list[Any] = [Vector(self.code, "%depth", INT, 0), *self.kernel.depth[1:]]
        pointers = {i: f"%factor{n}" for n, i in enumerate(dict.fromkeys(self.factors))}
        if self.kernel.reduction == "flip":
            self.fill_flipped(pointers, width)
        elif self.tiling.along_depth and self.rows == 1 and not self.kernel.term:
            # As for a matrix times a vector: the columns stand in for rows, and go side by side.
            self.row_axis, self.rows = self.column_axis, width
            for column, total in enumerate(self.dots(pointers)):
                store(self.code, self.in_scratch(0, column), total)
        elif self.tiling.along_depth:
            self.code.loop(0, width, lambda column: self.fill_column(pointers, column))
        else:
            self.fill_rows(pointers, width)
        parameters = ["ptr %scratch", "i64 %depth", *[f"ptr {name}" for name in pointers.values()]]
        return self.code.function(parameters)

    def fill_rows(self, pointers: Pointers, width: int) -> None:
        """With one accumulator for each vector of the tile."""
        lanes = self.lanes
        cells = [
            (row, column, min(lanes, width - column))
            for row in range(self.rows)
            for column in range(0, width, lanes)
        ]
        if self.rows * lanes < width:  # so that it is the shorter side that waits in registers
            cells.sort(key=lambda cell: cell[1])
        totals = self.over_depth(
            pointers,
            len(self.kernel.depth),
            lambda at, totals: self.combine(at, cells, self.column_axis, totals),
            [self.code.constant(self.identity(), self.dtype, used) for _, _, used in cells],
        )
        for (row, column, _), total in zip(cells, totals):
            store(self.code, self.in_scratch(row, column), total)

    def fill_column(self, pointers: Pointers, column: Index) -> None:
        for row, total in enumerate(self.dots(self.moved(pointers, self.column_axis, column))):
            store(self.code, self.in_scratch(row, column), total)

    def dots(self, pointers: Pointers) -> Iterator[Vector]:
        """With one accumulator for each row, whose lanes are combined at the end."""
        code, length, rows = self.code, self.kernel.depth[-1], range(self.rows)
        lanes = min(self.lanes, 1 << (length - 1).bit_length())
        if len(rows) == 1 and length >= 32 * lanes:  # several registers, so that none is waited for
            lanes *= 4
        full, rest = divmod(length, lanes)

        def along_last(at: Pointers, totals: list[Vector]) -> list[Vector]:
            def add(start: Index, used: int, totals: Any) -> list[Vector]:
                cells = [(row, 0, used) for row in rows]
                return self.combine(self.moved(at, -1, start), cells, -1, totals)

            def add_whole(count: Index) -> list[Vector]:
                return code.loop(0, count, lambda k, *sums: add(k * lanes, lanes, sums), totals)

            if full < 4 or len(self.depth) > 1:
                return add(full * lanes, rest, add_whole(full)) if rest else add_whole(full)
            # For any length: the last vector is pulled back, and only its new lanes count.
            done, last = (self.depth[0] - 1) // lanes, self.depth[0] - lanes
            before = add_whole(done)
            is_new = code.table(range(lanes), INT) >= (done * lanes - last).splat(lanes)
            return [where(is_new, *pair) for pair in zip(add(last, lanes, before), before)]

        start = [code.constant(self.identity(), self.dtype, lanes) for _ in rows]
        for total in self.over_depth(pointers, len(self.kernel.depth) - 1, along_last, start):
            while half := total.lanes // 2:
                halves = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
                total = FORMS[self.kernel.reduction].emit(*halves)
            yield total

    def fill_flipped(self, pointers: Pointers, width: int) -> None:
        """Read the tile by columns, and write it by rows."""
        lanes, rows, factor = self.lanes, self.rows, self.factors[0]
        columns = [self.moved(pointers, self.column_axis, column) for column in range(width)]
        vectors = [self.load(at, factor, self.row_axis, rows).padded(lanes) for at in columns]
        for row, vector in enumerate(_transposed(vectors)[:rows]):
            store(self.code, self.in_scratch(row, 0), vector)

    def over_depth(
        self, pointers: Pointers, count: int, body: Callable[..., Any], totals: Any, done: int = 0
    ) -> list[Vector]:
        """Thread `totals` through `body`, in loops over the first `count` reduced axes."""
        if done == count:
            return body(pointers, totals)

        def inner(k: Index, *totals: Vector) -> list[Vector]:
            at = self.moved(pointers, len(self.kernel.shape) + done, k)
            return self.over_depth(at, count, body, totals, done + 1)

        return self.code.loop(0, self.depth[done], inner, totals)

    def combine(
        self, pointers: Pointers, cells: list[tuple[int, int, int]], axis: int | None, totals: Any
    ) -> list[Vector]:
        """Add one more term to the accumulator of each cell, which is (row, column, lanes)."""
        loaded: dict[tuple[int, int, int], Vector] = {}

        def factor(number: int, row: int, column: int, lanes: int) -> Vector:
            operand = self.kernel.operands[number]
            offset = row * stride(operand, self.row_axis) + column * stride(operand, axis)
            if (key := (number, offset, lanes)) not in loaded:
                at = {number: self.code.advance(pointers[number], operand.dtype, offset)}
                loaded[key] = self.load(at, number, axis, lanes)
            return loaded[key]

        results = []
        for cell, total in zip(cells, totals):
            found = _factors(self.kernel.term, [factor(i, *cell) for i in self.factors])
            a, *b = [x.astype(self.dtype).padded(total.lanes, self.identity()) for x in found]
            if b and self.dtype.kind == "f":
                results.append(a.intrinsic("fmuladd", b[0], total))
            else:
                results.append(FORMS[self.kernel.reduction].emit(a * b[0] if b else a, total))
        return results

    def identity(self) -> Any:
        """What the reduction starts from."""
        if self.kernel.reduction == "add":
            return 0
        if self.dtype.kind in "iu":
            lowest, highest = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        else:
            lowest, highest = (-inf, inf) if self.dtype.kind == "f" else (False, True)  # type: ignore[assignment]
        return lowest if self.kernel.reduction == "maximum" else highest
