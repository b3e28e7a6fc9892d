"""How a `Value` was made, for higher derivatives and the few that no single rule can get right."""

from typing import Any

import numpy as np

from ..arrays import Array, contents
from ..core import Primitive, Results, Value, node, read, result, unchanged
from .batching import leading_axes_rule

_NUMBERS = (int, float, np.integer, np.floating)
DEPTH = 4  # how many operations back to look

# The gradient goes to the first argument, and the numbers come from the second.
alias = Primitive(
    lambda source, numbers: numbers,
    *(unchanged, None),
    name="alias",
    elementwise=True,
    inline=True,
    batching_rule=leading_axes_rule,  # unlike a ufunc, it does not broadcast by itself
)
# The numbers are those of `op(*args)`, and the gradient goes to `source`.
rerouted = Primitive(
    lambda source, *args, op: op.forward(*args),
    *(unchanged, None, None),
    name="rerouted",
    elementwise=True,
    inline=True,
)


def maker(v: Value) -> Value:
    """The node that computed `v`."""
    return v.inputs[0] if v.primitive is alias else v


def made_by(v: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The primitive, the arguments and the settings, if a gradient flows through `v`."""
    if type(v) is Value and v.primitive and v.requires_grad and not v.successor:
        v = maker(v)
        return v.primitive, v.inputs, v.params
    return None, (), {}


def arguments(v: Value) -> list[Array]:
    """The arguments that made `v`, with the numbers that they had then."""
    v = maker(v)
    return list(map(as_seen, v.inputs, v.saved[1:]))


def as_seen(source: Any, numbers: Array) -> Any:
    """`source` with the numbers that it had when an operation used it."""
    if type(numbers) is Results:
        return tuple(
            result(source, index=i) if x.dtype.kind in "fc" else x for i, x in enumerate(numbers)
        )
    if isinstance(source, Value) and source.successor:  # it stands for other numbers by now
        source = source.successor.recorded
    if not (isinstance(source, Value) and source.requires_grad):
        return node(numbers) if type(numbers) is np.ndarray else numbers
    return source if read(source) is numbers else alias(source, node(numbers))


def number(x: Any) -> float:
    """`x` if it is one constant number. Otherwise NaN, which fails every comparison."""
    return float(x) if isinstance(x, _NUMBERS) else np.nan


def may_hold_zero(x: Array) -> bool:
    numbers = contents(x)
    return numbers is None or np.count_nonzero(numbers) < numbers.size
