"""A model's outputs for many rows."""

from typing import Any

import numpy as np

from ..arrays import moved
from ..nn import Module
from ..nn.columns import check_columns, trained_columns
from ..nn.evaluation import evaluating
from ..nn.module import input_device
from ..nn.settings import count
from ..saving.states import check_kinds
from .data import as_rows

BATCH_SIZE = 512


def predict(model: Module, X: Any, *, batch_size: int = BATCH_SIZE) -> np.ndarray:
    """The model's outputs, (N, ...), for the N rows of `X`: in evaluation mode, with no graph.

    `X` is anything that `fit` takes. After training on a frame, a frame must have the same columns
    in the same order. The model is left in the mode that it was in.
    """
    check_kinds(model)
    check_columns(X, trained_columns(model).get("X"), "X")
    return outputs(model, as_rows(X, "X"), count("batch_size", batch_size))


def outputs(model: Module, X: np.ndarray, batch_size: int) -> np.ndarray:
    """`predict` on rows that have been checked."""
    parts, device = [], input_device(model)
    with evaluating(model):
        for start in range(0, len(X), batch_size):
            x = X[start : start + batch_size].copy()  # `forward` may write to its input
            out = model(moved(x, device))
            if (shape := getattr(out, "shape", ()))[:1] != (len(x),):
                found = f"shape {shape}" if hasattr(out, "shape") else f"a {type(out).__name__}"
                raise ValueError(
                    f"For an input of shape {x.shape} the model gave {found}, not an array with "
                    "one row a sample. If that input is a single sample, pass [x]."
                )
            parts.append(np.asarray(moved(out, "cpu")))
    return np.concatenate(parts)
