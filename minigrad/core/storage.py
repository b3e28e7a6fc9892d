"""How a `Value` keeps its numbers safe from writes. A first reading can skip this.

The graph shares arrays freely, because nothing ever writes to an array that a `Value` holds
directly. Whoever does write in place, such as a user holding `v.data`, gets the array through a
`Buffer`, and the graph never keeps the memory of a `Buffer`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, latest, to_numpy, view_of_memory
from .mode import current

DATA, GRAD, FLAG = "_data", "_grad", "_needs_grad"  # the fields of a `Value` that can change

held, hold = getattr, setattr  # a field exactly as it is stored, whatever interpreter is running


class Buffer:
    """Memory that may be written in place. `loan()` is the user's view of it, if they hold one."""

    __slots__ = ("array", "dtype", "loan", "make", "shape")

    def __init__(self, array: np.ndarray, loan: Callable[[], Array] = lambda: None) -> None:
        self.array, self.shape, self.dtype, self.loan = array, array.shape, array.dtype, loan

    @classmethod
    def deferred(cls, make: Callable[[], np.ndarray], like: Any) -> Buffer:
        """One whose array, of the shape and dtype of `like`, is made if anyone asks for it."""
        buffer: Any = cls(like)
        del buffer.array
        buffer.make = make
        return buffer

    def __getattr__(self, name: str) -> np.ndarray:
        if name != "array":
            raise AttributeError(name)
        self.array = self.make()  # type: ignore[operator]
        return self.array


def read(value: Any, field: str = DATA) -> Array:
    """The numbers in a field, as an array that will never change. A gradient may be None."""
    if value.successor and field == DATA:
        value = latest(value)
    if interpreter := current().interpreter:
        return interpreter.read(value, field)
    return load(value, field) if type(stored := held(value, field)) is Buffer else stored


def write(value: Any, field: str, array: Array) -> None:
    """Make a field hold an array to which nobody will write."""
    if value.successor and field == DATA:
        value = latest(value)
    if interpreter := current().interpreter:
        interpreter.write(value, field, array)
    else:
        hold(value, field, array)


def lend(value: Any, field: str) -> Array:
    """The numbers in a field for a user: a number, or an array that they may write to."""
    if value.successor and field == DATA:
        value = latest(value)
    interpreter = current().interpreter
    return interpreter.lend(value, field) if interpreter else loan(value, field)


def load(value: Any, field: str = DATA) -> Array:
    """`read`, at the bottom of the stack of interpreters."""
    stored = held(value, field)
    if type(stored) is not Buffer:
        return stored
    if stored.loan() is not None:
        return stored.array.copy()
    array = stored.array if stored.shape else stored.array[()]
    hold(value, field, array)  # no longer a buffer, so the next writer must copy it
    return array


def loan(value: Any, field: str) -> Array:
    """`lend`, at the bottom of the stack of interpreters."""
    stored = held(value, field)
    if type(stored) is np.int64:
        return int(stored)
    if isinstance(stored, ArrayLike):  # left behind by a transform
        stored = stored.__plain__("Reading a Value")
    if not stored.shape:
        number = to_numpy(stored.array[()] if type(stored) is Buffer else stored)
        return number if number.dtype.char in "fFD" else number.item()
    if type(stored) is not Buffer:
        array = stored.copy()
    elif (lent := stored.loan()) is None:
        array = stored.array
    else:
        return lent
    lent = view_of_memory(array)  # slices of it keep it alive, which a plain view's would not
    hold(value, field, Buffer(array, weakref.ref(lent)))
    return lent


def with_own_copies(args: Sequence[Any], arrays: list[Array]) -> list[Array]:
    """The numbers of these arguments, for a graph to keep: the user may refill a plain array."""
    for position, arg in enumerate(args):
        if type(arg) is np.ndarray:
            arrays[position] = arg.copy("K")
        elif arg is arrays[position] and not isinstance(arg, (int, float, np.generic)):
            arrays[position] = arg.copy()
    return arrays
