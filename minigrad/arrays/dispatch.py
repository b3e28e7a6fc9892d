"""NumPy's functions, methods and conversions, routed through the table in `operators.py`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from ..habits import hint
from .audit import auditing, noting
from .devices import Array, device_of, to_numpy
from .idioms import IMPORT, as_objects
from .operators import FUNCTIONS, Operators, binary, unary
from .scipy_calls import is_sparse_product, scipy_use

UFUNC_KEYWORDS = {"dtype", "casting", "order", "subok", "axis", "keepdims"}

UNSUPPORTED = (
    "minigrad does not support {}. Compose it from supported functions, "
    "or give it a derivative with mg.primitive."
)
PLAIN_AT = f"np.add.at and its kin write, but a plain array cannot hold a graph. Use {IMPORT}."
# The functions whose result NumPy may make a view of the argument, or the argument itself.
VIEWS = {
    *("reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d"),
    *("transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis", "real", "einsum"),
    *("flip", "fliplr", "flipud", "rot90", "diagonal", "broadcast_to", "broadcast_arrays"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack", "trim_zeros", "diff"),
    "meshgrid",
    *("diag", "sliding_window_view", "real_if_close", "matrix_power", "polyder", "polyint"),
}


def _part(key: Any) -> property:
    def assign(self: Any, values: Any) -> None:
        FUNCTIONS[key](self)[...] = values

    return property(unary(key), assign)


def _ufunc_method(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    method = binary(ufunc)
    method.__doc__ = f"Same as `np.{ufunc.__name__}(self, other)`."
    return method


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        if (audit := auditing()) and audit.labels:
            audit.check_method(function, self, args, kwargs)
        return self.__array_function__(function, (), (self, *args), kwargs)

    method.__doc__ = f"Same as `np.{function.__name__}(self, ...)`."
    return method


class ArrayLike(Operators):
    """Everything that makes an object usable where an array is."""

    __slots__ = ("__weakref__", "origin", "successor", "views")
    # For writes in place, which `minigrad.writes` explains. All three start as None.
    successor: Any  # once it has been written to: what knows its latest contents
    origin: Any  # if it is a view: of what
    views: Any  # weak references to its own views. With no axes, it is a scalar unless this is set

    __pandas_priority__ = 5000  # `frame * v` is ours to compute

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    @property
    def device(self) -> str:
        """Where the numbers lie: "cpu", or "cuda" if they are a CuPy array."""
        return device_of(self)

    def __contents__(self) -> Array:
        """What holds its numbers, which may be another `ArrayLike`. None if they are not known."""
        raise NotImplementedError

    def __plain__(self, use: str) -> Array:
        """The bare numbers, or an error if `use` would lose something by taking them."""
        raise NotImplementedError

    def __is_plain__(self) -> bool:
        """Whether `__plain__` would give the numbers."""
        raise NotImplementedError

    def __as_array__(self) -> Array:
        return FUNCTIONS[np.positive](self) if self.successor else self

    @property
    def _mask(self) -> np.bool_:
        """`numpy.ma` takes any object's `_data` without asking, but it looks here too."""
        self.__plain__("A masked array (fill its gaps first, with array.filled(number))")
        return np.False_

    @property
    def ndim(self) -> int:
        """The number of axes: 0 for a scalar."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc].__call__(*args)
        if method == "__call__" and not kwargs and (name := _scipy_name(ufunc)) in FUNCTIONS:
            return FUNCTIONS[name](*args)
        if method == "__call__" and ufunc in FUNCTIONS and kwargs.keys() <= UFUNC_KEYWORDS:
            return FUNCTIONS["keywords"](ufunc, *args, **kwargs)
        if method == "outer" and not kwargs and ufunc in FUNCTIONS:
            return FUNCTIONS["outer"](ufunc, *args)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if "out" in kwargs:
            return FUNCTIONS["out"](function, args, **kwargs)
        if method == "at" and isinstance(args[0], ArrayLike):
            return FUNCTIONS["ufunc.at"](ufunc, *args)
        if function is not ufunc and function in FUNCTIONS:
            return self.__array_function__(function, (), args, kwargs)
        refusal = PLAIN_AT if method == "at" else _refusal(function, kwargs)
        return function(*_stripped(args, refusal), **_stripped(kwargs, refusal))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        ours = FUNCTIONS.get(function)
        if kwargs.get("out") is not None:
            return FUNCTIONS["out"](function, args, **kwargs)
        if ours is None:
            refusal = _refusal(function, ())
        else:
            if kwargs.get("out", ...) is None:
                del kwargs["out"]
            try:
                result = ours(*args, **kwargs)
                return result if function.__name__ in VIEWS else _unshared(result, args, kwargs)
            except TypeError:
                refusal = _unaccepted(function, ours, args, kwargs)
                if not refusal:
                    raise
        # Where there is no graph to lose, NumPy's own function will do.
        return function(*_stripped(args, refusal), **_stripped(kwargs, refusal))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_sparse_product(sys._getframe(1)):
            return np.empty((), object)
        with noting:
            if use := scipy_use():
                self.__plain__(use)  # an array of objects would only fail later
            if (
                self.dtype.kind in "fc"
                and (dtype is None or np.dtype(dtype).kind == "O")
                and not self.__is_plain__()
            ):
                return as_objects(self, writable=bool(copy))  # a write to it would not reach this
            return self.__numbers__(dtype, copy)

    def __numbers__(self, dtype: Any, copy: bool | None) -> np.ndarray:
        """`__array__`, where objects will not do."""
        raise NotImplementedError

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return import_module("minigrad.numpy")

    def __float__(self) -> float:
        use = scipy_use() or "Converting to a float (float(v), math.exp(v), out[i] = v)"
        with noting:
            return float(self.__plain__(use))

    def __complex__(self) -> complex:
        with noting:
            return complex(self.__plain__("Converting to a complex (complex(v), cmath.exp(v))"))

    def __int__(self) -> int:
        return int(FUNCTIONS["stop_gradient"](self).__plain__("Converting to an int"))

    def __round__(self, ndigits: int | None = None) -> Any:
        rounded = FUNCTIONS[np.round](self, ndigits or 0)
        return int(rounded) if ndigits is None else rounded

    def __floor__(self) -> Any:
        return np.floor(self).astype(int).item()

    def __ceil__(self) -> Any:
        return np.ceil(self).astype(int).item()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no len() and cannot be iterated.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    tanh, exp, log = unary(np.tanh), unary(np.exp), unary(np.log)
    relu, sigmoid = unary("relu"), unary("sigmoid")
    T, mT = property(unary(np.transpose)), property(unary(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)
    flat = property(unary("flat"), doc="The elements in order, to iterate, index or assign to.")

    @property
    def at(self) -> Any:
        """`v.at[i].set(x)` and `v.at[i].add(x)` give a changed copy."""
        return FUNCTIONS["at"](self)

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    clip, round, dot = _method(np.clip), _method(np.round), _method(np.dot)
    ravel, squeeze, put = _method(np.ravel), _method(np.squeeze), _method(np.put)
    swapaxes, repeat, take = _method(np.swapaxes), _method(np.repeat), _method(np.take)
    diagonal, trace, nonzero = _method(np.diagonal), _method(np.trace), _method(np.nonzero)
    argpartition, searchsorted = _method(np.argpartition), _method(np.searchsorted)
    astype, choose = _method(np.astype), _method(np.choose)
    itemsize = property(lambda self: self.dtype.itemsize, doc="The bytes of one element.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The bytes of all elements.")

    def conj(self) -> Any:
        """The complex conjugate. As in NumPy, real numbers give this very array."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        """Same as `np.compress(condition, self, axis)`."""
        return np.compress(condition, self, axis)

    def copy(self, order: str | None = "C") -> Any:
        """The same numbers and shape, in an array of its own, as one more step of the graph."""
        if order not in ("C", "F", "A", "K", None):
            raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}.")
        return FUNCTIONS["copy"](self, order)

    def flatten(self, order: str = "C") -> Any:
        """Like `ravel`, but never a view."""
        if isinstance(order, int):
            raise TypeError(f"flatten takes no axis. Use `v.reshape(*v.shape[:{order}], -1)`.")
        return _unshared(self.ravel(order), (), {})

    def fill(self, value: Any) -> None:
        """Set every element, in place."""
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        """Same as `self[...] = np.sort(self, ...)`."""
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        """Same as `self[...] = np.partition(self, ...)`."""
        self[...] = np.partition(self, *args, **kwargs)

    def to(self, device: str) -> Any:
        """The same numbers on "cpu" or "cuda": itself, or a copy that gradients flow through."""
        return FUNCTIONS["to"](self, device)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """The same elements in `shape`: a tuple or separate sizes, of which one may be -1."""
        shape = shape[0] if len(shape) == 1 else shape
        return self.__array_function__(np.reshape, (), (self, shape), kwargs)

    def transpose(self, *axes: Any) -> Any:
        """With its axes in the order of `axes`, a tuple or separate numbers, or else reversed."""
        if len(axes) == 2 < self.ndim:
            raise ValueError(f"transpose lists all axes. To swap two, use `v.swapaxes{axes}`.")
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)


# On an array of objects, a ufunc calls each element's method of its own name.
for _ufunc in (
    *(np.sqrt, np.cbrt, np.exp2, np.expm1, np.log2, np.log10, np.log1p, np.fabs, np.rint),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2, np.hypot),
    *(np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.degrees, np.radians, np.deg2rad, np.rad2deg),
):
    setattr(ArrayLike, _ufunc.__name__, (unary if _ufunc.nin == 1 else _ufunc_method)(_ufunc))


def latest(x: Any) -> Any:
    """`x`, or what it stands for if it has been written to."""
    return x.successor.latest(x) if isinstance(x, ArrayLike) and x.successor else x


def _unshared(result: Any, args: Any, kwargs: Any) -> Any:
    """The result of a function that NumPy gives memory of its own, however we composed it."""
    if not isinstance(result, ArrayLike):
        is_sequence = type(result) in (tuple, list)
        return type(result)(_unshared(x, args, kwargs) for x in result) if is_sequence else result
    for arg in args:
        if arg is result:
            return FUNCTIONS[np.positive](result) if kwargs.get("copy", True) else result
    return FUNCTIONS[np.positive](result) if result.origin or result.successor else result


def _scipy_name(ufunc: np.ufunc) -> str:
    """The key of one of SciPy's ufuncs, or "" for another library's, whatever it is called."""
    found = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    is_scipys = getattr(found, "__wrapped__", found) is ufunc  # as under SCIPY_ARRAY_API=1
    return f"scipy.special.{ufunc.__name__}" if is_scipys else ""


def _name(function: Any) -> str:
    """As its user knows it: numpy.add.reduce, numpy.linalg.svd, or erf for a ufunc of SciPy's."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{name}"
    module = "numpy" if getattr(np, name, None) is function else getattr(function, "__module__", "")
    return f"{module}.{name}" if module else name


