"""Lengths of zero, seen through the operation that comes next.

`norm(w)` has a kink at 0, but `norm(w)**2` is `sum(w**2)`, which has none. No chain of rules can
tell, so the square keeps its own numbers and takes its derivatives from that smooth form.
Conversely, `sqrt(sum(w**2))` is a length, whose kink in `w` neither `sqrt` nor `sum` knows of.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..core import Primitive, Value, node
from .arithmetic import (
    absolute,
    add,
    divide,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    sqrt,
    square,
)
from .batching import leading_axes_rule
from .elementary import hypot
from .indexing import getitem
from .lineage import DEPTH, alias, arguments, made_by, maker, may_hold_zero, number, rerouted
from .norms import length
from .products import matmul
from .reductions import Axes, mean_square, total
from .shapes import reshape, transpose
from .singularities import kinked, needs_grad
from .statistics import deviation, variance

# The square of a length.


def _times_square(a: Array, b: Array) -> Array:
    if _is_length(a) and _is_length(b):
        return _square_of(a) * _square_of(b)
    return _square_of(a) * b * b if _is_length(a) else _square_of(b) * a * a


def _square_of_winner(wins: Array, a: Array, b: Array) -> Array:
    first, second = _square_of(a), _square_of(b)
    return np.where(a == b, (first + second) / 2, np.where(wins, first, second))


def _square_of(v: Array) -> Array:
    if not _is_length(v):
        return v * v if needs_grad(v) else 1.0 * v * v  # a small integer would wrap around
    op, _, params = made_by(v)
    if op is sqrt:  # whose argument a transform may have forgotten
        return alias(arguments(v)[0], node(root := maker(v).saved[0]) * root)
    return (_LENGTHS.get(op) or _CARRIERS[op])(*arguments(v), **params)


def _is_length(v: Any, depth: int = DEPTH) -> bool:
    """Whether `v` is a length, or holds one that has only been scaled, chosen or moved."""
    op, args, _ = made_by(v)
    if op in _LENGTHS:
        return op is not power or number(args[1]) == 0.5
    # A loop over the elements must not square the whole array for each.
    if op not in _CARRIERS or not depth or (op is getitem and args[0].size > 16 * v.size):
        return False
    return any(_is_length(x, depth - 1) for x in args[: 1 if op is divide else 2])


def _is_same_length(a: Any, b: Any) -> bool:
    """Also if it was computed twice, as in `abs(x) * abs(x)`."""
    (op, args, params), (other_op, other_args, other_params) = made_by(a), made_by(b)
    if a is b or op not in _LENGTHS or op is not other_op or params != other_params:
        return a is b
    pairs = zip((*args, *maker(a).saved[1:]), (*other_args, *maker(b).saved[1:]))
    return all(x is y for x, y in pairs)


def _smooth_product(a: Array, length: Value, depth: int = DEPTH) -> Array | None:
    """`a * length`, if that length is also a factor of `a`, as in `0.5 * n * n`."""
    if _is_same_length(a, length):
        return _square_of(length)
    op = made_by(a)[0]
    if op in (multiply, divide, negative) and depth:
        args = arguments(a)
        for i in range(2 if op is multiply else 1):
            if (product := _smooth_product(args[i], length, depth - 1)) is not None:
                return op(*args[:i], product, *args[i + 1 :])
    return None


def _after_multiply(out: Value, a: Array, b: Array) -> Value:
    for factor, other in ((a, b), (b, a)):
        is_candidate = factor is other or made_by(factor)[0] in _LENGTHS
        if not (is_candidate and _is_length(factor) and may_hold_zero(factor)):
            continue
        if (smooth := _smooth_product(other, factor)) is not None:
            return rerouted(smooth, a, b, op=multiply)
    return out


def _after_square(out: Value, x: Value) -> Value:
    return rerouted(_square_of(x), x, op=square) if _is_length(x) and may_hold_zero(x) else out


def _after_power(out: Value, x: Array, exponent: Array) -> Value:
    if number(exponent) == 0.5:
        return _after_sqrt(out, x)
    if not (number(exponent) >= 2 and _is_length(x)):
        return out
    # An odd power keeps the sign, which only a bare length is sure not to have.
    if (exponent % 2 == 0 or made_by(x)[0] in _LENGTHS) and may_hold_zero(x):
        return rerouted(_square_of(x) ** (exponent / 2), x, exponent, op=power)
    return out


# The root of a sum of squares.


def _root_rule(g: Array, out: Array, root: Array, x: Array, zero: Array, sums: Any) -> list[Any]:
    if not needs_grad(x):
        return [g, None, None]
    upstream = g
    for axes in sums:
        upstream, root = np.expand_dims(upstream, axes), np.expand_dims(root, axes)
    away = (root != 0) | ~zero
    return [g, kinked(np.zeros_like(away, x.dtype), upstream, x, away), None]


# `root` itself, which has a kink in `x` where both are 0. `sums` are the axes lost in between.
_root_of = Primitive(
    lambda root, x, zero, sums: root,
    joint_rule=_root_rule,
    name="length",
    inline=True,
    batching_rule=leading_axes_rule,
)


def _has_constant_term(v: Any) -> bool:
    """Such as the epsilon that keeps a variance from 0."""
    op, args, _ = made_by(v)
    return op is add and (number(args[1]) > 0 or number(args[0]) > 0)


def _squared_in(v: Any, sums: tuple[Axes, ...] = (), depth: int = DEPTH) -> Iterator[Any]:
    """Each array that is squared on the way to `v`, where its square is 0, and the axes summed."""
    op, args, params = made_by(v)
    if op in (total, variance, mean_square, matmul) and args[0].ndim > v.ndim:
        lost = (0,) if op is matmul else params.get("axis", range(args[0].ndim))
        sums = (*sums, tuple([i - args[0].ndim for i in lost]))
    is_product = op is multiply or (op is matmul and not v.ndim)
    if op in (square, mean_square) or (op is power and number(args[1]) == 2):
        yield (x := arguments(v)[0]), x == 0, sums
    elif op is variance:
        yield (x := arguments(v)[0]), np.ones_like(x, bool), sums
    elif is_product and all(map(needs_grad, args)):
        a, b = arguments(v)
        yield a, (a == 0) & (b == 0), sums
    passes_zero = op in (total, add, multiply, divide, absolute, maximum, rerouted)
    if depth and passes_zero and not _has_constant_term(v):
        for x in args:
            yield from _squared_in(x, sums, depth - 1)


def _after_sqrt(out: Value, s: Value) -> Value:
    if not _has_constant_term(s) and may_hold_zero(out):
        for x, zero, sums in _squared_in(s):
            out = _root_of(out, x, zero, sums=sums)
    return out


def _after_absolute(out: Value, x: Value) -> Value:
    """A square touches 0 without crossing it, so the slope 0 there would hide its curvature."""
    op, args, _ = made_by(x)
    is_square = op is square or (op is multiply and args[0] is args[1])
    return rerouted(x, x, op=absolute) if is_square else out


# For each primitive, its square, from its arguments.
_LENGTHS: dict[Any, Callable[..., Array]] = {
    absolute: _square_of,
    hypot: lambda a, b: _square_of(a) + _square_of(b),
    length: lambda x, axis, keepdims: total(_square_of(x), axis=axis, keepdims=keepdims),
    deviation: variance,
    sqrt: lambda s: s,
    power: lambda s, half: s,
    _root_of: lambda root, x, zero, sums: _square_of(root),
}
_CARRIERS: dict[Any, Callable[..., Array]] = {
    negative: _square_of,
    multiply: _times_square,
    divide: lambda a, b: _square_of(a) / b / b,
    minimum: lambda a, b: _square_of_winner(a < b, a, b),
    maximum: lambda a, b: _square_of_winner(a > b, a, b),
    reshape: lambda x, shape: reshape(_square_of(x), shape=shape),
    transpose: lambda x, axes: transpose(_square_of(x), axes=axes),
    getitem: lambda x, *arrays, key: getitem(_square_of(x), *arrays, key=key),
}

multiply.for_higher_derivatives = True
multiply.after += [_after_multiply]
square.after += [_after_square]
power.after += [_after_power]
sqrt.after += [_after_sqrt]
absolute.after += [_after_absolute]
