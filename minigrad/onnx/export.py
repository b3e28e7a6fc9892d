"""`export_onnx`: trace, translate, merge, write."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import as_array, is_complex
from ..core import DATA
from ..extras import require
from ..nn import Module
from ..nn.evaluation import evaluating
from ..ops import indexing
from ..saving.archive import FilePath
from ..saving.states import check_kinds
from ..tracing import Program, Trace, Var
from ..tracing.capture import capture
from ..training.data import as_rows
from .batch import merge
from .graph import (
    ELEMENT_TYPES,
    FLOAT,
    INPUT,
    INT,
    ExportError,
    Graph,
    Node,
    Port,
    exported,
    renamed,
)
from .translate import Translation, needed

OPSET, IR_VERSION = 18, 8  # those of ONNX 1.13, which runtimes have long supported
SMALL_BATCHES = (1, 2, 3, 8)
# One large batch shows a model that works in chunks. It has fewer rows if they need much memory.
LARGE_BATCH, LARGE_BYTES = 4099, 2**27

CHANGES_STATE = (
    "In evaluation mode the model draws random numbers or changes a Value, which an ONNX file "
    "cannot repeat. Do that only `if self.training`."
)
TOO_LARGE = "{} holds a number above 3.4e38, which the file's float32 cannot. Rescale the model."


def export_onnx(model: Module, example: Any, path: FilePath) -> None:
    """Write `model`, in evaluation mode and float32, as an ONNX file that takes any batch size.

    `example` is a batch of inputs, (N, ...), with at least one row. The file's input is "input"
    and its result "output". What cannot be exported raises an error, and nothing is written.
    """
    onnx = require("onnx", "onnx")
    check_kinds(model)
    rows = as_rows(example, "example")
    with evaluating(model), np.errstate(all="ignore"):
        program = _trace(model, rows, min(len(rows), SMALL_BATCHES[-1]))[0].program([]).decomposed()
        rows = rows.astype(INT if rows.dtype.kind == "i" and _looks_up(program) else FLOAT)
        row_bytes = sum(8 * node.size for node in program.equations) / program.inputs[0].shape[0]
        large = int(np.clip(LARGE_BYTES / max(row_bytes, 1), 13, LARGE_BATCH))
        sizes = sorted({*SMALL_BATCHES, min(len(rows), large), large})
        graph = merge({size: _graph(model, rows, size) for size in sizes})
    message = _message(onnx, graph, type(model).__name__)
    onnx.checker.check_model(message, full_check=True)
    Path(path).expanduser().write_bytes(message.SerializeToString())


def _looks_up(program: Program) -> bool:
    """Whether the model indexes with data, as an `Embedding` does."""
    indices = [
        arg for node in program.equations if node.op is indexing.getitem for arg in node.args[1:]
    ]
    return any(type(index) is Var for index in indices)


def _trace(model: Module, rows: np.ndarray, size: int) -> tuple[Trace, dict[str, Any]]:
    """The trace of a batch of this size, whose input is its first, and its results."""
    batch = rows[np.arange(size) % len(rows)]
    try:
        captured = capture(model, (batch,), {})
    except Exception as error:
        error.add_note(
            f"export_onnx traces the model as jit does, here on shape {batch.shape}. The first "
            "axis of the example is the batch, which may have any size. For one sample, pass [x]."
        )
        raise
    trace, result = captured.trace, captured.result
    if any(name == DATA for _, name in trace.writes):
        raise ExportError(CHANGES_STATE)
    if isinstance(result, tuple | list):
        result = {f"output_{i}": part for i, part in enumerate(result)}
    named = result if isinstance(result, Mapping) else {"output": result}
    if not named or INPUT in named or not all(hasattr(x, "shape") for x in named.values()):
        raise ExportError(
            "The model must return an array, or a tuple, list or dict of arrays "
            f'with no key "{INPUT}", not {captured.result!r:.80}.'
        )
    return trace, {str(name): trace.atom(x) for name, x in named.items()}


def _graph(model: Module, rows: np.ndarray, size: int) -> Graph:
    trace, results = _trace(model, rows, size)
    graph, x = Graph(), trace.inputs[0]
    translation = Translation(graph)
    translation.names[x], graph.ports[INPUT] = INPUT, Port(x.dtype, x.shape)

    titles = {value: name for name, value in model._leaves().items()}
    program = needed(trace.program(list(results.values())))
    atoms = [*program.outputs, *[arg for node in program.equations for arg in node.args]]
    if any(map(is_complex, atoms)):
        raise ExportError("Cannot export complex numbers. Write the model with real arrays alone.")
    used = {atom for atom in atoms if type(atom) is Var}
    for (value, field), tracer in trace.reads.items():
        if tracer.variable in used:
            name = titles.get(value, "") if field == DATA else ""
            if np.any(np.isinf(np.float32(tracer.example)) & np.isfinite(tracer.example)):
                raise ExportError(TOO_LARGE.format(name or "A Value"))
            name += ".data" * (name in (INPUT, *results))
            translation.names[tracer.variable] = graph.constant(
                tracer.example, exported(tracer.dtype), name
            )

    translation.extend(program)
    for name, result in results.items():
        array = result if type(result) is Var else as_array(result)
        graph.ports[name] = port = Port(exported(array.dtype), array.shape)
        graph.nodes.append(Node("Identity", (translation.tensor(array, port.dtype),), (name,), {}))
    return graph


def _port_messages(helper: Any, ports: dict[str, Port]) -> list[Any]:
    return [
        helper.make_tensor_value_info(name, ELEMENT_TYPES[port.dtype], port.shape)
        for name, port in ports.items()
    ]


def _node_messages(helper: Any, nodes: list[Node]) -> list[Any]:
    messages = []
    for kind, inputs, outputs, settings in nodes:
        if body := settings.get("body"):
            ports = [_port_messages(helper, side) for side in (body.inputs, body.outputs)]
            inner = helper.make_graph(_node_messages(helper, body.nodes), outputs[0], *ports)
            settings = settings | {"body": inner}
        messages.append(helper.make_node(kind, inputs, outputs, outputs[0], **settings))
    return messages


def _message(onnx: Any, graph: Graph, title: str) -> Any:
    """The graph as ONNX's protobuf, with equal constants stored once."""
    helper, shared = onnx.helper, {}
    first: dict[Any, str] = {}
    for name, array in graph.constants.items():
        key = (array.dtype, array.shape, array.tobytes()) if name.startswith("/") else name
        shared[name] = first.setdefault(key, name)
    nodes = _node_messages(helper, renamed(graph.nodes, shared))
    stored = [onnx.numpy_helper.from_array(graph.constants[name], name) for name in first.values()]
    source, *results = _port_messages(helper, graph.ports)
    return helper.make_model(
        helper.make_graph(nodes, title, [source], results, stored),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="minigrad",
    )
