"""How a `Value` was made, for the few derivatives that no single rule can get right."""

from typing import Any

import numpy as np

from ..backward import unchanged
from ..storage import Array, read
from ..value import Primitive, Value
from .arithmetic import copy
from .kinks import needs_grad

_NUMBERS = (int, float, np.number)
DEPTH = 4  # how many operations back to look

# The numbers are those of `op(*args)`, and the gradient goes to `source`.
rerouted = Primitive(
    lambda source, *args, op: op.forward(*args),
    *(unchanged, None, None),
    name="rerouted",
    elementwise=True,
    inline=True,
)


def made_by(v: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The primitive, the arguments and the settings, if a gradient flows through `v`."""
    if type(v) is Value and v._op and v._needs_grad:
        return v._op, v._inputs, v._params
    return None, (), {}


def as_seen(v: Value) -> list[Array]:
    """The arguments that made `v`, with the numbers that they had then."""
    args = list(v._seen[1:])
    for i, x in enumerate(v._inputs):
        if needs_grad(x):
            args[i] = x if read(x, "_data") is args[i] else rerouted(x, args[i], op=copy)
    return args


def number(x: Any) -> float:
    """`x` if it is one constant number. Otherwise NaN, which fails every comparison."""
    return float(x) if isinstance(x, _NUMBERS) else np.nan
