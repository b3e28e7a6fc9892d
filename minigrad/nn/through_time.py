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
# parts to those of the gates of x, of the gates of h, and of each part of the old state, if any.
Step = tuple[list[Array], Callable[..., tuple[Array, ...]]]


def either(live: Array, state: Any, otherwise: Any) -> Any:
    """The parts of `state` where `live` holds or is None, and those of `otherwise` elsewhere."""
    return state if live is None else [np.where(live, *pair) for pair in zip(state, otherwise)]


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
        # BLAS is quicker on what is not transposed, and NumPy on what is not broadcast.
        outputs, weight, bias = [], weight.copy(), np.zeros_like(x[0]) + bias
        lives, recording = live if np.ndim(live) else [None] * len(x), current().recording
        for x_now, now in zip(x[order], lives[order]):
            new, rule = step(x_now, state[0].dot(weight) + bias, state)
            if recording:
                history.append((state[0], now, rule))
            state = either(now, new, state)
            outputs.append(state[0])
        return np.stack(outputs[order]), *state

    def backward(g: Any, out: Any, x: Array, weight: Array, *others: Array) -> list[Array]:
        g_outputs, *g_state = [np.zeros_like(y) if g_y is None else g_y for g_y, y in zip(g, out)]
        g_x = g_h = np.empty_like(x, order="C")
        back = weight.T.copy()
        for t, (_, now, rule) in zip(range(len(x))[order][::-1], history[::-1]):
            g_state[0] = g_state[0] + g_outputs[t]
            x_gates, h_gates, *g_old = rule(*either(now, g_state, (0, 0)))
            np.concatenate(x_gates, -1, out=g_x[t])
            if h_gates is not x_gates:
                g_h = np.empty_like(g_x) if g_h is g_x else g_h
                np.concatenate(h_gates, -1, out=g_h[t])
            g_out = g_h[t].dot(back)
            g_old[0] = g_out if g_old[0] is None else g_out + g_old[0]
            g_state = either(now, g_old, g_state)
        before, g_h = np.stack([h for h, _, _ in history[order]]), as_matrix(g_h)
        g_weight = long_product(as_matrix(before).T, g_h)  # one product for all steps
        return [g_x, g_weight, g_h, None, *g_state]

    sweep = Primitive(forward, joint_rule=backward, name="recurrence")
    outputs, *end = sweep(
        x, weight, 0 if bias is None else bias, True if live is None else live, *start
    )
    return end, outputs
