"""A `graphviz.Digraph` that renders in this process, with the library inside pygraphviz."""

import functools
import html
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import graphviz
import pygraphviz

# Graphviz keeps its state in globals.
_ONE_AT_A_TIME = threading.Lock()
# Sharp on a slide, and within the largest bitmap that Graphviz makes without a warning.
_BITMAP = {"dpi": "144", "size": "100,100"}


class Picture(graphviz.Digraph):
    """A `graphviz.Digraph` whose `pipe`, `render`, `view` and notebook display need no `dot`."""

    page: str | None = None  # an interactive page, which a notebook shows instead

    @property
    def filepath(self) -> str:
        """Where `save` and `render` write."""
        return os.path.join(os.path.expanduser(self.directory), os.path.expanduser(self.filename))

    # graphviz starts the `dot` program in these three methods, and nowhere else that renders.

    def _pipe_lines(self, engine: str, format: str, lines: Iterable[str], **_: Any) -> bytes:
        with _ONE_AT_A_TIME:
            _load_fonts()
            graph = pygraphviz.AGraph(string="".join(lines))
            if format == "png":
                graph.graph_attr.update(
                    {k: v for k, v in _BITMAP.items() if k not in self.graph_attr}
                )
            return graph.draw(format=format, prog=engine)

    def _pipe_lines_string(self, engine: str, format: str, lines: Iterable[str], **_: Any) -> str:
        return self._pipe_lines(engine, format, lines).decode()

    def _render(self, engine: str, format: str, source: str, **options: Any) -> str:
        target = Path(os.path.expanduser(options["outfile"] or f"{source}.{format}"))
        if options["raise_if_result_exists"] and target.exists():
            raise graphviz.FileExistsError(f"{target} exists.")
        target.write_bytes(self._pipe_lines(engine, format, self))
        return str(target)

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        bundle = super()._repr_mimebundle_(*args, **kwargs)
        if self.page:
            # In a frame, the page's styles and keys stay apart from the notebook's.
            bundle["text/html"] = (
                f'<iframe srcdoc="{html.escape(self.page)}" title="Back-propagation, step by step" '
                'style="width: 100%; height: 640px; border: 0"></iframe>'
            )
        return bundle


@functools.cache
def _load_fonts() -> None:
    """Lay out one word, and drop what fontconfig then says of the system's newer settings.

    The copy inside pygraphviz parses them once, and has no switch to be quiet about it. What other
    threads write meanwhile is passed on.
    """
    if sys.__stderr__ is None:  # as in IDLE on Windows
        return
    with open(os.dup(2), "wb") as stderr, tempfile.TemporaryFile("a+b") as held:
        os.dup2(held.fileno(), 2)
        try:
            pygraphviz.AGraph(string="graph { word }").draw(format="svg", prog="dot")
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.write(re.sub(rb"Fontconfig (warning|error).*\n", b"", held.read()))
