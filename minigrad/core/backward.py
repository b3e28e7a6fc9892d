"""The chain rule. This loop knows no operation: each primitive brings its own rules."""

from __future__ import annotations

from collections.abc import Callable, Container
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import float64, ndarray

from ..arrays import FUNCTIONS, Array, asarray_like, may_hold_nan
from .mode import current

if TYPE_CHECKING:
    from .value import Value


class Patch(NamedTuple):
    """A gradient that is zero outside `index`.

    Patches are added up in one go, so that reading n elements one by one costs O(n), not O(n²).
    """

    values: Array
    index: Any


def unchanged(g: Array, *saved: Array, **params: Any) -> Array:
    """The rule for an argument whose slope is 1. It is so common that the loop saves the call."""
    return g


@np.errstate(all="ignore")
def propagate(
    root: Value,
    seed: Array,
    among: Container[Value] | None = None,
    saved_by: Callable[[Value], tuple[Any, ...]] | None = None,
) -> dict[Value, Array]:
    """The gradient at each ancestor of `root`, when `seed` arrives at `root`.

    If `among` is given, the pass enters only those nodes, and drops each gradient that it has sent
    on. Rules get the arrays that the forward pass saved. If `saved_by(node)` gives `Value`s
    instead, the rules record a graph of the gradients, which can be differentiated in its turn.
    """
    on_share = getattr(current().interpreter, "on_share", None)
    gradients: dict[Value, Array] = {root: seed}
    patches: dict[Value, list[Patch]] = {}
    # Youngest first: by a node's turn, everything that used it has sent its share.
    # `turns` is a heap of their births, negated because a heap gives its least first.
    turns, waiting = [-root.birth] if root.primitive else [], {-root.birth: root}
    while turns:
        node: Any = waiting.pop(heappop(turns))
        if patches and node in patches:
            gradients[node] = FUNCTIONS["assemble"](node, gradients[node], patches.pop(node))
        op, g = node.primitive, gradients[node]
        arguments = (g,) + (saved_by(node) if saved_by else node.saved)
        shares = op.joint_rule and op.joint_rule(*arguments, **node.params)

        position = -1
        for parent in node.inputs:
            position += 1  # quicker than enumerate
            if not getattr(parent, "_needs_grad", False):
                continue
            if among is not None:
                if parent not in among:
                    continue
                gradients.pop(node, None)
            if shares:
                if (share := shares[position]) is None:
                    continue
            elif (rule := op.rules[position]) is unchanged:
                share = g
            elif rule is None:
                continue
            else:
                share = rule(*arguments, **node.params) if node.params else rule(*arguments)

            # A plain scalar is fit as it is, unless the rule made it NaN (which is not itself).
            if not (
                type(share) is type(parent._data) is float64 and (share is g or share == share)
            ):
                share = conform(share, g, op, parent._data)
            if on_share:
                on_share(node, position, g, share)
            if type(share) is Patch:
                patches.setdefault(parent, []).append(share)
                share = None
            if parent not in gradients:
                gradients[parent] = share
                if parent.primitive:
                    heappush(turns, turn := -parent.birth)
                    waiting[turn] = parent
            elif share is not None:
                before = gradients[parent]
                gradients[parent] = share if before is None else before + share

    for leaf, parts in patches.items():
        gradients[leaf] = FUNCTIONS["assemble"](leaf, gradients[leaf], parts)
    return gradients


def conform(share: Array, g: Array, op: Any, like: Array) -> Array:
    """What a rule of `op` made of `g`, with the shape and dtype of its argument, `like`."""
    if not (alike := type(share) is type(like)):
        if type(share) is Patch:
            return share
        if share is None:
            raise TypeError(f"A rule of {op.name} returned None instead of a gradient.")
        share = share if hasattr(share, "shape") else np.asarray(share)
    if share is not g and op.elementwise and not op.selects and may_hold_nan(share):
        share = FUNCTIONS["skip_unused"](share, g)  # where g is 0, an infinite slope gives 0
    if share.shape != like.shape:
        share = FUNCTIONS["unbroadcast"](share, like.shape, op.name)
    if share.dtype is not like.dtype and share.dtype != like.dtype:
        share = (share if like.dtype.kind == "c" else share.real).astype(like.dtype)
    if not alike:
        share = asarray_like(share, like)
    return share[()] if type(share) is ndarray and not share.shape else share
