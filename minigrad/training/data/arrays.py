"""One array, list or frame, turned into checked numbers with one row a sample."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...arrays import is_on_device, is_sparse
from ...core import Value
from ...nn.columns import titles_of

ENCODE = "Encode it as numbers (pandas.get_dummies for inputs, pandas.factorize for labels)."
FILL = "Drop such rows or fill the gaps (dropna or fillna in pandas)."
RAGGED = "{} has rows that differ in length. Pad them to one; several inputs go in a tuple."
CHUNK = 2**18  # the numbers that a pass over all rows looks at in one go
MOST_GROWTH = 2**28  # the bytes by which converting a whole array may do more than double it


class LazyRows:
    """An array that would not fit in memory once converted, so only the rows taken are."""

    def __init__(self, source: Any, dtype: np.dtype) -> None:
        self.source, self.shape, self.dtype = source, source.shape, dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        part = self.source[rows]
        return np.ascontiguousarray(part.toarray() if is_sparse(part) else part, self.dtype)


def checked_rows(data: Any, name: str, gaps: bool = False, masks: bool = False) -> Any:
    """`data` as a C-contiguous array, or `LazyRows`. It may share memory: never write to it.

    Its numbers are finite, unless it may have `gaps`. With `masks`, booleans stay booleans.
    """
    array, columns = data, []
    if is_sparse(data):
        array = data.tocsr()
    elif type(data) is not np.ndarray or not data.ndim or data.dtype.kind not in "fiub":
        columns = titles_of(data)
        if columns and hasattr(data, "items"):  # column by column, or mixed types would be boxed
            array = np.array([_numbers(part, name, [title]) for title, part in data.items()]).T
        else:
            array = _numbers(data, name, columns)
    if 0 in array.shape:
        lacking = "columns" if array.shape[0] else "rows"
        raise ValueError(f"{name} is empty: it has no {lacking} (shape {array.shape}).")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} holds {array.dtype}, not real numbers. {ENCODE}")

    rows, dtype = array, array.dtype if masks and array.dtype == bool else _widened(array)
    if is_sparse(array):
        rows, gaps = LazyRows(array, dtype), gaps or np.isfinite(array.data).all()
    elif array.dtype != dtype or not array.flags.c_contiguous:
        is_lazy = _is_mapped(array) or _grows_much(array, dtype)
        rows = (LazyRows if is_lazy else np.ascontiguousarray)(array, dtype)
    if not gaps and (gap := first_gap(rows, columns=columns)):
        raise ValueError(f"{name} has {gap[1]}. {FILL}")
    return rows


def chunks(rows: Any) -> Iterator[tuple[int, np.ndarray]]:
    """All the rows, a few at a time, each time with the number of the first."""
    count = max(1, CHUNK // prod(rows.shape[1:]))
    return ((start, rows[start : start + count]) for start in range(0, len(rows), count))


def first_gap(rows: Any, weight: Any = None, columns: Any = ()) -> tuple[int, str] | None:
    """The row of the first NaN or inf whose weight is not 0, and words for what and where it is."""
    if rows.dtype.kind != "f":
        return None
    for start, part in chunks(rows) if type(rows) is LazyRows or rows.size > CHUNK else [(0, rows)]:
        fine = np.isfinite(part)
        if weight is not None and weight.shape == rows.shape[: weight.ndim]:
            fine[weight[start : start + len(part)] == 0] = True
        if np.count_nonzero(fine) < fine.size:
            row, *rest = index = np.unravel_index(fine.argmin(), part.shape)
            found, row = "NaN" if np.isnan(part[index]) else part[index], start + int(row)
            return row, f"{found} in {_place((row, *rest), columns)}"
    return None


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) or (hasattr(array, "base") and _is_mapped(array.base))


def _grows_much(array: np.ndarray, dtype: np.dtype) -> bool:
    """As many images of bytes would, or the overlapping rows of a `sliding_window_view`."""
    low, high = byte_bounds(array)
    return array.size * dtype.itemsize - 2 * (high - low) > MOST_GROWTH


def _widened(array: Any) -> np.dtype:
    """The type that the model sees. In a narrow one, such as uint8, `2 * y - 1` would wrap."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "f":
        return np.dtype(np.float32 if size <= 4 else np.float64)
    if size < 4:
        return np.dtype(np.int32)
    return np.dtype(np.int64 if kind == "i" or size < 8 or array.max() < 2**63 else np.float64)


def _numbers(data: Any, name: str, columns: list[Any]) -> np.ndarray:
    if isinstance(data, np.ndarray) and np.any(mask := getattr(data, "mask", False)):
        index = np.unravel_index(np.argmax(mask), data.shape)
        raise ValueError(f"{name} has a masked gap in {_place(index, columns)}. {FILL}")
    if isinstance(data, Value) and data.requires_grad:
        raise TypeError(f"{name} is a Value, to which no gradient would go back. Pass its .data.")
    try:
        array = np.asarray(data.get() if is_on_device(data) else data)
    except ValueError as error:
        raise ValueError(RAGGED.format(name)) from error
    if not array.ndim:
        raise TypeError(
            f"{name} must be an array, a list or a data frame with one row a sample, "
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


def _place(index: tuple[Any, ...], columns: list[Any]) -> str:
    """Where an element is: by position from 0, and by its column's name if that has one."""
    row, *rest = map(int, index)
    if columns:
        return f"row {row}, column {columns[rest[0] if rest else 0]!r}"
    if len(rest) > 1:
        return f"row {row}, at {tuple(rest)}"
    return f"row {row}, column {rest[0]}" if rest else f"row {row}"
