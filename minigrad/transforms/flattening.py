"""A model as a function of one vector, which is how SciPy's optimizers want it."""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..conversion import as_array
from ..devices import beside, moved
from ..mode import current, switched
from ..ops.shapes import cut
from ..storage import Array, read, write
from ..value import Primitive, Value
from .tape import as_value, needs_grad, released
from .trees import mapped

# A call lends its numbers to the parameters themselves, so calls take turns.
_turn = threading.RLock()


def flatten(model: Any) -> tuple[np.ndarray, Callable[..., Any]]:
    """A model's parameters as one vector of shape (n,), and `call(vector, *args)`.

    `call` gives what `model(*args)` would give with those parameters, and is differentiable by
    `vector`. It leaves the parameters as they were. For a plain vector, its result is plain.
    """
    if not hasattr(model, "parameters"):
        raise TypeError(f"flatten takes a model with parameters(), not {type(model).__name__}.")
    parameters = list(dict.fromkeys(model.parameters()))
    if not parameters:
        raise ValueError(f"This {type(model).__name__} has no parameters to flatten.")
    ends = list(accumulate((p.size for p in parameters), initial=0))

    def call(vector: Any, *args: Any, **kwargs: Any) -> Any:
        vector = as_array(vector)
        if vector.shape != (ends[-1],):
            raise ValueError(f"The vector must have shape ({ends[-1]},), not {vector.shape}.")
        parts = zip(parameters, cut(as_value(vector), ends, 0))
        pieces = {p: beside(part.reshape(p.shape).astype(p.dtype), p) for p, part in parts}

        def finished(y: Any) -> Any:
            if not isinstance(y, Value):
                return y
            y = pieces.get(y, y)
            return released(y, isinstance(vector, Value) or needs_grad(y))

        return mapped(finished, _called_with(pieces, lambda: model(*args, **kwargs)))

    return np.concatenate([moved(read(p, "_data"), "cpu").ravel() for p in parameters]), call


def _called_with(pieces: dict[Value, Value], function: Callable[[], Any]) -> Any:
    """Run `function` while each parameter stands for its piece, however the model reaches it."""
    mode = current()
    with _turn, switched(watch=_Rewiring(pieces, mode.watch)):
        saved = [(p, read(p, "_data") if mode.trace else p._data, p._needs_grad) for p in pieces]
        try:
            for parameter, piece in pieces.items():
                write(parameter, "_data", read(piece, "_data"))
                parameter._needs_grad = piece._needs_grad
            return function()
        finally:
            for parameter, held, flag in saved:
                write(parameter, "_data", held)
                parameter._needs_grad = flag


class _Rewiring:
    """Makes each new node that uses a parameter send its gradient to the piece instead."""

    def __init__(self, pieces: dict[Value, Value], outer: Any) -> None:
        self.pieces, self.outer = pieces, outer

    def forward(self, op: Primitive, arrays: Sequence[Array], value: Value) -> None:
        value._inputs = tuple(
            [self.pieces.get(x, x) if isinstance(x, Value) else x for x in value._inputs]
        )
        if self.outer:
            self.outer.forward(op, arrays, value)

    def backward(self, *step: Any) -> None:
        if self.outer:
            self.outer.backward(*step)
