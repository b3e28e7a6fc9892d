"""The reductions that pass over NaN, such as `np.nanmax`. Such an element has the gradient 0."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, implements
from .checks import check, replaced


def _filled(a: Array, fill: float) -> Array:
    return replaced(a, np.isnan(a), fill) if a.dtype.kind in "fc" else a


def _with_neutral(function: Callable[..., Array], fill: float) -> Callable[..., Array]:
    return lambda a, axis=None, dtype=None, **more: function(_filled(a, fill), axis, dtype, **more)


implements(np.nansum)(_with_neutral(np.sum, 0))
implements(np.nanprod)(_with_neutral(np.prod, 1))
implements(np.nancumsum)(_with_neutral(np.cumsum, 0))
implements(np.nancumprod)(_with_neutral(np.cumprod, 1))


def _present(a: Array, where: Any) -> Array:
    return np.logical_and(a == a, where)


@implements(np.nanmean)
def _nanmean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


def _spread(
    measure: Any, a: Array, axis: Any = None, dtype: Any = None, *, where: Any = True, **more: Any
) -> Array:
    spread = measure(a, axis, dtype, where=(where := _present(a, where)), **more)
    count = where.sum(axis, keepdims=more.get("keepdims", False))
    return np.where(count > (more.get("ddof") or more.get("correction", 0)), spread, np.nan)


implements(np.nanvar)(partial(_spread, np.var))
implements(np.nanstd)(partial(_spread, np.std))


def _extreme(function: Any, loser: float, a: Array, axis: Any = None, **more: Any) -> Array:
    found = function(_filled(a, loser), axis, **more)
    if a.dtype.kind not in "fc" or more.get("initial") is not None:
        return found
    return np.where(np.all(a != a, axis, keepdims=more.get("keepdims", False)), np.nan, found)


implements(np.nanmax)(partial(_extreme, np.max, -np.inf))
implements(np.nanmin)(partial(_extreme, np.min, np.inf))


def _place(
    function: Any, loser: float, a: Array, axis: Any = None, *, keepdims: bool = False
) -> Array:
    place = function(_filled(a, loser), axis, keepdims=keepdims)
    has_number = np.any(a == a, axis, keepdims=keepdims)
    return check(place, has_number, message="A slice holds only NaN, so it has no extreme.")


implements(np.nanargmax)(partial(_place, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_place, np.argmin, np.inf))
