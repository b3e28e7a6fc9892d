"""What all pictures share: colours, cards, and numbers and users' words as text.

The background is transparent. Text stands on opaque cards or is a grey that reads on white and on
black. Hues are from Okabe and Ito's colour-blind palette, and none carries a meaning alone.
"""

import html
import re
from collections.abc import Iterable
from typing import Any

import graphviz
import numpy as np

from ..arrays import Array
from ..transforms.residuals import LARGE
from .picture import Picture

INK, GREY, PAPER, PALE = "#1f2328", "#757575", "#ffffff", "#e8eaed"
BLUE, ORANGE, GREEN, VERMILION, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
SKY, ALARM = "#56b4e9", "#b0006d"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, GREY, "#f0e442", "#332288", "#882255")

# For each kind of card: the heading's background, its text, the outline, and the card's corners.
CARDS = {
    "input": (PALE, INK, GREY, "dashed"),
    "parameter": (BLUE, PAPER, BLUE, "solid"),
    "operation": (PAPER, INK, GREY, "rounded"),
    "module": ("#e6f4fc", INK, BLUE, "rounded"),
    "scan": ("#e3f6ef", INK, GREEN, "rounded"),
    "result": (INK, PAPER, GREY, "solid"),
    "left out": (PAPER, INK, GREY, "rounded,dashed"),
}
LONGEST_LABEL = 60
# Graphviz widens a card's columns alike. A value spans all but one, and so takes the spare room.
COLUMNS = 12
# Characters that XML cannot hold, or that would break the line.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def canvas(**attributes: str) -> Picture:
    """An empty picture in the house style."""
    font = {"fontname": "Arial,Helvetica,sans-serif", "fontsize": "11", "fontcolor": INK}
    return Picture(
        graph_attr={**font, "bgcolor": "transparent", "pad": "0.15", **attributes},
        node_attr={**font, "shape": "box", "margin": "0", "width": "0", "height": "0"},
        edge_attr={"color": GREY, "arrowsize": "0.7", "penwidth": "1.2"},
    )


def shorten(text: Any, limit: int = LONGEST_LABEL) -> str:
    """`text` as one line of at most `limit` characters."""
    line = _UNWRITABLE.sub(" ", str(text))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def cell(text: str, ink: str = INK, *, bold: Any = False, **attributes: Any) -> str:
    """A cell of a Graphviz table that shows `text` as typed. All text enters DOT through here."""
    # Even in a table, Graphviz reads \N as the node's name, and \\ as one backslash.
    markup = html.escape(text or " ", quote=False).replace("\\", "\\\\")
    markup = f'<font color="{ink}">{f"<b>{markup}</b>" if bold else markup}</font>'
    return tag("td", markup, **{"align": "left", **attributes})


def tag(name: str, content: str, **attributes: Any) -> str:
    settings = "".join(f' {key}="{x}"' for key, x in attributes.items() if x is not None)
    return f"<{name}{settings}>{content}</{name}>"


def table(rows: Iterable[Iterable[str]], **attributes: Any) -> str:
    content = "".join(tag("tr", "".join(row)) for row in rows)
    return tag("table", content, **{"border": 0, "cellspacing": 0, "cellpadding": 3, **attributes})


def row(name: str, text: str) -> list[str]:
    """A row of a card."""
    return [cell(name, GREY), cell(text, colspan=COLUMNS - 1)]


def card(kind: str, title: str, rows: Iterable[Iterable[str]] = ()) -> dict[str, str]:
    """The attributes of a node that has a heading and some rows."""
    background, ink, outline, corners = CARDS[kind]
    fill = None if "rounded" in corners else background  # a cell would paint over round corners
    heading = cell(title, ink, bold=True, colspan=COLUMNS, bgcolor=fill, cellpadding=4)
    return {
        "label": f"<{table([[heading], *rows])}>",
        "style": f"filled,{corners}",
        "margin": "0.06" if "rounded" in corners else "0.01",
        "color": outline,
        "fillcolor": PAPER if fill else background,
    }


def cluster(name: str, *title: str) -> graphviz.Digraph:
    """An empty frame with a title."""
    label = f"<{table([[cell(line, GREY, bold=True)] for line in title], cellpadding=1)}>"
    look = {"style": "filled,rounded", "color": "#88888866", "fillcolor": "#88888814"}
    attributes = {"label": label, "labeljust": "l", "labelloc": "t", **look}
    return graphviz.Digraph(f"cluster_{name}", graph_attr=attributes)


def caption(key: list[str], notes: Iterable[str] = ()) -> str:
    """The label under a picture: some notes, and a row of cells that explains the colours."""
    rows = [[cell(note, GREY, align="center", colspan=2 * COLUMNS + 1)] for note in notes]
    if key:
        margin = tag("td", "", colspan=COLUMNS)  # under a long note, takes the spare room
        rows.append([margin, tag("td", table([key], cellspacing=5)), margin])
    return f"<{table([[tag('td', '', height=6)], *rows], cellpadding=1)}>"


def number(x: Any, digits: int = 4) -> str:
    if isinstance(x, bool | int | np.bool | np.integer):
        return str(x).replace("-", "−")
    if np.iscomplexobj(x):
        return f"{number(x.real, digits)}{'−' if x.imag < 0 else '+'}{number(abs(x.imag), digits)}j"
    text = f"{float(x) + 0.0:.{digits}g}"  # adding zero turns -0.0 into 0.0
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−").replace("nan", "NaN")


def grid(array: Array, digits: int, rows: int, columns: int) -> list[list[str]] | None:
    """The numbers row by row, if they fit in so many rows and columns."""
    array = np.asarray(array)
    matrix = np.atleast_2d(array.squeeze() if array.ndim > 2 else array)
    if not array.size or matrix.ndim > 2 or len(matrix) > rows or matrix.shape[1] > columns:
        return None
    return [[number(x, digits) for x in line] for line in matrix]


def is_forgotten(array: Array) -> bool:
    """Whether this is the one NaN, repeated, that a transform leaves for an array that it drops."""
    repeats = getattr(array, "size", 0) > LARGE and not any(array.strides)
    return repeats and bool(np.isnan(array[(0,) * array.ndim]))


def summary(array: Array) -> str:
    """An array's range, and how many of its elements are NaN."""
    if is_forgotten(array):
        return "not kept"
    array = np.asarray(array)
    if array.dtype == bool:
        return f"{array.sum():,} of {array.size:,} True"
    if np.iscomplexobj(array):
        return f"abs {summary(abs(array))}"
    known = array[array == array]
    if not known.size:
        return "all NaN" if array.size else "empty"
    low, high = known.min(), known.max()
    text = f"{number(low, 3)} … {number(high, 3)}"
    if known.size < array.size:
        return f"{text}, {array.size - known.size:,} NaN"
    return f"all {number(low, 3)}" if low == high else text


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)


def module_title(name: str, module: Any) -> str:
    kind = "" if isinstance(module, range | int) else type(module).__name__
    return shorten(name if name.startswith(kind) and "." not in name else f"{name}: {kind}")


def function_name(function: Any) -> str:
    return shorten(getattr(function, "__name__", type(function).__name__))


def folded(depth: int, max_nodes: int) -> str:
    return f"Modules are folded to depth {depth}, to fit max_nodes={max_nodes}."
