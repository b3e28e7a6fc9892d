"""The chain rule. This loop knows no operation: each primitive brings its own rules."""

from __future__ import annotations

from collections.abc import Callable, Container
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .dispatch import FUNCTIONS, ArrayLike
from .mode import current
from .storage import Array

if TYPE_CHECKING:
    from .value import Value


class Patch(NamedTuple):
    """A gradient that is zero outside `index`.

    Patches are added up in one go, so that reading n elements one by one costs O(n), not O(n²).
    """

    values: Array
    index: Any


@np.errstate(all="ignore")
def propagate(
    root: Value,
    seed: Array,
    among: Container[Value] | None = None,
    seen_by: Callable[[Value], tuple[Any, ...]] | None = None,
) -> dict[Value, Array]:
    """The gradient at each ancestor of `root`, when `seed` arrives at `root`.

    The pass enters only the nodes `among`, if given. Rules get the arrays that the forward pass
    saw. If `seen_by(node)` gives `Value`s instead, they record a graph of the gradients.
    """
    watch, float64 = current().watch, np.float64
    gradients: dict[Value, Array] = {root: seed}
    patches: dict[Value, list[Patch]] = {}
    # Youngest first: by a node's turn, everything that used it has sent its share.
    waiting = [(-root._birth, root)]
    while waiting:
        node = heappop(waiting)[1]
        if patches and node in patches:
            dense = FUNCTIONS["assemble"](patches.pop(node), node.shape)
            gradients[node] = dense if gradients[node] is None else gradients[node] + dense
        op = node._op
        if op is None:
            continue
        g, params = gradients[node], node._params
        seen = seen_by(node) if seen_by else node._seen
        shares = op.joint_rule(g, *seen, **params) if op.joint_rule else None

        for position, parent in enumerate(node._inputs):
            if not getattr(parent, "_needs_grad", False):
                continue
            if among is not None and parent not in among:
                continue
            if shares is not None:
                share = shares[position]
                if share is None:
                    continue
            elif rule := op.rules[position]:
                share = rule(g, *seen, **params)
            else:
                continue

            kind = type(share)
            if not (kind is float64 and type(parent._data) is float64 and share == share):
                share = _tidy(share, g, node, parent)
            if watch:
                watch.backward(node, position, g, share)

            if parent not in gradients:
                gradients[parent] = None
                heappush(waiting, (-parent._birth, parent))
            if kind is Patch:
                patches.setdefault(parent, []).append(share)
            else:
                before = gradients[parent]
                gradients[parent] = share if before is None else before + share
    return gradients


def _tidy(share: Array, g: Array, node: Any, parent: Value) -> Array:
    """What a rule returned, given the parent's shape and dtype."""
    if type(share) is Patch:
        return share
    if not isinstance(share, np.ndarray | np.generic | ArrayLike):
        if share is None:
            raise TypeError(f"A rule of {node.op} returned None instead of a gradient.")
        share = np.asarray(share)
    if node._op.elementwise and share is not g and _may_hold_nan(share):
        share = FUNCTIONS["skip_unused"](share, g)
    like = parent._data
    if share.shape != like.shape:
        share = _unbroadcast(share, like.shape, node)
    return share if share.dtype == like.dtype else share.astype(like.dtype)


def _may_hold_nan(share: Array) -> bool:
    array = getattr(share, "_data", share)
    if not isinstance(array, np.ndarray | np.generic):
        return True  # traced: the numbers are not known yet
    flat = array.ravel("K")
    squares = flat.dot(flat)  # the quickest pass that NumPy has
    return bool(squares != squares)


def _unbroadcast(share: Array, shape: tuple[int, ...], node: Value) -> Array:
    """Sum over the axes along which the parent was repeated."""
    extra = share.ndim - len(shape)
    if extra > 0:
        share = share.sum(axis=tuple(range(extra)))
    if share.shape == shape:
        return share
    if extra < 0 or any(want not in (1, got) for want, got in zip(shape, share.shape)):
        raise ValueError(
            f"A rule of {node.op} returned a gradient of shape {share.shape} "
            f"for an argument of shape {shape}."
        )
    return share.sum(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)
