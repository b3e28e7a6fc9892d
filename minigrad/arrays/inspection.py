"""Looking at the numbers of any array, wherever it lies and whatever wraps it."""

from typing import Any

import numpy as np

from .devices import DEVICES, Array, contents, device_of, to_numpy
from .dispatch import ArrayLike


def evaluate_elsewhere(op: Any, arrays: list[Array], params: dict[str, Any]) -> Array:
    """`op.forward`, where some of the arrays may not be NumPy's."""
    for position, array in enumerate(arrays):
        if isinstance(array, ArrayLike):  # left behind by a transform
            arrays[position] = array.__plain__(op.name)
    for array in arrays:
        if device := DEVICES.get(type(array).__module__):
            return device.evaluate(op, arrays, params)
    return op.forward(*arrays, **params)


def may_hold_nan(x: Array) -> bool:
    """True also where looking is impossible, or would mean waiting for another device."""
    if type(x) is not np.ndarray:
        x = contents(x)
    if type(x) is np.ndarray:
        flat = x.ravel("K")
        x = flat.dot(flat) if flat.size < 8192 else flat.max()  # a long dot starts threads
    return not isinstance(x, np.generic) or x != x


def array_repr(name: str, array: Array, **notes: str) -> str:
    """Text such as `name([1. 2.], label='w')`. Empty notes are left out."""
    notes["device"] = device_of(array).replace("cpu", "")
    array = to_numpy(array)
    text = np.array2string(array, prefix=f"{name}(") if type(array) is np.ndarray else array
    return f"{name}({text!s}{''.join(f', {k}={note!r}' for k, note in notes.items() if note)})"
