"""Sliding windows, from which convolution and pooling are composed."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays import Array, device_of, implements, library
from ..arrays.precision import narrowed, widened
from ..core import Primitive, unchanged
from .batching import leading_axes_rule
from .shapes import Shape, as_shape
from .temporaries import blank_like, is_large
from .views import Selection

Margins = tuple[tuple[int, int], ...]  # the zeros before and after each axis


def framing(pixels: Shape, margins: Iterable[tuple[int, int]]) -> tuple[Shape, Any, Any]:
    """The size with margins, and the index of what both share, with them and without.

    A negative margin crops.
    """
    sizes, outer, inner = [], [], []
    for n, (before, after) in zip(pixels, margins):
        sizes.append(size := before + n + after)
        start, stop = (min(max(end, 0), size) for end in (before, before + n))
        outer.append(slice(start, stop))
        inner.append(slice(start - before, stop - before))
    return tuple(sizes), (..., *outer), (..., *inner)


def _windows(x: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """A view of shape (..., *size, *positions) of the windows over the last `len(size)` axes."""
    lead = x.ndim - len(size)
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation)]
    if lead < 0 or any(span > n for span, n in zip(spans, x.shape[lead:])):
        raise ValueError(f"A window that spans {tuple(spans)} does not fit in shape {x.shape}.")
    positions = [(n - span) // s + 1 for n, span, s in zip(x.shape[lead:], spans, stride)]
    steps = x.strides[lead:]
    inside = [step * d for step, d in zip(steps, dilation)]
    between = [step * s for step, s in zip(steps, stride)]
    return library(device_of(x)).lib.stride_tricks.as_strided(
        x, (*x.shape[:lead], *size, *positions), (*x.strides[:lead], *inside, *between)
    )


def _overlap_add(parts: Array, shape: Shape, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """Zeros of this shape, to which each window is added in its place."""
    if is_large(parts):  # laid out as they are
        out = blank_like(parts[..., *[0] * len(size), *[slice(None)] * len(size)], shape=shape)
        out.fill(0)
    else:
        out = library(device_of(parts)).zeros(shape, parts.dtype)
    places = _windows(out, size, stride, dilation)
    overlap = any((k - 1) * d >= s for k, s, d in zip(size, stride, dilation))
    for offset in np.ndindex(size):  # windows may overlap, but their elements at one offset do not
        index = (..., *offset, *[slice(None)] * len(size))
        if overlap:
            places[index] += parts[index]
        else:
            places[index] = parts[index]
    return out


def _windows_rule(g: Array, out: Array, x: Array, size: Shape, **steps: Shape) -> Array:
    return narrowed(overlap_add(widened(g, prod(size)), shape=x.shape, size=size, **steps), g)


windows: Primitive = Selection(
    _windows, _windows_rule, name="windows", linear=True, batching_rule=leading_axes_rule
)
overlap_add: Primitive = Primitive(
    _overlap_add,
    lambda g, out, parts, shape, **layout: windows(g, **layout),
    name="overlap_add",
    linear=True,
    batching_rule=lambda op, _, parts, shape, **layout: op(
        parts, shape=(len(parts), *shape), **layout
    ),
)


def _compact(x: Array, first: Shape) -> Array:
    """`x`, with these axes outermost in memory, where NumPy reduces them many times as fast."""
    if type(x) is not np.ndarray:
        return x
    out = blank_like(x, first=[i + x.ndim for i in first])
    out[...] = x
    return out


compact = Primitive(
    _compact, unchanged, name="compact", elementwise=True, selects=True, inline=True
)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(sizes) != len(axes) or min(sizes, default=0) < 0:
        raise ValueError(f"window_shape needs a size for each of {len(axes)} axes, not {sizes}.")
    for size, i in zip(sizes, axes):
        pieces = windows(np.moveaxis(x, i, -1), size=(size,), stride=(1,), dilation=(1,))
        x = np.moveaxis(pieces, -1, i)
    return x
