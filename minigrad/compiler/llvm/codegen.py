"""Write a kernel as LLVM IR.

For each tile, the reduction is done in registers and left in a small scratch array. The rest of
the body (a bias, an activation, a weight update) then runs on it, before anything is stored.

LLVM takes far longer than all other stages. So a kernel's function reads its sizes from the table
of steps, and the same machine code serves another batch size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from math import prod
from typing import cast

from ..kernels.tiling import (
    BLOCKS,
    STRIP,
    TALLEST,
    WIDEST,
    Tiling,
    best_tiling,
    blocks,
    is_ordered,
    loops,
    overlaps,
    size,
)
from ..lowering.memory import ALIGNMENT
from ..lowering.statements import Kernel
from .access import Pointers, Writer, load, masked_load, store
from .elementary import FORMS
from .machine import Target
from .tiles import pack_function, tile_function
from .vector import BYTE, INT, Function, Index, Module, Vector, least, where

# A step names an operand by one number: its slot in the high bits, its byte offset in the rest.
OFFSET_BITS = 40
# A kernel's function does the units from `begin` to `end`. Each thread's share has its own number.
PARAMETERS = ["ptr %operands", "ptr %slots", "i64 %begin", "i64 %end", "i64 %share"]

# A kernel's function, and the words that it reads after its operands. A name stands for an address.
Routine = list[int | str]
Position = dict[int | None, Index]  # of a tile: its number along each axis that has a loop
# Given how to write a function for any width, the address of the one for a tile's own width.
Fitted = Callable[[Callable[[int], Function]], Vector]


def module(
    kernels: list[Kernel], target: Target, compiled: dict[bytes, str] | None = None
) -> tuple[Module, list[Routine]]:
    """The IR that these kernels need besides the `compiled` functions, and how to call each."""
    unit = Module(target.vector_bytes, compiled or {})
    written = [KernelWriter(kernel, best_tiling(kernel, target)).write() for kernel in kernels]
    return unit, [[unit.define(w) if isinstance(w, Function) else w for w in ws] for ws in written]


@lru_cache(maxsize=4096)
def units(kernel: Kernel, target: Target) -> int:
    """Into how many independent pieces the kernel's work is divided."""
    nest, shared = loops(kernel, best_tiling(kernel, target))
    return prod(count for _, count in nest[:shared])


def block_bytes(kernel: Kernel, tiling: Tiling) -> int:
    """The room that each thread needs for packing, in whole cache lines."""
    if tiling.packed is None:
        return 0
    elements = tiling.block * tiling.columns * kernel.depth[0]
    return ALIGNMENT * blocks(elements * kernel.body[0][1].itemsize, ALIGNMENT)


