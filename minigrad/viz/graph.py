"""The picture of a computation: a card for each box, an arrow for each use."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import graphviz
import numpy as np

from ..arrays import Array, moved
from ..core import GRAD, Value, read
from . import style
from .ancestry import Call
from .outline import Box, Outline
from .picture import Picture
from .style import ALARM, CARDS, COLUMNS, GREY, INK, PAPER, cell, number, table, tag

# From the smallest gradient to the largest. Each is darker than the last, and takes dark text.
HEAT = ("#fff7e3", "#feeab8", "#fdd585", "#fbbb55", "#f49d37")
# A longer chain runs down the page, where it can be scrolled, instead of across.
LONGEST_ROW = 12
MOST_OUTPUTS = 4  # that a card lists
# An arrow gets a bend in each row that it passes, and the layout's time goes into placing those.
MOST_BENDS = 600
QUICK_LAYOUT = {"nslimit": "0.05", "mclimit": "0.05", "splines": "line"}


def draw_graph(
    outline: Outline,
    gradient: Callable[[Value], Array] | None = None,
    across: bool = False,
    numbers: bool = True,
) -> Picture:
    """The outline's picture. `gradient(value)` is what to show, if not its `grad`; None is zero."""
    gradients = {}
    for box in outline.boxes:
        if (value := box.value) is not None and value.requires_grad and numbers:
            found = gradient(value) if gradient else read(value, GRAD)
            gradients[box] = np.zeros(value.shape) if found is None else moved(found, "cpu")
    if not any(g.any() for g in gradients.values()):
        gradients = {}  # before backward(), rows of zeros would only be clutter
    scale = Scale([_size(g) for g in gradients.values()])

    sources = {b: dict.fromkeys(outline.box_of[v] for v in b.inputs) for b in outline.boxes}
    chain: dict[Box, int] = {}
    for box in outline.boxes:
        chain[box] = 1 + max((chain.get(source, 0) for source in sources[box]), default=0)
    across = across or max(chain.values()) <= LONGEST_ROW
    # Arrows that fan out or in need room between the rows, or they merge into one band.
    arrows = Counter(chain[box] for box in sources for _ in sources[box])
    picture = style.canvas(
        rankdir="LR" if across else "TB",
        ranksep=f"{np.clip(0.04 * max(arrows.values(), default=0), 0.32, 1.5):.2f}",
        nodesep="0.28",
        nslimit="20",
        label=style.caption(_key(outline) + scale.key(), outline.notes),
    )

    first_use = {source: chain[box] for box in reversed(outline.boxes) for source in sources[box]}
    row = {box: chain[box] if sources[box] else first_use.get(box, 1) - 1 for box in sources}
    if sum(abs(row[box] - row[s]) - 1 for box in sources for s in sources[box]) > MOST_BENDS:
        picture.graph_attr.update(QUICK_LAYOUT)

    def place(graph: graphviz.Digraph, boxes: list[Box], level: int) -> None:
        groups: dict[Call, list[Box]] = defaultdict(list)
        for box in boxes:
            if len(box.groups) > level:
                groups[box.groups[level]].append(box)
            else:
                card = _card(outline, box, gradients.get(box), scale, numbers)
                graph.node(box.id, id=box.id, **card)
        for call, inside in groups.items():
            title = style.module_title(call.name, call.scope)
            # On two lines, a title stays clear of the arrows that come from above.
            lines = [title] if across else title.split(": ", 1)
            cluster = style.cluster(f"{inside[0].id}_{level}", *lines)
            place(cluster, inside, level + 1)
            graph.subgraph(cluster)

    place(picture, outline.boxes, 0)
    beside = _sides_of_leaves(sources) if any(box.groups for box in outline.boxes) else {}
    for box in outline.boxes:
        for source in sources[box]:
            ends, look = (source.id, box.id), {"minlen": "0"} if source in beside else {}
            if beside.get(source):  # written backward, it goes on the other side
                ends, look["dir"], look["class"] = ends[::-1], "back", "turned"
            picture.edge(*ends, id=f"{source.id}-{box.id}", **look)
    return picture


