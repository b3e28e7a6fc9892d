"""Both passes as steps, with the chain rule's real numbers, and the page that plays them."""

import html
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from string import Template
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, asarray_like, moved
from ..core import (
    GRAD,
    Interpreter,
    Patch,
    Primitive,
    Results,
    Value,
    node,
    propagate,
    read,
    result,
    unchanged,
)
from ..ops.indexing import assemble
from . import style
from .ancestry import source
from .derivatives import formulas
from .graph import draw_graph
from .outline import Box, Outline
from .picture import Picture
from .terms import LARGEST_GRID, Term, Terms, words

MOST_TERMS = 200  # in one sum or list. The last step has every gradient.
MOST_OPERATIONS = 2000  # inside folded boxes that are explained one by one
# These rules also scale each element's gradient by a slope of its own.
GATES = ("relu", "where")
UNUSED = (
    "Here 0 × {} = 0, not NaN. An upstream gradient of exactly 0 marks a value that the result "
    "does not use, such as a branch that np.where dropped, so it sends nothing back."
)
SHUT = "Here {} × 0 = 0, not NaN. This input was not chosen, so no gradient reaches it."
UNDEFINED = "An infinity has turned back into a finite number here, so the slope is unknown: NaN."

# The root of the pass. Its gradient is a tuple of the results' gradients.
_results = Primitive(lambda *ys: ys, joint_rule=lambda g, *saved: g, name="results")


class Share(NamedTuple):
    """What one operation adds to the gradient of a value."""

    sender: Value
    position: int | None  # among the sender's arguments. None if a carrier added it on the way.
    receiver: Value
    array: Array


class Recorder(Interpreter):
    """Watches a backward pass, and keeps what each operation sends to the values that it uses."""

    def __init__(self) -> None:
        self.sent: dict[Value, list[Share]] = defaultdict(list)

    def on_share(self, node: Value, position: int, g: Array, share: Array) -> None:
        sender, receiver = source(node), source(node.inputs[position])
        if type(share) is Patch and node.primitive is not result:
            share = assemble([share], receiver.shape)
        if sender is node:
            self.sent[sender].append(Share(sender, position, receiver, share))
        elif position and share.any():
            self.sent[sender].append(Share(sender, None, receiver, share))


@np.errstate(all="ignore")
def draw_steps(outline: Outline) -> Picture:
    """The picture of one fresh backward pass, with the page that steps through it as its `page`."""
    if any(v.dtype.kind == "c" for v in (*outline.ancestry.leaves, *outline.ancestry.arguments)):
        raise TypeError(
            "The steps show the chain rule for real numbers. Draw complex ones to an .svg file."
        )
    lesson = Lesson(outline)
    steps = lesson.forward() + lesson.backward()
    picture = draw_graph(outline, lesson.gradients.get, across=True)
    title = ", ".join(outline.names[value] for value in outline.ancestry.results)
    data = {"steps": steps, "tables": list(lesson.term.tables)}
    picture.page = _page(style.shorten(title), picture.pipe("svg").decode(), data)
    return picture


