"""A learned vector for each item of a vocabulary."""

from typing import Any

import numpy as np

from .. import random
from ..arrays import Array, as_array, asarray_like
from ..core import Value
from ..ops.tables import look_up
from .inputs import positions
from .module import Module
from .settings import count, float_type


class Embedding(Module):
    """Look up rows of `weight`, which is (n_items, width): indices (...) give (..., width).

    The row `padding_idx` starts at zero, and gets no gradient.
    """

    padding_idx: int | None = None

    def __init__(
        self, n_items: int, width: int, padding_idx: int | None = None, *, dtype: Any = "float64"
    ) -> None:
        shape, dtype = (count("n_items", n_items), count("width", width)), float_type(dtype)
        self.weight = Value(random.normal(shape).astype(dtype), "weight")
        self.padding_idx = padding_idx
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def __setattr__(self, name: str, new: Any) -> None:
        if name == "padding_idx" and new is not None:
            n = len(self.weight)
            if count(name, new, least=-n) >= n:
                raise ValueError(f"padding_idx must be one of the {n} rows, not {new}.")
            new = int(new) % n
        super().__setattr__(name, new)

    def forward(self, indices: Any) -> Array:
        indices, n = as_array(indices), len(self.weight)
        name = f"{type(self).__name__}({self.describe()})"  # repr would search for submodules
        message = f"{name} takes whole numbers from 0 to {n - 1}; got {{}}."
        indices = positions(indices, n, message, IndexError).astype(np.int64)
        rows = look_up(self.weight, indices)
        if self.padding_idx is None:
            return rows
        is_padding = asarray_like(indices == self.padding_idx, rows)
        return np.where(is_padding[..., None], rows.detach(), rows)

    def describe(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return ", ".join(map(str, self.weight.shape)) + padding
