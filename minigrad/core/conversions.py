"""How a `Value` turns into numbers, text or a copy. A first reading can skip this.

While a graph is being recorded, none of these cuts it in silence.
"""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from ..arrays import (
    FUNCTIONS,
    IMPORT,
    Array,
    ArrayLike,
    apparent_type,
    array_repr,
    latest,
    to_numpy,
)
from ..frames import OUR_FOLDER, users_line
from .mode import current
from .storage import GRAD, Buffer, read

CUTS_GRAPH = (
    "{} would cut this Value from its graph. To keep the gradient, use NumPy's functions, and make "
    f"arrays with {IMPORT}. To read it, use v.data, or v.item() outside a transform."
)


class Conversions(ArrayLike):
    """A base of `Value`, and of nothing else."""

    __slots__ = ()
    _data: Array
    _needs_grad: bool
    label: str

    def detach(self) -> Any:
        """The same numbers, with no graph and no gradient."""
        return FUNCTIONS["stop_gradient"](self)

    def item(self) -> Any:
        """The only element, as a Python number. Under a transform it keeps its gradient."""
        if current().transformed and not self.__is_plain__():
            return self.reshape(())[()] if self.shape else self
        return without_gradient(self).item()

    def tolist(self) -> Any:
        """The numbers, as nested Python lists. Under a transform they keep their gradients."""
        if current().transformed and not self.__is_plain__():
            return [part.tolist() for part in self] if self.shape else self
        return without_gradient(self).tolist()

    def __contents__(self) -> Array:
        return self._data.array if type(self._data) is Buffer else self._data

    def __plain__(self, use: str) -> Array:
        if latest(self)._needs_grad and current().recording:
            raise TypeError(CUTS_GRAPH.format(use) + users_line())
        array = read(self)
        return array.__plain__(use) if isinstance(array, ArrayLike) else array

    def __is_plain__(self) -> bool:
        if latest(self)._needs_grad and current().recording:
            return False
        return not isinstance(array := read(self), ArrayLike) or array.__is_plain__()

    def __numbers__(self, dtype: Any, copy: bool | None) -> np.ndarray:
        use = "Converting to an array of numbers (np.asarray(v, float), out[i] = v)"
        is_whole = dtype is not None and np.dtype(dtype).kind in "iub"  # has no gradient to lose
        source = FUNCTIONS["stop_gradient"](self) if is_whole else self
        array = np.array(to_numpy(source.__plain__(use)), dtype)
        array.flags.writeable = bool(copy) or not current().transformed  # or a write would be lost
        return array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Under a transform, `isinstance(v, np.ndarray)` answers as it does for plain numbers."""
        if (caller := sys._getframe(1)).f_code.co_filename.startswith(OUR_FOLDER):
            return type(self)
        return apparent_type(self, caller, current().transformed)

    def __bool__(self) -> bool:
        return bool(read(self))

    def __index__(self) -> int:
        return operator.index(to_numpy(read(self)))

    def __format__(self, spec: str) -> str:
        return format(without_gradient(self).item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return array_repr(type(self).__name__, without_gradient(self), label=self.label)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if latest(self).primitive and current().recording:
            raise TypeError(CUTS_GRAPH.format("copy.deepcopy (unlike v.copy())"))
        twin: Any = type(self).__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        return without_gradient(self), read(self, GRAD), self.label, self._needs_grad


def without_gradient(x: Array) -> Array:
    """The numbers of `x`, through which no transform that is running can differentiate."""
    if isinstance(x, ArrayLike):
        x = FUNCTIONS["stop_gradient"](x)
    return read(x) if isinstance(x, Conversions) else x
