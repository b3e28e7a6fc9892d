"""A model's outputs for many rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np

from ..mode import no_grad
from ..nn import Module
from ..nn.settings import count
from .data import as_rows
from .saving import check_kinds

BATCH_SIZE = 512


def predict(model: Module, X: Any, *, batch_size: int = BATCH_SIZE) -> np.ndarray:
    """The model's outputs, (N, ...), for the N rows of `X`: in evaluation mode, with no graph.

    `X` is anything that `fit` takes. The model is left in the mode that it was in.
    """
    check_kinds(model)
    return outputs(model, as_rows(X, "X"), count("batch_size", batch_size))


def outputs(model: Module, X: np.ndarray, batch_size: int) -> np.ndarray:
    """`predict` on rows that have been checked."""
    parts = []
    with evaluating(model):
        for start in range(0, len(X), batch_size):
            x = X[start : start + batch_size].copy()  # `forward` may write to its input
            out = model(x)
            if (shape := getattr(out, "shape", ()))[:1] != (len(x),):
                found = f"shape {shape}" if hasattr(out, "shape") else f"a {type(out).__name__}"
                raise ValueError(
                    f"For an input of shape {x.shape} the model gave {found}, not an array with "
                    "one row a sample. If that input is a single sample, pass [x]."
                )
            parts.append(np.asarray(out))
    return np.concatenate(parts)


# For each module under evaluation, by id: how many callers that is, and its mode before the first.
_evaluated: dict[int, tuple[int, bool]] = {}
_lock = Lock()


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Evaluation mode and no graph. Of several threads, the last to leave restores the mode."""
    modules = [module for _, module in model.named_modules()]
    with _lock:
        for module in modules:
            callers, before = _evaluated.get(id(module), (0, module.training))
            _evaluated[id(module)], module.training = (callers + 1, before), False
    try:
        with no_grad():
            yield
    finally:
        with _lock:
            for module in modules:
                callers, before = _evaluated.pop(id(module))
                if callers > 1:
                    _evaluated[id(module)] = callers - 1, before
                else:
                    module.training = before
