"""Running a tape's graph again on a whole batch of inputs, with one NumPy call for each node.

The batch lies along a new last axis. Most operations then keep their settings as they are.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from ..ops.arithmetic import cast
from ..ops.cuda import transfer
from ..ops.indexing import getitem, scatter
from ..ops.linalg import solve
from ..ops.logic import skip_unused, where
from ..ops.products import matmul
from ..ops.reductions import total
from ..ops.scans import cumsum
from ..ops.shapes import broadcast, concatenate, reshape, stack, transpose
from ..storage import Array
from ..value import Value
from .tape import Tape, as_seen


class Step:
    """A node to run again, on `args`, of which the `batched` ones have a last axis of `count`."""

    __slots__ = ("args", "batched", "count", "op", "params", "shape")

    def __init__(self, value: Any, args: list[Array], batched: list[bool], count: int) -> None:
        self.op, self.params, self.shape = value._op, value._params, value.shape
        self.args, self.batched, self.count = args, batched, count

    def spread(self) -> list[Array]:
        """The arguments, with a last axis of 1 for each array that is the same for the batch."""
        return [
            arg if batched or not getattr(arg, "shape", ()) else arg[..., None]
            for arg, batched in zip(self.args, self.batched)
        ]


@np.errstate(all="ignore")
def replay(tape: Tape, batch: Array) -> Array:
    """For a tape of one input, and a batch (*input.shape, count), give (*output.shape, count)."""
    order = sorted(tape.nodes, key=attrgetter("_birth"))[1:]
    last_use = {p: value for value in order for p in value._inputs if isinstance(p, Value)}
    results: dict[Value, Array] = {tape.inputs[0]: batch}
    for value in order:
        args, batched = [], []
        for parent, seen in zip(value._inputs, value._seen[1:]):
            batched.append(isinstance(parent, Value) and parent in results)
            if batched[-1]:
                args.append(results[parent])
            else:
                args.append(as_seen(parent, seen) if tape.is_nested else seen)
        for parent, is_batched in zip(value._inputs, batched):
            if is_batched and last_use[parent] is value:
                results.pop(parent, None)  # so that the next results reuse memory that is cached
        step = Step(value, args, batched, batch.shape[-1])
        usual = _elementwise if step.op.elementwise and not step.op.foreign else _one_by_one
        results[value] = _FORMS.get(step.op, usual)(step)
    return results[tape.output]


def _one_by_one(step: Step) -> Array:
    def run(i: int) -> Array:
        args = (arg[..., i] if batched else arg for arg, batched in zip(step.args, step.batched))
        return step.op(*args, **step.params)

    return np.stack([run(i) for i in range(step.count)], -1)


def _elementwise(step: Step) -> Array:
    return step.op(*step.spread(), **step.params)


def _new_shape(step: Step) -> Array:
    return step.op(*step.args, shape=(*step.shape, step.count))


def _join(step: Step) -> Array:
    parts = [
        arg if batched else broadcast(arg[..., None], shape=(*arg.shape, step.count))
        for arg, batched in zip(step.args, step.batched)
    ]
    return step.op(*parts, **step.params)


def _sparing_the_batch(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*key, slice(None)) if ... in key else key


def _getitem(step: Step) -> Array:
    return getitem(*step.args, key=_sparing_the_batch(step.params["key"]))


def _scatter(step: Step) -> Array:
    # Indices stay as they are. So would values that are the same for the whole batch, wrongly.
    if any(not batched and arg.dtype.kind == "f" for arg, batched in zip(step.args, step.batched)):
        return _one_by_one(step)
    keys = tuple(map(_sparing_the_batch, step.params["keys"]))
    return scatter(*step.args, keys=keys, shape=(*step.shape, step.count))


def _more_columns(step: Step) -> Array:
    """For a matrix that acts on each column of a batched second argument."""
    a, b = step.args
    columns = b if b.ndim == 2 else b.reshape(*b.shape[:-2], b.shape[-2] * step.count)
    return step.op(a, columns).reshape(*step.shape, step.count)


def _matmul(step: Step) -> Array:
    (a, b), (left, right) = step.args, step.batched
    if left and right:
        return _one_by_one(step)
    if right:
        return _more_columns(step)
    if b.ndim == 1:
        return b @ a
    return b.mT @ a if a.ndim == 2 else b.mT[..., None, :, :] @ a


_FORMS: dict[Any, Callable[[Step], Array]] = {
    **dict.fromkeys([where, cast, transfer, skip_unused, total, cumsum], _elementwise),
    **dict.fromkeys([reshape, broadcast], _new_shape),
    **dict.fromkeys([concatenate, stack], _join),
    transpose: lambda step: transpose(*step.args, axes=(*step.params["axes"], len(step.shape))),
    getitem: _getitem,
    scatter: _scatter,
    matmul: _matmul,
    solve: _more_columns,  # the graph is linear in the batch, so the matrix is never batched
}
