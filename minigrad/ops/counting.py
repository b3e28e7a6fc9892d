"""Distinct elements, sets, bins and counts.

Where a shape depends on the data, NumPy works on the bare numbers. Its results stay plain arrays,
unless they have a gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, implements, in_dtype
from ..core import current
from .arithmetic import detached
from .checks import check, concrete, is_traced
from .indexing import pick, placed
from .selection import take
from .shapes import joined
from .singularities import needs_grad

TOO_FEW_BINS = "Under jit or vmap, bincount has just minlength bins. Raise it to hold {}."


def _is_recorded(x: Any) -> bool:
    """Whether taking the bare numbers of `x` would lose a gradient."""
    return needs_grad(x) and bool(current().recording)


@implements(np.unique)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: int | None = None,
    **more: Any,
) -> Any:
    values, first, *rest = np.unique(
        concrete(ar), True, return_inverse, return_counts, axis, **more
    )
    if _is_recorded(ar):
        values = take(ar, first, axis)
    found = (values, *[first] * bool(return_index), *rest)
    return found if found[1:] else values


def _elements(values: np.ndarray, *sources: Any) -> Array:
    """These `values`, each taken from its first place in the `sources` if they have a gradient."""
    if not any(map(_is_recorded, sources)):
        return values
    whole = joined(sources, None)
    distinct, first = np.unique(concrete(whole), return_index=True)
    return pick(whole, first[np.searchsorted(distinct, values)])


def _set_operation(
    function: Callable[..., Any], ar1: Any, ar2: Any, *args: Any, **more: Any
) -> Any:
    ar1, ar2 = as_array(ar1), as_array(ar2)
    found = function(concrete(ar1), concrete(ar2), *args, **more)
    if isinstance(found, tuple):
        return _elements(found[0], ar1, ar2), *found[1:]
    return _elements(found, ar1, ar2)


for operation in (np.intersect1d, np.setdiff1d, np.setxor1d):
    implements(operation)(partial(_set_operation, operation))


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,  # like `assume_unique`, it only chooses an algorithm
) -> Array:
    element = detached(as_array(element))
    known = asarray_like(np.sort(detached(as_array(test_elements)), None), element)
    found = np.searchsorted(known, element, "right") > np.searchsorted(known, element)
    return (found & (element == element)) != bool(invert)


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Array:
    x = as_array(x)
    bins = asarray_like(detached(as_array(bins)), x)
    rises, falls = np.all(bins[1:] >= bins[:-1]), np.all(bins[1:] <= bins[:-1])
    ascending = check(np.sort(bins), rises | falls, message="bins must only rise or only fall.")
    place = np.searchsorted(ascending, x, "left" if right else "right")
    return np.where(rises, place, len(bins) - place)


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    x = as_array(x)
    if minlength and is_traced(x):
        x = x.astype(np.intp, casting="safe")
        x, size = check(x, (x >= 0) & (x < minlength), message=TOO_FEW_BINS), minlength
    else:
        size = len(counts := np.bincount(x := concrete(x), minlength=minlength))
        if weights is None:
            return counts
    weights = np.ones_like(x) if weights is None else in_dtype(weights, np.dtype(float))
    if x.ndim != 1 or weights.shape != x.shape:
        raise ValueError(f"bincount takes vectors of one length, not {x.shape}, {weights.shape}.")
    return placed((size,), (weights, x.astype(np.intp)))


@implements(np.histogram_bin_edges)
def _bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    if np.ndim(bins):
        edges = np.histogram_bin_edges(concrete(a), concrete(bins))
        return as_array(bins) if _is_recorded(as_array(bins)) else edges
    a, limits = as_array(a), None if range is None else concrete(range).tolist()
    edges = np.histogram_bin_edges(concrete(a), bins, limits)
    if not _is_recorded(ends := a if range is None else as_array(range)) or not ends.size:
        return edges
    moving = np.linspace(ends.min(), ends.max(), len(edges))
    return asarray_like(edges, moving) + (moving - detached(moving))  # NumPy's numbers, exactly


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    edges, a = _bin_edges(a, bins, range), concrete(a)
    fixed = concrete(edges)
    counts = np.histogram(a, fixed, weights=None if weights is None else concrete(weights))[0]
    if weights is not None and _is_recorded(weights := as_array(weights)):
        inside = (a >= fixed[0]) & (a <= fixed[-1])
        counts = placed(counts.shape, (weights[inside], np.digitize(a[inside], fixed[1:-1])))
    if density:
        widths = np.diff(edges).astype(float)
        like = counts if _is_recorded(counts) else widths
        counts, widths = asarray_like(counts, like), asarray_like(widths, like)
        counts = counts / widths / counts.sum()
    return counts, edges
