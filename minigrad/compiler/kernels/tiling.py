"""Choose how a kernel walks its elements, by a rough count of the cycles that each way takes.

A kernel works on one tile of rows by columns at a time, and its vectors run along the columns.

A large product follows Goto and van de Geijn. The columns of one tile need a *panel* of one factor,
and as many panels as the second-level cache keeps make a *block*. All rows are done for one block
before the next. A panel is first *packed*: copied so that it lies in the order in which it is read.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

from ..llvm.elementary import FORMS
from ..llvm.machine import Target
from ..lowering.memory import ALIGNMENT, PAGE, View, merge_axes
from ..lowering.statements import Kernel, Operand

LATENCY = 4.5  # cycles before an accumulator can be added to again, and some slack
NEAR = 4  # lanes that span up to this many vectors are read by one wide load and a shuffle
TALLEST, WIDEST = 12, 4  # the rows of a reduction's tile, and the vectors in each
ENOUGH_UNITS = 64  # to share evenly among threads
STRIP = 8  # rows to read side by side: so few that the processor fetches ahead in each
BLOCKS = -1  # stands for an axis in the loop over blocks


class Tiling(NamedTuple):
    cycles: float
    lanes: int
    column_axis: int | None
    columns: int
    row_axis: int | None
    rows: int
    along_depth: bool = False  # the reduction's vectors run along the reduced axis instead
    # A short axis that each vector holds whole, for every one of its `lanes` columns.
    inner_axis: int | None = None
    block: int = 0  # how many panels make a block, or 0 if all do
    packed: int | None = None  # the factor whose panels are packed
    by_rows: bool = False  # each thread goes through all blocks, for some of the rows


def size(kernel: Kernel, axis: int | None) -> int:
    return 1 if axis is None else kernel.shape[axis]


def stride(operand: Operand, axis: int | None) -> int:
    return 0 if axis is None else operand.strides[axis]


def lane_offsets(
    kernel: Kernel, operand: Operand, axis: int | None, lanes: int, inner_axis: int | None
) -> list[int]:
    inner = [i * stride(operand, inner_axis) for i in range(size(kernel, inner_axis))]
    return [lane * stride(operand, axis) + offset for lane in range(lanes) for offset in inner]


def is_near(offsets: list[int]) -> bool:
    return max(offsets) - min(offsets) < NEAR * len(offsets)


def rows_collide(factor: Operand | View) -> bool:
    """Whether the steps of a reduction all take this factor to the same few sets of a cache."""
    step = factor.strides[-1] * factor.dtype.itemsize
    return step != 0 and step % (PAGE // 2) == 0


def blocks(length: int, block: int) -> int:
    return -(-length // block)


@lru_cache(maxsize=4096)
def best_tiling(kernel: Kernel, target: Target) -> Tiling:
    return min(_candidates(kernel, target), key=lambda tiling: tiling.cycles)


def _is_ordered(kernel: Kernel) -> bool:
    """Whether the kernel may write to one place several times."""
    return kernel.accumulate or kernel.operands[kernel.stores[-1][0]].offsets is not None


def overlaps(kernel: Kernel, tiling: Tiling) -> bool:
    """Whether a row ends in a whole vector, pulled back to fit, instead of a shorter one.

    That takes half the code, which then suits any width. But some elements are computed twice.
    """
    if kernel.in_place or _is_ordered(kernel) or tiling.columns < tiling.lanes:
        return False
    return size(kernel, tiling.column_axis) >= tiling.lanes * (4 if tiling.along_depth else 1)


def loops(kernel: Kernel, tiling: Tiling) -> tuple[list[tuple[int, int]], int]:
    """The loops over tiles as (axis, count), outermost first, and how many threads may split."""
    tiled = [(tiling.row_axis, tiling.rows), (tiling.column_axis, tiling.columns)]
    taken = (tiling.row_axis, tiling.column_axis, tiling.inner_axis)
    nest = [(axis, n) for axis, n in enumerate(kernel.shape) if axis not in taken]
    outer = len(nest)
    nest += [(axis, blocks(kernel.shape[axis], n)) for axis, n in tiled if axis is not None]
    if tiling.block:
        rows, (axis, panels) = nest[outer:]
        nest[outer:] = rows, (axis, tiling.block)
        if not tiling.by_rows:
            nest.insert(outer, (BLOCKS, blocks(panels, tiling.block)))

    target = kernel.operands[kernel.stores[-1][0]]
    if target.offsets is not None:  # two threads might write to one place
        return nest, 0
    if kernel.accumulate:
        spans = [(n - 1) * abs(step) for n, step in zip(kernel.shape, target.strides)]
        return nest, int(
            outer > 0 and abs(target.strides[nest[0][0]]) > sum(spans) - spans[nest[0][0]]
        )
    if tiling.block:
        return nest, len(nest) - 1
    shared = 0
    while shared < len(nest) and prod(count for _, count in nest[:shared]) < ENOUGH_UNITS:
        shared += 1
    return nest, shared


def total_cycles(kernel: Kernel, tiling: Tiling) -> float:
    """With those spent on fetching the operands."""
    return tiling.cycles + sum(_bytes(kernel, operand) for operand in kernel.operands) / 8


def _bytes(kernel: Kernel, operand: Operand) -> int:
    sizes = zip(kernel.shape + kernel.depth, operand.strides)
    return operand.dtype.itemsize * prod(n for n, step in sizes if step)


def copy_cycles(view: View, target: Target) -> float:
    """What it costs to copy an array into another order."""
    size = view.size * view.dtype.itemsize
    return size / target.vector_bytes * (6 if size < target.l2 / 2 else 20)


def _candidates(kernel: Kernel, target: Target) -> Iterator[Tiling]:
    dtypes = [dtype for _, dtype, _ in kernel.body]
    main = dtypes[:1] if kernel.reduction else [d for d in dtypes if d.kind == "f"] or dtypes
    lanes = target.vector_bytes // max(4, min(dtype.itemsize for dtype in main))
    axes: list[int | None] = [*range(len(kernel.shape))][::-1] or [None]

    if kernel.reduction == "flip":
        source = kernel.operands[kernel.body[0][2][0]]
        row_axis: Any = source.strides.index(1, 0, len(kernel.shape) - 1)
        rows, cycles = min(lanes, kernel.shape[row_axis]), 6 * prod(kernel.shape) / lanes
        yield Tiling(cycles, lanes, axes[0], lanes, row_axis, rows)
        return

    destination = kernel.operands[kernel.stores[-1][0]]
    if destination.offsets is not None:  # writes to one place must keep their order
        axes = axes[:1]
        if kernel.accumulate and stride(kernel.operands[destination.offsets], axes[0]):
            lanes = 1
    for column_axis in axes:
        if not kernel.reduction:
            yield _elementwise(kernel, lanes, column_axis)
            continue
        finish = _finishing_cycles(kernel, column_axis, lanes)
        for row_axis in [axis for axis in axes if axis != column_axis] or [None]:
            yield from _reductions(kernel, target, finish, lanes, column_axis, row_axis)

    indexed = any(operand.offsets is not None for operand in kernel.operands)
    plain = len(axes) > 1 and not (kernel.reduction or kernel.accumulate or indexed)
    if plain and (together := lanes // kernel.shape[-1]) > 1:  # a vector holds several short rows
        yield _elementwise(kernel, together, axes[1], inner_axis=axes[0])


def _elementwise(
    kernel: Kernel, lanes: int, column_axis: int | None, inner_axis: int | None = None
) -> Tiling:
    others = [axis for axis in range(len(kernel.shape)) if axis not in (column_axis, inner_axis)]
    row_axis = others[-1] if others else None
    height, width = size(kernel, row_axis), size(kernel, column_axis)
    # Whole rows, unless there are too few to share. Order matters to an indexed write.
    whole = height >= ENOUGH_UNITS or kernel.operands[kernel.stores[-1][0]].offsets is not None
    columns = lanes * (blocks(width, lanes) if whole else 64)
    cycles = _finishing_cycles(kernel, column_axis, lanes, inner_axis)
    rows = _even(height, 1 + 1024 // width)
    return Tiling(cycles, lanes, column_axis, columns, row_axis, rows, inner_axis=inner_axis)


def _reductions(
    kernel: Kernel, target: Target, finish: float, lanes: int, column: int | None, row: int | None
) -> Iterator[Tiling]:
    factors = [kernel.operands[i] for i in kernel.body[0][2]]
    height, width, depth = size(kernel, row), size(kernel, column), prod(kernel.depth)
    outer = prod(kernel.shape) // (height * width)
    # The rows of a tile are read side by side, so they must not push each other out of the cache.
    tallest = min(TALLEST, *[target.l1 * 3 // 4 // _room(f, row, 1) for f in factors])
    if kernel.depth and all(stride(f, row) for f in factors) and any(map(rows_collide, factors)):
        tallest = 1  # more rows would share nothing, and hide from the processor what to fetch next

    # A term needs registers too, and its code is written out for each accumulator.
    most = max(2, int(16 / max(2, _term_cycles(kernel)))) if kernel.term else target.registers
    for vectors in range(1, min(WIDEST, most, blocks(width, lanes)) + 1):
        # Besides the accumulators, registers hold the shorter side of the tile and one more factor.
        free = target.registers - 1
        fitting = max((free - vectors) // vectors, free // (vectors + 1))
        rows = _even(height, min(tallest, fitting, most // vectors))
        plain = Tiling(0, lanes, column, vectors * lanes, row, rows)
        for tiling in _blockings(kernel, target, plain):
            cycles = outer * _matrix_cycles(kernel, target, tiling)
            yield tiling._replace(cycles=cycles + finish)

    if kernel.depth:
        rows, last = _even(height, min(tallest, most, 8)), kernel.depth[-1]
        columns = lanes if depth < 1024 else 1  # long sums are worth sharing out one by one
        tiling = Tiling(0, lanes, column, columns, row, rows, along_depth=True)
        each = _round_cycles(kernel, tiling, 1, -1, min(last, lanes))
        if rows * depth * kernel.body[0][1].itemsize > target.l1 // 2:  # read from further off
            each += rows * target.vector_bytes / ALIGNMENT / 2
        cycles = depth // last * blocks(last, lanes) * each + 5 * rows
        cycles *= outer * blocks(height, rows) * width
        yield next(_blockings(kernel, target, tiling._replace(cycles=cycles + finish)))


def _blockings(kernel: Kernel, target: Target, tiling: Tiling) -> Iterator[Tiling]:
    """The tiling with its factors read where they lie, and then with its panels packed."""
    row, column, factors = tiling.row_axis, tiling.column_axis, kernel.body[0][2]
    height, width, depth = size(kernel, row), size(kernel, column), prod(kernel.depth)
    # A product has a factor that all columns share, and one that all rows share.
    left = [i for i in factors if not stride(kernel.operands[i], column)]
    right = [i for i in factors if not stride(kernel.operands[i], row)]
    if row is None or not right:
        yield tiling
        return
    panels = blocks(width, tiling.columns)
    fitting = target.l2 // 2 // (tiling.columns * depth * kernel.body[0][1].itemsize)
    yield tiling._replace(block=int(panels > fitting))

    direct = all(kernel.operands[i].offsets is None for i in factors) and not _is_ordered(kernel)
    is_product = len(left) == len(right) == 1 and left != right and depth >= tiling.lanes
    is_large = _bytes(kernel, factor := kernel.operands[right[0]]) > target.l1 * 3 // 4
    can_flip = is_product and (factor.strides[-1] != 1 or kernel.depth[-1] >= tiling.lanes)
    if can_flip and direct and is_large and fitting:
        # Threads take whole blocks if those are even in number, and then none packs another's. But
        # threads that write to the same rows fetch ahead into each other's parts, which costs more
        # than the packing if the factor is small, or much smaller than the result.
        count, is_small = blocks(panels, fitting), _bytes(kernel, factor) <= target.l2 // 4
        by_rows = height > 2 * depth or (is_small and height >= 32)
        if not by_rows and (count > 1 or width > height):
            count += count % 2
        yield tiling._replace(block=blocks(panels, count), packed=right[0], by_rows=by_rows)


def as_packed(kernel: Kernel, tiling: Tiling) -> Kernel:
    """The kernel with the strides that its factors have in a tile."""
    if tiling.packed is None:
        return kernel
    rank, depth = len(kernel.shape), kernel.depth
    strides = [operand.strides for operand in kernel.operands]
    steps = [tiling.columns * prod(depth[axis + 1 :]) for axis in range(len(depth))]
    strides[tiling.packed] = *[int(axis == tiling.column_axis) for axis in range(rank)], *steps
    depth, inner = merge_axes(depth, [each[rank:] for each in strides])
    operands = [
        x._replace(strides=a[:rank] + b) for x, a, b in zip(kernel.operands, strides, inner)
    ]
    return kernel._replace(operands=tuple(operands), depth=depth)


def _matrix_cycles(kernel: Kernel, target: Target, tiling: Tiling) -> float:
    """The cost of the reduction, for all the tiles of one matrix."""
    lanes, column, columns = tiling.lanes, tiling.column_axis, tiling.columns
    width, depth, read = size(kernel, column), prod(kernel.depth), as_packed(kernel, tiling)
    down, across = blocks(size(kernel, tiling.row_axis), tiling.rows), blocks(width, columns)
    full, rest = divmod(width, columns)
    cycles = full * _round_cycles(read, tiling, columns // lanes, column, lanes)
    if rest:
        cycles += _round_cycles(read, tiling, blocks(rest, lanes), column, min(rest, lanes))
    cycles *= down

    for i in kernel.body[0][2] if kernel.depth else ():
        cycles += down * across * _waiting_cycles(read, target, tiling, read.operands[i])
    if tiling.packed is not None:
        factor = kernel.operands[tiling.packed]
        flips = factor.strides[-1] == 1 and stride(factor, column) != 1
        copy = 4 if flips else 0.5 + _access_cycles(kernel, factor, column, min(width, lanes))
        lines = width * factor.dtype.itemsize / ALIGNMENT  # each moves between the caches thrice
        cycles += (copy + 20 / kernel.depth[-1]) * blocks(width, lanes) + 3 * lines
    return depth * cycles + 20 * down * across


def _round_cycles(
    kernel: Kernel, tiling: Tiling, vectors: int, axis: int | None, lanes: int
) -> float:
    """One step along the reduced axes, for a whole tile whose vectors run along `axis`."""
    loads = sum(
        (tiling.rows if stride(f, tiling.row_axis) else 1)
        * (vectors * _access_cycles(kernel, f, axis, lanes) if stride(f, axis) else 0.5)
        for f in [kernel.operands[i] for i in kernel.body[0][2]]
    )
    return max(tiling.rows * vectors * (0.5 + _term_cycles(kernel)), loads, LATENCY) + loads / 4


def _term_cycles(kernel: Kernel) -> float:
    return sum(FORMS[op].cycles for op, _, _ in kernel.term.steps) if kernel.term else 0


def _waiting_cycles(kernel: Kernel, target: Target, tiling: Tiling, factor: Operand) -> float:
    """What each such step waits for a factor that is not in the first cache."""
    if abs(factor.strides[-1]) <= 1:  # many steps share a line
        return 0
    column, itemsize = tiling.column_axis, factor.dtype.itemsize
    runs = tiling.rows if stride(factor, tiling.row_axis) else 1
    length, span = min(tiling.columns, size(kernel, column)), size(kernel, column)
    if not stride(factor, column):
        runs, length, span = 1, runs, runs
    # A tile reads `count` runs of `length` elements, and a row of tiles reads `span` in each.
    count, lines = runs * prod(kernel.depth), max(1, length * itemsize / ALIGNMENT)
    room = count * _room(factor, -1, length)
    if max(room, count * span * itemsize) <= target.l1 * 3 // 4:
        return 0
    is_foreseen = abs(factor.strides[-1]) <= WIDEST * tiling.lanes  # short steps are fetched ahead
    if is_foreseen or room <= target.l2 // 4:
        return runs * (lines / 2 + (0 if is_foreseen else 0.75))
    return runs * lines * 12  # it has left the second cache too


def _room(operand: Operand, axis: int | None, length: int) -> int:
    """How much of a cache `length` elements take up, for each step along an axis.

    Steps of a power of two reach only a few of the cache's sets, and so waste the others.
    """
    step, itemsize = abs(stride(operand, axis)), operand.dtype.itemsize
    lines = ALIGNMENT * blocks(length * itemsize, ALIGNMENT)
    return max(1, min(step * itemsize, max(lines, gcd(step * itemsize, PAGE))))


def _even(length: int, most: int) -> int:
    """The block size, up to `most`, that covers `length` with the least to spare."""
    return blocks(length, blocks(length, most))


def _finishing_cycles(
    kernel: Kernel, axis: int | None, lanes: int, inner_axis: int | None = None
) -> float:
    """The cost of everything but the reduction itself."""
    width = size(kernel, axis)

    def access(number: int) -> float:
        return _access_cycles(kernel, kernel.operands[number], axis, min(width, lanes), inner_axis)

    each = sum(access(args[0]) for op, _, args in kernel.body if op == "load")
    each += sum(2 * access(number) for number, _ in kernel.stores)
    each += sum(FORMS[op].cycles if op in FORMS else 0.25 for op, _, _ in kernel.body)
    rows = prod(kernel.shape) // (width * size(kernel, inner_axis))
    return rows * (blocks(width, lanes) * each + 1)


def _access_cycles(
    kernel: Kernel, operand: Operand, axis: int | None, lanes: int, inner_axis: int | None = None
) -> float:
    offsets = lane_offsets(kernel, operand, axis, lanes, inner_axis)
    gathered = operand.offsets is not None and stride(kernel.operands[operand.offsets], axis)
    if gathered or not is_near(offsets):
        return 3 * len(offsets)
    if min(offsets) == 0 and max(offsets) < len(offsets):
        return 0.5
    return blocks(max(offsets) - min(offsets) + 1, len(offsets))
