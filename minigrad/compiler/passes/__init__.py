"""Rewrite a program's loops so that their steps do less. No pass knows any calculus."""

from __future__ import annotations

from dataclasses import replace

from ...tracing import Equation, Loop, Program
from .motion import batched, hoisted, in_place
from .sharing import Test, merged, with_residuals


def optimized(program: Program, may_raise: Test) -> Program:
    """The same outputs from the same inputs. Equations that `may_raise` stay where they are."""
    if not any(isinstance(node.op, Loop) for node in program.equations):
        return program.pruned(may_raise)

    def within(node: Equation) -> Equation:
        if not isinstance(node.op, Loop):
            return node
        body = merged(optimized(node.params["body"], may_raise))
        return node._replace(params=node.params | {"body": body})

    program = replace(program, equations=list(map(within, program.equations)))
    program = with_residuals(program, may_raise).pruned(may_raise)
    for rewrite in (hoisted, batched, in_place):
        equations = []
        for node in program.equations:
            equations += rewrite(node, may_raise) if isinstance(node.op, Loop) else [node]
        program = replace(program, equations=equations).pruned(may_raise)
    return program
