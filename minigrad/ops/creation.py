"""New arrays that take their shape or their ends from others, and copies on other devices."""

import operator
from typing import Any

import numpy as np

from ..arrays import (
    Array,
    ArrayLike,
    as_array,
    as_operand,
    asarray_like,
    device_name,
    device_of,
    implements,
    in_dtype,
    moved,
    require_fit,
)
from ..core import Primitive, State, Value, node, unchanged
from .checks import check
from .shapes import broadcast_arrays, broadcast_to
from .views import constant_like


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    fill, dtype = as_array(fill_value), np.dtype(a.dtype if dtype is None else dtype)
    require_fit(fill, dtype)
    fill = asarray_like(fill.astype(dtype), a)
    if isinstance(a, Value) and not isinstance(fill, Value):
        fill = node(fill)  # a Value, so that it can be filled in
    full = broadcast_to(fill, a.shape if shape is None else shape)
    return full if isinstance(full, ArrayLike) or not full.shape else constant_like(a, full)


implements(np.zeros_like, np.empty_like)(
    lambda a, *args, **kwargs: full_like(a, 0, *args, **kwargs)
)
implements(np.ones_like)(lambda a, *args, **kwargs: full_like(a, 1, *args, **kwargs))


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"The number of points cannot be negative, but is {num}.")
    start, stop = as_operand(start), as_operand(stop)
    span = as_array(1.0 * stop - start)
    counts = np.arange(num, dtype=np.finfo(span.dtype).dtype).reshape(num, *[1] * span.ndim)
    counts = asarray_like(counts, span)
    steps = num - bool(endpoint)
    points = start + counts * (span / max(steps, 1))
    points = np.moveaxis(np.where(counts == max(steps, 1), stop, points), 0, axis)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, span / steps if steps > 0 else np.nan) if retstep else points


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        start, stop, base = broadcast_arrays(start, stop, base)
    points = np.moveaxis(base ** _linspace(start, stop, num, endpoint), 0, axis)
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop = (in_dtype(end, np.dtype(float)) for end in (start, stop))
    sign = np.sign(start) * (stop != 0)
    sign = check(sign, sign != 0, message="geomspace cannot reach 0.")
    points = sign * _logspace(np.log10(sign * start), np.log10(sign * stop), num, endpoint)
    counts = asarray_like(np.arange(num).reshape(num, *[1] * sign.ndim), points)
    points = np.where(counts == 0, start, np.where(counts == num - bool(endpoint), stop, points))
    return np.moveaxis(points, 0, axis).astype(dtype or float)


@implements(np.meshgrid)
def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        as_array(x).reshape([np.size(x) if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


# The backward pass itself gives each gradient its value's device.
transfer = Primitive(moved, unchanged, name="to", elementwise=True)


@implements("to")
def _to(x: Array, device: str) -> Array:
    if device_of(x) == (device := device_name(device)):
        return x
    there = transfer(x, device=device)
    return State(there, x.label) if isinstance(x, State) else there
