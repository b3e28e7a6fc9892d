"""The names of the columns that a model was trained on. A model itself knows only positions."""

import json
from typing import Any

Columns = dict[str, list[str]]  # for "X" and "y", if they had names

# An attribute of the model, so that its copies and pickles have it too. It holds JSON.
ATTRIBUTE = "_columns"


def trained_columns(model: Any) -> Columns:
    if ATTRIBUTE in getattr(model, "__dict__", ()):
        return json.loads(vars(model)[ATTRIBUTE])
    first = model._first_layer() if hasattr(type(model), "_first_layer") else None
    inner = {} if first is None else trained_columns(first)
    return {"X": inner["X"]} if "X" in inner else {}


def set_trained_columns(model: Any, columns: Columns) -> None:
    vars(model).pop(ATTRIBUTE, None)
    if columns:
        vars(model)[ATTRIBUTE] = json.dumps(columns)


def columns_after_training(model: Any, **tables: Any) -> Columns:
    """A trained model may learn from other columns, but not from its own in other places."""
    columns = trained_columns(model)
    for name, table in tables.items():
        trained, given = columns.get(name, []), _names(table)
        if any(new != old and new in trained for new, old in zip(given, trained)):
            check_columns(table, trained, name)
        if given and not (trained and _are_positions(given)):
            columns[name] = given
    return columns


def check_columns(table: Any, trained: list[str] | None, name: str) -> None:
    """Refuse a table that has names, unless they are the `trained` ones in the same order."""
    if not trained or (given := _names(table)) in ([], trained):
        return
    if sorted(given) == sorted(trained) or not (_are_positions(given) or _are_positions(trained)):
        raise ValueError(
            f"{name} has the columns {given!s:.300}, but training had {trained!s:.300}. Select "
            "the same ones in the same order, or pass frame.to_numpy() to go by position."
        )


def titles_of(table: Any) -> list[Any]:
    """The column labels of a frame of pandas, Polars or Arrow. Anything else has none."""
    is_arrow = hasattr(type(table), "column_names")
    return list(table.column_names if is_arrow else getattr(table, "columns", ()))


def _names(table: Any) -> list[str]:
    is_list = isinstance(table, list | tuple)
    if not (is_list and table and all(hasattr(row, "keys") for row in table)):
        return [*map(str, titles_of(table))]
    # Rows of a frame, such as [frame.iloc[0]]. Slices of a series differ in their labels.
    first, *others = ([*map(str, row.keys())] for row in table)
    if any(names != first and sorted(names) == sorted(first) for names in others):
        raise ValueError("The rows have their columns in different orders. Make a frame of them.")
    return first if all(names == first for names in others) else []


def _are_positions(names: list[str]) -> bool:
    """Whether these are what pandas gives to the columns of a plain array."""
    return names == [*map(str, range(len(names)))]
