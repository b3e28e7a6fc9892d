"""Stage 5: write a kernel as LLVM IR.

For each tile, the reduction is done in registers and left in a small scratch array. The rest of
the body (a bias, an activation, a weight update) then runs on it, before anything is stored.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from typing import Any

import numpy as np

from .access import load, store
from .elementary import FORMS
from .machine import Target
from .statements import Kernel
from .tiling import best_tiling, blocks, loops, size, stride
from .vector import BYTE, INT, Code, Index, Vector, where

# A step names an operand by one number: its slot in the high bits, its byte offset in the rest.
OFFSET_BITS = 40

Pointers = dict[int, str]  # by operand


def module(kernels: list[Kernel], target: Target) -> str:
    """IR in which `kernel<i>(operands, slots, begin, end)` does those units of kernel i's work."""
    declarations: dict[str, str] = {}
    functions = []
    for number, kernel in enumerate(kernels):
        code = Code(declarations)
        _Writer(code, kernel, target).write()
        head = f"define void @kernel{number}(ptr %operands, ptr %slots, i64 %begin, i64 %end) #0 {{"
        functions += [head, *code.lines, "  ret void", "}"]
    attributes = f'attributes #0 = {{ nounwind "prefer-vector-width"="{8 * target.vector_bytes}" }}'
    return "\n".join([*functions, *declarations.values(), attributes])


def units(kernel: Kernel, target: Target) -> int:
    """Into how many independent pieces the kernel's work is divided."""
    nest, shared = loops(kernel, best_tiling(kernel, target))
    return prod(count for _, count in nest[:shared])


