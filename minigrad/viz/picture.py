"""A `graphviz.Digraph` that renders in this process, with the library inside pygraphviz."""

import functools
import html
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphviz

INSTALL = (
    "On Debian or Ubuntu, run: apt-get update && apt-get install -y "
    "libglib2.0-0 libexpat1 libxext6 libxrender1 fontconfig fonts-liberation"
)
WITHOUT = "A .dot file can be written without it."
NO_PYGRAPHVIZ = (
    "Laying out a picture needs pygraphviz, which is not installed (it has no wheel for Pyodide "
    f"or Windows for ARM). Elsewhere, run: pip install pygraphviz\n{WITHOUT}"
)
NO_LIBRARY = f"Laying out a picture needs a system library ({{}}). {INSTALL}\n{WITHOUT}"
NO_FONT = f"A .{{}} file needs a font, and this system has none. An .svg needs none. {INSTALL}"

# Graphviz keeps its state in globals.
_ONE_AT_A_TIME = threading.Lock()
# Sharp on a slide, and within the largest bitmap that Graphviz makes without a warning.
_BITMAP = {"dpi": "144", "size": "100,100"}
# These formats keep text as text, so it is their reader who needs a font.
_TEXT = ("svg", "dot", "gv", "xdot", "json", "plain", "canon")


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
            if not _load_fonts() and not format.startswith(_TEXT):
                raise OSError(NO_FONT.format(format))
            graph = _parse("".join(lines))
            unset = {key: x for key, x in _BITMAP.items() if key not in self.graph_attr}
            graph.graph_attr.update(unset if format == "png" else {})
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


def _parse(source: str) -> Any:
    """Only this imports pygraphviz, whose wheel takes glib, X11 and expat from the system."""
    try:
        import pygraphviz
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(NO_PYGRAPHVIZ, name=error.name) from None
    except ImportError as error:
        raise ImportError(NO_LIBRARY.format(error)) from None
    return pygraphviz.AGraph(string=source)


@functools.cache
def _load_fonts() -> bool:
    """Whether there is a font. Without one, Graphviz draws the same empty box for each letter."""
    with _quiet_fontconfig():
        i, w = (_parse(f"graph {{ {c} }}").draw(format="png", prog="dot") for c in "iW")
    return i != w


@contextmanager
def _quiet_fontconfig() -> Iterator[None]:
    """Drop what fontconfig says of the system's newer settings.

    The copy inside pygraphviz parses them once, and has no switch to be quiet about it. What other
    threads write meanwhile is passed on.
    """
    if sys.__stderr__ is None:  # as in IDLE on Windows
        yield
        return
    with open(os.dup(2), "wb") as stderr, tempfile.TemporaryFile("a+b") as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.write(re.sub(rb"Fontconfig (warning|error).*\n", b"", held.read()))
