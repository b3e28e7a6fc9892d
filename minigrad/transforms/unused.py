"""Keep a NaN in a carried value that nobody uses out of a compiled scan's gradient.

Uncompiled, no gradient reaches such a value. But the steps of a compiled loop are all alike, so it
gets zeros, and in a matrix product zero times NaN is NaN. So the backward scan carries a flag for
each value, which says whether a gradient reaches it, and such operations heed the flags.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..arrays import Array
from ..core import Primitive
from ..ops.products import matmul
from ..tracing import Equation, Program, Var

# The numbers of its first argument, with the gradient going to its second.
_straight_through = Primitive(
    lambda numbers, graph: numbers,
    None,
    lambda g, out, numbers, graph: g,
    name="straight_through",
    elementwise=True,
    selects=True,
    inline=True,
)


class Usage:
    """Which of a scan's constants and carried values its gradient reaches, from these seeds.

    `body` is the scan's, with a further input for each of the `flags` that the last step has.
    """

    def __init__(self, body: Program, fixed: int, carried: int, seeds: Sequence[Array]) -> None:
        sources = _sources(body)
        seeded = {i for i, g in enumerate(seeds) if g is not None}
        self._ys = {i for i in seeded if i >= carried}
        self._feeds = [sources[var] for var in body.inputs[fixed : fixed + carried]]
        steps: list[set[int]] = []  # the outputs that are reached, from the last step backwards
        while seeded not in steps:
            steps.append(seeded)
            seeded = self._ys | {i for i, fed in enumerate(self._feeds) if fed & seeded}
        self.ever = [any(i in step for step in steps) for i in range(carried)]
        self.constants = [any(sources[x] & step for step in steps) for x in body.inputs[:fixed]]

        flags, equations = [Var((), np.dtype(bool)) for _ in range(carried)], []
        varying = set(body.inputs[fixed:])
        for node in body.equations:
            moves = [type(arg) is Var and arg in varying for arg in node.args]
            varying.update(node.results if any(moves) else ())
            fed = set[int]().union(*[sources[var] for var in node.results])
            is_sometimes = len({fed.isdisjoint(step) for step in steps}) == 2
            if is_sometimes and _spreads_nan(node):
                op: Any = partial(_gated, node, moves)
                heeded = [flags[i] for i in sorted(fed) if i < carried]
                node = node._replace(op=op, args=[*node.args, *heeded])
            equations.append(node)
        self.body, self.flags = body, list[Array]()
        if any(new is not old for new, old in zip(equations, body.equations)):
            self.body = replace(body, inputs=[*body.inputs, *flags], equations=equations)
            self.flags = [np.bool_(i in steps[0]) for i in range(carried)]

    def earlier(self, flags: Sequence[Array]) -> list[Array]:
        """The flags of the step before."""
        return [
            np.True_ if fed & self._ys else _any([flags[i] for i in sorted(fed) if i < len(flags)])
            for fed in self._feeds[: len(flags)]
        ]


def _sources(body: Program) -> dict[Var, set[int]]:
    """For each variable, the numbers of the outputs from which a gradient can come to it."""
    sources: dict[Var, set[int]] = defaultdict(set)
    for i, atom in enumerate(body.outputs):
        if _holds_floats(atom):
            sources[atom].add(i)
    for node in reversed(body.equations):
        if node.recording and node.op.differentiable:
            fed = set[int]().union(*[sources[var] for var in node.results])
            for i, arg in enumerate(node.args):
                if _holds_floats(arg) and (node.op.joint_rule or node.op.rules[i]):
                    sources[arg] |= fed
    return sources


def _spreads_nan(node: Equation) -> bool:
    """Whether its rule can make NaN of zeros. The backward pass mends elementwise ones itself."""
    return node.op.differentiable and not (node.op.elementwise or node.op.linear)


def _gated(node: Equation, moves: list[bool], *operands: Array, **params: Any) -> Any:
    """Run an equation so that it passes on a gradient only if one of the flags at the end holds."""
    args, used = operands[: len(moves)], _any(operands[len(moves) :])
    if node.op is matmul and any(moves):
        # A weight's gradient stays a plain product, which the compiler takes out of the loop.
        factors = [np.where(used, x, 0) if moving else x for x, moving in zip(args, moves)]
        return _straight_through(matmul(*args), matmul(*factors))
    gated = [
        _straight_through(x, np.where(used, x, 0)) if _holds_floats(arg) else x
        for x, arg in zip(args, node.args)
    ]
    return node.op(*gated, **params)


def _holds_floats(atom: Any) -> bool:
    return type(atom) is Var and atom.dtype.kind in "fc" and not atom.is_number


def _any(flags: Sequence[Array]) -> Array:
    return reduce(np.logical_or, flags) if flags else np.False_