class _Writer:
    def __init__(self, code: Code, kernel: Kernel, target: Target) -> None:
        self.code, self.kernel = code, kernel
        self.tiling = best_tiling(kernel, target)
        self.dtype = kernel.body[0][1]  # of the reduction, if there is one
        self.factors = kernel.body[0][2] if kernel.reduction else ()
        scratch_bytes = self.tiling.rows * self.tiling.columns * self.dtype.itemsize
        self.scratch = (
            code.emit(f"alloca i8, i64 {scratch_bytes}, align 64") if self.factors else ""
        )

    def write(self) -> None:
        code = self.code
        pointers = {i: self.operand_address(i) for i in range(len(self.kernel.operands))}
        nest, shared = loops(self.kernel, self.tiling)

        def unit(number: Index) -> None:
            position: dict[int | None, Index] = {}
            for depth, (axis, count) in reversed(list(enumerate(nest[:shared]))):
                position[axis] = 0 if count == 1 else number % count if depth else number
                number = number // count if count > 1 and depth else number
            descend(nest[shared:], position)

        def descend(inner: list[tuple[int, int]], position: dict[int | None, Index]) -> None:
            if inner:
                axis, count = inner[0]
                code.loop(0, count, lambda i: descend(inner[1:], {**position, axis: i}))
            else:
                self.tile(pointers, position)

        if prod(count for _, count in nest[:shared]) == 1:
            unit(0)
        else:
            code.loop(Vector(code, "%begin", INT, 0), Vector(code, "%end", INT, 0), unit)

    def operand_address(self, number: int) -> str:
        code = self.code
        word = code.value(f"load i64, ptr {code.advance('%operands', INT, number)}", INT)
        base = code.emit(f"load ptr, ptr {code.advance('%slots', INT, word >> OFFSET_BITS)}")
        return code.advance(base, BYTE, word & (2**OFFSET_BITS - 1))

    def moved(self, pointers: Pointers, axis: int | None, count: Index) -> Pointers:
        """The operands' addresses, `count` elements further along an axis."""
        result = dict(pointers)
        for i, pointer in pointers.items():
            operand = self.kernel.operands[i]
            if step := stride(operand, axis):
                distance = count if step == 1 else count * step
                result[i] = self.code.advance(pointer, operand.dtype, distance)
        return result

    def tile(self, pointers: Pointers, position: dict[int | None, Index]) -> None:
        code, kernel, tiling = self.code, self.kernel, self.tiling
        _, lanes, column_axis, columns, row_axis, rows, _ = tiling
        height, width = size(kernel, row_axis), size(kernel, column_axis)
        row_block, column_block = position.get(row_axis, 0), position.get(column_axis, 0)
        for axis, index in position.items():
            if axis not in (row_axis, column_axis):
                pointers = self.moved(pointers, axis, index)

        # The last block of rows is pulled back to fit, and skips the rows that were done before.
        top, skipped = row_block * rows, 0
        if height % rows:
            skipped = where(top + rows > height, -height % rows, 0)
            top = top - skipped
        pointers = self.moved(
            self.moved(pointers, row_axis, top), column_axis, column_block * columns
        )

        # The last block of columns is narrower, and its last vector has fewer lanes.
        count = blocks(width, columns)
        narrow = width - (count - 1) * columns
        is_last = narrow < columns and column_block == count - 1
        if self.factors:
            factors = {i: pointers[i] for i in self.factors}
            code.when(is_last, lambda: self.fill(factors, narrow))
            code.when(
                narrow == columns or column_block != count - 1, lambda: self.fill(factors, columns)
            )
        vectors = where(is_last, narrow // lanes, columns // lanes)
        used = {i for op, _, args in kernel.body if op == "load" for i in args}
        pointers = {i: p for i, p in pointers.items() if i in used or i not in self.factors}

        def finish_row(row: Index) -> None:
            at = self.moved(pointers, row_axis, row)

            def finish(column: Index, lanes: int) -> None:
                self.finish(self.moved(at, column_axis, column), row, column, lanes)

            code.when(
                narrow >= lanes or vectors > 0,
                lambda: code.loop(0, vectors, lambda j: finish(j * lanes, lanes)),
            )
            if rest := narrow % lanes:
                code.when(is_last, lambda: finish(narrow - rest, rest))

        code.loop(skipped, rows, finish_row)

    def finish(self, pointers: Pointers, row: Index, column: Index, lanes: int) -> None:
        """Run the body on one vector. All loads come first, so an update may be in place."""
        axis, values = self.tiling.column_axis, []
        for op, dtype, arguments in self.kernel.body:
            if op == "reduce":
                values.append(load(self.code, self.in_scratch(row, column), dtype, lanes))
            elif op == "load":
                values.append(self.load(pointers, arguments[0], axis, lanes))
            elif op == "cast":
                values.append(values[arguments[0]].astype(dtype))
            else:
                values.append(FORMS[op].emit(*[values[i] for i in arguments]))
        for operand, step in self.kernel.stores:
            value = values[step]
            if self.kernel.accumulate and operand == self.kernel.stores[-1][0]:
                value = FORMS["add"].emit(self.load(pointers, operand, axis, lanes), value)
            pointer, spacing = self.locate(pointers, operand, axis, lanes)
            store(self.code, pointer, value, spacing)

    def in_scratch(self, row: Index, column: Index) -> str:
        return self.code.advance(self.scratch, self.dtype, row * self.tiling.columns + column)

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

    def fill(self, pointers: Pointers, width: int) -> None:
        """Leave the reduction of one tile in the scratch array."""
        if self.kernel.reduction == "flip":
            self.fill_flipped(pointers, width)
        elif self.tiling.along_depth:
            self.code.loop(0, width, lambda column: self.fill_column(pointers, column))
        else:
            self.fill_rows(pointers, width)

    def fill_rows(self, pointers: Pointers, width: int) -> None:
        """With one accumulator for each vector of the tile."""
        lanes = self.tiling.lanes
        cells = [
            (row, column, min(lanes, width - column))
            for row in range(self.tiling.rows)
            for column in range(0, width, lanes)
        ]
        totals = self.over_depth(
            pointers,
            len(self.kernel.depth),
            lambda at, totals: self.combine(at, cells, self.tiling.column_axis, totals),
            [self.code.constant(self.identity(), self.dtype, used) for _, _, used in cells],
        )
        for (row, column, _), total in zip(cells, totals):
            store(self.code, self.in_scratch(row, column), total)

    def fill_column(self, pointers: Pointers, column: Index) -> None:
        """With one accumulator for each row, whose lanes are combined at the end."""
        code, length, rows = self.code, self.kernel.depth[-1], range(self.tiling.rows)
        lanes = min(self.tiling.lanes, 1 << (length - 1).bit_length())
        full, rest = divmod(length, lanes)

        def along_last(at: Pointers, totals: list[Vector]) -> list[Vector]:
            def add(start: Index, used: int, totals: Any) -> list[Vector]:
                cells = [(row, 0, used) for row in rows]
                return self.combine(self.moved(at, -1, start), cells, -1, totals)

            totals = code.loop(0, full, lambda k, *totals: add(k * lanes, lanes, totals), totals)
            return add(full * lanes, rest, totals) if rest else totals

        pointers = self.moved(pointers, self.tiling.column_axis, column)
        start = [code.constant(self.identity(), self.dtype, lanes) for _ in rows]
        totals = self.over_depth(pointers, len(self.kernel.depth) - 1, along_last, start)
        for row, total in zip(rows, totals):
            while half := total.lanes // 2:
                halves = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
                total = FORMS[self.kernel.reduction].emit(*halves)
            store(code, self.in_scratch(row, column), total)

    def fill_flipped(self, pointers: Pointers, width: int) -> None:
        """Read the tile by columns, and transpose it by interleaving them again and again."""
        _, lanes, column_axis, _, row_axis, rows, _ = self.tiling
        columns = [self.moved(pointers, column_axis, column) for column in range(width)]
        vectors = [self.load(at, self.factors[0], row_axis, rows).padded(lanes) for at in columns]
        vectors += [vectors[0].like(0)] * (lanes - width)
        zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :])
            vectors = [
                a.shuffle(half, b) for a, b in pairs for half in (zipped[:lanes], zipped[lanes:])
            ]
        for row in range(rows):
            store(self.code, self.in_scratch(row, 0), vectors[row])

    def over_depth(
        self, pointers: Pointers, count: int, body: Callable[..., Any], totals: Any, done: int = 0
    ) -> list[Vector]:
        """Thread `totals` through `body`, in loops over the first `count` reduced axes."""
        if done == count:
            return body(pointers, totals)

        def inner(k: Index, *totals: Vector) -> list[Vector]:
            at = self.moved(pointers, len(self.kernel.shape) + done, k)
            return self.over_depth(at, count, body, totals, done + 1)

        return self.code.loop(0, self.kernel.depth[done], inner, totals)

    def combine(
        self, pointers: Pointers, cells: list[tuple[int, int, int]], axis: int | None, totals: Any
    ) -> list[Vector]:
        """Add one more term to the accumulator of each cell, which is (row, column, lanes)."""
        loaded: dict[tuple[int, int, int], Vector] = {}

        def factor(number: int, row: int, column: int, lanes: int) -> Vector:
            operand = self.kernel.operands[number]
            offset = row * stride(operand, self.tiling.row_axis) + column * stride(operand, axis)
            if (number, offset, lanes) not in loaded:
                at = {number: self.code.advance(pointers[number], operand.dtype, offset)}
                loaded[number, offset, lanes] = self.load(at, number, axis, lanes).astype(
                    self.dtype
                )
            return loaded[number, offset, lanes]

        results = []
        for cell, total in zip(cells, totals):
            a, *b = [factor(i, *cell).padded(total.lanes, self.identity()) for i in self.factors]
            if b and self.dtype.kind == "f":
                results.append(a.intrinsic("fmuladd", b[0], total))
            else:
                results.append(FORMS[self.kernel.reduction].emit(total, a * b[0] if b else a))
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
