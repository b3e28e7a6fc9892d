"""Which boxes a graph's picture has: one a value, or fewer by folding modules and leaving out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count as naturals
from typing import Any

from ..value import Value
from .style import count, folded, number, shorten
from .tape import Call, Tape

FORMULAS = {
    "add": "{} + {}",
    "subtract": "{} − {}",
    "multiply": "{} × {}",
    "divide": "{} / {}",
    "power": "{} ** {}",
    "remainder": "{} % {}",
    "matmul": "{} @ {}",
    "negative": "−{}",
    "square": "{}²",
    "positive": "{}",
}
NAME_PREFIXES = {"input": "in", "parameter": "p", "operation": "v"}
LEFT_OUT = object()


@dataclass(eq=False)
class Box:
    """One node of the picture. It stands for a value, a module's call, or what is left out."""

    id: str
    owner: Any  # that Value, that Call, or LEFT_OUT
    groups: tuple[Call, ...]
    members: list[Value] = field(default_factory=list)
    # Ordered sets: the values that come from other boxes, and the members that go to others.
    inputs: dict[Value, None] = field(default_factory=dict)
    outputs: dict[Value, None] = field(default_factory=dict)
    alarm: str = ""

    @property
    def value(self) -> Value | None:
        """The value whose numbers the box shows, if there is just one to show."""
        single = len(self.outputs) == 1 and self.owner is not LEFT_OUT
        return next(iter(self.outputs)) if single else None