def _sides_of_leaves(sources: dict[Box, Any]) -> dict[Box, int]:
    """Leaves to put on side 0 or 1 of their only user, so that groups follow in one line."""
    uses = Counter(source for box in sources for source in sources[box])
    found: dict[Box, int] = {}
    for box, used in sources.items():
        leaves = [s for s in used if not sources[s] and uses[s] == 1 and s.groups == box.groups]
        if len(leaves) < min(3, len(used)):
            found.update(zip(leaves, (0, 1)))
    return found


class Scale:
    """Colours for the sizes of gradients, logarithmic between the smallest and the largest."""

    def __init__(self, sizes: list[float]) -> None:
        usable = sorted(size for size in sizes if 0 < size < np.inf)
        self.ends = [usable[0], usable[-1]] if usable else []

    def colour(self, size: float) -> str:
        if not 0 < size < np.inf:
            return PAPER if size == 0 else ALARM
        low, high = np.log(self.ends)
        return HEAT[round((np.log(size) - low) / (high - low) * 4) if high > low else 2]

    def key(self) -> list[str]:
        if len(set(self.ends)) < 2:
            return []
        low, high = (cell(number(end, 2), GREY) for end in self.ends)
        swatches = table([[tag("td", "", bgcolor=c, width=14) for c in HEAT]])
        return [cell("   largest |grad|:", GREY), low, tag("td", swatches), high]


def _size(gradient: Array) -> float:
    return float(np.abs(gradient).max(initial=0))


def _key(outline: Outline) -> list[str]:
    kinds = {outline.kind(box) for box in outline.boxes} - {"left out"}
    return [
        cell(f" {kind} ", ink, bgcolor=fill, color=line, border=1, style=corners, align="center")
        for kind, (fill, ink, line, corners) in CARDS.items()
        if kind in kinds
    ]


def _card(
    outline: Outline, box: Box, gradient: Array, scale: Scale, numbers: bool
) -> dict[str, str]:
    rows = [[cell(line, colspan=COLUMNS)] for line in outline.contents(box)]
    if (value := box.value) is not None:
        if value.shape or not numbers:
            rows.append(style.row("shape", str(value.shape)))
        if numbers:
            data = _numbers(outline.ancestry.data(value), f"{box.id}-data")
            rows.append([cell("data", GREY), data])
    elif isinstance(box.owner, Call) and len(box.outputs) <= MOST_OUTPUTS:
        for value in box.outputs:
            array = outline.ancestry.data(value)
            is_number = numbers and isinstance(array, np.generic)
            text = number(array) if is_number else f"shape {value.shape}"
            rows.append(style.row(outline.names[value], text))
    if gradient is not None:
        fill = scale.colour(_size(gradient))
        rows.append([cell("grad", GREY), _numbers(gradient, f"{box.id}-grad", fill)])
    alarm = box.alarm * numbers
    if alarm:
        rows.append([cell(alarm, PAPER, bold=True, colspan=COLUMNS, bgcolor=ALARM)])
    attributes = style.card(outline.kind(box), outline.title(box), rows)
    return attributes | ({"color": ALARM, "penwidth": "3"} if alarm else {})


def _numbers(array: Array, name: str, fill: str | None = None) -> str:
    """A cell with a few numbers, or with a summary of many."""
    ink = PAPER if fill == ALARM else INK
    # Graphviz writes a cell's id, by which the page finds it, only if it has a tooltip.
    tooltip = name.partition("-")[2]
    attributes = {"id": name, "tooltip": tooltip, "bgcolor": fill, "colspan": COLUMNS - 1}
    rows = style.grid(array, 4 if np.size(array) == 1 else 3, rows=4, columns=4)
    if rows is None or np.size(array) == 1:
        return cell(rows[0][0] if rows else style.summary(array), ink, width=56, **attributes)
    # A space as wide as a digit stands for the missing sign, so that the columns line up.
    cells = [[cell(t if t[0] == "−" else f"\u2007{t}", ink) for t in row] for row in rows]
    return tag("td", table(cells, cellpadding=3), cellpadding=1, **attributes)
