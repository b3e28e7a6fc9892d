"""`step.scan`: many calls of a jitted function in one, as a scan whose body is the function.

A trace fixes the length of the stacks, but not which of their rows are run. So one trace serves
many lengths, and a long scan goes in pieces. A piece that fails changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from ..arrays import Array, as_array
from ..core import GRAD, Value, current, held, read
from ..ops.arithmetic import copy
from ..tracing import trees
from ..tracing.trees import Tree
from ..transforms.scanning import partial_scan, scan

LENGTHS = [4**i for i in range(8)]  # of the stacks that are traced
FIRST_PIECE, GROWTH = 64, 8  # rows
BRIEF = 0.03  # seconds: after a piece that took less, the next is longer. Ctrl-C undoes one piece.

Function = Callable[..., Any]


def scan_calls(function: Function, compiled: Function, stacks: Any, shared: Any) -> Tree:
    """The stacked results of `function(*rows, *shared)`. `compiled` runs some of the rows."""
    if not isinstance(shared, tuple | list):
        raise TypeError("shared is a tuple of arguments: scan(stack, shared=(x,)).")
    stacks = [as_array(stack) for stack in stacks]
    lengths = {stack.shape[:1] for stack in stacks}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        found = [stack.shape for stack in stacks]
        raise ValueError(f"scan needs arrays of one length, not zero; got shapes {found}.")

    given = [x for x in trees.leaves([stacks, shared]) if isinstance(x, Value)]
    in_graph = bool(current().interpreter) or any(x.primitive for x in given)
    plain = not in_graph and all(type(stack) is np.ndarray for stack in stacks)
    if plain and (pieces := _pieces(compiled, stacks, shared, 0, len(stacks[0]), FIRST_PIECE)):
        return trees.rebuilt(pieces[0], map(np.concatenate, zip(*map(trees.leaves, pieces))))
    finish = _with_graph if in_graph else _plain
    return scan(lambda _, x: (None, trees.mapped(finish, function(*x, *shared))), None, stacks)[1]


def over_rows(function: Function, span: Array, stacks: Any, *shared: Any) -> Tree:
    """What is compiled: the calls for the rows from `span[0]` up to `span[1]`."""
    return partial_scan(lambda x: trees.mapped(_plain, function(*x, *shared)), stacks, *span)


def _pieces(
    compiled: Function, stacks: Any, shared: Any, start: int, end: int, count: int
) -> list[Tree]:
    """The results for rows `start:end`, the first piece having `count`. [] if not compiled."""
    length, pieces = max(n for n in LENGTHS if n <= len(stacks[0])), []
    while start < end:
        stop, began = min(start + min(count, length), end), perf_counter()
        try:
            found = compiled(stacks, shared, start, stop, length)
        except Exception:
            try:  # the rows before the bad one must keep their effects, so close in on it
                if stop - start > 1:
                    _pieces(compiled, stacks, shared, start, stop, 1)
            except Exception as again:
                raise again from again.__cause__  # it is the same error: show it once
            raise
        if found is None:
            return []
        pieces.append(found[0])
        count = min(count * GROWTH, length) if perf_counter() - began < BRIEF else count
        start = stop
    return pieces


def _plain(x: Any) -> Array:
    return read(x) if isinstance(x, Value) else as_array(x)


def _with_graph(x: Any) -> Array:
    """A gradient may be taken through it, unless it is a loss on which `backward()` has run."""
    is_open = isinstance(x, Value) and x.requires_grad
    return copy(x) if is_open and (not x.primitive or held(x, GRAD) is None) else _plain(x)
