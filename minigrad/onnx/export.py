"""`export_onnx`: trace, translate, merge, write."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import as_array, is_complex
from ..core import DATA
from ..extras import require
from ..nn import Module
from ..nn.evaluation import evaluating
from ..nn.module import named_leaves
from ..ops import indexing
from ..saving.archive import FilePath
from ..saving.states import check_kinds
from ..tracing import Program, Trace, Var, trees
from ..tracing.capture import capture
from ..tracing.trees import Tree
from ..training.data.dataset import called, count_rows, inputs
from .batch import merge
from .graph import FLOAT, ExportError, Graph, Node, Port, exported
from .protobuf import protobuf
from .translate import Translation, needed

SMALL_BATCHES = (1, 2, 3, 8)
# One large batch shows a model that works in chunks. It has fewer rows if they need much memory.
LARGE_BATCH, LARGE_BYTES = 4099, 2**27
# Where the index arrays start among the arguments.
FIRST_INDEX = {indexing.getitem: 1, indexing.scatter: 1, indexing.assign: 2}

CHANGES_STATE = (
    "In evaluation mode the model draws random numbers or changes a Value, which an ONNX file "
    "cannot repeat. Do that only `if self.training`."
)
TOO_LARGE = "{} holds a number above 3.4e38, which the file's float32 cannot. Rescale the model."


def export_onnx(model: Module, example: Any, path: FilePath, *, fixed_shapes: bool = False) -> None:
    """Write `model`, in evaluation mode and float32, as an ONNX file that takes any batch size.

    `example` is a batch of inputs, (N, ...), with at least one row: a tuple is the model's
    positional arguments, and a dict its keywords. The file's input is "input" and its result
    "output"; several are "input_0", "input_1" and so on, or have their keys for names. What cannot
    be exported raises an error, and nothing is written.

    With `fixed_shapes`, the file takes the example's shapes alone. The inputs then need no batch
    axis, as the nodes and edges of a graph have none.
    """
    onnx = require("onnx", "onnx")
    check_kinds(model)
    rows = inputs(model, example, "example").checked(whole=fixed_shapes)
    given = count_rows(rows)
    rows = trees.mapped(lambda array: array[: None if fixed_shapes else LARGE_BATCH], rows)
    with evaluating(model), np.errstate(all="ignore"):
        first = None if fixed_shapes else min(given, SMALL_BATCHES[-1])
        program = _trace(model, rows, first)[0].program([]).decomposed()
        # Whole numbers alone are often features, like pixels. Beside others they are like lengths.
        whole = len(trees.leaves(rows)) > 1 or _looks_up(program)
        rows = trees.mapped(lambda x: x.astype(exported(x.dtype) if whole else FLOAT), rows)
        if fixed_shapes:
            graph = _graph(model, rows, None)
        else:
            graph = merge({size: _graph(model, rows, size) for size in _sizes(program, given)})
    message = protobuf(onnx, graph, type(model).__name__)
    onnx.checker.check_model(message, full_check=True)
    Path(path).expanduser().write_bytes(message.SerializeToString())


def _sizes(program: Program, given: int) -> list[int]:
    """The batch sizes to trace, for an example of `given` rows."""
    row_bytes = sum(8 * node.size for node in program.equations) / program.inputs[0].shape[0]
    large = int(np.clip(LARGE_BYTES / max(row_bytes, 1), 13, LARGE_BATCH))
    return sorted({*SMALL_BATCHES, min(given, large), large})


def _looks_up(program: Program) -> bool:
    """Whether the model indexes with what comes of its only input, as an `Embedding` does."""
    nodes = [node for node in program.equations if node.op in FIRST_INDEX]
    indices = [index for node in nodes for index in node.args[FIRST_INDEX[node.op] :]]
    return any(replace(program, outputs=indices).reached([True]))


def _named(tree: Tree, name: str) -> dict[str, Any]:
    """The leaves, named by their keys and positions, as in "a_0". Positions follow `name`."""

    def within(tree: Tree, path: str) -> list[tuple[str, Any]]:
        if not trees.is_branch(tree):
            return [(path or name, tree)]
        start = path or (name if isinstance(tree, tuple | list) else "")
        parts = trees.children(tree).items()
        return [x for k, part in parts for x in within(part, f"{start}_{k}" if start else str(k))]

    found = within(tree, "")
    if len(dict(found)) < len(found):
        raise ExportError(f"Two of the {name}s would have one name: {[k for k, _ in found]}.")
    return dict(found)


def _trace(model: Module, rows: Tree, size: int | None) -> tuple[Trace, dict[str, Any]]:
    """The trace of a batch of this size, or of `rows` as they are, and its results."""
    batch = trees.mapped(lambda array: array[np.arange(size) % len(array)], rows) if size else rows
    try:
        captured = capture(partial(called, model), (batch,), {})
    except Exception as error:
        shape = trees.mapped(np.shape, batch)
        error.add_note(
            f"export_onnx traces the model as jit does, here on shape {shape}. The "
            "first axis of the example is the batch, of any size. For one sample, pass [x]. "
            "For a model that takes the example's shapes alone, pass fixed_shapes=True."
        )
        raise
    trace, result = captured.trace, captured.result
    if any(name == DATA for _, name in trace.writes):
        raise ExportError(CHANGES_STATE)
    named, taken = _named(result, "output"), list(_named(rows, "input"))
    if not named or named.keys() & taken or not all(hasattr(x, "shape") for x in named.values()):
        raise ExportError(
            "The model must return an array, or a tuple, list or dict of arrays "
            f"with no key among {taken}, not {captured.result!r:.80}."
        )
    return trace, {str(name): trace.atom(x) for name, x in named.items()}


def _graph(model: Module, rows: Tree, size: int | None) -> Graph:
    trace, results = _trace(model, rows, size)
    graph = Graph(inputs=list(_named(rows, "input")))
    translation = Translation(graph)
    for name, x in zip(graph.inputs, trace.inputs):
        translation.names[x], graph.ports[name] = name, Port(x.dtype, x.shape)

    titles = {value: name for name, value in named_leaves(model).items()}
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
            name += ".data" * (name in (*graph.inputs, *results))
            translation.names[tracer.variable] = graph.constant(
                tracer.example, exported(tracer.dtype), name
            )

    translation.extend(program)
    for name, result in results.items():
        array = result if type(result) is Var else as_array(result)
        graph.ports[name] = port = Port(exported(array.dtype), array.shape)
        graph.nodes.append(Node("Identity", (translation.tensor(array, port.dtype),), (name,), {}))
    return graph
