"""The norms of vectors and matrices. Each has a zero gradient at zero."""

from typing import Any

import numpy as np

from ..arrays import Array, implements, is_complex
from ..core import Primitive
from .arithmetic import inexact
from .batching import axis_rule
from .checks import is_nowhere
from .linalg import identity_like
from .logic import spare_unused
from .reductions import Axes, axes_of, kept, summed_rule
from .selection import merged
from .singularities import kinked, nonzero_or_inf


def _length_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    g, out = kept(g, x, axis), kept(out, x, axis)
    return kinked(spare_unused(x * (g / nonzero_or_inf(out)), g), g, x, out)


def _length_forward(x: Array, axis: Axes, keepdims: bool) -> Array:
    if len(axis) == x.ndim and not keepdims:
        return np.sqrt(x.ravel() @ x.ravel())  # makes no array of squares
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


length = Primitive(
    _length_forward,
    _length_rule,
    name="norm",
    inline=True,
    batching_rule=axis_rule,
    forward_rule=summed_rule(_length_rule),
)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    axes = axes_of(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError(f"A norm is taken over one axis or two, not {len(axes)}. Pass axis=.")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        if is_complex(x):
            return np.hypot(*[length(p, axis=axes, keepdims=keepdims) for p in (x.real, x.imag)])
        return length(x, axis=axes, keepdims=keepdims)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    norm = _vector_norm(moved, ord) if len(axes) == 1 else _matrix_norm(moved, ord)
    return np.expand_dims(norm, axes) if keepdims else norm


@implements(np.linalg.vector_norm)
def _flattened_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    axes = axes_of(x, axis)
    norm = _norm(merged(x, axes), ord, 0)
    return np.expand_dims(norm, axes) if keepdims else norm


implements(np.linalg.matrix_norm)(
    lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims)
)


@implements(np.linalg.cond)
def _cond(x: Array, p: Any = None) -> Array:
    x = inexact(x)
    if p in (None, 2, -2):
        s = np.linalg.svdvals(x)
        above, below = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        with np.errstate(all="ignore"):
            return np.where(below == 0, np.inf, above / below)
    singular = np.linalg.slogdet(x).sign == 0
    inverse = np.linalg.inv(np.where(singular[..., None, None], identity_like(x), x))
    return np.where(singular, np.inf, _norm(x, p, (-2, -1)) * _norm(inverse, p, (-2, -1)))


def _vector_norm(x: Array, order: Any) -> Array:
    if isinstance(order, str):
        raise ValueError(f"A vector has no norm of order {order!r}.")
    if order in (np.inf, -np.inf):
        return _extreme(abs(x), order)
    if order in (0, 1):
        return (abs(x) if order else (x != 0).astype(np.finfo(x.dtype).dtype)).sum(-1)
    total = (abs(x) ** float(order)).sum(-1)
    if order < 0 or is_nowhere(flat := total == 0):
        return total ** (1 / float(order))
    # A vector of zeros passes its gradient to abs, which knows the kink.
    zeros = np.where(x == 0, abs(x), 0).sum(-1)
    return np.where(flat, zeros, np.where(flat, 1, total) ** (1 / float(order)))


def _matrix_norm(x: Array, order: Any) -> Array:
    if order == "nuc":
        return np.linalg.svdvals(x).sum(-1)
    if order in (2, -2):
        return _extreme(np.linalg.svdvals(x), order)
    if order in (1, -1, np.inf, -np.inf):
        return _extreme(abs(x).sum(-2 if abs(order) == 1 else -1), order)
    raise ValueError(f"A matrix has no norm of order {order!r}.")


def _extreme(sizes: Array, order: float) -> Array:
    if order < 0:
        return sizes.min(-1)
    return sizes.max(-1) if sizes.shape[-1] else sizes.sum(-1)
