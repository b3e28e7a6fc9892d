"""Signals given by samples: their slopes, integrals, interpolation and convolution."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import (
    Array,
    as_array,
    as_operand,
    asarray_like,
    conjugate,
    implements,
    in_dtype,
    require_fit,
)
from ..arrays.precision import narrowed, widened
from ..core import Primitive
from .arithmetic import doubles, floats, inexact
from .batching import first_axis_rule
from .indexing import pick
from .reductions import axes_of
from .shapes import along
from .windows import windows


def _central_differences(f: Array, ends: int) -> Array:
    """f[i + 1] - f[i - 1], where each end is repeated beyond itself, times `ends`: 1 or -1."""
    padded = np.concatenate([f[:1], f, f[-1:]] if ends > 0 else [-f[:1], f, -f[-1:]])
    return padded[2:] - padded[:-2]


central_differences: Primitive = Primitive(
    _central_differences,
    lambda g, out, f, ends: -central_differences(g, ends=-ends),
    name="central_differences",
    linear=True,
    inline=True,
    batching_rule=first_axis_rule,
)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """Along the first axis, the slope of the parabola through each sample and its neighbours."""
    if edge_order not in (1, 2) or len(f) <= edge_order:
        raise ValueError(f"edge_order must be 1 or 2, and below the number of samples, {len(f)}.")
    if getattr(spacing, "ndim", 0):
        if spacing.shape != f.shape[:1]:
            raise ValueError(f"{len(f)} samples need as many coordinates, not {spacing.shape}.")
        widths = np.diff(floats(spacing)).reshape(-1, *[1] * (f.ndim - 1))
        chords = np.diff(f, axis=0) / widths
        bends = np.diff(chords, axis=0) / (widths[1:] + widths[:-1])
        slopes = np.concatenate([chords[:1], chords[:-1] + bends * widths[:-1], chords[-1:]])
    else:
        steps = np.full((len(f), *[1] * (f.ndim - 1)), 2, np.finfo(f.dtype).dtype)
        steps[0] = steps[-1] = 1
        slopes = central_differences(f, ends=1) / (asarray_like(steps, f) * spacing)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * slopes[:1] - slopes[1:2], 2 * slopes[-1:] - slopes[-2:-1]
        slopes = np.concatenate([first, slopes[1:-1], last])
    return in_dtype(slopes, f.dtype)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, spacings = inexact(f), [as_operand(spacing) for spacing in varargs or [1.0]]
    axes = axes_of(f, axis)
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes one spacing, or one for each of {len(axes)} axes.")
    found = tuple(
        _slopes(f.swapaxes(0, i), spacing, edge_order).swapaxes(0, i)
        if i
        else _slopes(f, spacing, edge_order)
        for i, spacing in zip(axes, spacings)
    )
    return found[0] if len(found) == 1 else found


@implements(np.unwrap)
def _unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    require_fit(p, np.dtype(float))
    p = np.moveaxis(p, axis, 0)
    steps = np.diff(p, axis=0, prepend=p[:1])
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    turns = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    return np.moveaxis(in_dtype(p - period * turns.cumsum(0), np.result_type(p, period)), 0, axis)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    position = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = as_operand(dx)
    elif (x := as_array(x)).ndim == 1:
        widths = np.diff(x)[(..., *[None] * (y.ndim - 1 - position))]
    else:
        widths = np.diff(x, axis=axis)
    heights = y[along(position, slice(1, None))] + y[along(position, slice(-1))]
    return (widths * heights / 2.0).sum(axis)


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = doubles(floats(x)), doubles(floats(xp)), doubles(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}.")
    if period is not None:
        if period == 0:
            raise ValueError("period must not be zero.")
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = pick(xp, order) % period, pick(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    below, above = x < xp[0], x > xp[-1]
    stop = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    x0, x1, f0, f1 = (pick(samples, i) for samples in (xp, fp) for i in (stop - 1, stop))
    idle = below | above | (x0 == x1)
    y = f0 + (f1 - f0) * (np.where(idle, 1, x - x0) / np.where(idle, 1, x1 - x0))
    # That gives NaN beside an infinite sample, such as the logarithm of 0.
    exact = np.where(x == x0, f0, np.where(x == x1, f1, f0 + f1))
    y = np.where(np.isnan(y) & ~np.isnan(x), exact, y)
    y = np.where(below, fp[0] if left is None else left, y)
    return np.where(above, fp[-1] if right is None else right, y)


def _convolve_rule(g: Array, mine: Array, other: Array, mode: str) -> Array:
    longer = mode == "valid" and len(mine) >= len(other)
    wide = widened(g, min(len(g), len(other)))
    return narrowed(convolve(wide, other[::-1], mode="full" if longer else "valid"), g)


def _batched_convolve(op: Primitive, batched: list[bool], a: Array, v: Array, mode: str) -> Array:
    a, v = sorted([a, v], key=lambda x: -x.shape[-1])
    if mode == "full":
        a = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(v.shape[-1] - 1,) * 2])
    pieces = windows(a, size=v.shape[-1:], stride=(1,), dilation=(1,))
    return (v[..., None, ::-1] @ pieces)[..., 0, :]


# A primitive, because a product with sliding windows would take len(a) * len(v) of memory.
convolve = Primitive(
    np.convolve,
    lambda g, out, a, v, mode: _convolve_rule(g, a, v, mode),
    lambda g, out, a, v, mode: _convolve_rule(g, v, a, mode),
    batching_rule=_batched_convolve,
)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = np.atleast_1d(as_array(a), as_array(v))
    if mode in ("full", "valid"):
        return convolve(a, v, mode=mode)
    if mode != "same":
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    short, long = sorted((len(a), len(v)))
    return convolve(a, v, mode="full")[(short - 1) // 2 :][:long]


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if len(a) >= len(v):
        return _convolve(a, conjugate(v)[::-1], mode)
    return conjugate(_correlate(v, a, mode))[::-1]
