"""Sum what an array is made from, so that the array itself need never be written out.

A sum of squares or of products is a dot product. And a sum over an outer product, such as
each sample's gradient of a weight, is made of sums over its far smaller factors.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import islice
from math import prod

import numpy as np

from .layouts import order_of, restored
from .listing import BOOL, FLOAT, Listing, broadcast_shapes, sliced
from .memory import View, fresh
from .statements import Map

LARGE = 2**12  # elements
SAFE_RANGE = 2.0**240  # four factors up to this, or down to its reciprocal, fit in float64


def lower_sum(ir: Listing, dtype: np.dtype, depth: int, *operands: View) -> View:
    """The sum of the operands' product over their last `depth` axes."""
    return _shortcut(ir, dtype, depth, *operands) or ir.reduce("add", dtype, depth, *operands)


def _shortcut(ir: Listing, dtype: np.dtype, depth: int, *operands: View) -> View | None:
    if dtype.kind != "f" or operands[0].size < LARGE:
        return None
    for view in operands:
        made = ir.definitions.get(view.memory)
        if made is None or view.dtype != dtype or view.memory.size < LARGE:
            continue
        factors = sum(_compact(x).size for x in made.operands)
        if made.op == "multiply" and 4 * factors < view.memory.size:
            return _over_outer_product(ir, made, depth, operands)
        are_whole = all(x.is_whole() and x.dtype == dtype for x in made.operands)
        if len(operands) == 1 and made.op in ("square", "multiply") and are_whole:
            pair = made.operands[0], made.operands[-1]
            return lower_sum(ir, dtype, depth, *[view._replace(memory=x.memory) for x in pair])
    return None


def _over_outer_product(
    ir: Listing, made: Map, depth: int, operands: tuple[View, ...]
) -> View | None:
    """Factors that run along the same summed axes make a sum of their own."""
    outer = made.target
    view = next(view for view in operands if view.memory is outer.memory)
    split, kept = _split(view, outer), len(view.shape) - depth
    if split is None or any(x.memory is outer.memory and x != view for x in operands):
        return None
    shape, rank = tuple(n for axis in split for n, _ in axis), sum(map(len, split[:kept]))
    sources = [k for axis in split for _, k in axis]
    parts = [
        View(x.memory, x.start, shape, tuple(0 if k is None else x.strides[k] for k in sources))
        for x in [ir.cast(_compact(x), FLOAT).broadcast(outer.shape) for x in made.operands]
    ]
    terms = [parts if operand == view else [ir.reshape(operand, shape)] for operand in operands]
    groups: dict[tuple[int, ...], list[View]] = {}
    for term in terms:
        for factor in term:
            summed = tuple(k for k in range(rank, len(shape)) if factor.strides[k])
            groups.setdefault(summed, []).append(_compact(factor))
    if sorted(k for summed in groups for k in summed) != list(range(rank, len(shape))):
        return None

    multiply, totals = partial(_times, ir), []
    for summed, factors in groups.items():
        if len(factors) == 3:
            *smaller, largest = sorted(factors, key=lambda x: x.size)
            factors = [multiply(*smaller), largest]
        if len(factors) > 2 or any(4 * x.size > outer.size for x in factors):
            return None
        if not summed:
            totals += [sliced(x, ..., *[0] * (len(shape) - rank)) for x in factors]
            continue
        joint = broadcast_shapes(*[x.shape for x in factors])
        wide = [ir.cast(x, FLOAT).broadcast(joint) for x in factors]
        totals.append(ir.reduce("add", FLOAT, len(shape) - rank, *wide))
    total = ir.cast(reduce(multiply, totals), outer.dtype).broadcast(shape[:rank])
    return ir.reshape(_if_in_range(ir, total, terms), view.shape[:kept])


def _if_in_range(ir: Listing, total: View, terms: list[list[View]]) -> View:
    """`total`, unless a factor is so extreme that the order matters: then NumPy sums as written."""
    factors = [factor for term in terms for factor in term]
    if total.dtype == FLOAT:
        tests = [ir.all(_is_moderate(ir, factor)) for factor in dict.fromkeys(factors)]
    else:  # finite products of float32 fit in float64, in whatever order
        tests = [ir.all(ir.test("isfinite", total))]
    counts, axes = list(map(len, terms)), tuple(range(len(total.shape), len(factors[0].shape)))

    def as_written(*arrays: np.ndarray) -> np.ndarray:
        rest = (array.astype(total.dtype) for array in arrays)
        return prod(prod(islice(rest, n)) for n in counts).sum(axes)  # type: ignore[union-attr]

    ir.store(result := fresh(total.shape, total.dtype), total)
    ir.unless(reduce(partial(ir.map, "logical_and", BOOL), tests), as_written, factors, result)
    return result


def _is_moderate(ir: Listing, factor: View) -> View:
    size = ir.map("absolute", FLOAT, _compact(factor).transpose(order_of(factor)))
    size = ir.where(ir.test("equal", size, ir.view(0.0)), ir.view(1.0), size)
    low, high = (ir.test("less", size, ir.view(x)) for x in (1 / SAFE_RANGE, SAFE_RANGE))
    return ir.test("not_equal", low, high)


def _times(ir: Listing, a: View, b: View) -> View:
    """Laid out as the larger one is."""
    order = order_of(max(a, b, key=lambda x: x.size))
    return restored(ir.map("multiply", FLOAT, a.transpose(order), b.transpose(order)), order)


def _split(view: View, whole: View) -> list[list[tuple[int, int | None]]] | None:
    """For each axis of `view`, the axes of `whole` that it merges, as (length, number)."""
    found: list[list[tuple[int, int | None]]] = []
    for n, stride in zip(view.shape, view.strides):
        axes = [k for k, step in enumerate(whole.strides) if stride <= step < n * stride]
        axes = [k for k in axes if whole.shape[k] > 1]
        if n == 1 or not stride:
            found.append([(n, None)] * (n > 1))
        elif prod(whole.shape[k] for k in axes) == n and whole.strides[axes[-1]] == stride:
            found.append([(whole.shape[k], k) for k in axes])
        else:
            return None
    used = [k for axis in found for _, k in axis if k is not None]
    return None if view.start or len(set(used)) < len(used) else found


def _compact(view: View) -> View:
    """With a length of 1 along the axes on which it only repeats."""
    return view._replace(shape=tuple(n if step else 1 for n, step in zip(view.shape, view.strides)))
