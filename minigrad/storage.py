"""How a `Value` keeps its numbers safe from writes.

The graph shares arrays freely, because nothing ever writes to an array that a `Value` holds
directly. The two parties that do write in place, a user holding `v.data` and compiled code, get
theirs through a `Buffer`, and the graph never keeps the memory of a `Buffer`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .devices import device_of, library, moved
from .mode import current

# A NumPy or CuPy array, a scalar, or what stands in for one: a `Value`, or a tracer inside `jit`.
Array = Any


class Buffer:
    """Memory that may be written in place. `loan()` is the user's view of it, if they hold one."""

    __slots__ = ("array", "dtype", "loan", "shape")

    def __init__(self, array: np.ndarray, loan: Callable[[], Array] = lambda: None) -> None:
        self.array, self.shape, self.dtype, self.loan = array, array.shape, array.dtype, loan

    @property
    def device(self) -> str:
        return device_of(self.array)


def read(owner: Any, field: str) -> Array:
    """The numbers in `owner.field`, as an array that will never change."""
    trace = current().trace
    if trace is not None:
        return trace.read(owner, field)
    held = getattr(owner, field)
    if type(held) is not Buffer:
        return held
    if held.loan() is not None:
        return held.array.copy()
    array = held.array if held.shape else held.array[()]
    setattr(owner, field, array)  # no longer a buffer, so the next writer must copy it
    return array


def read_all(owners: Sequence[Any], field: str) -> list[Array]:
    """`read` for many owners at once, in a fraction of the time."""
    held = list(map(attrgetter(field), owners))
    if current().trace or Buffer in map(type, held):
        return [read(owner, field) for owner in owners]
    return held


def write(owner: Any, field: str, array: Array) -> None:
    """Make `owner.field` hold an array to which nobody will write."""
    trace = current().trace
    if trace is None:
        setattr(owner, field, array)
    else:
        trace.write(owner, field, array)


def lend(owner: Any, field: str) -> Array:
    """The numbers in `owner.field` for a user: a number, or an array that they may write to."""
    trace = current().trace
    if trace is not None:
        return trace.lend(owner, field)
    held = getattr(owner, field)
    if type(held) is np.int64:
        return int(held)
    if not held.shape:
        number = held.array[()] if type(held) is Buffer else held
        if not isinstance(number, np.generic):
            number = moved(number, "cpu")
        return number if number.dtype == np.float32 else number.item()
    if type(held) is not Buffer:
        array = held.copy()
    elif (loan := held.loan()) is None:
        array = held.array
    else:
        return loan
    # From the bare memory, so that slices of the loan keep the loan itself alive.
    if type(array) is np.ndarray:
        loan = np.asarray(array.data)
    else:
        loan = library("cuda").ndarray(array.shape, array.dtype, array.data)
    setattr(owner, field, Buffer(array, weakref.ref(loan)))
    return loan
