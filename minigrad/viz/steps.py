"""Both passes as steps, with the chain rule's real numbers, and the page that plays them."""

import html
import json
import re
from collections import defaultdict
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from ..arrays import Array, asarray_like, moved
from ..core import GRAD, Interpreter, Patch, Value, propagate, read, unchanged
from ..ops.indexing import assemble
from . import style
from .graph import draw_graph
from .outline import Box, Outline
from .picture import Picture

MOST_LINES = 12  # of inputs or outputs in one step
LARGEST_GRID = 8  # rows or columns
# These rules also scale each element's gradient by a slope of its own.
GATES = ("relu", "where")


class Recorder(Interpreter):
    """Watches a backward pass, and keeps what each box sends to the values that it uses."""

    def __init__(self, outline: Outline) -> None:
        self.box_of = outline.box_of
        self.sent: dict[Box, list[tuple[Value, int, Array]]] = defaultdict(list)

    def on_share(self, node: Value, position: int, g: Array, share: Array) -> None:
        box, parent = self.box_of[node], node.inputs[position]
        if self.box_of[parent] is not box:
            self.sent[box].append((parent, position, share))


@np.errstate(all="ignore")
def draw_steps(outline: Outline) -> Picture:
    """The picture of one fresh backward pass, with the page that steps through it as its `page`."""
    result, recorder = outline.ancestry.result, Recorder(outline)
    steps = [_step("start", "The inputs and parameters", "Press → to run the forward pass.")]
    if any(value.dtype.kind == "c" for value in outline.ancestry.arguments):
        raise TypeError(
            "The steps show the chain rule for real numbers. Draw complex ones to an .svg file."
        )
    computed = [box for box in outline.boxes if box.members[-1].primitive]
    steps += [_forward(outline, box) for box in computed]

    gradients: dict[Value, Array] = {}
    if result.requires_grad:
        seed, story = (
            asarray_like(np.ones(result.shape, result.dtype)[()], result),
            "A value's derivative by itself is 1.",
        )
        if result.size != 1:
            given = read(result, GRAD)
            seed = given if result.primitive and given is not None and given.any() else seed
            story = "The result is an array. L is the sum of its elements, each times this number."
        with recorder:
            gradients = propagate(result, seed)
        box, start = outline.box_of[result], _term(_slope(outline, result), "gradient", seed)
        steps.append(_step("backward", "Start the backward pass", story, box, [[start]]))
        steps[-1]["totals"] = {box.id: _in_card(seed)}
        totals: dict[Value, Array] = {}
        reached = [box for box in computed if any(value in gradients for value in box.outputs)]
        for box in reversed(reached):
            steps.append(_backward(outline, box, gradients, recorder.sent[box], totals))
        found = [v for v in outline.ancestry.leaves if v in gradients and v in outline.names]
        lines = [[_term(_slope(outline, v), "gradient", gradients[v])] for v in found[:MOST_LINES]]
        story = "This is what backward() adds to each parameter's grad."
        steps.append(_step("done", "The gradients", story, lines=lines))
        steps[-1]["more"] = len(found) - len(lines)

    picture = draw_graph(outline, gradients.get, across=True)
    picture.page = _page(outline.names[result], picture.pipe("svg").decode(), steps)
    return picture


def _step(phase: str, title: str, story: str, box: Box | None = None, lines: Any = ()) -> Any:
    """A step. Each line is a list of terms and the signs between them."""
    return {"phase": phase, "title": title, "story": story, "box": box and box.id} | {
        "lines": lines[:MOST_LINES],
        "more": max(0, len(lines) - MOST_LINES),
        "totals": {},  # the gradients so far of the boxes that this step sends to
    }


def _forward(outline: Outline, box: Box) -> Any:
    seen = {value: outline.ancestry.data(value) for value in box.inputs}
    if box.is_single:  # a parameter may have changed between two of its uses
        pairs = zip(outline.ancestry.arguments[box.owner], box.owner.saved[1:])
        seen = {value: array for value, array in pairs if isinstance(value, Value)}
    made = {value: outline.ancestry.data(value) for value in box.outputs}
    line: list[Any] = []
    for role, arrays in (("input", seen), ("output", made)):
        terms = [_term(outline.names[v], role, arrays[v]) for v in list(arrays)[:MOST_LINES]]
        line += [*terms, *["…"] * (len(arrays) > MOST_LINES), "→"]
    return _step("forward", outline.title(box), ", ".join(outline.contents(box)), box, [line[:-1]])