def _refusal(function: Any, arguments: Any) -> str:
    listed = ", ".join(f"{argument}=" for argument in arguments)
    return UNSUPPORTED.format(f"{_name(function)} with {listed}" if listed else _name(function))


def _unaccepted(function: Any, ours: Any, args: Any, kwargs: Any) -> str:
    """A refusal that names the arguments which `ours` does not take, or "" if it takes them all."""
    signature = inspect.signature(ours)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        unknown = [name for name in kwargs if name not in signature.parameters]
        if advice := "".join(hint(f"{name}=") for name in unknown):
            raise TypeError(f"{_name(function)} does not take {unknown}.{advice}") from None
        if unknown:
            return _refusal(function, unknown)
        return UNSUPPORTED.format(f"{_name(function)} with arguments beyond {signature}")
    return ""


def _stripped(item: Any, refusal: str) -> Any:
    """`item` with read-only NumPy arrays in place of `ArrayLike`s."""
    if isinstance(item, ArrayLike):
        with noting:
            array = np.asarray(to_numpy(item.__plain__(f"{refusal} Using it here"))).view()
        array.flags.writeable = False
        return array
    if type(item) in (list, tuple):
        return type(item)(_stripped(part, refusal) for part in item)
    if type(item) is dict:
        return {key: _stripped(part, refusal) for key, part in item.items()}
    return item