class Outline:
    """At most `max_nodes` boxes for the graph of `result`, each after those that it uses."""

    def __init__(self, result: Value, depth: int | None, max_nodes: int) -> None:
        self.tape = tape = Tape(result)
        self.notes: list[str] = []
        values = [*tape.leaves, *tape.arguments]
        owners = self._fit(values, depth, max_nodes)

        boxes: dict[Any, Box] = {}
        self.box_of: dict[Value, Box] = {}
        for value, owner in owners.items():
            if owner not in boxes:
                calls = () if owner is LEFT_OUT else tape.calls.get(value, ())
                groups = calls[: calls.index(owner)] if isinstance(owner, Call) else calls
                boxes[owner] = Box(f"n{len(boxes)}", owner, groups)
            self.box_of[value] = box = boxes[owner]
            box.members.append(value)
        for operation, arguments in tape.arguments.items():
            box = self.box_of[operation]
            for parent in arguments:
                if isinstance(parent, Value) and (source := self.box_of[parent]) is not box:
                    box.inputs[parent] = source.outputs[parent] = None
        self.box_of[result].outputs[result] = None
        self.boxes = sorted(
            boxes.values(), key=lambda box: box.members[-1]._birth if box.members[-1]._op else -1
        )

        self.names = self._name([value for box in self.boxes for value in box.outputs])
        for value, where in tape.nan_origins():
            box = self.box_of[value]
            place = "here" if box.owner is value else f"inside, at {value.op or 'a leaf'}"
            box.alarm = f"NaN {'gradient ' * (where == 'grad')}began {shorten(place)}"
        if not (result._op or result._needs_grad):
            self.notes.append("No graph was recorded: a constant, or a result of no_grad or jit.")
        if LEFT_OUT in boxes:
            self.notes.append(
                f"Left out: {len(boxes[LEFT_OUT].members):,} of {len(values):,} nodes. "
                "Raise max_nodes to see more."
            )

    def kind(self, box: Box) -> str:
        if isinstance(box.owner, Value):
            return "result" if box.owner is self.tape.result else self._role(box.owner)
        return "left out" if box.owner is LEFT_OUT else "module"

    def title(self, box: Box) -> str:
        """The box as a line of a program, such as `v2 = tanh(v1)`."""
        if box.owner is LEFT_OUT:
            return f"{count(len(box.members), 'node')} left out"
        names = _listed([self.names[value] for value in box.outputs])
        if isinstance(box.owner, Call):
            inputs = [value for value in box.inputs if value not in self.tape.parameter_names]
            return f"{names} = {shorten(box.owner.name)}({_listed([*map(self._term, inputs)])})"
        return f"{names} = {self._formula(box.owner)}" if box.owner._op else names

    def contents(self, box: Box) -> list[str]:
        """What a box that stands for many values holds."""
        if isinstance(box.owner, Call):
            size = sum(parameter.size for parameter in box.owner.module.parameters())
            kind = shorten(type(box.owner.module).__name__)
            return [f"{kind}, {count(size, 'parameter')}" if size else kind]
        if box.owner is not LEFT_OUT:
            return []
        tally = Counter(value.op or self._role(value) for value in box.members).most_common()
        lines = [f"{n:,} × {shorten(name)}" for name, n in tally[:5]]
        lines += [count(sum(n for _, n in tally[5:]), "other")] * (len(tally) > 5)
        return [*lines, f"giving {_listed([*map(self._term, box.outputs)])}"]

    def _fit(self, values: list[Value], depth: int | None, max_nodes: int) -> dict[Value, Any]:
        """For each value, what its box stands for. Folds modules first, and then leaves out."""
        calls = [self.tape.calls.get(value, ()) for value in values]
        deepest = max(map(len, calls))
        asked = deepest if depth is None else min(depth, deepest)
        for level in range(asked, -1, -1):
            owners = {v: c[level] if len(c) > level else v for v, c in zip(values, calls)}
            if fits := self._fits(owners, max_nodes):
                break
        if level < asked:
            self.notes.append(folded(level, max_nodes))
        if fits:
            return owners

        # The last operations; then the leaves that they use, and those that have a name.
        room = max(1, max_nodes // 8)
        kept: set[Any] = set()
        used: list[Value] = []
        for operation in reversed(self.tape.arguments):
            if owners[operation] not in kept and len(kept) == room:
                break
            kept.add(owners[operation])
            used += [parent for parent in self.tape.parents(operation) if not parent._op]
        named = [leaf for leaf in self.tape.leaves if self._given_name(leaf)]
        leaves = [leaf for leaf in dict.fromkeys(used + named) if owners[leaf] is leaf]
        kept.update(leaves[:room])
        return {value: owner if owner in kept else LEFT_OUT for value, owner in owners.items()}

    def _fits(self, owners: dict[Value, Any], max_nodes: int) -> bool:
        """Whether there are few enough boxes, and arrows: those are what a layout takes long on."""
        if len(set(owners.values())) > max_nodes:
            return False
        tape = self.tape
        pairs = {(owners[p], owners[op]) for op in tape.arguments for p in tape.parents(op)}
        return sum(source is not target for source, target in pairs) <= 2 * max_nodes

    def _role(self, value: Value) -> str:
        if value._op:
            return "operation"
        return "parameter" if value._needs_grad or value in self.tape.parameter_names else "input"

    def _given_name(self, value: Value) -> str:
        path = self.tape.parameter_names.get(value, "")
        # A layer's own label, "weight", says less than "layers.0.weight".
        return shorten(path if str(value.label) in ("", path.rpartition(".")[2]) else value.label)

    def _name(self, values: list[Value]) -> dict[Value, str]:
        """Labels and the models' names. The others are numbered: in1, p1, v1, v2."""
        names = {value: self._given_name(value) for value in values}
        taken = set(names.values())
        names[self.tape.result] = names[self.tape.result] or "result"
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
        name = self.names[argument]
        last = name.rpartition(".")[2]
        from_model = name == self.tape.parameter_names.get(argument) and last.isidentifier()
        return shorten(last if from_model else name, 20)

    def _formula(self, operation: Value) -> str:
        terms = [self._term(argument) for argument in self.tape.arguments[operation]]
        name, params = str(operation.op), operation._params
        if name == "getitem":
            arrays = iter(terms[1:])
            return f"{terms[0]}[{', '.join(_index(part, arrays) for part in params['key'])}]"
        if name in FORMULAS and FORMULAS[name].count("{}") == len(terms):
            return FORMULAS[name].format(*[f"({t})" if t[0] == "−" else t for t in terms])
        axes = params.get("axis")
        if isinstance(axes, tuple) and len(axes) < operation._seen[1].ndim:
            terms.append(f"axis={axes[0] if len(axes) == 1 else axes}")
        return f"{shorten(name)}({_listed(terms)})"


def _listed(terms: list[str]) -> str:
    return ", ".join(terms if len(terms) <= 4 else [*terms[:2], "…", terms[-1]])


def _index(part: Any, arrays: Any) -> str:
    """One part of an index, as it is written between brackets."""
    if isinstance(part, slice):
        ends = ["" if end is None else str(end) for end in (part.start, part.stop, part.step)]
        return ":".join(ends).removesuffix(":")
    return next(arrays) if isinstance(part, str) else "..." if part is ... else str(part)
