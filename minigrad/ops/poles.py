"""An infinity that the next step turns back into 0, as in `1 / (1 / x)` or `exp(log(x))` at 0.

The outer slope is 0 and the inner one infinite. That would pass for an unused branch, though their
product may be anything, so the slope by `x` is made NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..core import Value
from .arithmetic import add, divide, exp, log, multiply, negative, power, square, subtract
from .elementary import reciprocal
from .lineage import DEPTH, arguments, made_by, may_hold_zero, number
from .singularities import needs_grad, undefined_slope

Finder = Callable[[Any, tuple[Any, ...]], int | None]

_KEEP_INFINITY = {add, subtract, negative, multiply, divide, square, power}


def _divisor(op: Any, args: tuple[Any, ...]) -> int | None:
    """The position of the argument by which this operation divides, if any."""
    if op is divide:
        return 1
    return 0 if op is reciprocal or (op is power and number(args[1]) < 0) else None


def _antilogarithm(op: Any, args: tuple[Any, ...]) -> int | None:
    return 0 if op is log else None


def _poles(v: Any, find: Finder, depth: int = DEPTH) -> list[Value]:
    """Each argument that can make `v` infinite by being 0."""
    op, args, _ = made_by(v)
    if (position := find(op, args)) is not None and needs_grad(args[position]):
        return [arguments(v)[position]]
    found = []
    for x in args if depth and op in _KEEP_INFINITY else ():
        if type(x) is Value:
            found += _poles(x, find, depth - 1)
    return found


def _marked(out: Value, argument: Array, find: Finder) -> Value:
    for x in _poles(argument, find):
        if may_hold_zero(x):
            out = undefined_slope(out, x, (x == 0) & np.isinf(argument))
    return out


def _after_power(out: Value, base: Array, exponent: Array) -> Value:
    return _marked(out, base, _divisor) if number(exponent) < 0 else out


divide.after += [lambda out, a, b: _marked(out, b, _divisor)]
reciprocal.after += [lambda out, x: _marked(out, x, _divisor)]
power.after += [_after_power]
exp.after += [lambda out, x: _marked(out, x, _antilogarithm)]
