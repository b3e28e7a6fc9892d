"""A primitive's forward-mode derivative, from the rules that it has for the backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, devices_in_use, may_hold_nan
from ..core import Primitive, Value, current, result, skip_unused
from ..ops.shapes import broadcast
from .conventions import needs_grad, zeros_like
from .tape import Tape, as_graph

NOT_LINEAR = (
    "Forward mode differentiates the rule of {} by its gradient g, but that rule reads g's "
    "numbers. Write it in NumPy calls on g itself."
)


class NoForwardMode(TypeError):
    """A user's rule works on plain arrays only."""


@np.errstate(all="ignore")
def tangent_of(op: Primitive, tangents: Sequence[Any], out: Any, args: Any, params: Any) -> Any:
    """The tangent of `out = op(*args, **params)`, given each argument's. None stands for zero."""
    if devices_in_use() and not isinstance(out, tuple):  # a single number may have crossed over
        tangents = [t if t is None else asarray_like(t, out) for t in tangents]
    if op.forward_rule:
        tangent = op.forward_rule(tangents, out, *args, **params)
    elif op.elementwise:  # its Jacobian is diagonal, and so its own transpose
        tangent = None
        for rule, t in zip(op.rules, tangents):
            if rule is not None and t is not None:
                share = as_array(rule(t, out, *args, **params))
                if share is not t and not op.selects and may_hold_nan(share):
                    share = skip_unused(share, t)
                tangent = share if tangent is None else tangent + share
    elif op.linear:
        tangent = op(
            *[_zero_if_float(x) if t is None else t for x, t in zip(args, tangents)], **params
        )
    else:
        tangent = _by_transposing(op, tangents, out, args, params)
    if tangent is None or isinstance(out, tuple):
        return tangent
    if tangent.shape != out.shape:
        tangent = broadcast(tangent, shape=out.shape)
    return asarray_like(tangent if tangent.dtype == out.dtype else tangent.astype(out.dtype), out)


def _zero_if_float(x: Any) -> Array:
    """Other arguments of a linear primitive are indices, or at least have no derivative."""
    if not hasattr(x, "dtype"):
        return 0
    return zeros_like(x) if x.dtype.kind in "fc" else x


def _by_transposing(op: Primitive, tangents: Any, out: Any, args: Any, params: Any) -> Any:
    """The rules are linear in `g`, so pulling the tangents back through them pushes forward."""
    outs = out if isinstance(out, tuple) else (out,)
    moving: list[int] = []

    def shares(seeds: list[Array]) -> list[Array]:
        g = tuple(seeds) if isinstance(out, tuple) else seeds[0]
        together = op.joint_rule and op.joint_rule(g, out, *args, **params)
        found = []
        for i, t in enumerate(tangents):
            if t is None or (together[i] if together else op.rules[i]) is None:
                continue
            share = together[i] if together else op.rules[i](g, out, *args, **params)  # type: ignore[misc]
            if op.foreign and not needs_grad(share) and np.any(share):
                raise TypeError("Its result does not depend on g.")
            moving.append(i)
            found.append(op.conform(share, g, args[i]))
        return found or [0.0]

    try:
        tape = Tape(shares, [_seed(x) if x.dtype.kind in "fc" else None for x in outs])
    except (TypeError, AttributeError) as error:
        if op.foreign:  # its rule has met a Value where it expects an array
            raise NoForwardMode(f"{NOT_LINEAR.format(op.name)} It raised: {error}") from error
        raise
    if not moving:
        return None
    pushed = iter(tape.pull([tangents[i] for i in moving]))
    found = tuple(next(pushed) if x.dtype.kind in "fc" else None for x in outs)
    return found if isinstance(out, tuple) else found[0]


def _seed(like: Array) -> Array:
    """Any would do, unless it made a gradient zero: that would pass for an unused branch."""
    seed = 2 + np.sin(np.arange(like.size)).reshape(like.shape)
    return asarray_like(seed.astype(like.dtype), like)


def push(tape: Tape, tangents: Sequence[Array]) -> list[Array]:
    """The tangent of each output of a tape, given each input's. Nothing is computed again."""
    joined = {tape.root} - {*tape.outputs}  # the node that joins several outputs
    order = sorted(tape.nodes - {*joined, *tape.inputs}, key=attrgetter("birth"))
    last_use = {parent: value for value in [*order, *joined] for parent in value.parents}
    found: dict[Value, Any] = dict(zip(tape.inputs, tangents))
    is_nested = tape.is_nested and current().recording
    for value in order:
        given: list[Any] = [found.get(x) if isinstance(x, Value) else None for x in value.inputs]
        if any(t is not None for t in given):
            if value.primitive is result:
                found[value] = given[0][value.params["index"]]
            else:
                out, *args = as_graph(value) if is_nested else value.saved
                found[value] = tangent_of(value.primitive, given, out, args, value.params)
        for parent in value.parents:
            if last_use[parent] is value:
                found.pop(parent, None)
    return [zeros_like(y) if found.get(y) is None else found[y] for y in tape.outputs]
