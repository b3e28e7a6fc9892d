"""Joins, scatters and assignments that only shift an array, as in a stencil or its gradient.

Copying the pieces into place would end a fusion and take a pass over memory for each. Instead, each
piece is stretched to the result's shape, and `where` picks it inside its box. That is elementwise,
so it fuses with what follows. A "masked" read touches no memory outside the box.
"""

from __future__ import annotations

from functools import cache
from math import prod
from operator import mul

import numpy as np

from ..llvm.elementary import FORMS
from .listing import BOOL, Listing
from .memory import Shape, View, fresh
from .statements import Map

# Every piece is computed for every element, so they must be few and one must be most of the result.
MOST_PIECES, LEAST_SHARE = 9, 0.75
SHORTEST = 32  # elements along an axis. Shorter ones are better unrolled, or merged with the next.
MOST_REPEATED = 24  # cheap operations that are done again at a shift, rather than stored

Box = tuple[range, ...]  # the positions along each axis


def overlaid(
    ir: Listing, like: View, pieces: list[tuple[View, View]], under: View | None, add: bool = False
) -> View | None:
    """`under` with each (place in `like`, values) put on it or added. None if copies are better.

    Without `under`, the pieces cover everything, or else they are added to zeros.
    """
    shape, dtype = like.shape, like.dtype
    has_masks = ir.target.vector_bytes >= 32  # narrower vectors have no masked load
    if not (has_masks and dtype.kind == "f" and shape and shape[-1] >= SHORTEST):
        return None
    pieces = [(place, values) for place, values in pieces if place.size]
    largest = max((place.size for place, _ in pieces), default=0)
    if len(pieces) > MOST_PIECES or largest < LEAST_SHARE * like.size:
        return None
    parts = []
    for place, values in pieces:
        box = _box(place, shape)
        if box is None or values.dtype != dtype or len(values.shape) > len(place.shape):
            return None
        part = values.broadcast(place.shape).reshape(tuple(map(len, box)))
        if part is None or not _is_readable(part):
            return None
        parts.append((box, part))

    result, zero = under, ir.view(0, dtype)
    for box, part in parts:
        inside, found = _mask(ir, box, shape), _shifted(ir, box, shape, part)
        if add:
            found = ir.where(inside, found, zero)
            result = ir.map("add", dtype, result, found) if result else found
        else:
            result = ir.where(inside, found, result) if result else found
    assert result
    ir.definitions.pop(result.memory, None)  # so that the next shift reads it, and does not redo it
    return result


def reads_shifted(ir: Listing, new: View, old: View) -> bool:
    """Whether the elementwise work that ends in `new` reads `old` at a shift."""
    fused = {new.memory}
    for made in reversed(ir.statements):
        if type(made) is Map and made.target.memory in fused:
            if made.op == "masked" and made.operands[1].memory is old.memory:
                return True
            fused.update(view.memory for view in made.operands if view.is_whole())
    return False


def _shifted(ir: Listing, box: Box, shape: Shape, part: View) -> View:
    """The part, stretched. A cheap one is computed again from what it reads, and is not stored."""
    steps = _cheap_steps(ir, part)

    @cache
    def redo(view: View) -> View:
        if made := steps.get(view):
            return ir.map(made.op, view.dtype, *map(redo, made.operands), dtypes=made.dtypes)
        return _stretched(ir, box, shape, view)

    return redo(part)


def _box(place: View, shape: Shape) -> Box | None:
    """Where a slice of a whole array lies, if it has no gaps and cuts only long axes."""
    if any(stride < 0 for stride in place.strides):
        return None
    end = place.start + sum((n - 1) * stride for n, stride in zip(place.shape, place.strides))
    first, last = np.unravel_index(place.start, shape), np.unravel_index(end, shape)
    box = tuple(range(a, b + 1) for a, b in zip(first, last))
    cuts_long = all(len(span) == n or n >= SHORTEST for span, n in zip(box, shape))
    return box if cuts_long and prod(map(len, box)) == place.size else None


def _mask(ir: Listing, box: Box, shape: Shape) -> View:
    def make() -> View:
        inside = np.zeros([1 if len(span) == n else n for span, n in zip(box, shape)], bool)
        inside[tuple(slice(span.start, span.stop) for span in box)] = True
        return fresh(inside.shape, BOOL, inside).broadcast(shape)

    return ir.once((box, shape), make)


def _is_readable(view: View) -> bool:
    """Whether its rows are contiguous, or it is one column or one number."""
    is_row = view.strides[-1] == 1 or view.shape[-1] == 1
    return view.index is None and (is_row or not any(view.strides))


def _cheap_steps(ir: Listing, part: View) -> dict[View, Map]:
    """How to compute a part from what is in memory anyway, if that costs less than storing it."""
    steps: dict[View, Map] = {}
    waiting = [part]
    while waiting:
        view = waiting.pop()
        made = ir.definitions.get(view.memory)
        if not made or made.target != view:
            if view.dtype.kind != "f" or not _is_readable(view):
                return {}
        elif made.op not in FORMS or FORMS[made.op].cycles > 1 or len(steps) > MOST_REPEATED:
            return {}
        elif view not in steps:
            steps[view] = made
            waiting += made.operands
    return steps


def _stretched(ir: Listing, box: Box, shape: Shape, view: View) -> View:
    """An array of this shape that has `view` in the box, and anything outside it."""
    strides = tuple(stride if n > 1 else 0 for n, stride in zip(view.shape, view.strides))
    start = view.start - sum(map(mul, [span.start for span in box], strides))
    wide = View(view.memory, start, shape, strides)
    if wide.is_whole() or all(a == b or not s for a, b, s in zip(view.shape, shape, strides)):
        return wide
    return ir.map("masked", view.dtype, _mask(ir, box, shape), wide, dtypes=(BOOL, view.dtype))
