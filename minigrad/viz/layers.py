"""A model as boxes: a card for each layer, with its parameters' shapes and their count."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count as naturals
from itertools import pairwise
from typing import Any

import graphviz

from ..nn import MLP, Module, Sequential
from . import style
from .picture import Picture
from .style import COLUMNS, cell, count, shorten

LONGEST_ROW = 6
MOST_ROWS = 6


@dataclass
class Part:
    """A module or a function within a model."""

    path: str
    item: Any
    parts: list[Part]
    chained: bool = False  # each of its parts feeds the next

    def cards(self, depth: int) -> int:
        return sum(part.cards(depth - 1) for part in self.parts) if depth and self.parts else 1

    @property
    def height(self) -> int:
        return max((part.height + 1 for part in self.parts), default=0)


def parts_of(item: Any, path: str = "", enclosing: tuple[int, ...] = ()) -> Part:
    """The tree of a model's parts. Their order is known only for `Sequential` and `MLP`."""
    if not isinstance(item, Module):
        return Part(path, item, [])
    enclosing = (*enclosing, id(item))
    chained = type(item).forward in (Sequential.forward, MLP.forward)
    children: list[tuple[str, Any]] = []
    if chained and isinstance(item, Sequential | MLP):
        for index, layer in enumerate(item.layers):
            if index and isinstance(item, MLP) and item.dropout is not None:
                children.append(("dropout", item.dropout))
            children.append((f"layers.{index}", layer))
    else:
        for name, module in item.named_modules()[1:]:  # a module comes just before its own parts
            if not (children and name.startswith(f"{children[-1][0]}.")):
                children.append((name, module))
    prefix = f"{path}." if path else ""
    parts = [
        parts_of(m, prefix + name, enclosing) for name, m in children if id(m) not in enclosing
    ]
    return Part(path, item, parts, chained)


def draw_layers(model: Part, depth: int | None, max_nodes: int) -> Picture:
    """Boxes down to `depth`, or as deep as `max_nodes` allows."""
    level = asked = model.height if depth is None else min(depth, model.height)
    while level > 1 and model.cards(level) > max_nodes:
        level -= 1
    notes = {style.folded(level, max_nodes): None} if level < asked else {}
    long = model.cards(level) > LONGEST_ROW
    picture = style.canvas(rankdir="TB" if long else "LR", ranksep="0.3", compound="true")
    numbers = naturals()

    def place(graph: graphviz.Digraph, part: Part, depth: int) -> tuple[str, str, str | None]:
        """Add `part`. Return its first and last node, and its frame, at which arrows stop."""
        name = f"n{next(numbers)}"
        if not (depth and part.parts):
            graph.node(name, **_card(part))
            return name, name, None
        title = style.module_title(part.path or type(part.item).__name__, part.item)
        title += f", {count(_size(part.item.parameters()), 'parameter')}"
        cluster = style.cluster(name, title)
        parts = part.parts
        if len(parts) > max_nodes:
            ends = (max_nodes - 1) // 8
            gap = Part(f"{count(len(parts) - 2 * ends, 'module')} left out", None, [])
            parts = [*parts[:ends], gap, *parts[len(parts) - ends :]]
        placed = [place(cluster, inner, depth - 1) for inner in parts]
        inside = {id(p) for inner in part.parts for p in _parameters(inner.item).values()}
        if own := {n: p for n, p in _parameters(part.item).items() if id(p) not in inside}:
            cluster.node(name, **style.card("parameter", "own parameters", _rows(own)))
        for (_, tail, ltail), (head, _, lhead) in pairwise(placed):
            look = None if part.chained else "invis"
            room = str(1 + bool(ltail or lhead))
            cluster.edge(tail, head, ltail=ltail, lhead=lhead, style=look, minlen=room)
        if not part.chained:
            notes["Only forward() knows how the parts connect: pass example=x to see."] = None
        graph.subgraph(cluster)
        return placed[0][0], placed[-1][1], cluster.name

    place(picture, model, level)
    picture.graph_attr["label"] = style.caption([], notes)
    return picture


def _card(part: Part) -> dict[str, str]:
    if part.item is None:
        return style.card("left out", part.path)
    if not isinstance(part.item, Module):
        return style.card("operation", style.function_name(part.item))
    parameters = _parameters(part.item)
    settings = shorten(f"{type(part.item).__name__}({part.item.describe()})")
    rows = [[cell(settings, colspan=COLUMNS)]] if part.path else []
    kind = "module" if parameters else "operation"
    return style.card(kind, shorten(part.path) or settings, rows + _rows(parameters))


def _rows(parameters: dict[str, Any]) -> list[list[str]]:
    rows = [style.row(shorten(name), str(p.shape)) for name, p in parameters.items()]
    total = [cell(count(_size(parameters.values()), "parameter"), colspan=COLUMNS)]
    return [*(rows if len(rows) <= MOST_ROWS else []), total] if rows else []


def _parameters(item: Any) -> dict[str, Any]:
    return dict(item.named_parameters()) if isinstance(item, Module) else {}


def _size(parameters: Any) -> int:
    return sum(parameter.size for parameter in parameters)
