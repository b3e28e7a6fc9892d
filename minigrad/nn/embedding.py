"""A learned vector for each item of a vocabulary."""

from typing import Any

import numpy as np

from .. import random
from ..arrays import Array, as_array
from ..core import Value
from .inputs import positions
from .module import Module
from .settings import count, float_type


class Embedding(Module):
    """Look up rows of `weight`, which is (n_items, width): indices (...) give (..., width)."""

    def __init__(self, n_items: int, width: int, *, dtype: Any = "float64") -> None:
        shape, dtype = (count("n_items", n_items), count("width", width)), float_type(dtype)
        self.weight = Value(random.normal(shape).astype(dtype), "weight")

    def forward(self, indices: Any) -> Array:
        indices, n = as_array(indices), len(self.weight)
        message = f"{self} takes whole numbers from 0 to {n - 1}; got {{}}."
        return self.weight[positions(indices, n, message, IndexError).astype(np.int64)]

    def describe(self) -> str:
        return ", ".join(map(str, self.weight.shape))
