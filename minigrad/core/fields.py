"""`data`, `grad` and `requires_grad`, as users see them. A first reading can skip this.

They are properties, so that a write to an array never reaches a graph (see `storage.py`), and so
that a running interpreter sees each access. A plain scalar needs neither, and is answered at once.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
from numpy import float64, ndarray

from ..arrays import Array, as_array, asarray_like, conjugate, latest, require_fit
from .conversions import Conversions, without_gradient
from .mode import current
from .storage import DATA, GRAD, lend, read, write

_NUMBERS = (int, float)


class Fields(Conversions):
    """A base of `Value`, and of nothing else."""

    __slots__ = ("_data", "_grad", "_needs_grad", "label")
    _grad: Array  # None stands for zero
    _is_trainable = True

    @property
    def data(self) -> Any:
        """The numbers: a float for a scalar, else an array. Writable."""
        if type(self._data) is float64 and not (current().interpreter or self.successor):
            return float(self._data)
        return lend(self, DATA)

    @data.setter
    def data(self, data: Any) -> None:
        if type(data) is float and type(self._data) is float64 and not current().interpreter:
            self._data = float64(data)
        elif self.successor and self.origin:  # a view that is read from its root at each use
            self[...] = shaped_like(self, data, "data")
        else:
            write(self, DATA, shaped_like(self, data, "data"))

    @property
    def grad(self) -> Any:
        """The gradient that `backward()` left here, with this value's shape and dtype. Writable."""
        if type(self._grad) is float64 and not current().interpreter:
            return float(self._grad)
        if (self._grad is None or current().interpreter) and read(self, GRAD) is None:
            write(self, GRAD, shaped_like(self, 0, "grad"))
        return lend(self, GRAD)

    @grad.setter
    def grad(self, grad: Any) -> None:
        is_zero = (isinstance(grad, _NUMBERS) and grad == 0) or grad is None
        if is_zero and not current().interpreter:
            self._grad = None
        else:
            write(self, GRAD, None if is_zero else shaped_like(self, grad, "grad"))

    @property
    def requires_grad(self) -> bool:
        """Whether `backward()` reaches this value. Set it to False to freeze a parameter."""
        if self.successor and self.successor.needs_grad(self):
            return True
        interpreter = current().interpreter
        return interpreter.requires_grad(self) if interpreter else self._needs_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if flag and not (self.dtype.kind in "fc" and self._is_trainable):
            kind = f"{type(self).__name__} of {self.dtype}"
            raise TypeError(f"A {kind} has no gradient. Use Value(v.data) instead.")
        if self.requires_grad != bool(flag):
            latest(self)._needs_grad = bool(flag)

    shape: Any = property(attrgetter("_data.shape"), doc="The size of each axis: () for a scalar.")
    dtype: Any = property(attrgetter("_data.dtype"), doc="The NumPy type of the elements.")


def add_to_grads(gradients: dict[Any, Array]) -> None:
    """After a backward pass, a leaf adds to its `grad`, and any other node shows just this pass."""
    interpreter = current().interpreter
    for value, gradient in gradients.items():
        if type(gradient) is not float64 and value._data.dtype.kind == "c":
            gradient = conjugate(gradient)
        if not interpreter and (value._grad is None or value.primitive):
            value._grad = gradient
        else:
            before = None if value.primitive else read(value, GRAD)
            write(value, GRAD, gradient if before is None else before + gradient)


def as_stored(array: Array, requires_grad: bool) -> Array:
    """A copy for a new `Value`. Real floats have 32 or 64 bits, and only floats have gradients."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "f" or (requires_grad and dtype.kind != "c"):
        dtype = np.dtype(np.float32 if dtype.char in "ef" else float64)
    return _own_copy(array, dtype)


def shaped_like(value: Fields, data: Any, name: str) -> Array:
    """A copy of `data` that `value` could hold. A single number fills the shape."""
    array = without_gradient(as_array(data))
    require_fit(array, value.dtype)
    if array.dtype.kind in "fc" and value.dtype.kind not in "fc":
        raise TypeError(f"This Value holds {value.dtype}, not floats. Create it from a float.")
    if array.shape != value.shape:
        if array.shape:
            raise ValueError(f"{name} must have shape {value.shape}, not {array.shape}.")
        array = np.broadcast_to(array, value.shape)
    return _own_copy(asarray_like(array, value), value.dtype)


def _own_copy(array: Array, dtype: np.dtype) -> Array:
    copy = array.astype(dtype)
    return copy[()] if type(copy) is ndarray and not copy.shape else copy
