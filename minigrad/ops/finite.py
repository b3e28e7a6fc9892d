"""The check that a training step makes on its gradients, eagerly and in compiled code."""

import numpy as np

from ..arrays import Array
from ..core import Primitive, current


def _check_finite(x: Array, *arrays: Array, names: tuple[str, ...], message: str) -> Array:
    # A sum of squares is the quickest pass over an array, and the GPU is waited for just once.
    if not sum(np.vdot(array, array).real for array in arrays) < np.inf:
        for name, array in zip(names, arrays):
            if not np.isfinite(array).all():
                raise FloatingPointError(message.format(name, x))
    return x


finite = Primitive(_check_finite, name="check_finite")


def check_finite(x: Array, arrays: dict[str, Array], message: str) -> None:
    """Raise if an array holds NaN or inf. The first such array's name, and `x`, fill the `{}`s."""
    run = finite if current().interpreter else _check_finite  # which takes several devices' arrays
    run(x, *arrays.values(), names=tuple(arrays), message=message)