class Lesson:
    """The steps. Each has lines: an equation or a list, of terms and signs, or some text."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.ancestry, self.names = outline, outline.ancestry, outline.names
        self.term = Terms()
        self.computed = [box for box in outline.boxes if box.members[-1].primitive]
        roots = [root for root in self.ancestry.roots if root.requires_grad]
        self.is_scalar = len(roots) == 1 and roots[0].size == 1
        self.target = self.names[source(roots[0])] if self.is_scalar else "L"
        self.seeds = [(source(root), _seed(root)) for root in roots]
        top = node(Results(), _results, roots)
        with Recorder() as recorder:
            self.gradients = propagate(top, tuple(seed for _, seed in self.seeds))
        self.sent = recorder.sent
        # The shares that each value has had so far, and how many it gets in all.
        self.received: dict[Value, list[tuple[str, Array]]] = defaultdict(list)
        self.totals: dict[Value, Array] = {}
        self.expected = Counter(s.receiver for shares in self.sent.values() for s in shares)

    def forward(self) -> list[Any]:
        leaves = [_line("list", self._data(v, self.outline.role(v))) for v in self.ancestry.leaves]
        story = "Press → or Play to run the forward pass."
        steps = [_step("start", "The inputs and parameters", story, lines=leaves[:MOST_TERMS])]
        for box in self.computed:
            if box.is_single:  # a parameter may have changed between two of its uses
                pairs = zip(self.ancestry.arguments[box.owner], box.owner.saved[1:])
                seen = {value: array for value, array in pairs if isinstance(value, Value)}
            else:
                inside = [value for value in box.members if value.requires_grad and not value.op]
                seen = {value: self.ancestry.data(value) for value in [*box.inputs, *inside]}
            inputs = _cut(self.term(self.names[v], "input", seen[v]) for v in seen)
            outputs = _cut(self._data(v, "output") for v in box.outputs)
            line = _line("list", *inputs, "→", *outputs)
            story = " ".join(map(str.strip, self.outline.contents(box)[:1]))
            steps.append(_step("forward", self.outline.title(box), story, box, [line]))
        return steps

    def backward(self) -> list[Any]:
        if not self.seeds:
            return []
        story = "A value's derivative by itself is 1."
        if not self.is_scalar:
            story = "L is the sum of the results' elements, each times this number."
        lines = [_line("list", self.term(self._slope(v), "gradient", g)) for v, g in self.seeds]
        box = self.outline.box_of[self.seeds[0][0]]
        steps = [_step("backward", "Start the backward pass", story, box, lines)]
        for value, seed in self.seeds:
            self._receive(value, "the start", seed, steps[0])
        for box in reversed(self.computed):
            if any(value in self.gradients for value in box.outputs):
                steps.append(self._backward(box))

        lines = []
        for leaf in filter(self.gradients.__contains__, self.ancestry.leaves):
            term = self.term(self._slope(leaf), "gradient", self.gradients[leaf])
            if not leaf.shape:  # its number tells which weight this is
                term["name"] += f" at {style.number(self.ancestry.data(leaf), 3)}"
            lines.append(_line("list", term))
        story = "This is what backward() adds to each parameter's grad."
        return [*steps, _step("done", "The gradients", story, lines=lines)]

    def _backward(self, box: Box) -> Any:
        """What `box` sends back, how each operation in it does so, and the finished sums."""
        operations = [value for value in reversed(box.members) if value in self.sent]
        shares = [s for v in operations for s in self.sent[v] if s.receiver in self.names]
        leaving: dict[Value, list[Share]] = defaultdict(list)
        for share in shares:
            if not share.receiver.primitive or self.outline.box_of[share.receiver] is not box:
                leaving[share.receiver].append(share)
        story = "Upstream gradient times local derivative is added to each input's gradient."
        step = _step("backward", self.outline.title(box), story, box)
        explains = len(self.ancestry.arguments) <= MOST_OPERATIONS
        explains = explains or len(shares) <= MOST_OPERATIONS // len(self.computed)
        explains = box.is_single or (explains and len(shares) <= MOST_TERMS)

        if not box.is_single:
            step["story"] = "What comes out" + ", and then each operation inside" * explains + "."
            arriving = [v for v in box.outputs if v in self.gradients]
            terms = _cut(term for value in arriving for term in self._upstream(value))
            added = _cut(self._added(v, _total(leaving[v])) for v in leaving)
            step["lines"].append(_line("list", *terms, "→", *added))
        sender = None
        for share in shares:
            if explains:
                if not box.is_single and share.sender is not sender:
                    step["lines"].append(_line("heading", self.outline.equation(share.sender)))
                step["lines"] += self._chain_rule(share)
            sender = share.sender
            if type(share.array) is not Patch and (explains or share.receiver in leaving):
                self._receive(share.receiver, self.names[sender], share.array, step)
        for receiver in leaving:  # so that the page lights each arrow that is used
            if (other := self.outline.box_of[receiver]) is not box:
                step["totals"].setdefault(other.id, None)
        return step

    def _receive(self, value: Value, sender: str, share: Array, step: Any) -> None:
        """Count a share. After the last of several, show their sum."""
        shares = self.received[value]
        shares.append((sender, share))
        total = self.totals[value] = self.totals[value] + share if len(shares) > 1 else share
        if (box := self.outline.box_of[value]).value is value:  # only one number fits its card
            step["totals"][box.id] = style.number(total.item()) if total.size == 1 else None
        if (uses := len(shares)) == self.expected[value] > 1:
            most = MOST_TERMS if value.size == 1 else LARGEST_GRID
            if rest := shares[most + 1 :] and shares[most:]:
                shares = [*shares[:most], (f"{len(rest):,} others", sum(g for _, g in rest))]
            parts = [x for name, g in shares for x in ("+", self.term(f"from {name}", "share", g))]
            whole = self.term(self._slope(value), "gradient", self.gradients[value])
            heading = f"{self.names[value]} is used {uses:,} times: its shares add up"
            step["lines"] += [_line("heading", heading), _line("sum", *parts[1:], "=", whole)]

    def _chain_rule(self, share: Share) -> list[Any]:
        """The line "upstream times local derivative = share", and a note if it needs one."""
        operation, position, parent, array = share
        op, g = operation.primitive, self.gradients[operation]
        assert op is not None
        if op is result:
            part = f"to {self.names[parent]}[{array.index}]"
            return [_line("list", *self._upstream(operation), "→", self.term(part, "added", g))]
        added = self._added(parent, array)
        if position is None:
            return [_line("list", added), _line("note", UNDEFINED)]
        if isinstance(g, tuple):
            return [_line("list", *self._upstream(operation), "→", added)]
        (upstream,) = self._upstream(operation)
        name = f"∂{self.names[operation]}/∂{self.names[parent]}"

        def local(array: Array, note: str = "") -> Term:
            return self.term(name + note, "local derivative", array)

        kind = "" if op.foreign else op.name
        rule = op.rules[position] if op.rules else None
        is_scalar = op.foreign and not (operation.shape or parent.shape)
        if rule and (op.elementwise or kind in GATES or rule is unchanged or is_scalar):
            slopes = rule(np.ones_like(g)[()], *operation.saved, **operation.params)
            slopes = np.broadcast_to(moved(slopes, "cpu"), operation.shape)
            term = self._with_formula(local(slopes), operation, position)
            equals = "=" if parent.size == operation.size else "summed ="
            line = _line("equation", upstream, "×" if g.size == 1 else "⊙", term, equals, added)
            return [line, *_zero_times_infinity(moved(g, "cpu"), slopes, moved(array, "cpu"))]

        saved, factors = operation.saved, [upstream, "@"]
        if kind in ("matmul", "affine") and position < 2 and saved[2].ndim == 2 >= saved[1].ndim:
            other = self.names[self.ancestry.arguments[operation][1 - position]]
            factors.append(local(np.atleast_2d(saved[2 - position]).T, f": {other}ᵀ"))
            factors = factors[::-1] if position else factors
        elif operation.size == 1 or 0 < operation.size <= LARGEST_GRID >= parent.size:
            units = np.eye(operation.size, dtype=operation.dtype).reshape(-1, *operation.shape)
            rows = [_share(operation, position, unit) for unit in units]
            factors = [upstream, "×", local(rows[0])]
            if operation.size > 1:
                jacobian = local(np.reshape(rows, (operation.size, parent.size)), ": the Jacobian")
                factors = [self.term(upstream["name"], "upstream", np.ravel(g)), "@", jacobian]
        else:
            size = f"a {operation.size:,} × {parent.size:,} Jacobian,"
            factors.append(words(name, "local derivative", size, "which the rule never builds"))
        return [_line("equation", *factors, "=", added)]

    def _with_formula(self, term: Term, operation: Value, position: int) -> Term:
        values = [operation, *self.ancestry.arguments[operation]]
        names = [self.names[v] if isinstance(v, Value) else None for v in values]
        named, numeric = formulas(operation, position, names)
        shown = term["rows"][0][0]
        term["name"] += f" = {named}" * (named not in ("", shown))
        return term | {"formula": numeric * (numeric != shown)}

    def _upstream(self, value: Value) -> list[Term]:
        name, g = self._slope(value), self.gradients[value]
        if not isinstance(g, tuple):
            return [self.term(name, "upstream", g)]
        return [self.term(f"{name}[{i}]", "upstream", x) for i, x in enumerate(g) if x is not None]

    def _added(self, value: Value, share: Array) -> Term:
        return self.term(f"to {self.names[value]}", "added", share)

    def _data(self, value: Value, role: str) -> Term:
        return self.term(self.names[value], role, self.ancestry.data(value))

    def _slope(self, value: Value) -> str:
        return f"∂{self.target}/∂{self.names[value]}"


def _step(phase: str, title: str, story: str, box: Box | None = None, lines: Any = ()) -> Any:
    """`totals` gets the gradients so far of the boxes that this step sends to."""
    step = {"phase": phase, "title": title, "story": story, "box": box and box.id}
    return step | {"lines": list(lines), "totals": {}}


def _line(kind: str, *items: Any) -> dict[str, Any]:
    return {"kind": kind, "items": items}


def _cut(terms: Iterable[Term]) -> list[Any]:
    first = list(islice(terms, MOST_TERMS + 1))
    return [*first[:-1], "…"] if len(first) > MOST_TERMS else first


def _total(shares: list[Share]) -> Array:
    arrays = [share.array for share in shares]
    return tuple(arrays) if type(arrays[0]) is Patch else sum(arrays)


def _seed(root: Value) -> Array:
    """Ones, unless this is an array whose `backward()` was given a gradient."""
    given = read(root, GRAD)
    if root.size != 1 and root.primitive and given is not None and given.any():
        return given
    return asarray_like(np.ones(root.shape, root.dtype)[()], root)


def _share(operation: Value, position: int, g: Array) -> Array:
    """What the backward pass sends to one argument of `operation`, were `g` to arrive there."""
    with Recorder() as recorder:
        propagate(operation, asarray_like(g[()], operation), among={operation.inputs[position]})
    return moved(_total([s for s in recorder.sent[operation] if s.position == position]), "cpu")


def _zero_times_infinity(g: Array, slopes: Array, share: Array) -> list[Any]:
    """A note, where arithmetic would have made a NaN and the backward pass did not."""
    arrived = np.isnan(share) if share.shape == g.shape else np.isnan(share).all()
    spared = np.isnan(g * slopes) & ~arrived
    notes = []
    for note, zero, other in ((UNUSED, g, slopes), (SHUT, slopes, g)):
        if (found := np.asarray(other)[spared & (zero == 0)]).size:
            notes.append(_line("note", note.format(style.number(found[0]))))
    return notes


def _page(title: str, svg: str, data: Any) -> str:
    folder = files(__package__) / "page"
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        css=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        # Without Graphviz's titles, which would pop up as "n3" under the pointer.
        svg=re.sub("<title>.*?</title>", "", svg[svg.index("<svg") :]),
        # With no "<" in it, a label cannot end the script element.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c"),
    )
