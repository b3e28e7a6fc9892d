"""What batching rules are made of. Each family of primitives gives its own their rules.

`rule(op, batched, *args, **params)` applies `op` to a whole batch at once. `batched` says which
arguments have the batch as an extra first axis. The result has it too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, as_array
from ..core import Primitive


class Unbatched(NamedTuple):
    """One of several results, which is the same for the whole batch and so lacks its axis."""

    array: Array


def batch_size(args: Sequence[Array], batched: Sequence[bool]) -> int:
    return args[batched.index(True)].shape[0]


def with_batch(args: Sequence[Array], batched: Sequence[bool], wanted: Any = None) -> list[Array]:
    """The arguments, with the batch axis added to all, or to the `wanted` ones, that lack it."""
    size = batch_size(args, batched)
    return [
        np.broadcast_to(as_array(x), (size, *np.shape(x))) if wants and not has else x
        for x, has, wants in zip(args, batched, wanted or [True] * len(args))
    ]


def with_rank(x: Array, rank: int) -> Array:
    """A batch whose elements have `rank` axes, by adding or dropping leading ones of size 1."""
    if x.ndim == rank + 1:
        return x
    return x.reshape(x.shape[0], *((1,) * rank + x.shape[1:])[x.ndim - 1 :])


def aligned(args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The arguments in shapes that broadcast as their elements do."""
    rank = max([getattr(x, "ndim", 0) - has for x, has in zip(args, batched)])
    return [with_rank(x, rank) if has else x for x, has in zip(args, batched)]


def elementwise_rule(op: Primitive, batched: list[bool], /, *args: Array, **params: Any) -> Array:
    return op(*aligned(args, batched), **params)


def leading_axes_rule(op: Primitive, batched: list[bool], *args: Array, **params: Any) -> Array:
    """For a primitive that works on the last axes, as on a stack of matrices."""
    return op(*with_batch(args, batched), **params)


def axis_rule(op: Primitive, batched: list[bool], *args: Array, axis: Any, **params: Any) -> Array:
    """For a primitive that works along `axis`: one or a tuple, counted from the front."""
    shifted = tuple([i + 1 for i in axis]) if type(axis) is tuple else axis + 1
    return op(*with_batch(args, batched), axis=shifted, **params)


def first_axis_rule(op: Primitive, batched: list[bool], *args: Array, **params: Any) -> Array:
    """For a primitive that works along the first axis."""
    return op(*[x.swapaxes(0, 1) for x in with_batch(args, batched)], **params).swapaxes(0, 1)
