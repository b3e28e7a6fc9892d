"""A local derivative as a formula, read off the operations that its rule applies to a 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import moved
from ..core import Value, node, read
from .style import number
from .wiring import Wiring

LONGEST = 70  # characters
MOST_OPERATIONS = 24
CHOICE, COMPARISON, SUM, PRODUCT, POWER, ATOM = range(6)  # how tightly each binds
SIGNS = {
    "less": ("<", COMPARISON),
    "less_equal": ("≤", COMPARISON),
    "greater": (">", COMPARISON),
    "greater_equal": ("≥", COMPARISON),
    "equal": ("==", COMPARISON),
    "not_equal": ("≠", COMPARISON),
    "add": ("+", SUM),
    "subtract": ("−", SUM),
    "multiply": ("×", PRODUCT),
    "divide": ("/", PRODUCT),
    "power": ("**", POWER),
}
Text = tuple[str, int]


def formulas(operation: Value, position: int, names: list[str | None]) -> tuple[str, str]:
    """The slope by one argument, in names and in numbers: "1 - y²" and "1 - 0.7071²".

    `names` are those of the result and the arguments; None leaves a number as it is. Either text
    is empty where it would be too long, or the rule cannot run on `Value`s.
    """
    assert operation.primitive
    rule: Any = operation.primitive.rules[position]
    one = node(np.ones(operation.shape, operation.dtype)[()])
    saved = [moved(x, "cpu") if hasattr(x, "device") else x for x in operation.saved]
    symbols = [x if name is None else node(x) for name, x in zip(names, saved)]
    try:
        with Wiring() as wiring:
            slope = wiring.twin(rule(one, *symbols, **operation.params))
    except Exception:  # a user's rule need only take arrays
        return "", ""
    if len(wiring.twins) > MOST_OPERATIONS or not isinstance(slope, Value):
        return "", ""
    known = {one: "1"} | {x: name for x, name in zip(symbols, names) if name is not None}

    def in_numbers(x: Any) -> str:
        array = np.asarray(read(x) if isinstance(x, Value) else x)
        return number(array.flat[0]) if array.size == 1 else "[…]"

    def in_names(x: Any) -> str:
        return known[x] if isinstance(x, Value) and x in known else in_numbers(x)

    named = _written(slope, in_names, one, outermost=True)[0]
    numeric = _written(slope, in_numbers, one, outermost=True)[0] if one.size == 1 else ""
    return named * (len(named) <= LONGEST), numeric * (len(numeric) <= LONGEST)


def _written(x: Any, leaf: Callable[[Any], str], one: Value, outermost: bool = False) -> Text:
    """`x` as text, without the factors of 1 and the guards that do not apply to these numbers."""
    if not (isinstance(x, Value) and x.primitive):
        text = "1" if x is one else leaf(x)
        return text, SUM if any(sign in text for sign in " +-−*/×") else ATOM

    def part(argument: Any, at_least: int = CHOICE) -> str:
        text, binding = _written(argument, leaf, one)
        return text if binding >= at_least else f"({text})"

    op, args = str(x.op), x.inputs
    first, last = args[0], args[-1]
    if op in ("astype", "positive", "stop_gradient"):
        return _written(first, leaf, one)
    if op == "where":
        if not outermost and (np.all(x.saved[1]) or not np.any(x.saved[1])):
            return _written(args[1] if np.all(x.saved[1]) else last, leaf, one)
        return f"{part(args[1], SUM)} if {part(first)} else {part(last)}", CHOICE
    if op == "add" and _is(first, "subtract") and all(y is last for y in first.inputs):
        return _written(last, leaf, one)  # finite_or_nan
    if op == "multiply" and (first is one or last is one):
        return _written(last if first is one else first, leaf, one)
    if op == "multiply" and _is(first, "negative") and first.inputs[0] is one:
        return f"−{part(last, PRODUCT)}", PRODUCT
    if op == "square" or (op == "multiply" and first is last):
        return f"{part(first, ATOM)}²", POWER
    if op == "negative":
        return f"−{part(first, PRODUCT)}", PRODUCT
    if op not in SIGNS:
        return f"{op}({', '.join(map(part, args))})", ATOM
    sign, binding = SIGNS[op]
    left = part(first, ATOM if op == "power" else binding)
    return f"{left} {sign} {part(last, binding + 1)}", binding


def _is(x: Any, op: str) -> bool:
    return isinstance(x, Value) and x.op == op
