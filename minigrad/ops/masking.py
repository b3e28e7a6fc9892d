"""For rules that pass a gradient on in some places, and stop it in the others."""

import numpy as np

from ..arrays import Array

_BITS = {np.dtype(np.float32): np.uint32, np.dtype(np.float64): np.uint64}


def zeroed(x: Array, mask: Array) -> Array:
    """`np.where(mask, 0, x)`, which branches on each element, and so is slow on a random mask."""
    if type(x) is type(mask) is np.ndarray and mask.size > 1024 and x.dtype in _BITS:
        return (x.view(_BITS[x.dtype]) * ~mask).view(x.dtype)  # as floats, inf * 0 would be NaN
    return np.where(mask, 0, x)
