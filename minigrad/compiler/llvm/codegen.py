"""Write a kernel as LLVM IR.

For each tile, the reduction is done in registers and left in a small scratch array. The rest of
the body (a bias, an activation, a weight update) then runs on it, before anything is stored.

LLVM takes far longer than all other stages. So a kernel's function reads its sizes from the table
of steps, and the same machine code serves another batch size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

from ..kernels.tiling import (
    BLOCKS,
    STRIP,
    TALLEST,
    WIDEST,
    Tiling,
    as_packed,
    best_tiling,
    blocks,
    loops,
    overlaps,
    size,
    stride,
    total_cycles,
)
from ..lowering.memory import ALIGNMENT
from ..lowering.statements import Kernel, Unrolled
from . import registers
from .access import (
    PARAMETERS,
    Pointers,
    Writer,
    load,
    masked_load,
    operand_address,
    store,
    table_word,
)
from .elementary import FORMS
from .machine import Target
from .tiles import pack_function, tile_function
from .vector import BOOL, BYTE, INT, Function, Index, Module, Vector, least, where

ROWS_AHEAD, MOST_LINES = 16, 16  # how far ahead a table's rows are fetched, and how much of each

Position = dict[int | None, Index]  # of a tile: its number along each axis that has a loop
# Given how to write a function for any width, the address of the one for a tile's own width.
Fitted = Callable[[Callable[[int], Function]], Vector]


class Routine(NamedTuple):
    """How to call a kernel."""

    # Its function, and then what it reads after its operands. A name stands for an address.
    words: list[Any]
    units: int  # independent pieces of work
    cycles: int
    room: int = 0  # bytes that each thread needs for packing, just below the arena


def module(
    kernels: list[Kernel | Unrolled], target: Target, compiled: dict[bytes, str] | None = None
) -> tuple[Module, list[Routine]]:
    """The IR that these kernels need besides the `compiled` functions, and how to call each."""
    unit, routines = Module(target.vector_bytes, compiled or {}), []
    for kernel in kernels:
        if isinstance(kernel, Unrolled):
            function, units = registers.function(kernel, target), registers.units(kernel, target)
            routine = Routine([function], units, registers.cycles(kernel))
        else:
            routine = KernelWriter(kernel, best_tiling(kernel, target), target).write()
        words = [unit.define(w) if isinstance(w, Function) else w for w in routine.words]
        routines.append(routine._replace(words=words))
    return unit, routines


def block_bytes(kernel: Kernel, tiling: Tiling) -> int:
    """Of a packed block, in whole cache lines."""
    elements = tiling.block * tiling.columns * prod(kernel.depth)
    return ALIGNMENT * blocks(elements * kernel.body[0][1].itemsize, ALIGNMENT)


class KernelWriter(Writer):
    def __init__(self, kernel: Kernel, tiling: Tiling, target: Target) -> None:
        super().__init__(kernel, tiling)
        self.words: list[int | Function] = []
        self.height, self.width = size(kernel, self.row_axis), size(kernel, self.column_axis)
        # The first axis is most often the batch, unless the kernel updates weights.
        self.dynamic_axes = (BLOCKS,) if kernel.in_place else (BLOCKS, 0)
        self.overlaps = overlaps(kernel, tiling)
        self.picked = [  # the operands whose index picks whole rows
            i
            for i, operand in enumerate(kernel.operands)
            if operand.offsets is not None
            and not stride(kernel.operands[operand.offsets], self.column_axis)
            and stride(kernel.operands[operand.offsets], self.row_axis)
        ]
        masks_cost = target.vector_bytes < 64 and tiling.inner_axis is None  # not with AVX-512
        self.usual = {
            i: mask.usually
            for i, mask in enumerate(kernel.operands)
            if masks_cost and mask.usually is not None and stride(mask, self.column_axis) in (0, 1)
        }
        # The last tile is narrower. If it may, it is pulled back to hold whole vectors.
        rest = (self.width - 1) % self.columns + 1
        self.last_width = min(self.width, rest + -rest % self.lanes) if self.overlaps else rest

    def write(self) -> Routine:
        code, kernel, packs = self.code, self.kernel, self.tiling.packed is not None
        begin, end, share = (Vector(code, name, INT, 0) for name in ("%begin", "%end", "%share"))
        room = block_bytes(kernel, self.tiling) if packs else 0
        if packs:
            arena = code.emit("load ptr, ptr %slots")
            self.packed_block = code.advance(arena, BYTE, (share + 1) * self.from_table(-room))
        if self.factors:
            tile_bytes = TALLEST * WIDEST * self.lanes * self.dtype.itemsize
            code.do(f"%scratch = alloca i8, i64 {tile_bytes}, align 64")
        pointers = {i: operand_address(code, i) for i in range(len(kernel.operands))}
        self.scalars = self.load_scalars(pointers)
        nest, shared = loops(kernel, self.tiling)
        counts = {axis: count for axis, count in nest if count > 1 or axis in self.dynamic_axes}
        outer = [axis for axis, _ in nest[:shared] if axis in counts]
        inner = [axis for axis, _ in nest[shared:] if axis in counts]

        def unit(known: Position, number: Vector) -> None:
            position, is_first = dict(known), packs and number == begin
            for axis in reversed(outer[1:]):
                count = self.dynamic(axis, counts[axis])
                position[axis], number = number % count, number // count
            position[outer[0]] = number
            if packs:  # when this thread comes to another block
                is_new = is_first | (position.get(self.row_axis, 0) == 0)
                code.when(is_new, lambda: self.pack(self.in_matrix(pointers, position), position))
            descend(inner, position)

        def descend(axes: list[int], position: Position) -> None:
            if not axes:
                return self.tile(pointers, position)
            axis, in_block = axes[0], BLOCKS in position
            count = self.panels(position) if in_block else self.dynamic(axis, counts[axis])
            code.loop(0, count, lambda i: descend(axes[1:], {**position, axis: i}))

        if self.tiling.by_rows:
            count = self.from_table(blocks(self.width, self.columns * self.tiling.block))
            code.loop(0, count, lambda block: code.loop(begin, end, partial(unit, {BLOCKS: block})))
        elif outer:
            code.loop(begin, end, partial(unit, {}))
        else:
            descend(inner, {})
        units, cycles = prod(n for _, n in nest[:shared]), total_cycles(kernel, self.tiling)
        return Routine([code.function(PARAMETERS), *self.words], units, int(cycles), room)

    def from_table(self, word: int | Function) -> Vector:
        """A number, or a function's address, that the code reads as it runs."""
        self.words.append(word)
        return table_word(self.code, len(self.kernel.operands) + len(self.words) - 1)

    def dynamic(self, axis: int | None, number: int) -> Index:
        """A number that depends on the length of this axis."""
        return self.from_table(number) if axis in self.dynamic_axes else number

    def load_scalars(self, pointers: Pointers) -> dict[int, Vector]:
        """The operands that are the same everywhere. LLVM would load them for each vector."""
        operands = self.kernel.operands
        return {
            i: self.load(pointers, i, self.column_axis, min(self.lanes, self.width))
            for op, _, (i, *_) in self.kernel.body
            if op == "load" and operands[i].offsets is None and not any(operands[i].strides)
        }

    def in_matrix(self, pointers: Pointers, position: Position) -> Pointers:
        """The operands' addresses, moved along the axes that are not tiled."""
        for axis, index in position.items():
            if axis not in (self.row_axis, self.column_axis, BLOCKS):
                pointers = self.moved(pointers, axis, index)
        return pointers

    def tile(self, pointers: Pointers, position: Position) -> None:
        kernel, row_axis = self.kernel, self.row_axis
        top, skipped, height = self.row_range(position.get(row_axis))
        pointers = self.moved(self.in_matrix(pointers, position), row_axis, top)
        pointers, width, fitted = self.column_range(pointers, position)
        if self.factors:
            self.reduce(pointers, position, fitted)
        used = {args[0] for op, _, args in kernel.body if op == "load"}
        pointers = {i: p for i, p in pointers.items() if i in used or i not in self.factors}
        pointers = self.moved(pointers, row_axis, skipped)
        scratch = self.in_scratch(skipped, 0) if self.factors else ""

        def row(i: Index) -> None:
            start = self.moved(pointers, row_axis, i)
            self.fetch_ahead(start, top + skipped + i)

            def vector(j: Index, lanes: int) -> None:
                at = self.moved(start, self.column_axis, j)
                self.epilogue(at, scratch and self.in_scratch(i, j, scratch), lanes)

            self.across(width, vector)

        self.code.loop(0, height, row)

    def across(self, width: Index, visit: Callable[[Index, int], None]) -> None:
        """Call `visit(column, lanes)` for each vector in a row of a tile."""
        code, lanes, rest = self.code, self.lanes, self.last_width % self.lanes
        # A whole row reads its index only once. But one lane means that the order matters.
        if self.picked and lanes > 1 and self.width <= min(self.columns, 8 * lanes):
            return visit(0, self.width)
        if self.overlaps and (rest or self.column_axis in self.dynamic_axes):
            last, vectors = width - lanes, (width + (lanes - 1)) // lanes
            code.loop(0, vectors, lambda j: visit(least(j * lanes, last), lanes))
            return
        if min(self.width, self.columns) >= lanes:
            code.when(
                not rest or width >= lanes,
                lambda: code.loop(0, width // lanes, lambda j: visit(j * lanes, lanes)),
            )
        if rest:
            code.when(width % lanes != 0, lambda: visit(width - rest, rest))

    def row_range(self, number: Index | None) -> tuple[Index, Index, Index]:
        """A tile's first row, how many rows to skip, and how many are left.

        The last tile is pulled back to fit, and skips the rows that were done before.
        """
        axis, rows = self.row_axis, self.rows
        if number is None or not (self.height % rows or axis in self.dynamic_axes):
            return (0 if number is None else number * rows), 0, rows
        step = self.dynamic(axis, rows)
        wanted = number * step
        top = least(wanted, self.dynamic(axis, self.height - rows))
        skipped = wanted - top
        return top, skipped, step - skipped

    def column_range(self, pointers: Pointers, at: Position) -> tuple[Pointers, Index, Fitted]:
        """Where a tile's operands start, its width, and how to get functions for that width."""
        axis, columns, narrow = self.column_axis, self.columns, self.last_width
        panel = at.get(axis)
        if BLOCKS in at:
            panel = at[BLOCKS] * self.dynamic(axis, self.tiling.block) + at.get(axis, 0)
        if panel is None or not (self.width % columns or axis in self.dynamic_axes):
            pointers = pointers if panel is None else self.moved(pointers, axis, panel * columns)
            return pointers, narrow, lambda write: self.from_table(write(narrow))
        step, last = self.dynamic(axis, columns), self.dynamic(axis, self.width - narrow)
        left = panel * step
        is_last = left >= last

        def fitted(write: Callable[[int], Function]) -> Vector:
            widths = narrow, min(columns, self.width)
            return where(is_last, *[self.from_table(write(n)) for n in widths])

        pointers = self.moved(pointers, axis, where(is_last, last, left))
        return pointers, where(is_last, self.dynamic(axis, narrow), step), fitted

    def panels(self, position: Position) -> Index:
        """How many there are in this block. The last may be short."""
        most = self.dynamic(self.column_axis, self.tiling.block)
        total = self.dynamic(self.column_axis, blocks(self.width, self.columns))
        return least(most, total - position[BLOCKS] * most)

    def pack(self, pointers: Pointers, position: Position) -> None:
        """Copy a block, a strip of each panel in turn, so as to read the factor along its rows."""
        code, kernel, tiling = self.code, self.kernel, self.tiling
        factor, (*outer, depth) = cast(int, tiling.packed), kernel.depth
        strip = depth if kernel.operands[factor].strides[-1] == 1 else STRIP
        step, end, strips = map(self.from_table, (strip, depth, blocks(depth, strip)))
        panels = self.panels(position)

        def copy(run: Pointers, done: Index, k: Index, panel: Index) -> None:
            at = {**position, self.column_axis: panel}
            source, _, fitted = self.column_range(self.moved(run, -1, k), at)
            function = fitted(partial(pack_function, kernel, tiling, factor))
            place = self.in_block(panel, done + k)
            self.call(function, place, least(step, end - k), [source[factor]])

        def copy_run(number: Any) -> None:
            """Along the last reduced axis. A convolution's windows have others."""
            run, done = {factor: pointers[factor]}, number * end
            for axis, n in zip(range(-2, -2 - len(outer), -1), map(self.from_table, outer[::-1])):
                run, number = self.moved(run, axis, number % n), number // n
            code.loop(0, strips, lambda i: code.loop(0, panels, partial(copy, run, done, i * step)))

        code.loop(0, self.from_table(prod(outer)), copy_run) if outer else copy_run(0)

    def in_block(self, panel: Index, k: Index) -> str:
        steps = self.from_table(prod(self.kernel.depth)) * panel + k
        return self.code.advance(self.packed_block, self.dtype, steps * self.columns)

    def reduce(self, pointers: Pointers, position: Position, fitted: Fitted) -> None:
        """Reduce a tile into the scratch array."""
        kernel, tiling = self.kernel, self.tiling
        factors = {i: pointers[i] for i in self.factors}
        if tiling.packed is not None:
            factors[tiling.packed] = self.in_block(position.get(self.column_axis, 0), 0)
            # What the tile will write comes while it is being reduced.
            written = {i: pointers[i] for i, _ in kernel.stores}
            self.code.loop(
                0, self.rows, lambda i: self.prefetch(self.moved(written, self.row_axis, i))
            )
        function = fitted(partial(tile_function, kernel, tiling))
        depth = self.from_table(as_packed(kernel, tiling).depth[0] if kernel.depth else 1)
        self.call(function, "%scratch", depth, factors.values())

    def fetch_ahead(self, row: Pointers, number: Index) -> None:
        """Ask for a later row of each large table, since the processor cannot guess an index."""
        for i in self.picked:
            operand = self.kernel.operands[i]
            if operand.is_large and self.width * operand.dtype.itemsize >= ALIGNMENT:
                left = self.dynamic(self.row_axis, self.height - 1) - number
                later = self.moved(row, self.row_axis, least(ROWS_AHEAD, left))
                self.prefetch({i: self.locate(later, i, self.column_axis, 1)[0]})

    def prefetch(self, row: Pointers) -> None:
        """Ask for the first lines of a tile's row. The processor fetches the rest by itself."""
        for i, start in row.items():
            line = ALIGNMENT // self.kernel.operands[i].dtype.itemsize
            writes = any(i == stored for stored, _ in self.kernel.stores)
            for column in range(0, min(self.columns, self.width), line)[:MOST_LINES]:
                pointer = self.moved({i: start}, self.column_axis, column)[i]
                arguments = [f"ptr {pointer}", f"i32 {writes:d}", "i32 3", "i32 1"]  # near, data
                self.code.do(self.code.call("void", "llvm.prefetch.p0", arguments))

    def call(self, address: Vector, result: str, depth: Index, sources: Iterable[str]) -> None:
        function = self.code.emit(f"inttoptr {address} to ptr")
        self.code.do(f"call void {function}(ptr {result}, {depth}, ptr {', ptr '.join(sources)})")

    def epilogue(self, pointers: Pointers, scratch: str, lanes: int) -> None:
        """Run the body on one vector. Away from a stencil's edges, its masks are constants."""
        code, body = self.code, partial(self.body, pointers, scratch, lanes)
        tests = []
        for i, truth in self.usual.items():
            n = lanes if stride(self.kernel.operands[i], self.column_axis) else 1
            found = code.emit(f"load i{8 * n}, ptr {pointers[i]}, align 1")
            wanted = int.from_bytes(bytes([truth] * n), "little")
            tests.append(code.value(f"icmp eq i{8 * n} {found}, {wanted}", BOOL))
        if tests:
            code.if_all(tests, partial(body, self.usual), partial(body, {}))
        else:
            body({})

    def body(self, pointers: Pointers, scratch: str, lanes: int, known: dict[int, bool]) -> None:
        """All loads come first, so an update may be in place."""
        axis, inner_axis, values = self.column_axis, self.tiling.inner_axis, []
        for op, dtype, arguments in self.kernel.body:
            if op == "reduce":
                values.append(load(self.code, scratch, dtype, [*range(lanes)]))
            elif op == "load" and arguments[0] in known:
                values.append(self.code.constant(known[arguments[0]], dtype, lanes))
            elif op == "load" and arguments[0] in self.scalars:
                scalar, n = self.scalars[arguments[0]], lanes * size(self.kernel, inner_axis)
                values.append(scalar if scalar.lanes == n else scalar.shuffle([0] * n))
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
