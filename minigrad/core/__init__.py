"""The autodiff engine. Read `value.py`, `primitive.py` and `backward.py`, in that order.

`mode.py` and `interpreter.py` let the transforms take part, `storage.py` keeps the graph's arrays
safe from writes, and `conversions.py` turns a `Value` into plain numbers. The rest of the package
uses only the names below.
"""

from .backward import Patch, conform, propagate, unchanged
from .interpreter import Interpreter
from .mode import MODE, Mode, current, switched
from .primitive import Primitive, Results, Rule, result, stop_gradient
from .storage import DATA, FLAG, GRAD, Buffer, held, hold, load, read, write
from .value import State, Value, next_birth, node, shaped_like

__all__ = [
    "DATA",
    "FLAG",
    "GRAD",
    "MODE",
    "Buffer",
    "Interpreter",
    "Mode",
    "Patch",
    "Primitive",
    "Results",
    "Rule",
    "State",
    "Value",
    "conform",
    "current",
    "held",
    "hold",
    "load",
    "next_birth",
    "node",
    "propagate",
    "read",
    "result",
    "shaped_like",
    "stop_gradient",
    "switched",
    "unchanged",
    "write",
]
