"""Layers for images (N, C, H, W) and signals (N, C, L). Arguments follow PyTorch.

A single one may come without its axis N. A size is one number, or a pair (height, width).
"""

from collections.abc import Iterable
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, in_dtype
from ..ops.correlation import correlate, spread
from ..ops.shapes import Shape
from ..ops.windows import Margins, compact, windows
from .inputs import as_value, drawn_as
from .module import Module
from .parameters import filled, uniform_weight
from .settings import count, flag

Size = int | tuple[int, int]
MOST_AXES = 64  # NumPy's limit


def _sizes(name: str, size: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Iterable) else (size,) * axes
    if len(sizes) != axes:
        pair = " or a pair (height, width)" * (axes == 2)
        raise ValueError(f"{name} is one number{pair}, not {size!r}.")
    return tuple(count(name, n, least) for n in sizes)


def _margin(name: str, size: Any) -> tuple[int, ...]:
    if isinstance(size, str):
        raise TypeError(f"This layer's {name} is a number or a pair, not {size!r}.")
    return _sizes(name, size, axes=2, least=0)


def _padding(name: str, padding: Any, axes: int) -> Any:
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f'padding is a size, "same" or "valid", not {padding!r}.')
    return padding if isinstance(padding, str) else _sizes(name, padding, axes, least=0)


def _checks(axes: int) -> dict[str, Any]:
    checks = dict.fromkeys(("kernel_size", "stride", "dilation"), partial(_sizes, axes=axes))
    return checks | {"padding": partial(_padding, axes=axes)}


class _Sliding(Module):
    """A layer that looks at its input through a moving window."""

    _checked: ClassVar = _checks(axes=2)

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding = padding

    def _margins(self) -> Margins:
        if isinstance(self.padding, str):
            reach = [n * (self.padding == "same") for n in self._reach()]
            return tuple((n // 2, n - n // 2) for n in reach)
        return tuple((n, n) for n in self.padding)

    def _reach(self) -> list[int]:
        """From a window's first element to its last, along each axis."""
        return [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation)]

    def describe(self) -> str:
        defaults = {"kernel_size": None, "stride": 1, "padding": 0, "dilation": 1}
        settings = {name: getattr(self, name) for name in defaults}
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if set(v) != {defaults[k]})


