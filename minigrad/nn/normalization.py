"""Layers that bring their input to mean 0 and variance 1, then scale and shift it."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, in_dtype
from ..core import State
from ..ops.standardizing import standardized
from .inputs import as_value
from .module import Module
from .parameters import filled
from .settings import amount_or_value, count, flag


class LayerNorm(Module):
    """Normalize each sample over its last axes, of sizes `shape`: (..., *shape) in and out.

    `weight` and `bias` have that shape, and start at 1 and 0.
    """

    _checked: ClassVar = {"eps": amount_or_value}

    def __init__(
        self, shape: int | Sequence[int], eps: float = 1e-5, *, dtype: Any = "float64"
    ) -> None:
        sizes = tuple(
            count("shape", n) for n in (shape if isinstance(shape, Iterable) else [shape])
        )
        if not sizes:
            raise ValueError("shape must hold the size of at least one axis to normalize over.")
        self.eps = eps
        self.weight, self.bias = filled(sizes, 1, dtype, "weight"), filled(sizes, 0, dtype, "bias")

    def forward(self, x: Any) -> Array:
        x, shape = in_dtype(x, self.weight.dtype), self.weight.shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"{self} takes a shape that ends in {shape}, not {x.shape}.")
        return standardized(x, tuple(range(-len(shape), 0)), self.eps)[0] * self.weight + self.bias

    def describe(self) -> str:
        return f"{self.weight.shape}"


class GroupNorm(Module):
    """Normalize each sample over groups of its channels: (N, num_channels, ...) in and out.

    `weight` and `bias` are (num_channels,), or None without `affine`.
    """

    _checked: ClassVar = {"eps": amount_or_value, "num_groups": count}

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = "float64",
    ) -> None:
        self.num_groups, self.eps = num_groups, eps
        self.num_channels = n = count("num_channels", num_channels)
        if n % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide the {n} channels.")
        self.weight = filled(n, 1, dtype, "weight") if flag("affine", affine) else None
        self.bias = filled(n, 0, dtype, "bias") if affine else None

    def forward(self, x: Any) -> Array:
        x = as_value(x if self.weight is None else in_dtype(x, self.weight.dtype))
        if x.shape[1:2] != (self.num_channels,):
            raise ValueError(f"{self} takes shape (N, {self.num_channels}, ...), not {x.shape}.")
        groups = x.reshape(len(x), self.num_groups, prod(x.shape[1:]) // self.num_groups)
        out = standardized(groups, (-1,), self.eps)[0].reshape(x.shape)
        column = (-1,) + (1,) * (x.ndim - 2)
        out = out if self.weight is None else out * self.weight.reshape(column)
        return out if self.bias is None else out + self.bias.reshape(column)

    def describe(self) -> str:
        return f"{self.num_groups}, {self.num_channels}{', affine=False' * (self.weight is None)}"


class BatchNorm(Module):
    """Normalize each channel over the batch: (N, channels) or (N, channels, ...) in and out.

    Training uses the batch's mean and variance, and moves `running_mean` and `running_var` a share
    `momentum` of the way to them. After `eval()`, those are used instead. All are (channels,).
    """

    _checked: ClassVar = {"eps": amount_or_value, "momentum": partial(amount_or_value, most=1)}

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float = 0.1, *, dtype: Any = "float64"
    ) -> None:
        n = count("channels", channels)
        self.eps, self.momentum = eps, momentum
        self.weight, self.bias = filled(n, 1, dtype, "weight"), filled(n, 0, dtype, "bias")
        self.running_mean = State(np.zeros(n, dtype), "running_mean")
        self.running_var = State(np.ones(n, dtype), "running_var")

    def forward(self, x: Any) -> Array:
        x, channels = as_value(in_dtype(x, self.weight.dtype)), self.weight.shape
        if x.shape[1:2] != channels:
            raise ValueError(f"{self} takes shape (N, {channels[0]}, ...), not {x.shape}.")
        column = channels + (1,) * (x.ndim - 2)
        weight, bias = self.weight.reshape(column), self.bias.reshape(column)
        if self.training:
            return self._normalized(x, weight, bias)
        scale = weight / np.sqrt(self.running_var.reshape(column) + self.eps)
        return (x - self.running_mean.reshape(column)) * scale + bias

    def _normalized(self, x: Array, weight: Array, bias: Array) -> Array:
        n = x.shape[0] * prod(x.shape[2:])
        if n < 2:
            raise ValueError(
                f"In training, {self} needs two or more values a channel, but got shape {x.shape}. "
                "Call eval() to predict, and train on batches of two or more rows."
            )
        axis = (-x.ndim, *range(2 - x.ndim, 0))
        out, mean, variance = standardized(x, axis, self.eps, weight, bias)
        unbiased = variance.detach() * (n / (n - 1))
        for running, now in (self.running_mean, mean.detach()), (self.running_var, unbiased):
            running.data = (1 - self.momentum) * running + self.momentum * now.ravel()
        return out

    def describe(self) -> str:
        return f"{self.weight.size}"
