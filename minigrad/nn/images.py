"""Layers for images, which are (N, C, H, W) or, singly, (C, H, W). Arguments follow PyTorch.

A size is one number, or a pair (height, width).
"""

from collections.abc import Iterable
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, in_dtype
from ..ops.windows import windows
from .inputs import as_value
from .module import Module
from .parameters import filled, uniform_weight
from .settings import count, flag

Size = int | tuple[int, int]
MOST_AXES = 64  # NumPy's limit


def _pair(name: str, size: Any, least: int = 1) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sizes) != 2:
        raise ValueError(f"{name} is one number or a pair (height, width), not {size!r}.")
    return tuple(count(name, n, least) for n in sizes)


def _padding(name: str, padding: Any) -> Any:
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f'padding is a size, "same" or "valid", not {padding!r}.')
    return padding if isinstance(padding, str) else _pair(name, padding, 0)


class _Sliding(Module):
    """A layer that looks at an image through a moving window."""

    _checked: ClassVar = {
        "kernel_size": _pair,
        "stride": _pair,
        "dilation": _pair,
        "padding": _padding,
    }

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding = padding

    def _windows(self, x: Array, fill: float = 0) -> Array:
        """Shape (..., C, kernel height, kernel width, output height, output width)."""
        if x.ndim not in (3, 4):
            raise ValueError(f"{self} takes images of shape (N, C, H, W), not {x.shape}.")
        if isinstance(self.padding, str):
            reach = [
                d * (k - 1) * (self.padding == "same")
                for k, d in zip(self.kernel_size, self.dilation)
            ]
            margins = [(n // 2, n - n // 2) for n in reach]
        else:
            margins = [(n, n) for n in self.padding]
        if any(after for _, after in margins):
            x = np.pad(x, [(0, 0)] * (x.ndim - 2) + margins, constant_values=fill)
        return windows(x, size=self.kernel_size, stride=self.stride, dilation=self.dilation)

    def describe(self) -> str:
        defaults = {"kernel_size": None, "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
        settings = {name: getattr(self, name) for name in defaults}
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if v != defaults[k])


class Conv2d(_Sliding):
    """Correlation with learned filters, from (N, in_channels, H, W) to (N, out_channels, h, w).

    `weight` is (out_channels, in_channels / groups, *kernel_size) and `bias` is (out_channels,).
    `padding` adds zeros, and may also be "valid" (none) or "same" (the output keeps H and W).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = "float64",
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        if self.padding == "same" and self.stride != (1, 1):
            raise ValueError('padding="same" needs stride 1. Give the padding as a number.')
        n_in, n_out = count("in_channels", in_channels), count("out_channels", out_channels)
        self.groups = count("groups", groups)
        if n_in % groups or n_out % groups:
            raise ValueError(f"groups={groups} must divide both {n_in} and {n_out} channels.")
        shape = (n_out, n_in // self.groups, *self.kernel_size)
        self.weight = uniform_weight(shape, 1 / prod(shape[1:]), dtype)
        self.bias = filled(n_out, 0, dtype, "bias") if flag("bias", bias) else None

    @property
    def in_channels(self) -> int:
        """The size of the input's channel axis."""
        return self.weight.shape[1] * self.groups

    @property
    def out_channels(self) -> int:
        """The size of the output's channel axis, which is the number of filters."""
        return self.weight.shape[0]

    def forward(self, x: Any) -> Array:
        x = as_value(in_dtype(x, self.weight.dtype))
        if x.shape[-3:-2] != (self.in_channels,):
            raise ValueError(
                f"{self} takes shape (N, {self.in_channels}, H, W), channels first, not {x.shape}."
            )
        patches = self._windows(x)
        batch, positions = x.shape[:-3], patches.shape[-2:]
        groups, depth = (self.groups,) if self.groups > 1 else (), prod(self.weight.shape[1:])
        columns = patches.reshape(*batch, *groups, depth, prod(positions))
        if columns.op is None:  # a picture of the graph starts here, and not at the images
            columns.label = "image patches"
        out = self.weight.reshape(*groups, -1, depth) @ columns
        out = out.reshape(*batch, self.out_channels, *positions)
        return out if self.bias is None else out + self.bias.reshape(-1, 1, 1)

    def describe(self) -> str:
        extras = f", groups={self.groups}" * (self.groups > 1)
        extras += ", bias=False" * (self.bias is None)
        return f"{self.in_channels}, {self.out_channels}, {super().describe()}{extras}"


class _Pool(_Sliding):
    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        if isinstance(padding, str):
            raise TypeError(f"A pool's padding is a number or a pair, not {padding!r}.")
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        if any(2 * n > k for n, k in zip(self.padding, self.kernel_size)):
            raise ValueError(f"padding may be at most half of {kernel_size}, not {padding}.")


class MaxPool2d(_Pool):
    """The largest element of each window, from (N, C, H, W) to (N, C, h, w).

    `stride` defaults to `kernel_size`. Rows and columns that fill no whole window are left out.
    Ties share the gradient evenly.
    """

    def forward(self, x: Any) -> Array:
        return self._windows(as_value(x), fill=-np.inf).max(axis=(-4, -3))


class AvgPool2d(_Pool):
    """The mean of each window, from (N, C, H, W) to (N, C, h, w). Padding counts as zeros.

    `stride` defaults to `kernel_size`. Rows and columns that fill no whole window are left out.
    """

    def forward(self, x: Any) -> Array:
        return self._windows(as_value(x)).mean(axis=(-4, -3))


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, (N, C, H, W) to (N, C * H * W)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = count("start_dim", start_dim, least=-MOST_AXES)
        self.end_dim = count("end_dim", end_dim, least=-MOST_AXES)

    def forward(self, x: Any) -> Array:
        x = as_value(x)
        start, end = (
            normalize_axis_index(i, x.ndim, "Flatten") for i in (self.start_dim, self.end_dim)
        )
        if start > end:
            raise ValueError(f"In shape {x.shape}, start_dim is axis {start}, past end_dim, {end}.")
        return x.reshape(*x.shape[:start], prod(x.shape[start : end + 1]), *x.shape[end + 1 :])

    def describe(self) -> str:
        return (
            "" if (self.start_dim, self.end_dim) == (1, -1) else f"{self.start_dim}, {self.end_dim}"
        )
