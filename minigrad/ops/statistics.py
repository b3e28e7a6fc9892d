"""Means with weights or gaps, and measures of spread."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, as_array, implements
from ..core import Primitive
from .arithmetic import detached, floats
from .batching import axis_rule
from .checks import check, unsupported
from .kinks import kinked, nonzero_or_inf
from .logic import spare_unused
from .precision import long_sum
from .reductions import Axes, axes_of, kept
from .shapes import broadcast_to


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    axes = axes_of(a, axis)
    if weights is None:
        mean = a.mean(axes, keepdims=keepdims)
        scale = mean.dtype.type(prod(a.shape[i] for i in axes))
    else:
        weights = as_array(weights)
        dtype = np.result_type(floats(a).dtype, weights.dtype)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
                raise ValueError(
                    f"Weights of shape {weights.shape} do not fit shape {a.shape} "
                    f"along axis={axis}. Give one for each element, or for each along the axis."
                )
            spread = [n if i in axes else 1 for i, n in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(spread)
        weights = weights.astype(dtype)
        scale = weights.sum(axes, keepdims=keepdims)
        scale = check(scale, scale != 0, message="The weights sum to {}.", error=ZeroDivisionError)
        mean = (a * weights).sum(axes, keepdims=keepdims) / scale
    return (mean, broadcast_to(scale, mean.shape)) if returned else mean


@implements(np.ptp)
def _ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.nansum)
def _nansum(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.where(np.isnan(a), 0, a).sum(axis, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a = floats(a)
    count = (a == a).sum(axis, a.dtype, keepdims=keepdims)
    return _nansum(a, axis, keepdims=keepdims) / count


def _deviations(x: Array, axis: Axes) -> Array:
    # Measured from the first element, equal numbers have no spread even if their mean is rounded.
    shifted = x - detached(x)[tuple([slice(1 if i in axis else None) for i in range(x.ndim)])]
    shifted -= long_sum(shifted, axis, len(axis) < x.ndim) / prod([x.shape[i] for i in axis])
    return shifted


def _variance_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, dof: float) -> Array:
    g = kept(g, x, axis)
    return spare_unused(_deviations(x, axis) * (2 * g / dof), g)


def _variance(x: Array, axis: Axes, keepdims: bool, dof: float) -> Array:
    return (_deviations(x, axis) ** 2).sum(axis, keepdims=keepdims) / dof


def _std_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, dof: float) -> Array:
    g, out = kept(g, x, axis), kept(out, x, axis)
    share = _deviations(x, axis) * (g / dof / nonzero_or_inf(out))
    return kinked(spare_unused(share, g), g, x, out)


variance = Primitive(_variance, _variance_rule, name="var", inline=True, batching_rule=axis_rule)
deviation = Primitive(
    lambda x, **settings: np.sqrt(_variance(x, **settings)),
    _std_rule,
    name="std",
    inline=True,
    batching_rule=axis_rule,
)


def _spread(
    measure: Primitive,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Array:
    if ddof and correction:
        raise ValueError("ddof and correction mean the same. Give only one of them.")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise unsupported(f"numpy.var or numpy.std with dtype={np.dtype(dtype)}")
    a = floats(a) if dtype is None else a.astype(dtype)
    axes = axes_of(a, axis)
    dof = max(prod([a.shape[i] for i in axes]) - float(ddof or correction), 0)
    return measure(a, axis=axes, keepdims=keepdims, dof=dof)


implements(np.var)(partial(_spread, variance))
implements(np.std)(partial(_spread, deviation))
