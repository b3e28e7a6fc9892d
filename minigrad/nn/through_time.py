"""Backpropagation through time: all steps of a recurrent layer as one node of the graph.

A node for each operation of each step would cost more than their arithmetic. But every step does
the same, element by element, after one product. So one step is recorded, and its primitives and
their rules then run on the plain arrays of each. That serves `backward()`; a transform uses `scan`.
"""

from collections.abc import Callable
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product
from ..core import Primitive, Value, current, switched, unchanged
from ..ops.products import as_matrix
from .results import ancestors

# The next state, from the gates of the input, those of the last output, and the last state.
Step = Callable[[list[Array], list[Array], Any], list[Array]]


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
    n_gates, is_padded = x.shape[-1] // size, live is not None
    cell = _Cell(step, n_gates, len(start), is_padded)
    of_x, of_h = slice(n_gates), slice(n_gates, 2 * n_gates)
    of_state = slice(of_h.stop, of_h.stop + len(start))
    seen: list[Any] = [None] * len(x)  # the arrays of each step

    def forward(x: Array, weight: Array, bias: Array, live: Array, *state: Any) -> Any:
        # BLAS is quicker on what is not transposed, and NumPy on what is not broadcast.
        weight, bias = weight.copy(), np.zeros_like(x[0]) + bias
        outputs, recording = np.empty_like(x[..., :size], order="C"), bool(current().recording)
        for t in times:
            h = state[0].dot(weight)
            h += bias
            given = [*gates(x[t], size), *gates(h, size), *state, live[t] if is_padded else None]
            arrays = cell.run(given)
            seen[t] = arrays if recording else None
            state = tuple([arrays[i] for i in cell.results])
            outputs[t] = state[0]
        return outputs, *state

    def backward(g: Any, out: Any, x: Array, weight: Array, *_: Any) -> Any:
        g_outputs, *g_state = [np.zeros_like(y) if g_y is None else g_y for g_y, y in zip(g, out)]
        g_x, g_h, back = np.empty_like(x, order="C"), np.empty_like(x, order="C"), weight.T.copy()
        for t in times[::-1]:
            shares = cell.pull(seen[t], [g_state[0] + g_outputs[t], *g_state[1:]])
            np.concatenate(shares[of_h], -1, out=g_h[t])
            if all(map(is_, shares[of_x], shares[of_h])):  # the step only adds the two
                g_x = g_h
            else:
                np.concatenate(shares[of_x], -1, out=g_x[t])
            g_state, by_product = shares[of_state], g_h[t].dot(back)
            g_state[0] = by_product if g_state[0] is None else g_state[0] + by_product
        met = np.stack([arrays[of_state.start] for arrays in seen])
        g_weight = long_product(as_matrix(met).T, as_matrix(g_h))  # one for all steps
        return [g_x, g_weight, as_matrix(g_h), None, *g_state]

    sweep = Primitive(forward, joint_rule=backward, name="recurrence")
    outputs, *end = sweep(x, weight, 0 if bias is None else bias, live if is_padded else 1, *start)
    return end, outputs


class _Cell:
    """One step as a list of operations, each of which adds its result to a list of arrays."""

    def __init__(self, step: Step, n_gates: int, n_states: int, is_padded: bool) -> None:
        x, h, old = ([Value(0.0) for _ in range(n)] for n in (n_gates, n_gates, n_states))
        live = Value(True, requires_grad=False)
        with switched(recording=True):
            new = either(live if is_padded else None, step(x, h, old), old)
        nodes: Any = sorted([v for v in ancestors(new).union(new) if v.op], key=attrgetter("birth"))
        self.constants = list({c for v in nodes for c in v.inputs if not isinstance(c, Value)})
        places = {v: i for i, v in enumerate([*x, *h, *old, live, *self.constants, *nodes])}
        self.results = [places[v] for v in new]
        self.operations = [(v.primitive.forward, [places[x] for x in v.inputs]) for v in nodes]
        self.rules = [
            (rule, places[v], places[parent], itemgetter(*map(places.get, (v, *v.inputs))))
            for v in reversed(nodes)
            for parent, rule in zip(v.inputs, v.primitive.rules)
            if rule and isinstance(parent, Value)
        ]

    def run(self, arrays: list[Array]) -> list[Array]:
        """The arguments, which are the gates, the state and what is live, and then all else."""
        arrays += self.constants
        for forward, inputs in self.operations:
            arrays.append(forward(*map(arrays.__getitem__, inputs)))
        return arrays

    def pull(self, arrays: list[Array], g_new: list[Array]) -> list[Array]:
        """The gradient of each array. All have one shape, so a share needs only adding up."""
        shares: list[Array] = [None] * len(arrays)
        for place, g in zip(self.results, g_new):
            shares[place] = g
        for rule, place, parent, saved in self.rules:
            share = shares[place] if rule is unchanged else rule(shares[place], *saved(arrays))
            shares[parent] = share if shares[parent] is None else shares[parent] + share
        return shares
