"""Python's operators. Each looks up its function in one table, which the files in `ops/` fill."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .audit import auditing
from .scipy_calls import is_sparse

Function = TypeVar("Function", bound=Callable[..., Any])

# From a NumPy function, or the name of something that NumPy lacks, to our version of it.
FUNCTIONS: dict[Any, Any] = {}


def implements(*keys: Any) -> Callable[[Function], Function]:
    """Register a function as our version of these NumPy functions."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(keys, function))
        return function

    return register


# These name `__call__` because Python reaches a method sooner than it reaches a callable object.


def binary(key: Any) -> Callable[[Any, Any], Any]:
    return lambda self, other: FUNCTIONS[key].__call__(self, other)


def _reflected(key: Any) -> Callable[[Any, Any], Any]:
    return lambda self, other: FUNCTIONS[key].__call__(other, self)


def _in_place(key: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: FUNCTIONS["in place"](key, self, other)


def _product(key: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """`*`, `/` or `@`, whose other operand may be a sparse matrix."""

    def multiply(self: Any, other: Any) -> Any:
        try:  # which costs the usual operands nothing
            op = FUNCTIONS[key]
            return op.__call__(other, self) if reflected else op.__call__(self, other)
        except TypeError:
            if not is_sparse(other):
                raise
        return FUNCTIONS["sparse_product"](key, other, self, reflected)

    return multiply


def _equality(key: Any) -> Callable[[Any, Any], Any]:
    """`v == None` and `v == "text"` are plainly false, as for any object."""

    def compare(self: Any, other: Any) -> Any:
        known = isinstance(other, (int, float, complex, list, tuple)) or hasattr(other, "__array__")
        return FUNCTIONS[key](self, other) if known else NotImplemented

    return compare


def unary(key: Any) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        return FUNCTIONS[key](self)

    name = f"mg.{key}" if isinstance(key, str) else f"np.{key.__name__}"
    method.__doc__ = f"Same as `{name}(self)`."
    return method


class Operators:
    """`a * b` is `np.multiply(a, b)`, and so on."""

    __slots__ = ()

    __hash__ = object.__hash__
    __add__, __radd__ = binary(np.add), _reflected(np.add)
    __sub__, __rsub__ = binary(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _product(np.multiply), _product(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = binary(np.divide), _product(np.divide, reflected=True)
    __floordiv__, __rfloordiv__ = binary(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = binary(np.remainder), _reflected(np.remainder)
    __divmod__, __rdivmod__ = binary(np.divmod), _reflected(np.divmod)
    __pow__, __rpow__ = binary(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _product(np.matmul), _product(np.matmul, reflected=True)
    __and__, __rand__ = binary(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = binary(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = binary(np.bitwise_xor), _reflected(np.bitwise_xor)
    __rshift__, __rrshift__ = binary(np.right_shift), _reflected(np.right_shift)
    __lshift__, __rlshift__ = binary(np.left_shift), _reflected(np.left_shift)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__, __irshift__ = _in_place(np.bitwise_xor), _in_place(np.right_shift)
    __ilshift__ = _in_place(np.left_shift)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __neg__, __pos__ = unary(np.negative), unary(np.positive)
    __abs__, __invert__ = unary(np.absolute), unary(np.invert)

    def __getitem__(self, index: Any) -> Any:
        if (audit := auditing()) and audit.labels:
            audit.check_index(self, index)
        return FUNCTIONS["getitem"](self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        FUNCTIONS["setitem"](self, index, values)
