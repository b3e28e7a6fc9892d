"""A shorter backward pass for graphs that hold only float64 scalars. Skip it on a first reading.

It gives what `propagate` gives, from the same rules, in less time. Most inner nodes of such a
graph are used once, so their first share is all that they get, and they need not wait their turn.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy import float64

from .backward import tidy, unchanged
from .storage import Array


@np.errstate(all="ignore")
def propagate_scalars(root: Any, seed: Array) -> dict[Any, Array] | None:
    """The gradients that have not gone straight into a `grad`. None if the graph holds an array."""
    gradients, kind = {root: seed}, type(root)
    ready = [(root, seed)] if root._op else []
    waiting: list[tuple[int, Any]] = []
    while ready or waiting:
        node, g = ready.pop() if ready else (node := heappop(waiting)[1], gradients[node])
        rules = node._op.plain_rules
        if node._params or not rules:
            return None
        position = -1
        for parent in node._inputs:
            position += 1
            if not (type(parent) is kind and parent._needs_grad and type(parent._data) is float64):
                if getattr(parent, "_needs_grad", False):
                    return None
                continue
            if (rule := rules[position]) is unchanged:
                share = g
            else:
                seen = node._seen
                share = rule(g, seen[0], seen[1], seen[2]) if len(seen) == 3 else rule(g, *seen)
                if type(share) is not float64 or share != share:
                    share = tidy(share, g, node, parent)

            if parent._op and parent._uses == 1:
                parent._grad = share
                ready.append((parent, share))
            elif parent in gradients:
                gradients[parent] += share
            else:
                gradients[parent] = share
                if parent._op:
                    heappush(waiting, (-parent._birth, parent))
    return gradients
