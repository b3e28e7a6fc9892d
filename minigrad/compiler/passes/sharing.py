"""Compute nothing twice: not within a body, and not in a scan over what another scan has seen."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import stop_gradient
from ...ops import arithmetic, checks, indexing, products
from ...tracing import Equation, Loop, Program, Var, variables
from ...transforms.scanning import bounded_scan_op, scan_op
from ..llvm.elementary import FORMS
from ..lowering import sequences

Test = Callable[[Equation], bool]

MOST_BYTES = 2**28  # of the stacks that a pass adds to a scan
DEAR = 4  # cycles for a vector, from which reading a result is quicker than computing it again
PICK = 16  # a part of an array that is so many times smaller is worth keeping alone


def merged(body: Program) -> Program:
    """Without copies, and with one of each set of equal equations."""
    same: dict[Var, Any] = {}
    seen: dict[Hashable, Equation] = {}
    equations = []
    for node in body.equations:
        node = node._replace(args=renamed(node.args, same))
        if _changes_nothing(node):
            same[node.results[0]] = node.args[0]
        elif body.checkpointed or (first := seen.setdefault(_key(node, node.args), node)) is node:
            equations.append(node)
        else:
            same.update(zip(node.results, first.results))
    return replace(body, equations=equations, outputs=renamed(body.outputs, same))


def _changes_nothing(node: Equation) -> bool:
    if node.op not in (arithmetic.copy, stop_gradient):
        return False
    x, y = node.args[0], node.results[0]
    return type(x) is Var and x.dtype == y.dtype and not (x.is_number or y.is_number)


def with_residuals(program: Program, may_raise: Test) -> Program:
    """Where a scan repeats dear work of an earlier one, row for row, the earlier one stacks it.

    So a backward scan, which is written to compute each step again from its carry, need not.
    """
    equations = list(program.equations)
    makers: dict[Var, int] = {}
    for i, node in enumerate(equations):
        if node.op in (scan_op, bounded_scan_op):
            stacks = node.args[node.params["fixed"] + node.params["carried"] :]
            for j in sorted({makers[x] for x in stacks if type(x) is Var and x in makers}):
                if _span(equations[j]) == _span(node):
                    equations[j], equations[i] = _shared(equations[j], equations[i], may_raise)
            if not node.params["body"].checkpointed:
                makers.update(dict.fromkeys(node.results[node.params["carried"] :], i))
    return replace(program, equations=equations)


def _span(loop: Equation) -> list[Hashable]:
    return list(map(_name, loop.args[loop.params["fixed"] :][: loop.op.steered]))  # type: ignore[attr-defined]


def _shared(first: Equation, second: Equation, may_raise: Test) -> tuple[Equation, Equation]:
    early, late, carried = first.params["body"], second.params["body"], first.params["carried"]
    known = dict(_given(first))
    ys = zip(first.results[carried:], early.outputs[carried:])
    known |= {("row", _name(y), y.dtype): x for y, x in ys}
    varying = set(early.inputs[first.params["fixed"] :])
    for node in early.equations:
        varying.update(node.results if varying.intersection(variables(node.args)) else ())
    twins = {var: known[key] for key, var in _given(second) if key in known}
    seen = {_key(node, node.args): node for node in early.equations}
    room, equations, offered = MOST_BYTES // first.params["length"], [], []
    for node in late.equations:
        if twin := seen.get(_key(node, renamed(node.args, twins))):
            twins.update(zip(node.results, twin.results))
            size = sum(var.size * var.dtype.itemsize for var in node.results)
            # A little of the carry is kept, so that perhaps the whole of it need not be.
            is_pick = node.op is indexing.getitem and PICK * node.size < twin.args[0].size
            pays = is_dear(node, may_raise) or (
                is_pick and not varying.isdisjoint(variables(twin.args[:1]))
            )
            if node.op is checks.check:  # it has passed
                node = Equation(arithmetic.copy, node.args[:1], {}, node.results)
            elif pays and size <= room and twin.results[0] in varying:
                offered += node.results
                room -= size
                continue
        equations.append(node)
    late = replace(late, equations=equations)
    late = late.pruned(lambda node: may_raise(node) and node.results[0] not in twins)
    read = {*variables(late.outputs), *[x for e in late.equations for x in variables(e.args)]}
    saved = [var for var in offered if var in read]
    stacks = [Var((first.params["length"], *var.shape), var.dtype) for var in saved]
    early = replace(early, outputs=[*early.outputs, *renamed(saved, twins)])
    late = replace(late, inputs=[*late.inputs, *saved])
    return (
        first._replace(params=first.params | {"body": early}, results=(*first.results, *stacks)),
        second._replace(params=second.params | {"body": late}, args=[*second.args, *stacks]),
    )


def _given(loop: Equation) -> list[tuple[Hashable, Var]]:
    """The inputs of the body that are not carried, each after what it is outside."""
    fixed, end = loop.params["fixed"], loop.params["fixed"] + loop.params["carried"]
    pairs = list(zip(map(_name, loop.args), loop.params["body"].inputs))
    constants = [(("fixed", x, var.dtype, var.is_number), var) for x, var in pairs[:fixed]]
    return [*constants, *[(("row", x, var.dtype), var) for x, var in pairs[end:]]]


def is_dear(node: Equation, may_raise: Test) -> bool:
    if isinstance(node.op, Loop) or any(var.is_number for var in node.results):
        return False
    if node.op is products.matmul:
        return node.args[0].shape[-1] >= DEAR
    if node.op is arithmetic.power and type(node.args[1]) is int:
        return False
    if node.op.name in FORMS:
        return FORMS[node.op.name].cycles >= DEAR
    is_long = may_raise(node) or node.op in sequences.RECIPES  # a factorization or a search, say
    return is_long and not node.op.linear


def renamed(atoms: Sequence[Any], names: dict[Var, Any]) -> list[Any]:
    return [names.get(atom, atom) if type(atom) is Var else atom for atom in atoms]


def _key(node: Equation, args: Sequence[Any]) -> Hashable:
    if node.op.foreign or isinstance(node.op, Loop):  # a user's may give another result each time
        return object()
    return node.op, _name(args), _name([*node.params.items()]), str(node.results)


def _name(x: Any) -> Hashable:
    """Equal only for the same variable or setting, or for constants with the same bits."""
    if isinstance(x, np.ndarray | np.generic):
        return x.shape, x.dtype, x.tobytes()
    if isinstance(x, list | tuple):
        return tuple(map(_name, x))
    return repr(x) if isinstance(x, int | float | str | slice | np.dtype) else id(x)
