"""Inputs, targets and weights as people hold them, turned into a checked `Dataset`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array, asarray_like, device_named, moved
from ...nn.columns import Columns, check_columns, columns_after_training
from ...tracing import trees
from ...tracing.trees import Tree
from .arrays import LazyRows, checked_rows

UNLIKE_PARTS = (
    "{} is a tuple of {} arrays that differ in shape. If they are inputs, forward needs an "
    "argument for each ({}). If they are rows that differ in length, pad them to one."
)
UNEQUAL = "{} has {} rows but {} has {}. Both need the same length: one row a sample."
NEEDS_ARGUMENTS = " Several inputs go in a tuple, and forward needs an argument for each."
UNEQUAL_PARTS = (
    " If they belong together, as a graph's nodes and edges do, keep them whole: give fit the "
    "batches [(X, y)], predict batch_size=None, or export_onnx fixed_shapes=True."
)


class Dataset(NamedTuple):
    """Inputs and targets, which are arrays or trees of them, and weights or None."""

    X: Tree
    y: Tree
    weight: np.ndarray | None = None

    @property
    def first(self) -> Dataset:
        """What can be looked at before training: all of it, unlike that of `Batches`."""
        return self

    @property
    def rows(self) -> int:
        return count_rows(self.y)

    @property
    def total_weight(self) -> float:
        return self.rows if self.weight is None else self.weight.sum()

    @property
    def in_memory(self) -> bool:
        """Whether all rows are ready, for compiled code or a GPU to pick from."""
        return LazyRows not in map(type, trees.leaves(self))

    def take(self, rows: Array) -> Dataset:
        """A copy of these rows."""
        X, y, weight = self
        return Dataset(_rows_of(X, rows), _rows_of(y, rows), _rows_of(weight, rows))

    def near(self, device: str) -> Dataset:
        """With inputs and targets on the GPU, if they take at most half of its free memory."""
        if device == "cpu" or not self.in_memory:
            return self
        if sum(a.nbytes for a in trees.leaves(self[:2])) > device_named(device).free_bytes() / 2:
            return self  # each batch is sent in its turn
        return Dataset(placed(self.X, device), placed(self.y, device), self.weight)


def _rows_of(x: Tree, rows: Array) -> Tree:
    if type(x) is type(rows) is np.ndarray:
        return x.take(rows, axis=0)  # up to three times as fast as indexing
    return None if x is None else trees.mapped(lambda array: array[asarray_like(rows, array)], x)


def copied(tree: Tree, rows: slice = slice(None)) -> Tree:
    if type(tree) is np.ndarray:
        return tree[rows].copy()
    return trees.mapped(lambda array: array[rows].copy(), tree)


def placed(tree: Tree, device: str) -> Tree:
    if type(tree) is np.ndarray and device == "cpu":
        return tree
    return trees.mapped(lambda array: moved(array, device), tree)


def count_rows(X: Tree) -> int:
    return len(X if hasattr(X, "shape") else trees.leaves(X)[0])


def called(model: Callable[..., Any], x: Tree) -> Any:
    """The model's result. A tuple is its positional arguments, and a dict its keywords."""
    if isinstance(x, tuple):
        return model(*x)
    return model(**x) if isinstance(x, dict) else model(x)


class Tables(NamedTuple):
    """The arrays, lists and frames in an argument, by names such as "X[0]", and their nesting."""

    named: dict[str, Any]
    nesting: Tree

    def checked(self, prefix: str = "", gaps: bool = False, whole: bool = False) -> Tree:
        """The same nesting of checked rows. `prefix` goes before the names in errors.

        Arrays that stay `whole` may differ in length. Booleans alone are features or labels, but
        beside others they are masks, which as integers would index rows and have no `~`.
        """
        masks = len(self.named) > 1
        found = {k: checked_rows(v, prefix + k, gaps, masks) for k, v in self.named.items()}
        if self.nesting is ...:
            return found.popitem()[1]
        if not whole:
            _check_lengths({name: len(rows) for name, rows in found.items()}, prefix, UNEQUAL_PARTS)
        return trees.rebuilt(self.nesting, found.values())


def inputs(model: Any, X: Any, name: str = "X") -> Tables:
    """A tuple is several inputs if `forward` takes as many. If not it is rows, as from `zip`."""
    if _may_be_several(X):
        try:
            inspect.signature(model.forward).bind(*X)
            return _tables(X, name, len(X) > 1 or not isinstance(X[0], list))
        except TypeError as error:
            if len({getattr(part, "shape", None) for part in X} - {None}) > 1:
                raise ValueError(UNLIKE_PARTS.format(name, len(X), error)) from None
    return _tables(X, name, False)


