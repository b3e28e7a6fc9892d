"""Backpropagation through time: all steps of a recurrent layer as one node of the graph.

A node for each operation of each step would cost more than their arithmetic. But a step works
element by element, apart from one product. So one graph gives the slopes of all steps at once, and
the loop back in time only multiplies by them. That serves `backward()`; a transform uses `scan`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product
from ..core import Primitive, current, switched
from ..ops.products import as_matrix
from ..transforms.tape import Tape

# The next state, from the gates of the input, those of the last output, and the last state.
Step = Callable[[list[Array], list[Array], Any], list[Array]]
# By one array, at all steps: the slope of each part of the next state that it moves, by number.
Slopes = dict[int, Array]


def gates(x: Array, size: int) -> list[Array]:
    """The parts of this size along the last axis. `np.split` takes as long as a gate does."""
    return [x[..., i : i + size] for i in range(0, x.shape[-1], size)]


def either(live: Array, state: Any, otherwise: Any) -> Any:
    """The parts of `state` where `live` holds or is None, and those of `otherwise` elsewhere."""
    return state if live is None else [np.where(live, *pair) for pair in zip(state, otherwise)]


def unrolled(
    step: Step, start: list[Array], x: Array, weight: Array, bias: Array, live: Array, reverse: bool
) -> tuple[list[Array], Array]:
    """(last state, outputs) of a `step` for each `x[t]`, with `state[0] @ weight + bias` beside it.

    Where `live[t]` is false, the state stays. `bias` and `live` may be None.
    """
    times, size = range(len(x))[:: -1 if reverse else 1], len(weight)
    before: list[Any] = [None] * len(x)  # for each step: the product, and the state that it met

    def forward(x: Array, weight: Array, bias: Array, live: Array, *state: Any) -> Any:
        # BLAS is quicker on what is not transposed, and NumPy on what is not broadcast.
        weight, bias = weight.copy(), np.zeros_like(x[0]) + bias
        outputs, recording = np.empty_like(x[..., :size], order="C"), bool(current().recording)
        for t in times:
            h = state[0].dot(weight) + bias
            before[t] = (h, *state) if recording else None
            new = step(gates(x[t], size), gates(h, size), state)
            state = either(live[t] if np.ndim(live) else None, new, state)
            outputs[t] = state[0]
        return outputs, *state

    def backward(g: Any, out: Any, x: Array, weight: Array, _: Any, live: Any, *__: Any) -> Any:
        g_outputs, *g_state = [np.zeros_like(y) if g_y is None else g_y for g_y, y in zip(g, out)]
        h, *old = map(np.stack, zip(*before))
        by_x, by_h, by_old = _slopes(step, x, h, old, live if np.ndim(live) else None)
        g_new, g_h, back = [g_state] * len(x), np.empty_like(h), weight.T.copy()
        for t in times[::-1]:
            g_new[t] = g_now = [g_state[0] + g_outputs[t], *g_state[1:]]
            np.concatenate([_pulled(g_now, slopes, t) for slopes in by_h], -1, out=g_h[t])
            g_state = [_pulled(g_now, slopes, t) for slopes in by_old]
            g_state[0] = g_state[0] + g_h[t].dot(back)
        g_x = g_h
        if not all(map(_same, by_x, by_h)):  # as they are, if the step only adds the two
            g_all = list(map(np.stack, zip(*g_new)))
            g_x = np.concatenate([_pulled(g_all, slopes, ...) for slopes in by_x], -1)
        g_weight = long_product(as_matrix(old[0]).T, as_matrix(g_h))  # one for all steps
        return [g_x, g_weight, as_matrix(g_h), None, *g_state]

    sweep = Primitive(forward, joint_rule=backward, name="recurrence")
    outputs, *end = sweep(
        x, weight, 0 if bias is None else bias, True if live is None else live, *start
    )
    return end, outputs


def _slopes(step: Step, x: Array, h: Array, old: list[Array], live: Array) -> list[list[Slopes]]:
    """By each gate of `x`, by each gate of `h`, and by each part of the `old` state."""
    size = old[0].shape[-1]
    arguments = [gates(x, size), gates(h, size), old]
    with switched(interpreter=None):
        tape = Tape(lambda given: either(live, step(*given), given[2]), arguments)
        one, parts = np.ones_like(old[0]), range(len(old))
        rows = [tape.pull([one if i == k else None for i in parts]) for k in parts]
    columns = zip(*rows)
    return [[_nonzero(next(columns)) for _ in each] for each in arguments]


def _nonzero(slopes: tuple[Array, ...]) -> Slopes:
    return {k: slope for k, slope in enumerate(slopes) if slope.any()} or {0: slopes[0]}


def _same(a: Slopes, b: Slopes) -> bool:
    return a.keys() == b.keys() and all(a[k] is b[k] for k in a)


def _pulled(g: list[Array], slopes: Slopes, t: Any) -> Array:
    """The chain rule, at time `t`."""
    return reduce(operator.add, [g[k] * slope[t] for k, slope in slopes.items()])