class _Convolution(_Sliding):
    """The product of each filter with each window, plus a bias."""

    _is_transposed = False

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
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError('padding="same" needs stride 1. Give the padding as a number.')
        n_in, n_out = count("in_channels", in_channels), count("out_channels", out_channels)
        self.groups = count("groups", groups)
        if n_in % groups or n_out % groups:
            raise ValueError(f"groups={groups} must divide both {n_in} and {n_out} channels.")
        first, second = (n_in, n_out) if self._is_transposed else (n_out, n_in)
        shape = (first, second // groups, *self.kernel_size)
        self.weight = uniform_weight(shape, 1 / prod(shape[1:]), dtype)
        self.bias = filled(n_out, 0, dtype, "bias") if flag("bias", bias) else None

    @property
    def in_channels(self) -> int:
        """The size of the input's channel axis."""
        return len(self.weight) if self._is_transposed else self.weight.shape[1] * self.groups

    @property
    def out_channels(self) -> int:
        """The size of the output's channel axis."""
        return self.weight.shape[1] * self.groups if self._is_transposed else len(self.weight)

    def forward(self, x: Any) -> Array:
        x, axes = as_value(in_dtype(x, self.weight.dtype)), len(self.kernel_size)
        if x.ndim - axes not in (1, 2) or x.shape[-axes - 1] != self.in_channels:
            shape = f"(N, {self.in_channels}, {'L' if axes == 1 else 'H, W'})"
            raise ValueError(f"{self} takes shape {shape}, channels first, not {x.shape}.")
        # The primitives want one axis for the batch, and one for the groups.
        batch, groups = x.shape[: -axes - 1], self.groups
        images = x.reshape(prod(batch), groups, self.in_channels // groups, *x.shape[-axes:])
        images = drawn_as(x, images)
        filters = self.weight.reshape(groups, -1, *self.weight.shape[1:])
        out = self._filtered(images, filters, stride=self.stride, dilation=self.dilation)
        out = out.reshape(*batch, self.out_channels, *out.shape[3:])
        return out if self.bias is None else out + self.bias.reshape(-1, *[1] * axes)

    def _filtered(self, images: Array, filters: Array, **steps: Shape) -> Array:
        pixels, margins = images.shape[3:], self._margins()
        if any(n + sum(both) <= reach for n, both, reach in zip(pixels, margins, self._reach())):
            raise ValueError(f"The window of {self} does not fit in size {pixels}. Add padding.")
        return correlate(images, filters, margins=margins, **steps)

    def describe(self) -> str:
        extras = f", groups={self.groups}" * (self.groups > 1)
        extras += ", bias=False" * (self.bias is None)
        return f"{self.in_channels}, {self.out_channels}, {super().describe()}{extras}"


class Conv1d(_Convolution):
    """`Conv2d` along one axis, from (N, in_channels, L) to (N, out_channels, l)."""

    _checked: ClassVar = _checks(axes=1)


class Conv2d(_Convolution):
    """Correlation with learned filters, from (N, in_channels, H, W) to (N, out_channels, h, w).

    `weight` is (out_channels, in_channels / groups, *kernel_size) and `bias` is (out_channels,).
    `padding` adds zeros, and may also be "valid" (none) or "same" (the output keeps H and W).
    """


class ConvTranspose2d(_Convolution):
    """`Conv2d` run backward: each pixel adds a window to the output, which a stride enlarges.

    `weight` is (in_channels, out_channels / groups, *kernel_size). A side of length n becomes
    (n - 1) * stride + dilation * (kernel_size - 1) + 1 - 2 * padding + output_padding.
    """

    _checked: ClassVar = _checks(axes=2) | {"padding": _margin, "output_padding": _margin}
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        dtype: Any = "float64",
    ) -> None:
        settings = kernel_size, stride, padding, dilation, groups, bias
        super().__init__(in_channels, out_channels, *settings, dtype=dtype)
        self.output_padding: Any = output_padding
        if np.any(self.output_padding >= np.maximum(self.stride, self.dilation)):
            raise ValueError("output_padding must be smaller than the stride or the dilation.")

    def _filtered(self, images: Array, filters: Array, **steps: Shape) -> Array:
        margins = tuple((p, p - extra) for p, extra in zip(self.padding, self.output_padding))
        sides = zip(images.shape[3:], self.stride, self._reach(), margins)
        pixels = tuple((n - 1) * s + reach + 1 - sum(margin) for n, s, reach, margin in sides)
        if min(pixels) < 1:
            raise ValueError(f"The padding of {self} leaves nothing of size {images.shape[3:]}.")
        return spread(images, filters, pixels=pixels, margins=margins, **steps)

    def describe(self) -> str:
        extra = f", output_padding={self.output_padding}" * any(self.output_padding)
        return super().describe() + extra


class _Pool(_Sliding):
    _checked: ClassVar = _checks(axes=2) | {"padding": _margin}

    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        if any(2 * n > k for n, k in zip(self.padding, self.kernel_size)):
            raise ValueError(f"padding may be at most half of {kernel_size}, not {padding}.")

    def _windows(self, x: Array, fill: float = 0) -> Array:
        """Shape (..., C, *kernel_size, *the output's size)."""
        if x.ndim not in (3, 4):
            raise ValueError(f"{self} takes images of shape (N, C, H, W), not {x.shape}.")
        if any(self.padding):
            x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [*self._margins()], constant_values=fill)
        layout = {"size": self.kernel_size, "stride": self.stride, "dilation": self.dilation}
        return compact(windows(x, **layout), first=(-4, -3))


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
