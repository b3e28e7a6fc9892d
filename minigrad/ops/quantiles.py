"""Medians, quantiles and percentiles, with or without the elements that are NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, as_array, as_operand, asarray_like, implements, in_dtype, require_fit
from .arithmetic import floats, inexact
from .checks import check, replaced
from .reductions import axes_of
from .selection import merged, take_along_axis
from .sorting import sort

# Where the quantile q lies among n sorted elements, by each method (Hyndman and Fan, 1996).
Place = Callable[[Any, Array], Array]
INTERPOLATED: dict[str, Place] = {
    "linear": lambda n, q: (n - 1) * q,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}
AVERAGED: dict[str, Place] = {  # the mean of the elements on either side
    "midpoint": lambda n, q: (n - 1) * q,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) - 1 + np.floor(n * q)) / 2,
}
PICKED: dict[str, Place] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
METHODS = INTERPOLATED | AVERAGED | PICKED


@implements(np.median)
def _median(
    a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    axes = axes_of(a, axis)
    count = len(ascending := sort(merged(inexact(a), axes), axis=0))
    middle = ascending[(count - 1) // 2 : count // 2 + 1].mean(0)
    if count:
        middle = replaced(middle, np.isnan(last := ascending[-1]), last)
    return np.expand_dims(middle, axes) if keepdims else middle


def _quantile(
    whole: int,
    skips_nan: bool,
    /,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,  # a permission, which is not used
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    require_fit(as_array(a), np.dtype(float))
    a, q = as_array(a) if method in PICKED else floats(a), as_operand(q)
    dtype = a.dtype if method in PICKED else np.result_type(a, q)
    q = asarray_like(as_array(q), a)
    q = check(q, (q >= 0) & (q <= whole), message=f"q must lie from 0 to {whole}, but is {{}}.")
    axes = axes_of(a, axis)
    ascending = sort(merged(a, axes), axis=0)  # NaN sorts last
    if skips_nan and not len(ascending):
        ascending = ascending.sum(0, keepdims=True) * np.nan
    n = np.maximum((ascending == ascending).sum(0), 1) if skips_nan else len(ascending)
    place = METHODS[method](n, q.reshape(q.size, *[1] * (ascending.ndim - 1)) / whole)
    place = np.where(place < 0, 0, np.where(place > n - 1, n - 1, place))

    def element(position: Array) -> Array:
        return take_along_axis(ascending, position.astype(np.intp), 0)

    if method in INTERPOLATED:
        start = np.minimum(np.floor(place), np.maximum(n - 2, 0))
        low, high, part = element(start), element(np.minimum(start + 1, n - 1)), place - start
        found = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    elif method in AVERAGED:
        found = element(np.floor(place)) / 2 + element(np.ceil(place)) / 2
    else:
        found = element(place)
    if not skips_nan:
        found = np.where(np.isnan(ascending[-1]), ascending[-1], found)
    left = [1 if i in axes else size for i, size in enumerate(a.shape) if keepdims or i not in axes]
    return in_dtype(found, dtype).reshape((*q.shape, *left))


implements(np.quantile)(partial(_quantile, 1, False))
implements(np.percentile)(partial(_quantile, 100, False))
implements(np.nanquantile)(partial(_quantile, 1, True))
implements(np.nanpercentile)(partial(_quantile, 100, True))


@implements(np.nanmedian)
def _nanmedian(
    a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    return _quantile(1, True, a, 0.5, axis, method="midpoint", keepdims=keepdims)
