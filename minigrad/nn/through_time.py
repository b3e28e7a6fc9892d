"""Backpropagation through time: all steps of a recurrent layer as one node of the graph.

A node for each operation of each step would cost more than their arithmetic. The steps' rules
keep plain arrays, so they serve `backward()` only. Under a transform, a layer uses `scan`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product
from ..core import Primitive, current
from ..ops.products import as_matrix

# What `step(x, h, state)` gives: the next state, and a rule from the gradients of that state's
# parts to those of x, of h and of each part of the old state.
Step = tuple[list[Array], Callable[..., tuple[Array, ...]]]


def masked(live: Array, x: Array, otherwise: Array = 0) -> Array:
    return x if live is None else np.where(live, x, otherwise)


def unrolled(
    step: Callable[..., Step],
    start: list[Array],
    x: Array,
    weight: Array,
    bias: Array,
    live: Array,
    reverse: bool,
) -> tuple[list[Array], Array]:
    """(last state, outputs) of `state = step(x[t], state[0] @ weight + bias, state)` for each t.

    Where `live[t]` is false, the state stays. `bias` and `live` may be None.
    """
    order = slice(None, None, -1 if reverse else 1)
    history: list[Any] = []  # of each step: the output before it, where it is live, and its rule

    def forward(x: Array, weight: Array, bias: Array, live: Array, *state: Array) -> Any:
        outputs, weight = [], weight.copy()  # BLAS is quicker on what is not transposed
        for t in range(len(x))[order]:
            new, rule = step(x[t], state[0] @ weight + bias, state)
            now = live[t] if np.ndim(live) else None
            if current().recording:
                history.append((state[0], now, rule))
            state = tuple([masked(now, *pair) for pair in zip(new, state)])
            outputs.append(state[0])
        return np.stack(outputs[order]), *state

    def backward(g: Any, out: Any, x: Array, weight: Array, *others: Array) -> list[Array]:
        g_outputs, *g_state = [np.zeros_like(y) if g_y is None else g_y for g_y, y in zip(g, out)]
        shares = []
        for g_output, (_, now, rule) in zip(g_outputs[order][::-1], history[::-1]):
            g_state[0] = g_state[0] + g_output
            g_x, g_h, *g_old = rule(*[masked(now, part) for part in g_state])
            g_old[0] = g_old[0] + g_h @ weight.T
            g_state = [masked(now, *pair) for pair in zip(g_old, g_state)]
            shares.append((g_x, g_h))
        g_xs, g_hs = zip(*shares[::-1][order])
        g_x = np.stack(g_xs)
        g_h = as_matrix(g_x if g_hs[0] is g_xs[0] else np.stack(g_hs))
        before = np.stack([h for h, _, _ in history[order]])
        g_weight = long_product(as_matrix(before).T, g_h)  # one product for all steps
        return [g_x, g_weight, g_h, None, *g_state]

    sweep = Primitive(forward, joint_rule=backward, name="recurrence")
    outputs, *end = sweep(
        x, weight, 0 if bias is None else bias, True if live is None else live, *start
    )
    return end, outputs
