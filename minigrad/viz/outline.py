"""The boxes of a graph's picture, and what each one says."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count as naturals
from itertools import groupby
from typing import Any

import numpy as np

from ..core import Results, Value, result
from .ancestry import Ancestry, Call
from .folding import ARITHMETIC, LEFT_OUT, fold
from .style import count, is_forgotten, number, shorten

FORMULAS = {
    "add": "{} + {}",
    "subtract": "{} − {}",
    "multiply": "{} × {}",
    "divide": "{} / {}",
    "power": "{} ** {}",
    "remainder": "{} % {}",
    "matmul": "{} @ {}",
    "affine": "{} @ {} + {}",
    "negative": "−{}",
    "square": "{}²",
    "positive": "{}",
}
NAME_PREFIXES = {"input": "in", "parameter": "p", "operation": "v"}
LONGEST_BODY = 12  # lines of a scan


@dataclass(eq=False)
class Box:
    """One node of the picture. It stands for a formula, a module's call, or what is left out."""

    id: str
    owner: Any  # the Value that the formula gives, that Call, or LEFT_OUT
    groups: tuple[Call, ...]
    members: list[Value] = field(default_factory=list)
    # Ordered sets: the values that come from other boxes, and the members that go to others.
    inputs: dict[Value, None] = field(default_factory=dict)
    outputs: dict[Value, None] = field(default_factory=dict)
    alarm: str = ""

    @property
    def is_single(self) -> bool:
        """Whether the box stands for just one value."""
        return self.members[0] is self.owner

    @property
    def value(self) -> Value | None:
        """The value whose numbers the box shows, if there is just one to show."""
        value, *others = self.outputs or [None]
        several = others or (value is not None and value.dtype == Results.dtype)
        return None if several or self.owner is LEFT_OUT else value


