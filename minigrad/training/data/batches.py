"""Data that comes in batches of its own, such as a PyTorch `DataLoader`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from ...nn.columns import Columns
from .dataset import Dataset, check_some_weight, copied, dataset

NOT_BATCHES = (
    "{} must be arrays (X, y), or batches: a list, a DataLoader or any object whose __iter__ "
    "yields (x, y) or (x, y, sample_weight). Found {!r:.60}."
)
APART = (
    "A batch is (x, y) or (x, y, sample_weight), and with that x alone forward is {}. Yield "
    "several inputs together, as ((a, b), y): in PyTorch, StackDataset(TensorDataset(a, b), y)."
)
ONE_PASS = (
    "{} is an iterator, such as a generator, which would be empty after one pass. Pass a list of "
    "its batches, or an object whose __iter__ starts afresh."
)


class Batches:
    """Each pass gives checked batches. `first` is one to look at before training."""

    def __init__(self, model: Any, source: Any, name: str, columns: Columns | None = None) -> None:
        if isinstance(source, Iterator):
            raise TypeError(ONE_PASS.format(name))
        if not isinstance(source, Iterable) or hasattr(source, "shape"):
            raise TypeError(NOT_BATCHES.format(name, source))
        self.model, self.source, self.name, self.columns = model, source, name, columns
        self.weigh: Callable[[Dataset], Dataset] = lambda batch: batch  # by `class_weight`
        self.steps = 0  # in a pass, if that is known
        with suppress(TypeError):
            self.steps = len(source)  # type: ignore[arg-type]
        # The first pass goes on from here, so that looking costs the source no shuffle.
        begun = self._pass()
        self.first = next(begun)
        self._begun: Any = chain([copied(self.first)], begun)

    def __iter__(self) -> Iterator[Dataset]:
        found, self._begun = self._begun or self._pass(), None
        return map(self.weigh, found)

    def _pass(self) -> Iterator[Dataset]:
        count = 0
        for count, batch in enumerate(self.source, 1):
            is_sequence = isinstance(batch, tuple | list)
            if is_sequence and len(batch) > 2 and count == 1:
                _check_inputs_are_together(self.model, batch)
            if not is_sequence or len(batch) not in (2, 3):
                raise TypeError(NOT_BATCHES.format(self.name, batch))
            prefix = f"In batch {count - 1}, " + "validation " * (self.name == "validation")
            checked, self.columns = dataset(
                self.model, *map(as_tuples, batch), columns=self.columns, prefix=prefix, whole=True
            )
            yield copied(checked)  # the source may reuse its arrays, and `forward` write to them
        if not count:
            raise ValueError(f"{self.name} gave no batch. It must give them anew on each pass.")
        self.steps = count


def _check_inputs_are_together(model: Any, batch: Any) -> None:
    """PyTorch's `TensorDataset(a, b, y)` yields what would be read as (x, y, sample_weight)."""
    if hasattr(batch[0], "shape"):
        try:
            inspect.signature(model.forward).bind(batch[0])
        except TypeError as error:
            raise TypeError(APART.format(error)) from None


def as_tuples(item: Any) -> Any:
    """A DataLoader turns the tuples in a sample into lists of tensors. Other lists are rows."""
    if isinstance(item, Mapping):
        return {key: as_tuples(part) for key, part in item.items()}
    is_list = isinstance(item, list) and item
    if is_list and all(type(part).__name__ == "Tensor" and part.ndim for part in item):
        return tuple(item)
    return item


def validation_data(model: Any, validation: Any, columns: Columns) -> Dataset | Batches:
    """The validation set: `(X, y)`, `(X, y, sample_weight)` or batches."""
    is_pair = isinstance(validation, tuple | list) and len(validation) in (2, 3)
    if is_pair and not (isinstance(validation, list) and all(map(_is_batch, validation))):
        data, _ = dataset(model, *validation, columns=columns, prefix="validation ")
        check_some_weight(data.weight, "validation sample_weight")
        return data
    return Batches(model, validation, "validation", columns)


def _is_batch(item: Any) -> bool:
    """This tells a list of two or three batches from `[X, y]`."""
    is_pair = isinstance(item, tuple | list) and len(item) in (2, 3)
    return is_pair and all(getattr(x, "shape", ()) or isinstance(x, tuple | dict) for x in item)
