"""Stage 5: write a kernel as LLVM IR.

For each tile, the reduction is done in registers and left in a small scratch array. The rest of
the body (a bias, an activation, a weight update) then runs on it, before anything is stored.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod

from .access import Pointers, Writer, load, store
from .elementary import FORMS
from .machine import Target
from .statements import Kernel
from .tiles import TileWriter
from .tiling import best_tiling, blocks, loops, size
from .vector import BYTE, INT, Code, Index, Module, Vector, where

# A step names an operand by one number: its slot in the high bits, its byte offset in the rest.
OFFSET_BITS = 40


def module(kernels: list[Kernel], target: Target) -> tuple[str, list[str]]:
    """The IR of these kernels, and the name of each one's function."""
    unit = Module()
    names = [KernelWriter(Code(unit), k, best_tiling(k, target)).write() for k in kernels]
    return unit.text(target.vector_bytes), names


@lru_cache(maxsize=4096)
def units(kernel: Kernel, target: Target) -> int:
    """Into how many independent pieces the kernel's work is divided."""
    nest, shared = loops(kernel, best_tiling(kernel, target))
    return prod(count for _, count in nest[:shared])


class KernelWriter(Writer):
    def write(self) -> str:
        """Define `function(operands, slots, begin, end)`, which does those units of the work."""
        code = self.code
        if self.factors:
            tile_bytes = self.tiling.rows * self.tiling.columns * self.dtype.itemsize
            code.do(f"%scratch = alloca i8, i64 {tile_bytes}, align 64")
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
        return code.module.define(["ptr %operands", "ptr %slots", "i64 %begin", "i64 %end"], code)

    def operand_address(self, number: int) -> str:
        code = self.code
        word = code.value(f"load i64, ptr {code.advance('%operands', INT, number)}", INT)
        base = code.emit(f"load ptr, ptr {code.advance('%slots', INT, word >> OFFSET_BITS)}")
        return code.advance(base, BYTE, word & (2**OFFSET_BITS - 1))

    def tile(self, pointers: Pointers, position: dict[int | None, Index]) -> None:
        code, kernel, tiling = self.code, self.kernel, self.tiling
        lanes, column_axis, columns, row_axis, rows = tiling[1:6]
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
                code.when(is_last or narrow == columns, lambda: finish(narrow - rest, rest))

        code.loop(skipped, rows, finish_row)

    def fill(self, factors: Pointers, width: int) -> None:
        name = TileWriter(Code(self.code.module), self.kernel, self.tiling).write(width)
        arguments = ", ".join(f"ptr {pointer}" for pointer in ("%scratch", *factors.values()))
        self.code.do(f"call void @{name}({arguments})")

    def finish(self, pointers: Pointers, row: Index, column: Index, lanes: int) -> None:
        """Run the body on one vector. All loads come first, so an update may be in place."""
        axis, values = self.tiling.column_axis, []
        for op, dtype, arguments in self.kernel.body:
            if op == "reduce":
                values.append(load(self.code, self.in_scratch(row, column), dtype, [*range(lanes)]))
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
            pointer, offsets = self.locate(pointers, operand, axis, lanes)
            store(self.code, pointer, value, offsets)
