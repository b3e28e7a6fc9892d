"""Putting elements in order."""

from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from ..value import Primitive

_argsort = Primitive(np.argsort)


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _argsort(a, axis=axis, kind=kind, stable=stable)