class Outline:
    """At most `max_nodes` boxes for a graph, each after those that it uses."""

    def __init__(
        self, ancestry: Ancestry, depth: int | None, max_nodes: int, closed: Callable[[Call], bool]
    ) -> None:
        self.ancestry = ancestry
        owners, self.notes = fold(ancestry, depth, max_nodes, closed)

        boxes: dict[Any, Box] = {}
        self.box_of: dict[Value, Box] = {}
        for value, owner in owners.items():
            if owner not in boxes:
                calls = () if owner is LEFT_OUT else ancestry.calls.get(value, ())
                groups = calls[: calls.index(owner)] if isinstance(owner, Call) else calls
                boxes[owner] = Box(f"n{len(boxes)}", owner, groups)
            self.box_of[value] = box = boxes[owner]
            box.members.append(value)
        for operation in ancestry.arguments:
            box = self.box_of[operation]
            for parent in ancestry.parents(operation):
                if (source := self.box_of[parent]) is not box:
                    box.inputs[parent] = source.outputs[parent] = None
        for value in ancestry.results:
            self.box_of[value].outputs[value] = None
        self.boxes = sorted(boxes.values(), key=_finish)

        shown = [value for box in self.boxes for value in box.outputs]
        self._shown = dict.fromkeys(shown + ancestry.named_leaves())
        self.names = self._name([*self._shown, *owners])
        for value, where in ancestry.nan_origins():
            box = self.box_of[value]
            place = "here" if box.owner is value else f"inside, at {value.op or 'a leaf'}"
            parents = ancestry.parents(value) if where == "data" else []
            place += " or earlier" * any(is_forgotten(ancestry.data(p)) for p in parents)
            box.alarm = f"NaN {'gradient ' * (where == 'grad')}began {shorten(place)}"
        if not any(value.primitive or value.requires_grad for value in ancestry.results):
            self.notes.append("No graph was recorded: a constant, or a result of no_grad or jit.")
        if any(isinstance(box.owner, Value) and not box.is_single for box in self.boxes):
            self.notes.append(f"Sums and products are folded, to fit max_nodes={max_nodes}.")
        if LEFT_OUT in boxes:
            self.notes.append(
                f"Left out: {len(boxes[LEFT_OUT].members):,} of {len(owners):,} nodes. "
                "Raise max_nodes to see more."
            )

    def kind(self, box: Box) -> str:
        if isinstance(box.owner, Value):
            return "result" if box.owner in self.ancestry.results else self.role(box.owner)
        return "left out" if box.owner is LEFT_OUT else "scan" if box.owner.is_scan else "module"

    def title(self, box: Box) -> str:
        """The box as a line of a program, such as `v2 = tanh(v1)`."""
        if box.owner is LEFT_OUT:
            return f"{count(len(box.members), 'node')} left out"
        names = _listed([self.names[value] for value in box.outputs])
        if isinstance(box.owner, Call):
            inputs = [value for value in box.inputs if value not in self.ancestry.parameter_names]
            return f"{names} = {shorten(box.owner.name)}({_listed([*map(self._term, inputs)])})"
        if not box.owner.primitive or self._repeats_formula(box.owner):
            return names
        return f"{names} = {self._formula(box.owner, self._term, reach=2)}"

    def equation(self, operation: Value) -> str:
        """One operation, whichever box it is in."""
        name = self.names[operation]
        if self._repeats_formula(operation):
            return name
        return f"{name} = {self._formula(operation, self.name_or_number)}"

    def name_or_number(self, argument: Any) -> str:
        if isinstance(argument, Value):
            return self.names[argument]
        if argument is None:
            return "None"
        return number(argument[()] if hasattr(argument, "shape") else argument)

    def contents(self, box: Box) -> list[str]:
        """What a box that stands for many values holds."""
        if isinstance(box.owner, Call):
            return self._body(box) if box.owner.is_scan else _described(box.owner.scope)
        if box.is_single:
            data = self.ancestry.data(box.owner)
            return [count(len(data), "result")] if type(data) is Results else []
        if box.owner is not LEFT_OUT:
            roles = Counter(map(self.role, box.members))
            return [", ".join(count(n, role) for role, n in roles.items())]
        tally = Counter(value.op or self.role(value) for value in box.members).most_common()
        lines = [f"{n:,} × {shorten(name)}" for name, n in tally[:5]]
        lines += [count(sum(n for _, n in tally[5:]), "other")] * (len(tally) > 5)
        return [*lines, f"giving {_listed([*map(self._term, box.outputs)])}"]

    def _body(self, box: Box) -> list[str]:
        """A scan's count, and its last step as a program. A module's call is one line of it."""
        calls, level = self.ancestry.calls, len(box.groups) + 1
        inside = [value for value in box.members if value.primitive and len(calls[value]) > level]
        step = dict.fromkeys(v for v in inside if calls[v][level] is calls[inside[-1]][level])
        local: dict[Value, str] = {}
        uses: Counter[str] = Counter()

        def term(x: Any) -> str:
            is_inside = isinstance(x, Value) and self.box_of[x] is box
            if not is_inside or (x in self._shown and not x.primitive):
                return self._term(x)
            if x not in local:
                stem = "t" if x in step else "carry" if x.primitive else "x"
                uses[stem] += 1
                local[x] = stem + str(uses[stem]) * (stem == "t" or uses[stem] > 1)
            return local[x]

        lines = []
        for call, run in groupby(step, lambda v: calls[v][level + 1 : level + 2] or id(v)):
            made = dict.fromkeys(run)
            *_, last = made
            if isinstance(call, tuple):
                used = {p: None for v in made for p in self.ancestry.parents(v) if p not in made}
                terms = [term(p) for p in used if p not in self.ancestry.parameter_names]
                formula = f"{shorten(call[0].name)}({_listed(terms)})"
            else:
                formula = self._formula(last, term)
            lines.append(f"    {term(last)} = {formula}")
        if len(lines) > LONGEST_BODY:
            lines[LONGEST_BODY - 2 : -1] = [f"    … {len(lines) - LONGEST_BODY + 1:,} more"]
        return [f"{count(len(box.owner.scope), 'step')}, ending with", *lines]

    def _repeats_formula(self, operation: Value) -> bool:
        """Whether its label says what its formula would, as "a*b" does."""
        label = self.ancestry.labels.get(operation, operation.label)
        return bool(label) and _bare(label) == _bare(self._formula(operation, self.name_or_number))

    def role(self, value: Value) -> str:
        if value.primitive:
            return "operation"
        is_parameter = value.requires_grad or value in self.ancestry.parameter_names
        return "parameter" if is_parameter else "input"

    def _given_name(self, value: Value) -> str:
        path = self.ancestry.parameter_names.get(value, "")
        # A layer's own label, "weight", says less than "layers.0.weight" or "weight_hh_l0".
        label, last = self.ancestry.labels.get(value, value.label), path.rpartition(".")[2]
        return shorten(path if str(label) in ("", last, *last.split("_")) else label)

    def _name(self, values: list[Value]) -> dict[Value, str]:
        """Labels and the models' names. The others are numbered: in1, p1, v1, v2."""
        names = {value: self._given_name(value) for value in values}
        for value, name in self.ancestry.results.items():
            names[value] = names[value] or shorten(name)
        taken = set(names.values())
        counters: dict[str, Any] = defaultdict(lambda: naturals(1))
        for value in values:
            prefix = NAME_PREFIXES[self.role(value)]
            while not names[value]:
                name = f"{prefix}{next(counters[prefix])}"
                names[value] = "" if name in taken else name
        return names

    def _term(self, argument: Any) -> str:
        """An argument as it stands in a formula. An arrow leads to its full name."""
        if not isinstance(argument, Value):
            return self.name_or_number(argument)
        if argument not in self._shown:  # a weight that is folded into its user
            return number(self.ancestry.data(argument), 3)
        name = self.names[argument]
        last = name.rpartition(".")[2]
        from_model = name == self.ancestry.parameter_names.get(argument) and last.isidentifier()
        return shorten(last if from_model else name, 20)

    def _formula(self, operation: Value, term: Callable[[Any], str], reach: int = -1) -> str:
        """The operation. Given a `reach`, those that are folded into it are written out so deep."""
        name, params, parents = str(operation.op), operation.params, self.ancestry.parents
        terms = []
        for position, argument in enumerate(self.ancestry.arguments[operation]):
            if reach < 0 or not self._is_inside(argument, operation):
                text = term(argument)
                is_sum = isinstance(argument, Value) and re.search(r"\w *[-+−] *\w", text)
                inner = "add" if is_sum and argument in self._shown else ""  # a label, like "a+b"
            elif not reach and any(self._is_inside(p, argument) for p in parents(argument)):
                text, inner = "…", ""
            else:
                text, inner = shorten(self._formula(argument, term, max(0, reach - 1))), argument.op
            terms.append(f"({text})" if inner and _binds_tighter(name, position, inner) else text)
        if operation.primitive and operation.primitive.foreign:  # its name means nothing here
            return f"{shorten(name)}({_listed(terms)})"
        if operation.primitive is result:
            return f"{terms[0]}[{params['index']}]"
        if name == "getitem":
            arrays = iter(terms[1:])
            parts = [_index(part, arrays) for part in params["key"]]
            return f"{terms[0]}[{', '.join(parts) or '()'}]"
        if name in FORMULAS and FORMULAS[name].count("{}") == len(terms):
            return FORMULAS[name].format(*[f"({t})" if t[0] == "−" else t for t in terms])
        if (axis := params.get("axis")) is not None:
            axes = axis if isinstance(axis, tuple) else (axis,)
            if len(axes) < np.ndim(operation.saved[1]):
                terms.append(f"axis={axes[0] if len(axes) == 1 else axes}")
        return f"{shorten(name)}({_listed(terms)})"

    def _is_inside(self, argument: Any, user: Value) -> bool:
        """Whether `argument` is an operation in the same box as `user`."""
        is_operation = isinstance(argument, Value) and argument.primitive is not None
        return is_operation and self.box_of[argument] is self.box_of[user]


