"""Pictures of graphs and models.

A graph goes from `ancestry` (what was recorded) through `folding` (which values share a box) and
`outline` (what the boxes say) to `graph` (the picture) or `steps` (the page). A model goes to
`neurons` or `layers`.
"""

import os
from pathlib import Path

from ..core import Value
from ..nn import Module
from ..nn.settings import count
from ..tracing import Trace, innermost
from .graph import draw_graph
from .layers import dissect, draw_layers
from .neurons import columns_of, draw_neurons
from .outline import Outline
from .picture import Picture
from .steps import draw_steps

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")


def draw(
    value_or_model: Value | Module,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    max_nodes: int = 150,
) -> Picture:
    """Draw the graph behind a `Value` of any shape, or a model's neurons or layers.

    The suffix of `path` picks .svg, .png, .pdf, .dot, or .html: a page that steps through the
    forward and backward passes. Modules `depth` levels down become single boxes; 0 is the model
    itself. Past `max_nodes`, the picture folds parts or leaves them out, and says so.

    Returns a `graphviz.Digraph` that renders, and shows in a notebook, without the `dot` program.
    """
    path = None if path is None else os.path.expanduser(path)
    suffix = "" if path is None else _checked_suffix(Path(path))
    max_nodes = count("max_nodes", max_nodes, least=3)
    if depth is not None:
        depth = count("depth", depth, least=0)
    if innermost(Trace):
        raise RuntimeError("mg.draw cannot run inside mg.jit. Draw the plain function's result.")

    if isinstance(value_or_model, Value):
        outline = Outline(value_or_model, depth, max_nodes)
        picture = draw_steps(outline) if suffix == ".html" else draw_graph(outline)
    elif not isinstance(value_or_model, Module):
        kind = type(value_or_model).__name__
        raise TypeError(f"mg.draw takes a Value or an nn.Module, not {kind}.")
    elif suffix == ".html":
        raise ValueError("The page steps through a computation. Draw model(x) or a loss instead.")
    else:
        model = dissect(value_or_model)
        columns = columns_of(model) if depth is None else []
        picture = draw_neurons(columns) if columns else draw_layers(model, depth, max_nodes)

    if path is not None:
        text = picture.source if suffix == ".dot" else picture.page
        Path(path).write_bytes(text.encode() if text else picture.pipe(suffix[1:]))
    return picture


def _checked_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot draw to {path}: its name must end in {', '.join(SUFFIXES)}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot draw to {path}: create the folder {path.parent} first.")
    return path.suffix.lower()
