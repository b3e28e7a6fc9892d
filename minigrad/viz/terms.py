"""The terms of the page's equations: an array with its name and its role, as data for page.js."""

from typing import Any

import numpy as np

from ..arrays import Array, moved
from . import style

LARGEST_GRID = 8  # rows or columns that stand in an equation. A larger array opens on a click.
LARGEST_SIDE = 64  # of a square array that opens whole
Term = dict[str, Any]


class Terms:
    """Makes terms. Each large array is written once, in `tables`, however many terms show it."""

    def __init__(self) -> None:
        self.tables: dict[str, int] = {}

    def __call__(self, name: str, role: str, array: Array) -> Term:
        if isinstance(array, tuple):
            return words(name, role, style.count(len(array), "result"))
        array = moved(array, "cpu")
        if rows := style.grid(array, 4, LARGEST_GRID, LARGEST_GRID):
            look = "matrix" * (np.size(array) > 1)
            return {"name": name, "role": role, "rows": rows, "look": look}
        term = words(name, role, f"shape {array.shape}", style.summary(array))
        if not array.size or style.is_forgotten(array):
            return term
        matrix = array.reshape(-1, array.shape[-1])
        width = min(matrix.shape[1], max(LARGEST_SIDE, LARGEST_SIDE**2 // len(matrix)))
        corner = matrix[: LARGEST_SIDE**2 // width, :width]
        text = "\n".join(" ".join(f"{x + 0:.4g}" for x in row) for row in corner.tolist())
        text = text.replace("-", "−").replace("nan", "NaN")
        caption = f"shape {array.shape}"
        if array.ndim > 2:
            caption += ", a row for each of the leading indices"
        if corner.size < array.size:
            caption += f": the first {len(corner):,} rows and {width:,} columns"
        return term | {"table": self.tables.setdefault(text, len(self.tables)), "caption": caption}


def words(name: str, role: str, *lines: str) -> Term:
    return {"name": name, "role": role, "rows": [[line] for line in lines], "look": "words"}
