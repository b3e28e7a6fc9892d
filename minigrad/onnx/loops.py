"""`scan` and `while_loop` as ONNX's `Scan` and `Loop`, so that a body is in the file once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..tracing import Equation, Program, Var
from .graph import BOOL, INT, Body, Names, Port, exported

if TYPE_CHECKING:
    from .translate import Translation


def _scan(t: Translation, node: Equation) -> Names:
    body, carried, length = (node.params[name] for name in ("body", "carried", "length"))
    args = _arguments(t, node)
    if len(args) == carried:  # `Scan` counts its steps by what it scans
        args.append(t.graph.add("Range", 0, length, 1))
        body = replace(body, inputs=[*body.inputs, Var((), INT)])
    scanned, stacked, way = len(args) - carried, len(body.outputs) - carried, node.params["reverse"]
    settings = {"num_scan_inputs": scanned, "scan_input_directions": [int(way)] * scanned}
    settings |= {"scan_output_directions": [int(way)] * stacked} if stacked else {}
    inner = _body(t, body, body.inputs[node.params["fixed"] :])
    return t.graph.add_several(len(node.results), "Scan", *args, body=inner, **settings)


def _while_loop(t: Translation, node: Equation) -> Names:
    """The first carried value says whether to go on. `Loop` also wants it before all the others."""
    body, args = node.params["body"], _arguments(t, node)
    inputs = [Var((), INT), Var((), BOOL), *body.inputs[node.params["fixed"] :]]
    inner = _body(t, replace(body, outputs=[body.outputs[0], *body.outputs]), inputs)
    return t.graph.add_several(len(node.results), "Loop", "", args[0], *args, body=inner)


def _arguments(t: Translation, node: Equation) -> list[str]:
    """Those that change from step to step. The body finds the fixed ones by their names."""
    inputs, fixed = node.params["body"].inputs, node.params["fixed"]
    names = [t.tensor(arg, exported(var.dtype)) for arg, var in zip(node.args, inputs)]
    t.names.update(zip(inputs[:fixed], names))
    return names[fixed:]


def _body(t: Translation, program: Program, inputs: Sequence[Var]) -> Body:
    graph, outputs = t.graph, {}
    outside, graph.nodes = graph.nodes, []
    t.names |= {var: graph.new_name("step") for var in inputs}
    t.extend(program)
    for atom in program.outputs:
        outputs[graph.add("Identity", t.tensor(atom, exported(atom.dtype)))] = _port(atom)
    inside, graph.nodes = graph.nodes, outside
    return Body(inside, {t.names[var]: _port(var) for var in inputs}, outputs)


def _port(atom: Any) -> Port:
    return Port(exported(atom.dtype), (None,) * atom.ndim)  # any size may be the batch's


LOOPS = {"scan": _scan, "while_loop": _while_loop}
