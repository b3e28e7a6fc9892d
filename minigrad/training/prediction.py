"""A model's outputs for many rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import moved
from ..core import Value, read
from ..nn import Module
from ..nn.columns import check_columns, trained_columns
from ..nn.evaluation import evaluating
from ..nn.module import input_device
from ..nn.settings import count
from ..saving.states import check_kinds
from ..tracing import trees
from ..tracing.trees import Tree
from .data.arrays import checked_rows
from .data.batches import as_tuples
from .data.dataset import called, copied, count_rows, inputs, placed

BATCH_SIZE = 512
NO_ROWS = (
    "For an input of shape {} the model gave {}, not an array with one row a sample. If that input "
    "is a single sample, pass [x]. For outputs of any shape, pass batch_size=None."
)


class NoRows(ValueError):
    """An output is not one row a sample, so the outputs of several batches cannot be joined."""


def predict(model: Module, X: Any, *, batch_size: int | None = BATCH_SIZE) -> Any:
    """The model's outputs, (N, ...), for the N rows of `X`: in evaluation mode, with no graph.

    `X` is as for `fit`: a tuple is the model's positional arguments and a dict its keywords.
    Several outputs come back in the model's own nesting. After training on a frame, a frame must
    have the same columns in the same order. The model is left in the mode that it was in.

    `X` may also be a loader, though not a list, whose batches are `x` or `(x, ...)`.
    With `batch_size=None` the model gets `X` whole, as a graph network must, and its outputs may
    have any shapes.
    """
    check_kinds(model)
    if type(X) is np.ndarray and batch_size is not None:  # which has no names to check
        return outputs(model, checked_rows(X, "X"), count("batch_size", batch_size))
    if _is_loader(X):
        found = (batch[0] if isinstance(batch, tuple | list) else batch for batch in X)
        if not (parts := [predict(model, as_tuples(x), batch_size=batch_size) for x in found]):
            raise ValueError("X gave no batch.")
        if not can_join(parts):
            raise ValueError("The outputs of X's batches differ in shape. Predict on each in turn.")
        return joined(parts)
    tables, trained = inputs(model, X), trained_columns(model)
    for name, table in tables.named.items():
        check_columns(table, trained.get(name), name)
    if batch_size is None:
        with evaluating(model):
            return output(model, copied(tables.checked(whole=True)), input_device(model))
    return outputs(model, tables.checked(), count("batch_size", batch_size))


def _is_loader(X: Any) -> bool:
    is_rows = isinstance(X, Sequence | Mapping | Iterator) or hasattr(X, "shape")
    return isinstance(X, Iterable) and not (is_rows or hasattr(X, "__array__"))


def outputs(model: Module, X: Tree, batch_size: int) -> Tree:
    """`predict` on rows that have been checked."""
    parts, device, rows = [], input_device(model), count_rows(X)
    with evaluating(model):
        for start in range(0, rows, batch_size):
            x = copied(X, slice(start, start + batch_size))  # since `forward` may write to it
            parts.append(output(model, x, device, min(batch_size, rows - start)))
    return joined(parts)


def output(model: Module, x: Tree, device: str, rows: int | None = None) -> Tree:
    """The model's result for one batch, as plain arrays of so many `rows`, or of any shapes."""

    def plain(out: Any) -> np.ndarray:
        if rows and getattr(out, "shape", ())[:1] != (rows,):
            found = f"shape {out.shape}" if hasattr(out, "shape") else f"a {type(out).__name__}"
            raise NoRows(NO_ROWS.format(trees.mapped(np.shape, x), found))
        numbers = read(out) if isinstance(out, Value) else out
        return np.array(numbers if type(numbers) is np.ndarray else moved(numbers, "cpu"))

    return trees.mapped(plain, called(model, placed(x, device)))


def can_join(parts: list[Tree]) -> bool:
    """Whether these batches differ in nothing but their rows."""
    shapes = {tuple(x.shape[1:] if x.shape else None for x in trees.leaves(p)) for p in parts}
    return len(parts) == 1 or (len(shapes) == 1 and None not in shapes.pop())


def joined(parts: list[Tree]) -> Tree:
    """The rows of several batches, one after another."""
    if len(parts) == 1:
        return parts[0]
    return trees.rebuilt(parts[0], map(np.concatenate, zip(*map(trees.leaves, parts))))
