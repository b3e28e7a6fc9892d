"""The parameters that a layer starts with."""

from typing import Any

import numpy as np

from .. import random
from ..core import Value
from .settings import float_type


def uniform_weight(shape: tuple[int, ...], variance: float, dtype: Any) -> Value:
    """A parameter drawn uniformly around zero. A seed gives the same one in either dtype."""
    dtype = float_type(dtype)
    return Value(((2 * random.uniform(shape) - 1) * (3 * variance) ** 0.5).astype(dtype), "weight")


def filled(shape: int | tuple[int, ...], number: float, dtype: Any, label: str) -> Value:
    """A parameter that starts at `number` everywhere."""
    return Value(np.full(shape, number, float_type(dtype)), label)