def targets(y: Any, rows: int, zipped: bool) -> Tables:
    """A tuple with an item a row is rows, if X is `zipped` so too or the items are no targets."""
    if not _may_be_several(y):
        return _tables(y, "y", False)
    is_square = all(getattr(part, "shape", ())[:1] == (rows,) for part in y)
    return _tables(y, "y", len(y) != rows or (is_square and not zipped))


def _may_be_several(data: Any) -> bool:
    """A tuple of numbers, or of tuples of numbers, is always rows."""
    if not isinstance(data, tuple) or not data:
        return False
    if any(isinstance(x, tuple) and not _is_nested(x) for x in data):
        return False
    return not any(map(_is_number, data)) or any(getattr(x, "shape", ()) for x in data)


def _tables(data: Any, name: str, several: bool) -> Tables:
    if not several and (isinstance(data, list | tuple | None) or not _is_nested(data)):
        return Tables({name: data}, ...)
    found: list[Any] = []

    def outline(item: Any, is_root: bool = False) -> Tree:
        if not (is_root or _is_nested(item)):
            found.append(item)
            return ...
        item = dict(item) if isinstance(item, Mapping) else item
        return trees.with_children(item, map(outline, trees.children(item).values()))

    nesting = outline(data, True)
    if not found:
        raise ValueError(f"{name} is empty: it holds no array.")
    return Tables({name + path: x for path, x in zip(trees.paths(nesting), found)}, nesting)


def _is_nested(item: Any) -> bool:
    """A list is always rows, and so is a tuple of Python's numbers or sequences."""
    if isinstance(item, list | tuple):
        is_plain = any(isinstance(part, list | tuple) or _is_number(part) for part in item)
        return isinstance(item, tuple) and not is_plain
    return not hasattr(item, "shape") and (isinstance(item, Mapping) or trees.is_branch(item))


def _is_number(item: Any) -> bool:
    return np.isscalar(item) or getattr(item, "shape", None) == ()


def dataset(
    model: Any,
    X: Any,
    y: Any,
    weight: Any = None,
    *,
    columns: Columns | None = None,
    prefix: str = "",
    whole: bool = False,
) -> tuple[Dataset, Columns]:
    """The checked data, in which `y` may have gaps, and the names of its columns.

    Those must be `columns`. With None, they are what the model will have after training on it.
    """
    given = inputs(model, X)
    zipped = isinstance(X, tuple) and given.nesting is ...
    whole = whole and given.nesting is not ...  # a lone array always has one row a sample
    rows = count_rows(X := given.checked(prefix, whole=whole))
    wanted = targets(y, rows, zipped)
    y = wanted.checked(prefix, gaps=True, whole=whole)
    if not whole:
        _check_lengths({"X": rows, "y": count_rows(y)}, prefix, NEEDS_ARGUMENTS)
    if weight is not None:
        weight = as_weights(weight, count_rows(y), prefix)
    if columns is None:
        return Dataset(X, y, weight), columns_after_training(model, **given.named, **wanted.named)
    for name, table in (given.named | wanted.named).items():
        check_columns(table, columns.get(name), prefix + name)
    return Dataset(X, y, weight), columns


def as_weights(weight: Any, rows: int, prefix: str = "", name: str = "sample_weight") -> np.ndarray:
    """One number a row, (N,), or one a step, such as (N, T)."""
    weight = checked_rows(weight, prefix + name)[:].astype(np.float64)
    _check_lengths({"X": rows, name: len(weight)}, prefix)
    if weight.min() < 0:
        row = np.unravel_index(weight.argmin(), weight.shape)[0]
        raise ValueError(f"{prefix}{name} is negative for row {row}. Weights start at 0.")
    return weight.ravel() if weight.size == rows else weight


def check_some_weight(weight: np.ndarray | None, name: str = "sample_weight") -> None:
    if weight is not None and not weight.any():
        raise ValueError(f"{name} is zero for every row, which leaves nothing to learn from.")


def _check_lengths(lengths: dict[str, int], prefix: str, advice: str = "") -> None:
    (first, rows), *others = lengths.items()
    for name, length in others:
        if length != rows:
            raise ValueError(prefix + UNEQUAL.format(first, rows, name, length) + advice)
