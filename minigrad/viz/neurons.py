"""A small network as textbooks draw it: a circle for each neuron, a line for each weight."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..nn import Dropout, GaussianNoise, Layer
from . import style
from .layers import Part
from .picture import Picture
from .style import ALARM, BLUE, GREY, INK, PALE, PAPER, VERMILION, cell, number, table

MOST_NEURONS = 16  # in a layer
MOST_WEIGHTS = 400
# If no layer has more weights and biases than this, each is written on its line.
MOST_NUMBERS = 12
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class Column(NamedTuple):
    """A layer: its matrix, whose last row is the bias if it has one, and the words under it."""

    matrix: np.ndarray
    n_in: int
    words: list[str]


def columns_of(model: Part) -> list[Column]:
    """The model's layers if it is a small, plain stack of them. Otherwise none."""
    columns: list[Column] = []
    for part in _in_order(model):
        item = part.item
        if isinstance(item, Layer) and type(item).forward is Layer.forward:
            if max(item.weight.shape) > MOST_NEURONS or item.weight.dtype.kind == "c":
                return []
            rows = [np.asarray(p.detach()) for p in (item.weight, item.bias) if p is not None]
            words = [style.function_name(item.activation)] if item.activation else []
            columns.append(Column(np.vstack(rows), item.n_in, [part.path, *words]))
        elif columns and (hasattr(item, "__name__") or isinstance(item, Dropout | GaussianNoise)):
            columns[-1].words.append(style.function_name(item))
        else:
            return []
    joined = all(left.matrix.shape[1] == right.n_in for left, right in pairwise(columns))
    return columns if joined and sum(c.matrix.size for c in columns) <= MOST_WEIGHTS else []


def draw_neurons(columns: list[Column]) -> Picture:
    """Blue solid lines are positive weights and red dashed ones negative; width shows size."""
    widths = [columns[0].n_in, *(column.matrix.shape[1] for column in columns)]
    numbered = max(widths) <= 4 and max(column.matrix.size for column in columns) <= MOST_NUMBERS
    down = max(100, 36 * max(widths)) if numbered else 46
    across = 2.4 * down if numbered else max(170, 20 * max(widths))
    largest = max(np.abs(c.matrix[np.isfinite(c.matrix)]).max(initial=0) for c in columns)
    key = [
        cell("━━ positive  ", BLUE),
        cell("╍╍ negative  ", VERMILION),
        cell(f"widest line: {number(largest, 3)}", GREY),
    ]
    picture = style.canvas(layout="neato", outputorder="edgesfirst", label=style.caption(key))
    picture.graph_attr["inputscale"] = "72"  # positions are in points

    def position(layer: int, row: int) -> np.ndarray:
        """A layer's neurons are centred, and its bias comes under them."""
        return np.array([layer * across, ((widths[layer] - 1) / 2 - row) * down])

    def pin(name: str, at: Any, label: str, **attributes: str) -> None:
        picture.node(name, label, pos=f"{at[0]:.1f},{at[1]:.1f}!", **attributes)

    circle = {"shape": "circle", "fixedsize": "true", "width": "0.5", "style": "filled"}
    for layer, width in enumerate(widths):
        outer = {0: ("x", PALE, INK), len(columns): ("y", INK, PAPER)}
        letter, fill, ink = outer.get(layer, ("h", PAPER, INK))
        for row in range(width):
            name = letter + str(row + 1).translate(SUBSCRIPTS) * (width > 1)
            look = {"fillcolor": fill, "fontcolor": ink, "color": GREY, "fontsize": "13"}
            pin(f"n{layer}_{row}", position(layer, row), name, **circle, **look)
        path, *words = columns[layer - 1].words if layer else ["input"]
        lines = [[cell(style.shorten(path, 24), GREY, bold=True, align="center")]]
        lines.append([cell(style.shorten(", ".join(words), 24), GREY, align="center")])
        top = (layer * across, (max(widths) - 1) / 2 * down + 42)
        pin(f"title{layer}", top, f"<{table(lines, cellpadding=1)}>", shape="plain")

    for layer, (matrix, n_in, _) in enumerate(columns):
        if len(matrix) > n_in:
            look = {**circle, "width": "0.38", "style": "filled,dashed", "fillcolor": PAPER}
            pin(f"n{layer}_{n_in}", position(layer, n_in), "+1", color=GREY, **look)
        for (row, unit), weight in np.ndenumerate(matrix):
            share = abs(weight) / largest if np.isfinite(weight) and largest else float(weight != 0)
            colour = ALARM if not np.isfinite(weight) else VERMILION if weight < 0 else BLUE
            colour = colour if weight else GREY
            picture.edge(
                f"n{layer}_{row}",
                f"n{layer + 1}_{unit}",
                color=f"{colour}{round(255 if numbered else 90 + 165 * share):02x}",
                penwidth=f"{0.5 + share * (4.5 if numbered else 3):.2f}",
                style="dashed" if weight < 0 else "solid",
                arrowhead="none",
                tooltip=number(weight),
            )
            if numbered:  # near the start, where the lines have fanned out and not yet crossed
                along = min(0.28, 1 / (widths[layer + 1] + 1))
                at = (1 - along) * position(layer, row) + along * position(layer + 1, unit)
                tag = {"style": "filled,rounded", "fillcolor": PAPER, "margin": "0.04,0.02"}
                pin(f"w{layer}_{row}_{unit}", at, number(weight, 3), color=colour, **tag)
    return picture


def _in_order(part: Part) -> list[Part]:
    return [leaf for inner in part.parts for leaf in _in_order(inner)] if part.chained else [part]
