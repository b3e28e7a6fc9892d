"""Pictures of graphs and models.

A graph goes from `ancestry` (what was recorded) through `folding` (which values share a box) and
`outline` (what the boxes say) to `graph` (the picture) or `steps` (the page). A model goes to
`neurons` or `layers` or, with an example, through `wiring` to become a graph.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import latest
from ..core import Value
from ..nn import Layer, Module
from ..nn.settings import count
from ..tracing import Trace, innermost, trees
from .ancestry import Ancestry, Call
from .graph import draw_graph
from .layers import draw_layers, parts_of
from .neurons import columns_of, draw_neurons
from .outline import Outline
from .picture import Picture
from .steps import draw_steps
from .wiring import run_example

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")
ONLY_MODULES = "example is an input for an nn.Module. Draw a function's result instead."


def draw(
    value_or_model: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    example: Any = None,
    depth: int | None = None,
    max_nodes: int = 150,
) -> Picture:
    """Draw the graph behind a `Value` or a tuple or dict of them, or a model's neurons or layers.

    The suffix of `path` picks .svg, .png, .pdf, .dot, or .html: a page that steps through the
    forward and backward passes. Given an `example` input, a model is drawn as its parts really
    connect, with shapes. Modules `depth` levels down become single boxes; 0 is the model itself.
    With no `depth`, each built-in layer and each `scan` is one. Past `max_nodes`, the picture folds
    parts or leaves them out, and says so.

    Returns a `graphviz.Digraph` that renders, and shows in a notebook, without the `dot` program.
    """
    path = None if path is None else os.path.expanduser(path)
    suffix = "" if path is None else _checked_suffix(Path(path))
    max_nodes = count("max_nodes", max_nodes, least=3)
    if depth is not None:
        depth = count("depth", depth, least=0)
    if innermost(Trace):
        raise RuntimeError("mg.draw cannot run inside mg.jit. Draw the plain function's result.")

    def closed(call: Call) -> bool:
        is_lesson = suffix == ".html" and isinstance(call.scope, Layer)  # which shows its matrices
        return call.is_scan or (call.is_layer and not is_lesson)

    def outline(results: Any) -> Outline:
        return Outline(Ancestry(_named(results)), depth, max_nodes, closed)

    if not isinstance(value_or_model, Module):
        if example is not None:
            raise TypeError(ONLY_MODULES)
        picture = (draw_steps if suffix == ".html" else draw_graph)(outline(value_or_model))
    elif suffix == ".html":
        raise ValueError("The page steps through a computation. Draw model(x) or a loss instead.")
    elif example is not None:
        picture = draw_graph(outline(run_example(value_or_model, example)), numbers=False)
    else:
        model = parts_of(value_or_model)
        columns = columns_of(model) if depth is None else []
        picture = draw_neurons(columns) if columns else draw_layers(model, depth, max_nodes)

    if path is not None:
        text = picture.source if suffix == ".dot" else picture.page
        Path(path).write_bytes(text.encode() if text else picture.pipe(suffix[1:]))
    return picture


def _named(results: Any) -> dict[Value, str]:
    """Each result in a tree, with its key or its place as a name. A plain array is a constant."""
    found = list(map(latest, trees.leaves(results)))
    wrong = [x for x in found if not isinstance(x, Value | np.ndarray | np.generic | int | float)]
    if wrong or not any(isinstance(x, Value) for x in found):
        kind = type([*wrong, *found, results][0]).__name__
        raise TypeError(f"mg.draw takes a Value, a tuple or dict of them, or a module, not {kind}.")
    names = [f"result{path}" for path in trees.paths(results)]
    if isinstance(results, dict):
        names = [f"{key}{path}" for key, part in results.items() for path in trees.paths(part)]
    values = [x if isinstance(x, Value) else Value(x, requires_grad=False) for x in found]
    return dict(zip(values, names))


def _checked_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot draw to {path}: its name must end in {', '.join(SUFFIXES)}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot draw to {path}: create the folder {path.parent} first.")
    return path.suffix.lower()
