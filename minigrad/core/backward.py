"""The chain rule. This loop knows no operation: each primitive brings its own rules."""

from __future__ import annotations

from collections.abc import Callable, Container
from heapq import heappop, heappush
from math import isnan
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float64

from ..arrays import Array
from .mode import current
from .shares import Patch, unchanged

if TYPE_CHECKING:
    from .value import Value


@np.errstate(all="ignore")
def propagate(
    root: Value,
    seed: Array,
    among: Container[Value] | None = None,
    saved_by: Callable[[Value], tuple[Any, ...]] | None = None,
) -> dict[Value, Array]:
    """The gradient at each ancestor of `root`, when `seed` arrives at `root`.

    The last two arguments are for the transforms. Given `among`, the pass enters only those nodes,
    and drops each gradient that it has sent on. If `saved_by(node)` gives `Value`s in place of the
    saved arrays, the rules record a graph of the gradients, which can be differentiated in turn.
    """
    on_share = getattr(current().interpreter, "on_share", None)
    gradients: dict[Value, Array] = {root: seed}
    patches: dict[Value, list[Patch]] = {}
    # Youngest first: by a node's turn, everything that used it has sent its share.
    queue: list[tuple[int, Any]] = [(-root.birth, root)] if root.primitive else []
    while queue:
        _, node = heappop(queue)
        if patches and (parts := patches.pop(node, None)):
            gradients[node] = parts[0].total(parts, gradients[node], node)
        op, g, params = node.primitive, gradients[node], node.params
        arguments = (g,) + (saved_by(node) if saved_by else node.saved)
        shares = op.joint_rule and op.joint_rule(*arguments, **params)

        position = -1
        for parent in node.inputs:
            position += 1  # quicker than enumerate
            if not getattr(parent, "_needs_grad", False):
                continue
            if among is not None:
                if parent not in among:
                    continue
                gradients.pop(node, None)

            # The parent's share of `g`, from the rule for its position.
            if shares:
                if (share := shares[position]) is None:
                    continue
            elif (rule := op.rules[position]) is unchanged:
                share = g
            elif rule is None:
                continue
            else:
                share = rule(*arguments, **params) if params else rule(*arguments)
            # Give it the parent's shape and dtype. Between plain scalars, only a NaN needs care.
            if type(share) is not float64 or type(parent._data) is not float64 or isnan(share):
                share = op.conform(share, g, parent._data)
            if on_share:
                on_share(node, position, g, share)

            # Add it to what the parent has had so far. A first share puts the parent in the queue.
            if type(share) is Patch:
                patches.setdefault(parent, []).append(share)
                share = None
            if parent not in gradients:
                gradients[parent] = share
                if parent.primitive:
                    heappush(queue, (-parent.birth, parent))
            elif share is not None:
                before = gradients[parent]
                gradients[parent] = share if before is None else before + share

    for leaf, parts in patches.items():
        gradients[leaf] = parts[0].total(parts, gradients[leaf], leaf)
    return gradients
