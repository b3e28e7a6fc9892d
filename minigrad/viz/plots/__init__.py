"""What the plots share. `minigrad.plot` lists them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import moved
from ...extras import require
from ...ops.arithmetic import floats
from ...recording import no_grad
from ..style import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, GREY, "#f0e442", "#332288", "#882255")


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def legend(ax: Axes, entries: list[tuple[Any, Any]], **options: Any) -> None:
    """A legend of (artist, name) pairs."""
    ax.legend([artist for artist, _ in entries], [literal(name) for _, name in entries], **options)


def literal(text: Any) -> str:
    """`text`, kept from being read as a formula."""
    return shorten(text).replace("$", r"\$")


def numbers(data: Any) -> np.ndarray:
    """A float array of the numbers in an array, a list, a data frame or `Value`s."""
    with no_grad():
        return np.asarray(moved(floats(data), "cpu"), dtype=float)
