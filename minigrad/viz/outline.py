"""The boxes of a graph's picture, and what each one says."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count as naturals
from typing import Any

import numpy as np

from ..core import Value
from .ancestry import Ancestry, Call
from .folding import ARITHMETIC, LEFT_OUT, fold
from .style import count, number, shorten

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
        single = len(self.outputs) == 1 and self.owner is not LEFT_OUT
        return next(iter(self.outputs)) if single else None


class Outline:
    """At most `max_nodes` boxes for the graph of `result`, each after those that it uses."""

    def __init__(self, result: Value, depth: int | None, max_nodes: int) -> None:
        self.ancestry = ancestry = Ancestry(result)
        owners, self.notes = fold(ancestry, depth, max_nodes)

        boxes: dict[Any, Box] = {}
        self.box_of: dict[Value, Box] = {}
        for value, owner in owners.items():
            if owner not in boxes:
                calls = () if owner is LEFT_OUT else ancestry.calls.get(value, ())
                groups = calls[: calls.index(owner)] if isinstance(owner, Call) else calls
                boxes[owner] = Box(f"n{len(boxes)}", owner, groups)
            self.box_of[value] = box = boxes[owner]
            box.members.append(value)
        for operation, arguments in ancestry.arguments.items():
            box = self.box_of[operation]
            for parent in arguments:
                if isinstance(parent, Value) and (source := self.box_of[parent]) is not box:
                    box.inputs[parent] = source.outputs[parent] = None
        self.box_of[result].outputs[result] = None
        self.boxes = sorted(
            boxes.values(),
            key=lambda box: box.members[-1].birth if box.members[-1].primitive else -1,
        )

        shown = [value for box in self.boxes for value in box.outputs]
        self.names = self._name(shown + ancestry.named_leaves())
        for value, where in ancestry.nan_origins():
            box = self.box_of[value]
            place = "here" if box.owner is value else f"inside, at {value.op or 'a leaf'}"
            box.alarm = f"NaN {'gradient ' * (where == 'grad')}began {shorten(place)}"
        if not (result.primitive or result.requires_grad):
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
            return "result" if box.owner is self.ancestry.result else self._role(box.owner)
        return "left out" if box.owner is LEFT_OUT else "module"

    def title(self, box: Box) -> str:
        """The box as a line of a program, such as `v2 = tanh(v1)`."""
        if box.owner is LEFT_OUT:
            return f"{count(len(box.members), 'node')} left out"
        names = _listed([self.names[value] for value in box.outputs])
        if isinstance(box.owner, Call):
            inputs = [value for value in box.inputs if value not in self.ancestry.parameter_names]
            return f"{names} = {shorten(box.owner.name)}({_listed([*map(self._term, inputs)])})"
        return f"{names} = {self._formula(box.owner)}" if box.owner.primitive else names

    def contents(self, box: Box) -> list[str]:
        """What a box that stands for many values holds."""
        if isinstance(box.owner, Call):
            size = sum(parameter.size for parameter in box.owner.module.parameters())
            kind = shorten(type(box.owner.module).__name__)
            return [f"{kind}, {count(size, 'parameter')}" if size else kind]
        if box.is_single:
            return []
        if box.owner is not LEFT_OUT:
            roles = Counter(map(self._role, box.members))
            return [", ".join(count(n, role) for role, n in roles.items())]
        tally = Counter(value.op or self._role(value) for value in box.members).most_common()
        lines = [f"{n:,} × {shorten(name)}" for name, n in tally[:5]]
        lines += [count(sum(n for _, n in tally[5:]), "other")] * (len(tally) > 5)
        return [*lines, f"giving {_listed([*map(self._term, box.outputs)])}"]

    def _role(self, value: Value) -> str:
        if value.primitive:
            return "operation"
        return (
            "parameter"
            if value.requires_grad or value in self.ancestry.parameter_names
            else "input"
        )

    def _given_name(self, value: Value) -> str:
        path = self.ancestry.parameter_names.get(value, "")
        # A layer's own label, "weight", says less than "layers.0.weight".
        return shorten(path if str(value.label) in ("", path.rpartition(".")[2]) else value.label)

    def _name(self, values: list[Value]) -> dict[Value, str]:
        """Labels and the models' names. The others are numbered: in1, p1, v1, v2."""
        names = {value: self._given_name(value) for value in values}
        taken = set(names.values())
        names[self.ancestry.result] = names[self.ancestry.result] or "result"
        counters: dict[str, Any] = defaultdict(lambda: naturals(1))
        for value in values:
            prefix = NAME_PREFIXES[self._role(value)]
            while not names[value]:
                name = f"{prefix}{next(counters[prefix])}"
                names[value] = "" if name in taken else name
        return names

    def _term(self, argument: Any) -> str:
        """An argument as it stands in a formula. An arrow leads to its full name."""
        if not isinstance(argument, Value):
            return number(argument[()] if hasattr(argument, "shape") else argument)
        if (name := self.names.get(argument)) is None:  # a weight that is folded into its user
            return number(self.ancestry.data(argument), 3)
        last = name.rpartition(".")[2]
        from_model = name == self.ancestry.parameter_names.get(argument) and last.isidentifier()
        return shorten(last if from_model else name, 20)

    def _formula(self, operation: Value, reach: int = 2) -> str:
        """The operation, with those that are folded into it written out `reach` deep."""
        name, params = str(operation.op), operation.params
        terms = []
        for position, argument in enumerate(self.ancestry.arguments[operation]):
            if not self._is_inside(argument, operation):
                terms.append(self._term(argument))
            elif not reach and any(self._is_inside(p, argument) for p in argument.inputs):
                terms.append("…")
            else:
                text = shorten(self._formula(argument, max(0, reach - 1)))
                terms.append(f"({text})" if _binds_tighter(name, position, argument.op) else text)
        if (
            operation.primitive and operation.primitive.foreign
        ):  # its name and keywords mean nothing here
            return f"{shorten(name)}({_listed(terms)})"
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
        return (
            bool(getattr(argument, "primitive", None))
            and self.box_of[argument] is self.box_of[user]
        )


def _binds_tighter(outer: str, position: int, inner: str | None) -> bool:
    """Whether folded arithmetic needs brackets as this argument of `outer`."""
    if outer not in FORMULAS or outer == "add" or (outer, position) == ("subtract", 0):
        return outer == "getitem"
    return inner != "multiply" or outer not in ARITHMETIC


def _listed(terms: list[str]) -> str:
    return ", ".join(terms if len(terms) <= 4 else [*terms[:2], "…", terms[-1]])


def _index(part: Any, arrays: Any) -> str:
    """One part of an index, as it is written between brackets."""
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":")
    return next(arrays) if isinstance(part, str) else "..." if part is ... else str(part)
