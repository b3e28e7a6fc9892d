"""`np.fft`: four linear primitives along one axis, of which the rest is composed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays import Array, asarray_like, conjugate, implements
from ..core import Primitive, Rule
from .arithmetic import floats, inexact
from .batching import axis_rule
from .shapes import along

# The `norm` that gives the transform in the other direction the same scale.
_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _opposite(norm: Any) -> str:
    if norm not in _OPPOSITE:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return _OPPOSITE[norm]


def _copies(like: Array, n: int, axis: int) -> Array:
    """How often each frequency of a real signal's half spectrum occurs in the whole one."""
    k = np.arange(n // 2 + 1).reshape(-1, *[1] * (like.ndim - 1 - axis))
    return asarray_like(np.where(2 * k % n == 0, 1, 2).astype(np.finfo(like.dtype).dtype), like)


def _rfft_rule(g: Array, out: Array, x: Array, n: int, axis: int, norm: Any) -> Array:
    return irfft(conjugate(g) / _copies(g, n, axis), n=n, axis=axis, norm=_opposite(norm))


def _irfft_rule(g: Array, out: Array, x: Array, n: int, axis: int, norm: Any) -> Array:
    return conjugate(rfft(g, n=n, axis=axis, norm=_opposite(norm))) * _copies(g, n, axis)


def _transform(function: Callable[..., Array], rule: Rule) -> Primitive:
    return Primitive(function, rule, linear=True, batching_rule=axis_rule)


# The matrices of these two are symmetric, so each is its own rule.
fft: Primitive = _transform(np.fft.fft, lambda g, out, x, **settings: fft(g, **settings))
ifft: Primitive = _transform(np.fft.ifft, lambda g, out, x, **settings: ifft(g, **settings))
rfft, irfft = _transform(np.fft.rfft, _rfft_rule), _transform(np.fft.irfft, _irfft_rule)


def _along_axis(op: Primitive, a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    """`op`, after `a` has been cut or padded to the length that it reads."""
    a, axis = floats(a) if op is rfft else inexact(a), normalize_axis_index(axis, a.ndim)
    given = a.shape[axis]
    if n is None:
        n = 2 * (given - 1) if op is irfft else given
    if n < 1:
        raise ValueError(f"A Fourier transform needs at least one point, not {n}.")
    wanted = n // 2 + 1 if op is irfft else n
    if wanted < given:
        a = a[along(axis, slice(wanted))]
    elif wanted > given:
        a = np.pad(a, [(0, wanted - given if i == axis else 0) for i in range(a.ndim)])
    return op(a, n=n, axis=axis, norm=norm)


def _along_axes(op: Primitive, a: Array, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    """`op` along the last of the axes, and a complex transform along the others."""
    axes = list(range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes)
    if s is None:
        s = [None if op is irfft else a.shape[axis] for axis in axes]
    if len(s) != len(axes):
        raise ValueError(f"s and axes must have one length, but are {s} and {axes}.")
    other = {rfft: fft, irfft: ifft}.get(op, op)
    steps = [
        (op if i == len(axes) - 1 else other, a.shape[axis] if n == -1 else n, axis)
        for i, (n, axis) in enumerate(zip(s, axes))
    ]
    for step, n, axis in steps if op is irfft else steps[::-1]:
        a = _along_axis(step, a, n, axis, norm)
    return a


def _in_plane(
    op: Primitive, a: Array, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Any:
    return _along_axes(op, a, s, axes, norm)


for op in (fft, ifft, rfft, irfft):
    for suffix, function in {"": _along_axis, "2": _in_plane, "n": _along_axes}.items():
        implements(getattr(np.fft, op.name + suffix))(partial(function, op))


@implements(np.fft.hfft)
def _hfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return _along_axis(irfft, conjugate(a), n, axis, _opposite(norm))


@implements(np.fft.ihfft)
def _ihfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return conjugate(_along_axis(rfft, a, n, axis, _opposite(norm)))


def _shifted(direction: int, x: Array, axes: Any = None) -> Array:
    axes = tuple(range(x.ndim) if axes is None else np.atleast_1d(axes).tolist())
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))