def _finish(box: Box) -> int:
    """When its last operation ran. Leaves come before all."""
    return box.members[-1].birth if box.members[-1].primitive else -1


def _binds_tighter(outer: str, position: int, inner: str | None) -> bool:
    """Whether folded arithmetic needs brackets as this argument of `outer`."""
    if outer not in FORMULAS or outer == "add" or (outer, position) == ("subtract", 0):
        return outer == "getitem"
    return inner != "multiply" or outer not in ARITHMETIC


def _described(scope: Any) -> list[str]:
    if isinstance(scope, int):  # a step of a scan
        return []
    size = sum(parameter.size for parameter in scope.parameters())
    kind = shorten(type(scope).__name__)
    return [f"{kind}, {count(size, 'parameter')}" if size else kind]


def _bare(formula: Any) -> str:
    """A formula without what differs from one way of writing it to the next."""
    text = re.sub(r"\*\*", "^", str(formula)).replace("²", "^2").replace("−", "-")
    return re.sub(r"[\s()*×·]|\b(np|mg)\.|\.0\b", "", text)


def _listed(terms: list[str]) -> str:
    return ", ".join(terms if len(terms) <= 4 else [*terms[:2], "…", terms[-1]])


def _index(part: Any, arrays: Any) -> str:
    """One part of an index, as it is written between brackets."""
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":")
    return next(arrays) if isinstance(part, str) else "..." if part is ... else str(part)
