"""The autodiff engine. Read `value.py`, `primitive.py` and `backward.py`, in that order.

The other files can wait: `shares.py` fits a rule's result to its argument, `mode.py` and
`interpreter.py` let the transforms take part, `fields.py` and `storage.py` keep the graph's arrays
safe from writes, and `conversions.py` turns a `Value` into plain numbers. The rest of the package
uses only the names below.
"""

from .backward import propagate
from .fields import shaped_like
from .interpreter import Interpreter
from .mode import MODE, Mode, current, switched
from .primitive import Primitive, Rule, result, skip_unused, stop_gradient
from .shares import Patch, Results, unchanged
from .storage import DATA, FLAG, GRAD, Buffer, held, hold, load, read, write
from .value import State, Value, next_birth, node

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
    "skip_unused",
    "stop_gradient",
    "switched",
    "unchanged",
    "write",
]
