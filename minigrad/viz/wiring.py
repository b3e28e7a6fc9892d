"""Running code to see how its operations connect, whether or not a gradient flows through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import random
from ..arrays import Array
from ..core import Interpreter, Primitive, Value, held, hold, next_birth, node, read
from ..nn import Module
from ..nn.evaluation import evaluating
from ..tracing import trees


class Wiring(Interpreter):
    """Gives each result a twin that knows how it was made. On leaving, undoes what was assigned."""

    def __init__(self) -> None:
        self.start = next_birth()
        self.twins: dict[Value, Value] = {}
        self.before: dict[tuple[Value, str], Array] = {}

    def twin(self, x: Any) -> Any:
        return self.twins.get(x, x) if isinstance(x, Value) else x

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        seen = [read(x) if isinstance(x, Value) else x for x in args]
        out = super().apply(op, args, params)
        for y in out if type(out) is tuple else [out]:
            if isinstance(y, Value) and y not in self.twins:
                inputs = tuple(map(self.twin, args))
                self.twins[y] = node(read(y), op, inputs, (read(y), *seen), params, y.scope)
        return out

    def write(self, value: Value, field: str, array: Array) -> None:
        if value.birth < self.start:
            self.before.setdefault((value, field), held(value, field))
        super().write(value, field, array)

    def lend(self, value: Value, field: str) -> Array:
        if value.birth < self.start and (value, field) not in self.before:
            self.write(value, field, self.read(value, field))  # so `data += 1` changes a copy
        return super().lend(value, field)

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for (value, field), array in self.before.items():
            hold(value, field, array)


def run_example(model: Module, example: Any) -> Any:
    """The model's output with its whole graph. A tuple holds arguments, and a dict keywords."""

    def as_input(x: Any, label: str) -> Any:
        if isinstance(x, list) and all(map(np.isscalar, trees.leaves(x))):
            x = np.array(x)
        if trees.is_branch(x):
            return trees.mapped(lambda part: as_input(part, ""), x)
        if not hasattr(x, "shape"):  # a setting
            return x
        return Value(x, getattr(x, "label", "") or label, requires_grad=False)

    keywords = example if isinstance(example, dict) else {}
    given = example if isinstance(example, tuple) else () if keywords else (example,)
    args = [as_input(x, "input" if len(given) == 1 else "") for x in given]
    kwargs = {name: as_input(x, name) for name, x in keywords.items()}
    random.counter()  # a thread's is made at its first use, and must be older than the run
    with evaluating(model), Wiring() as wiring:
        return trees.mapped(wiring.twin, model(*args, **kwargs))
