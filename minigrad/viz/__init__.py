"""Pictures of graphs and networks. The plots are in `plot`."""

import os
from pathlib import Path
from typing import Any

from .graph import draw_graph
from .outline import Outline
from .picture import Picture

SUFFIXES = (".svg", ".png", ".pdf", ".dot")


def draw(
    value_or_model: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    max_nodes: int = 150,
) -> Picture:
    """Draw the graph behind a `Value`."""
    suffix = "" if path is None else _checked_suffix(Path(path))
    picture = draw_graph(Outline(value_or_model, depth, max_nodes))
    if path is not None:
        Path(path).write_bytes(
            picture.source.encode() if suffix == ".dot" else picture.pipe(suffix[1:])
        )
    return picture


def _checked_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot draw to {path}: its name must end in {', '.join(SUFFIXES)}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot draw to {path}: create the folder {path.parent} first.")
    return path.suffix.lower()
