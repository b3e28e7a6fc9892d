"""New arrays that take their shape or their ends from others."""

from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from ..value import Value, as_array, node
from .shapes import broadcast_to


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    fill = as_array(fill_value).astype(a.dtype if dtype is None else dtype)
    if isinstance(a, Value) and not isinstance(fill, Value):
        fill = node(fill)  # a Value, so that `.at` can fill it in
    return broadcast_to(fill, a.shape if shape is None else shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)