def _backward(
    outline: Outline,
    box: Box,
    gradients: dict[Value, Array],
    sent: list[tuple[Value, int, Array]],
    totals: dict[Value, Array],
) -> Any:
    """What `box` sent to each of its inputs. Adds that to `totals`."""
    single = box.is_single
    shares: dict[Any, list[Array]] = defaultdict(list)
    for parent, position, share in sent:
        shares[parent, position if single else 0].append(share)

    lines: list[Any] = []
    so_far = {}
    for (parent, position), parts in shares.items():
        share, before = _sum(parts, parent), totals.get(parent)
        totals[parent] = share if before is None else before + share
        so_far[outline.box_of[parent].id] = _in_card(totals[parent])
        if len(lines) >= MOST_LINES:
            lines.append(None)
            continue
        if single:
            line = _chain_rule(outline, box.owner, position, gradients[box.owner])
        elif box.value in gradients:
            line = [_term(_slope(outline, box.value), "upstream", gradients[box.value]), "→"]
        else:
            line = []
        line.append(_term(f"to {outline.names[parent]}", "added", share))
        if before is not None:
            line += ["⇒", _term(_slope(outline, parent), "so far", totals[parent])]
        lines.append(line)
    story = (
        "Upstream gradient times local derivative is added to each input's gradient."
        if single
        else "The chain rule runs through each operation inside. This is what comes out."
    )
    return _step("backward", outline.title(box), story, box, lines) | {"totals": so_far}


def _chain_rule(outline: Outline, node: Value, position: int, g: Array) -> list[Any]:
    """The left side of "upstream times local derivative = share", for one argument."""
    op, parent = node.primitive, node.inputs[position]
    assert op is not None
    upstream = _term(_slope(outline, node), "upstream", g)
    name = f"∂{outline.names[node]}/∂{outline.names[parent]}"

    def product(sign: str, local: Array, note: str = "", equals: str = "=") -> list[Any]:
        return [upstream, sign, _term(name + note, "local derivative", local), equals]

    kind = "" if op.foreign else op.name
    rule = op.rules[position] if op.rules else None
    if rule and (op.elementwise or kind in GATES or rule is unchanged):
        slopes = rule(np.ones_like(g)[()], *node.saved, **node.params)
        local = np.broadcast_to(slopes, node.shape)
        equals = "=" if parent.size == node.size else "summed ="
        return product("×" if node.size == 1 else "⊙", local, equals=equals)
    if (
        kind in ("matmul", "affine")
        and position < 2
        and node.saved[2].ndim == 2
        and node.saved[1].ndim in (1, 2)
    ):
        other = outline.names[outline.ancestry.arguments[node][1 - position]]
        local = np.atleast_2d(node.saved[2 - position]).T
        line = product("@", local, f": {other}ᵀ")
        return line if position == 0 else [*line[2::-1], "="]
    if node.size == 1 or 0 < node.size <= LARGEST_GRID >= parent.size:
        units = np.eye(node.size, dtype=node.dtype).reshape(-1, *node.shape)
        rows = [_share(outline, node, position, unit) for unit in units]
        if node.size == 1:
            return product("×", rows[0])
        upstream = _term(_slope(outline, node), "upstream", np.ravel(g))
        return product("@", np.reshape(rows, (node.size, parent.size)), ": the Jacobian")
    words = f"a {node.size:,} × {parent.size:,} Jacobian,", "which the rule never builds"
    return [upstream, "@", _words(name, "local derivative", *words), "="]


def _share(outline: Outline, node: Value, position: int, g: Array) -> Array:
    """What the backward pass sends to one argument of `node`, were `g` to arrive there."""
    parent, recorder = node.inputs[position], Recorder(outline)
    with recorder:
        propagate(node, asarray_like(g[()], node), among={parent})
    sent = recorder.sent[outline.box_of[node]]
    return moved(_sum([share for _, place, share in sent if place == position], parent), "cpu")


def _sum(shares: list[Array], parent: Value) -> Array:
    patches = [share for share in shares if type(share) is Patch]
    dense = [share for share in shares if type(share) is not Patch]
    return sum(dense, assemble(patches, parent.shape) if patches else 0)


def _slope(outline: Outline, value: Value) -> str:
    result = outline.ancestry.result
    return f"∂{outline.names[result] if result.size == 1 else 'L'}/∂{outline.names[value]}"


def _term(name: str, role: str, array: Array) -> dict[str, Any]:
    array = moved(array, "cpu")
    rows = style.grid(array, 4, LARGEST_GRID, LARGEST_GRID)
    if rows is None:
        return _words(name, role, f"shape {np.shape(array)}", style.summary(array))
    return {"name": name, "role": role, "rows": rows, "look": "matrix" * (np.size(array) > 1)}


def _words(name: str, role: str, *lines: str) -> dict[str, Any]:
    return {"name": name, "role": role, "rows": [[line] for line in lines], "look": "words"}


def _in_card(gradient: Array) -> str | None:
    """A gradient that is still growing, as its card shows it: only a single number fits."""
    return style.number(np.ravel(gradient)[0]) if np.size(gradient) == 1 else None


def _page(title: str, svg: str, steps: list[Any]) -> str:
    folder = files(__package__) / "page"
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        css=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        # Without Graphviz's titles, which would pop up as "n3" under the pointer.
        svg=re.sub("<title>.*?</title>", "", svg[svg.index("<svg") :]),
        # With no "<" in it, a label cannot end the script element.
        steps=json.dumps(steps, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c"),
    )
