"""Layers that disturb their input in training, and pass it on unchanged after `eval()`."""

from functools import partial
from typing import Any, ClassVar

from .. import random
from ..arrays import Array, in_dtype
from ..core import State
from .inputs import as_value
from .module import Module
from .settings import amount_or_value


def dropout(x: Array, p: Any) -> Array:
    """What `Dropout` does in training."""
    if p == 0:
        return x
    kept = random.uniform(x.shape, "float32", device=x.device) >= p
    return x * (kept.astype(x.dtype) * (1 / (1 - p) if p < 1 else 0.0))


class Dropout(Module):
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p). Any shape."""

    _checked: ClassVar = {"p": partial(amount_or_value, most=1)}

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: Any) -> Array:
        x = as_value(x)
        return dropout(x, self.p) if self.training else x

    def describe(self) -> str:
        return f"{self.p}"


class GaussianNoise(Module):
    """Add normal noise of standard deviation `std` to each element. Any shape.

    `std` may be a scalar `State`, for noise that changes from step to step in compiled code.
    """

    _checked: ClassVar = {"std": amount_or_value}

    def __init__(self, std: float | State) -> None:
        self.std = std

    def forward(self, x: Any) -> Array:
        x = as_value(x)
        if not self.training:
            return x
        std = self.std.data if isinstance(self.std, State) else self.std
        return x + in_dtype(std * random.normal(x.shape, x.dtype, device=x.device), x.dtype)

    def describe(self) -> str:
        return f"{self.std}"