class KernelWriter(Writer):
    def write(self) -> list[int | Function]:
        """The kernel's function, and then its words."""
        code = self.code
        self.words: list[int | Function] = []
        begin, end, share = (Vector(code, name, INT, 0) for name in ("%begin", "%end", "%share"))
        if self.tiling.packed is not None:  # so the first word, which the runner fills in
            room = self.given(0) + share * self.given(block_bytes(self.kernel, self.tiling))
            self.packed_block = code.emit(f"inttoptr {room} to ptr")
        if self.factors:
            tile_bytes = TALLEST * WIDEST * self.tiling.lanes * self.dtype.itemsize
            code.do(f"%scratch = alloca i8, i64 {tile_bytes}, align 64")
        pointers = {i: self.operand_address(i) for i in range(len(self.kernel.operands))}
        self.scalars = self.load_scalars(pointers)
        nest, shared = loops(self.kernel, self.tiling)
        # The first axis is most often the batch, unless the kernel updates weights.
        self.open_axes = (BLOCKS,) if self.kernel.in_place else (BLOCKS, 0)
        counts = {axis: count for axis, count in nest if count > 1 or axis in self.open_axes}
        outer = [axis for axis, _ in nest[:shared] if axis in counts]
        inner = [axis for axis, _ in nest[shared:] if axis in counts]

        def unit(number: Vector) -> None:
            position: Position = {}
            is_first = self.tiling.packed is not None and number == begin
            for axis in reversed(outer[1:]):
                count = self.along(axis, counts[axis])
                position[axis], number = number % count, number // count
            position[outer[0]] = number
            if self.tiling.packed is not None:  # when this thread comes to another block
                is_new = is_first | (position.get(self.tiling.row_axis, 0) == 0)
                code.when(is_new, lambda: self.pack(self.in_matrix(pointers, position), position))
            descend(inner, position)

        def descend(axes: list[int], position: Position) -> None:
            if axes:
                count = (
                    self.panels(position)
                    if BLOCKS in position
                    else self.along(axes[0], counts[axes[0]])
                )
                code.loop(0, count, lambda i: descend(axes[1:], {**position, axes[0]: i}))
            else:
                self.tile(pointers, position)

        if outer:
            code.loop(begin, end, unit)
        else:
            descend(inner, {})
        return [code.function(PARAMETERS), *self.words]

    def word(self, number: int) -> Vector:
        return self.code.value(f"load i64, ptr {self.code.advance('%operands', INT, number)}", INT)

    def given(self, word: int | Function) -> Vector:
        """A number, or a function's address, that the code reads as it runs."""
        self.words.append(word)
        return self.word(len(self.kernel.operands) + len(self.words) - 1)

    def along(self, axis: int | None, number: int) -> Index:
        """A number that depends on the length of this axis."""
        return self.given(number) if axis in self.open_axes else number

    def operand_address(self, number: int) -> str:
        code, word = self.code, self.word(number)
        slot = (word + 2 ** (OFFSET_BITS - 1)) >> OFFSET_BITS  # a masked view may start below 0
        base = code.emit(f"load ptr, ptr {code.advance('%slots', INT, slot)}")
        return code.advance(base, BYTE, word - slot * 2**OFFSET_BITS)

    def load_scalars(self, pointers: Pointers) -> dict[int, Vector]:
        """The operands that are the same everywhere. LLVM would load them for each vector."""
        lanes, axis = self.tiling[1:3]
        lanes, operands = min(lanes, size(self.kernel, axis)), self.kernel.operands
        return {
            i: self.load(pointers, i, axis, lanes)
            for op, _, (i, *_) in self.kernel.body
            if op == "load" and operands[i].offsets is None and not any(operands[i].strides)
        }

    def in_matrix(self, pointers: Pointers, position: Position) -> Pointers:
        """The operands' addresses, moved along the axes that are not tiled."""
        for axis, index in position.items():
            if axis not in (self.tiling.row_axis, self.tiling.column_axis, BLOCKS):
                pointers = self.moved(pointers, axis, index)
        return pointers

    def tile(self, pointers: Pointers, position: Position) -> None:
        code, kernel = self.code, self.kernel
        lanes, column_axis, columns, row_axis = self.tiling[1:5]
        top, skipped, height = self.rows(position.get(row_axis))
        pointers = self.moved(self.in_matrix(pointers, position), row_axis, top)
        pointers, width, fitted = self.columns(pointers, position)
        if self.tiling.packed is not None:
            self.prefetch(pointers)
        if self.factors:
            self.fill(pointers, position, fitted)
        used = {args[0] for op, _, args in kernel.body if op == "load"}
        pointers = {i: p for i, p in pointers.items() if i in used or i not in self.factors}
        pointers = self.moved(pointers, row_axis, skipped)
        scratch = self.in_scratch(skipped, 0) if self.factors else ""

        def finish(at: Pointers, row: Index, column: Index, lanes: int) -> None:
            self.finish(at, scratch and self.in_scratch(row, column, scratch), lanes)

        def by_row(i: Index) -> None:
            at = self.moved(pointers, row_axis, i)
            self.across(width, lambda j, n: finish(self.moved(at, column_axis, j), i, j, n))

        def by_column(j: Index, n: int) -> None:
            at = self.moved(pointers, column_axis, j)
            code.loop(0, height, lambda i: finish(self.moved(at, row_axis, i), i, j, n))

        # A loop of few rounds is slow, so it goes outside, unless the order of writes matters or
        # the rows are long: a load waits for an earlier store that is a whole number of pages away.
        few = min(size(kernel, column_axis), columns) <= WIDEST * lanes and not self.tiling.block
        if few and column_axis == len(kernel.shape) - 1 and not is_ordered(kernel):
            self.across(width, by_column)
        else:
            code.loop(0, height, by_row)

    def prefetch(self, pointers: Pointers) -> None:
        """Ask for the lines that a tile will write, so that they come while it is being reduced."""
        code, tiling = self.code, self.tiling
        written = {i: pointers[i] for i, _ in self.kernel.stores}

        def row(number: Index) -> None:
            for column in range(0, tiling.columns, ALIGNMENT // self.dtype.itemsize):
                at = self.moved(
                    self.moved(written, tiling.row_axis, number), tiling.column_axis, column
                )
                for pointer in at.values():
                    hints = ["i32 1", "i32 3", "i32 1"]  # to write, in the first cache, as data
                    code.do(code.call("void", "llvm.prefetch.p0", [f"ptr {pointer}", *hints]))

        code.loop(0, tiling.rows, row)

    def across(self, width: Index, visit: Callable[[Index, int], None]) -> None:
        """Call `visit(column, lanes)` for each vector in a row of a tile."""
        code, (lanes, axis, columns) = self.code, self.tiling[1:4]
        rest = self.last_width() % lanes
        if overlaps(self.kernel, self.tiling) and (rest or axis in self.open_axes):
            last, vectors = width - lanes, (width + (lanes - 1)) // lanes
            code.loop(0, vectors, lambda j: visit(least(j * lanes, last), lanes))
            return
        if min(size(self.kernel, axis), columns) >= lanes:
            code.when(
                not rest or width >= lanes,
                lambda: code.loop(0, width // lanes, lambda j: visit(j * lanes, lanes)),
            )
        if rest:
            code.when(width % lanes != 0, lambda: visit(width - rest, rest))

    def rows(self, block: Index | None) -> tuple[Index, Index, Index]:
        """A tile's first row, how many rows to skip, and how many are left.

        The last tile is pulled back to fit, and skips the rows that were done before.
        """
        axis, rows = self.tiling[4:6]
        height = size(self.kernel, axis)
        if block is None or not (height % rows or axis in self.open_axes):
            return (0 if block is None else block * rows), 0, rows
        step = self.along(axis, rows)
        wanted = block * step
        top = least(wanted, self.along(axis, height - rows))
        skipped = wanted - top
        return top, skipped, step - skipped

    def columns(self, pointers: Pointers, position: Position) -> tuple[Pointers, Index, Fitted]:
        """Where a tile's operands start, its width, and how to get functions for that width."""
        axis, columns = self.tiling[2:4]
        width, narrow, panel = size(self.kernel, axis), self.last_width(), position.get(axis)
        if BLOCKS in position:
            panel = position[BLOCKS] * self.along(axis, self.tiling.block) + position.get(axis, 0)
        if panel is None or not (width % columns or axis in self.open_axes):
            pointers = pointers if panel is None else self.moved(pointers, axis, panel * columns)
            return pointers, narrow, lambda write: self.given(write(narrow))
        step, last = self.along(axis, columns), self.along(axis, width - narrow)
        left = panel * step
        is_last = left >= last

        def fitted(write: Callable[[int], Function]) -> Vector:
            return where(is_last, *[self.given(write(n)) for n in (narrow, min(columns, width))])

        pointers = self.moved(pointers, axis, where(is_last, last, left))
        return pointers, where(is_last, self.along(axis, narrow), step), fitted

    def panels(self, position: Position) -> Index:
        """How many there are in this block. The last may be short."""
        axis, columns = self.tiling[2:4]
        count, total = self.tiling.block, blocks(size(self.kernel, axis), columns)
        most = self.along(axis, count)
        return least(most, self.along(axis, total) - position[BLOCKS] * most)

    def last_width(self) -> int:
        """The last tile is narrower. If it may, it is pulled back to hold whole vectors."""
        lanes, axis, columns = self.tiling[1:4]
        width = size(self.kernel, axis)
        rest = (width - 1) % columns + 1
        return min(width, rest + -rest % lanes) if overlaps(self.kernel, self.tiling) else rest

    def pack(self, pointers: Pointers, position: Position) -> None:
        """Copy a block, a strip of each panel in turn, so as to read the factor along its rows."""
        code, kernel, tiling = self.code, self.kernel, self.tiling
        factor, (depth,) = cast(int, tiling.packed), kernel.depth
        by_columns = kernel.operands[factor].strides[-1] == 1
        step, end = self.given(depth if by_columns else STRIP), self.given(depth)

        def copy(k: Index, panel: Index) -> None:
            start = self.moved({factor: pointers[factor]}, -1, k)
            source, _, fitted = self.columns(start, {**position, tiling.column_axis: panel})
            function = fitted(partial(pack_function, kernel, tiling, factor))
            self.call(function, self.in_block(panel, k), least(step, end - k), [source[factor]])

        strips, panels = (
            self.given(1 if by_columns else blocks(depth, STRIP)),
            self.panels(position),
        )
        code.loop(0, strips, lambda i: code.loop(0, panels, partial(copy, i * step)))

    def in_block(self, panel: Index, k: Index) -> str:
        steps = self.given(self.kernel.depth[0]) * panel + k
        return self.code.advance(self.packed_block, self.dtype, steps * self.tiling.columns)

    def fill(self, pointers: Pointers, position: Position, fitted: Fitted) -> None:
        """Reduce a tile into the scratch array."""
        kernel, tiling = self.kernel, self.tiling
        factors = {i: pointers[i] for i in self.factors}
        if tiling.packed is not None:
            factors[tiling.packed] = self.in_block(position.get(tiling.column_axis, 0), 0)
        function = fitted(partial(tile_function, kernel, tiling))
        depth = self.given(kernel.depth[0] if kernel.depth else 1)
        self.call(function, "%scratch", depth, factors.values())

    def call(self, address: Vector, result: str, depth: Index, sources: Iterable[str]) -> None:
        function = self.code.emit(f"inttoptr {address} to ptr")
        self.code.do(f"call void {function}(ptr {result}, {depth}, ptr {', ptr '.join(sources)})")

    def finish(self, pointers: Pointers, scratch: str, lanes: int) -> None:
        """Run the body on one vector. All loads come first, so an update may be in place."""
        axis, inner_axis, values = self.tiling.column_axis, self.tiling.inner_axis, []
        for op, dtype, arguments in self.kernel.body:
            if op == "reduce":
                values.append(load(self.code, scratch, dtype, [*range(lanes)]))
            elif op == "load" and arguments[0] in self.scalars:
                scalar, n = self.scalars[arguments[0]], lanes * size(self.kernel, inner_axis)
                values.append(scalar if scalar.lanes == n else scalar.shuffle(range(n)))
            elif op == "load" and len(arguments) == 2:
                pointer, offsets = self.locate(pointers, arguments[0], axis, lanes)
                values.append(masked_load(self.code, pointer, dtype, offsets, values[arguments[1]]))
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
