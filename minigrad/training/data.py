"""Data as people hold it, turned into checked arrays with one row a sample."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..arrays import device_named, is_on_device, moved
from ..nn.columns import Columns, check_columns, titles_of

ENCODE = "Encode it as numbers (pandas.get_dummies for inputs, pandas.factorize for labels)."
FILL = "Drop such rows or fill the gaps (dropna or fillna in pandas)."


class Dataset(NamedTuple):
    """Inputs, targets and weights (None if all rows count the same), equal in length."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Dataset:
        """A copy of these rows."""
        return Dataset(
            self.X[rows], self.y[rows], None if self.weight is None else self.weight[rows]
        )

    def near(self, device: str) -> Dataset:
        """With inputs and targets on the GPU, if they take at most half of its free memory."""
        if device == "cpu":
            return self
        free = device_named(device).free_bytes()
        if self.X.nbytes + self.y.nbytes > free / 2:
            return self  # each batch is sent in its turn
        return Dataset(moved(self.X, device), moved(self.y, device), self.weight)


def dataset(X: Any, y: Any, weight: Any = None, *, prefix: str = "") -> Dataset:
    """The checked arrays. `prefix` goes before their names in errors."""
    inputs = as_rows(X, f"{prefix}X")

    def paired(data: Any, name: str) -> np.ndarray:
        array = as_rows(data, prefix + name)
        if len(array) != len(inputs):
            raise ValueError(
                f"{prefix}X has {len(inputs)} rows but {prefix}{name} has {len(array)}. "
                "Both need the same length: one row a sample."
            )
        return array

    targets = paired(y, "y")
    if weight is not None:
        weight = _checked_weights(paired(weight, "sample_weight"), f"{prefix}sample_weight")
    return Dataset(inputs, targets, weight)


def held_out(validation: Any, columns: Columns) -> Dataset:
    """The validation set, which must have the `columns` of the training set."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight), of held-out rows.")
    for name, table in zip(("X", "y"), validation):
        check_columns(table, columns.get(name), f"validation {name}")
    return dataset(*validation, prefix="validation ")


def weigh_classes(data: Dataset, class_weight: Any) -> Dataset:
    """`data` with each row's weight multiplied by that of its label."""
    if data.y.size != len(data.y) or np.any(data.y % 1):
        raise ValueError("class_weight needs one whole-number label a row. Use sample_weight.")
    labels, which = np.unique(data.y.ravel(), return_inverse=True)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(which, data.weight)
        shares = np.count_nonzero(totals) * totals
        factors = np.divide(totals.sum(), shares, out=np.zeros(len(labels)), where=totals > 0)
    elif isinstance(class_weight, Mapping):
        factors = as_rows(weights_of(labels.tolist(), class_weight, "labels in y"), "class_weight")
    else:
        raise TypeError(f'class_weight is "balanced" or {{label: weight}}, not {class_weight!r}.')
    weight = factors[which] if data.weight is None else factors[which] * data.weight
    return data._replace(weight=_checked_weights(weight, "class_weight"))


def weights_of(labels: list[Any], class_weight: Mapping[Any, Any], name: str) -> list[Any]:
    """Each label's weight, 1 unless given. `name` is what an error calls the labels."""
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class. Only with a label left unnamed too does it look like a slip.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the {name} are {labels}.")
    return [class_weight.get(label, 1) for label in labels]


def as_rows(data: Any, name: str) -> np.ndarray:
    """`data` as a C-contiguous array of finite numbers. It may share memory: never write to it."""
    columns = titles_of(data)
    if columns and hasattr(data, "items"):  # column by column, or mixed types would be boxed
        array = np.array([_numbers(part, name, [title]) for title, part in data.items()]).T
    else:
        array = _numbers(data, name, columns)
    if not array.size:
        lacking = "columns" if len(array) else "rows"
        raise ValueError(f"{name} is empty: it has no {lacking} (shape {array.shape}).")

    # Narrow types are widened, since `2 * y - 1` would wrap around in uint8.
    if array.dtype.kind != "f":
        return np.ascontiguousarray(array, np.int32 if array.itemsize < 4 else _integer(array))
    array = np.ascontiguousarray(array, np.float32 if array.itemsize <= 4 else np.float64)
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        index = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        found = "NaN" if np.isnan(array[index]) else array[index]
        raise ValueError(f"{name} has {found} in {_place(index, columns)}. {FILL}")
    return array


def _integer(array: np.ndarray) -> type:
    fits = np.can_cast(array.dtype, np.int64) or array.max() <= np.iinfo(np.int64).max
    return np.int64 if fits else np.float64


def _numbers(data: Any, name: str, columns: list[Any]) -> np.ndarray:
    if isinstance(data, np.ndarray) and np.any(mask := getattr(data, "mask", False)):
        index = np.unravel_index(np.argmax(mask), data.shape)
        raise ValueError(f"{name} has a masked gap in {_place(index, columns)}. {FILL}")
    try:
        array = np.asarray(data.get() if is_on_device(data) else data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Pad them to one.") from error
    if not array.ndim:
        raise TypeError(
            f"{name} must be a dense array, a list or a data frame with one row a sample, "
            f"not {type(data).__name__}."
        )
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind not in "OUST":
        where = f" in column {columns[0]!r}" if len(columns) == 1 else ""
        raise TypeError(f"{name} holds {array.dtype}{where}, not real numbers. {ENCODE}")

    items = np.asarray(data, object)  # not from `array`, where one word made every number text
    if not columns and items.ndim == 1 and all(isinstance(i, list | np.ndarray) for i in items):
        return _numbers(items.tolist(), name, columns)  # a series that holds one vector a row
    for index, item in np.ndenumerate(items):
        if isinstance(item, Real | Decimal | np.bool_):
            continue
        if item is None or type(item).__name__ == "NAType":
            raise ValueError(f"{name} has a gap ({item}) in {_place(index, columns)}. {FILL}")
        kind = "text" if isinstance(item, str | bytes) else f"a {type(item).__name__}"
        raise TypeError(f"{name} has {kind} in {_place(index, columns)}: {item!r:.60}. {ENCODE}")
    array = np.array(items.tolist())
    return array.astype(np.float64) if array.dtype.kind == "O" else array


def _checked_weights(weight: np.ndarray, name: str) -> np.ndarray:
    if weight.size != len(weight):
        raise ValueError(f"{name} needs one number a row, but has shape {weight.shape}.")
    if weight.min() < 0:
        raise ValueError(f"{name} is negative for row {weight.argmin()}. Weights start at 0.")
    if not weight.any():
        raise ValueError(f"{name} is zero for every row, which leaves nothing to learn from.")
    return weight.ravel().astype(np.float64)


def _place(index: tuple[Any, ...], columns: list[Any]) -> str:
    """Where an element is: by position from 0, and by its column's name if that has one."""
    row, *rest = map(int, index)
    if columns:
        return f"row {row}, column {columns[rest[0] if rest else 0]!r}"
    if len(rest) > 1:
        return f"row {row}, at {tuple(rest)}"
    return f"row {row}, column {rest[0]}" if rest else f"row {row}"
