"""A model as a function of one vector, which is how SciPy's optimizers want it."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from ..arrays import as_array, asarray_like, to_numpy
from ..core import Value, read
from ..ops.shapes import cut
from ..tracing import trees
from .modules import Substitution
from .results import as_value, needs_grad, released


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
        pieces = {p: asarray_like(part.reshape(p.shape).astype(p.dtype), p) for p, part in parts}
        with Substitution(pieces):
            result = Substitution.resolved(model(*args, **kwargs), pieces)

        def finished(y: Any) -> Any:
            if isinstance(y, Value) and not (isinstance(vector, Value) or needs_grad(y)):
                return released(y, False)
            return y

        return trees.mapped(finished, result)

    return np.concatenate([to_numpy(read(p)).ravel() for p in parameters]), call
