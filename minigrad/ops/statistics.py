"""Means with weights, measures of spread, and covariances."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, conjugate, implements, in_dtype, is_complex
from ..arrays.precision import long_sum
from ..core import Primitive
from .arithmetic import detached, floats, inexact
from .batching import axis_rule
from .checks import check, unsupported
from .logic import spare_unused
from .norms import length
from .reductions import Axes, axes_of, count_of, kept, only, summed_rule
from .shapes import broadcast_to
from .singularities import kinked, nonzero_or_inf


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
        dtype = np.result_type(inexact(a).dtype, weights.dtype)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
                raise ValueError(
                    f"Weights of shape {weights.shape} do not fit shape {a.shape} "
                    f"along axis={axis}. Give one for each element, or for each along the axis."
                )
            spread = [n if i in axes else 1 for i, n in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes).tolist()).reshape(spread)
        weights = weights.astype(dtype)
        scale = weights.sum(axes, keepdims=keepdims)
        scale = check(scale, scale != 0, message="The weights sum to {}.", error=ZeroDivisionError)
        mean = (a * weights).sum(axes, keepdims=keepdims) / scale
    return (mean, broadcast_to(scale, mean.shape)) if returned else mean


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
    share = spare_unused(share, g)
    is_flat = all(x.shape[i] == 1 for i in axis)  # one element has no spread, and so no kink
    return share if is_flat else kinked(share, g, x, out)


variance = Primitive(_variance, _variance_rule, name="var", inline=True, batching_rule=axis_rule)
deviation = Primitive(
    lambda x, **settings: np.sqrt(_variance(x, **settings)),
    _std_rule,
    name="std",
    forward_rule=summed_rule(_std_rule),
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
    where: Any = True,
    mean: Any = None,
    correction: float = 0,
) -> Array:
    if ddof and correction:
        raise ValueError("ddof and correction mean the same. Give only one of them.")
    if is_complex(a):  # the variances of the two parts add up
        same = {"ddof": ddof or correction, "keepdims": keepdims, "where": where}
        both = [
            _spread(
                measure, part(a), axis, dtype, mean=None if mean is None else part(mean), **same
            )
            for part in (np.real, np.imag)
        ]
        return (np.add if measure is variance else np.hypot)(*both)
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise unsupported(f"numpy.var or numpy.std with dtype={np.dtype(dtype)}")
    a = floats(a) if dtype is None else a.astype(dtype)
    axes = axes_of(a, axis)
    ddof = float(ddof or correction)
    if where is True and mean is None:
        dof = max(prod([a.shape[i] for i in axes]) - ddof, 0)
        return measure(a, axis=axes, keepdims=keepdims, dof=dof)
    if mean is None:  # measured from one of the elements, as in `_deviations`
        a = a - detached(a).max(axes, keepdims=True, initial=-np.inf, where=where)
        mean = a.mean(axes, keepdims=True, where=where)
    deviations = only(where, floats(a - mean), 0)
    dof = np.maximum(count_of(where, a, axes, keepdims) - ddof, 0)
    if measure is variance:
        return (deviations**2).sum(axes, keepdims=keepdims) / dof
    return length(deviations, axis=axes, keepdims=keepdims) / np.sqrt(dof)


implements(np.var)(partial(_spread, variance))
implements(np.std)(partial(_spread, deviation))


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    parts = [as_array(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov takes vectors and matrices, not {[p.shape for p in parts]}.")
    rows = [np.atleast_2d(part if rowvar else part.T) for part in parts]
    if y is not None and parts[1].shape[:-1] == (1,):  # NumPy takes a single row as one variable
        rows[1] = parts[1]
    x = np.concatenate(rows)
    x = in_dtype(x, np.dtype(dtype or np.promote_types(x.dtype, float)))
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - x.mean(1, keepdims=True)
        dof = max(x.shape[1] - ddof, 0)
    else:
        counts, trust = _weights(fweights, x), _weights(aweights, x)
        counts = check(counts, counts % 1 == 0, message="fweights must be whole, not {}.")
        weights = counts * trust
        centred = x - _average(x, 1, weights, keepdims=True)
        weighted = centred * weights
        dof = np.maximum(weights.sum() - ddof * (weights @ trust) / weights.sum(), 0)
    return (weighted @ conjugate(centred).T / dof).squeeze()


def _weights(given: Any, x: Array) -> Array:
    weights = asarray_like(np.ones(x.shape[1]) if given is None else floats(given), x)
    return check(weights, weights >= 0, message="A weight cannot be negative, but is {}.")


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(covariance.diagonal().real)
    ratio = covariance / spread[:, None] / spread
    return ratio + detached(ratio.real.clip(-1, 1) - ratio.real)  # only rounding takes it beyond 1
