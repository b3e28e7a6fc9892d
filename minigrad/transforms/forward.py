"""`jvp`: forward mode. Each array travels with its tangent, so nothing is kept for later."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ..arrays import IMPORT, Array, Audit, settled
from ..core import Mode, Primitive, Value, current, node, switched
from ..ops.arithmetic import inexact
from ..tracing import Loop, Tracer, example_of, trees, users_line
from .conventions import (
    as_value,
    directions,
    flattened,
    is_module,
    needs_grad,
    released,
    require_function,
    split_aux,
    zeros_like,
)
from .modules import of_parameters
from .nans import watch_tangent
from .tangents import tangent_of
from .unwrapping import Unwrapping, Wrapper, is_plain, outward, unless_constant

CUTS_TANGENT = (
    "{} would cut this Value from its derivative. To keep it, use NumPy's functions, and make "
    f"arrays with {IMPORT}. To read it, use v.data."
)


def jvp(
    f: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)`, and its derivative in the direction `tangents`, which is shaped like it.

    `primals` and `tangents` are tuples of the same shapes. With `has_aux`, `aux` comes third.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples of arguments and tangents: jvp(f, (x,), (direction,)).")
    require_function(f)
    function, point = lambda args: f(*args), primals
    given, unflatten = flattened(point)
    if any(map(is_module, given)):
        function, point = of_parameters(function, point)
        given, unflatten = flattened(point)
    xs = [as_value(inexact(x)) for x in given]
    pairs = zip(xs, directions(tangents, point, xs, "The tangent"))
    seeds = [(unless_constant(x), unless_constant(t)) for x, t in pairs]

    with Forward() as forward, nullcontext() if current().recording else switched(recording=True):
        duals = unflatten([node(Dual(forward, x, t)) for x, t in seeds])
        with Audit():
            result, aux = split_aux(function(duals), has_aux)
        parts, like_result = trees.flatten(result)
        parts, aux = list(map(as_value, parts)), trees.mapped(settled, aux)
        found = forward.results([*parts, *trees.leaves(aux)])
    outputs, notes = list(map(forward.split, found[: len(parts)])), found[len(parts) :]

    keep_graph = any(needs_grad(x) for pair in outputs for x in pair)
    ys = [released(y, keep_graph) for y, _ in outputs]
    ts = [released(zeros_like(y) if t is None else t, keep_graph) for y, t in outputs]
    ys, ts = like_result(ys), like_result(ts)
    if not has_aux:
        return ys, ts

    def release(item: Any, numbers: Any) -> Any:
        if not (isinstance(item, Value) or forward.owns(item)):
            return item
        return released(x := forward.split(numbers)[0], needs_grad(x))

    return ys, ts, trees.rebuilt(aux, map(release, trees.leaves(aux), notes))


class Dual(Wrapper):
    """An array, `inner`, with its tangent. None stands for a tangent of zero."""

    __slots__ = ("tangent",)

    def __init__(self, forward: Forward, inner: Array, tangent: Array) -> None:
        Tracer.__init__(self, forward, inner.shape, inner.dtype)
        self.inner, self.tangent = inner, tangent

    @property
    def example(self) -> Array:
        return example_of(self.inner)

    @property
    def has_derivative(self) -> bool:
        return True

    @property
    def _is_moving(self) -> bool:
        return self.tangent is not None and self.interpreter.running and bool(current().recording)

    def __is_plain__(self) -> bool:
        return not self._is_moving and is_plain(self.inner)

    def __plain__(self, use: str, remedy: str = "") -> Array:
        if self._is_moving:
            self.require_running()
            raise TypeError(CUTS_TANGENT.format(use) + users_line())
        return outward(self.inner, use)

    def __bool__(self) -> bool:
        return bool(self != 0)


class Forward(Unwrapping):
    """The interpreter of `jvp`."""

    def wrap(self, value: Array) -> Dual:
        return Dual(self, value, None)

    def split(self, x: Array) -> tuple[Array, Array]:
        return (x.inner, x.tangent) if type(x) is Dual and x.interpreter is self else (x, None)

    def process(
        self, op: Primitive, arrays: list[Array], params: dict[str, Any], inside: Mode
    ) -> Any:
        args, tangents, moves = [], [], False
        for x in arrays:
            inner, t = self.split(x)
            args.append(inner)
            tangents.append(t)
            moves = moves or t is not None
        moves = moves and op.differentiable and bool(inside.recording)
        tangent: Any
        if moves and isinstance(op, Loop):
            out, tangent = zip(*op.jvp(tangents, *args, **params))
        else:
            out = op(*args, **params)
            tangent = tangent_of(op, tangents, out, args, params) if moves else None
        if moves and self.on_share:  # which detect_nan sets
            watch_tangent(op, tangent, args + tangents)
        if type(out) is tuple:
            return tuple(map(self._wrapped, out, tangent or [None] * len(out)))
        return self._wrapped(out, tangent)

    def _wrapped(self, out: Array, tangent: Array) -> Array:
        out = unless_constant(out)
        if tangent is None and not isinstance(out, Value):
            return out
        return Dual(self, out, unless_constant(tangent))
