"""`Tracer`, which stands for an array under a transform, and behaves as that array would."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from ..arrays import IMPORT, MOST_OBJECTS, Array, ArrayLike, apparent_type
from ..core import Primitive, Value, current, next_birth, read, stop_gradient
from ..frames import OUR_FOLDER, users_line

PLAIN_TABLE = (
    "If this is `table[i]` with a plain array as the table, pass that array as an argument, "
    "or write Value(table, requires_grad=False)[i]."
)
RESHAPES = "jit and vmap cannot change a shape or dtype in place. Use reshape or astype."
ONLY_NUMBERS = (
    "Under jit or vmap, a data frame or a subclass of ndarray is only its numbers, without its own "
    "arithmetic. Use frame.to_numpy() or np.asarray(array), outside the function."
)

NUMBERS = {float: np.dtype(float), int: np.dtype(int), bool: np.dtype(bool)}
SCALARS = {*NUMBERS, np.float64, np.float32}


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""


def refusal(message: str, line: str = "") -> TraceError:
    """An error to raise while tracing. It stands even if the function catches it."""
    error = TraceError(message + (line or users_line()))
    for interpreter in running():
        if hasattr(interpreter, "failure"):
            interpreter.failure = interpreter.failure or error
    return error


class _Number(Primitive):
    """Gives a Python number, which unlike a NumPy scalar does not widen float32."""

    def __call__(self, *args: Any, **params: Any) -> Any:
        (x,) = args
        return super().__call__(read(x.detach()) if isinstance(x, Value) else x)


number = _Number(
    lambda x: np.asarray(x).item(), name="number", batching_rule=lambda op, _, x: stop_gradient(x)
)


def is_number(x: Any) -> bool:
    """Whether `x` is a Python number, or stands for one."""
    return type(x) in NUMBERS or (isinstance(x, Tracer) and x.is_number)


def are_bare(args: Sequence[Any]) -> bool:
    """Whether a primitive can take these as they are, with no `Value` to record a node for."""
    for x in args:
        if (kind := type(x)) is np.ndarray:
            if x.dtype.kind not in "fiubc":
                return False
        elif kind not in SCALARS and not (issubclass(kind, Tracer) and not x.successor):
            return False
    return True


def example_of(x: Array) -> Array:
    """Plain numbers of the shape and dtype of `x`."""
    x = x.__contents__() if isinstance(x, Value) else x
    return x.example if isinstance(x, Tracer) else x


def running() -> Iterator[Any]:
    """This thread's interpreters, from the innermost out."""
    interpreter = current().interpreter
    while interpreter:
        yield interpreter
        interpreter = interpreter.below


def innermost(kind: type) -> Any:
    """The innermost interpreter of this class that is running, or None."""
    interpreter = current().interpreter
    while interpreter and not isinstance(interpreter, kind):
        interpreter = interpreter.below
    return interpreter


def _keeping_numbers(method: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that, like Python's, gives a Python number when it is given only those."""

    def operator(*operands: Any) -> Any:
        result = method(*operands)
        return number(result) if all(map(is_number, operands)) else result

    return operator


def _check_plain(operands: Any) -> None:
    """Uncompiled, the result would be a `Series`, say, whose `sum` skips NaN."""
    for kind in map(type, operands):
        is_subclass = issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap)
        if is_subclass or kind.__module__.startswith("pandas"):
            raise refusal(ONLY_NUMBERS)


def _on_plain_operands(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def operator(self: Tracer, other: Any) -> Any:
        if type(other) not in SCALARS and not isinstance(other, Tracer):
            _check_plain([other])
        return method(self, other)

    return operator


def _unsupported(name: str) -> property:
    """An attribute that only the real thing has. `hasattr` must not pass over it in silence."""

    def get(self: Tracer) -> NoReturn:
        if hasattr(self.plain_type, name) and not _in_our_code():
            raise refusal(f"jit and vmap do not support `.{name}`. Use NumPy's functions instead.")
        raise AttributeError(f"{self.dtype}{list(self.shape)} has no attribute {name!r}.")

    return property(get)


def _in_our_code(depth: int = 2) -> bool:
    """Whether our code called the function that asks."""
    return sys._getframe(depth).f_code.co_filename.startswith(OUR_FOLDER)


class Tracer(ArrayLike):
    """A subclass holds what its `interpreter` needs to know, and an `example` of its numbers."""

    __slots__ = ("_dtype", "_shape", "birth", "interpreter", "is_number")
    example: Any

    def __init__(self, interpreter: Any, shape: Any, dtype: Any, is_number: bool = False) -> None:
        self.interpreter, self._shape, self._dtype = interpreter, shape, dtype
        self.is_number, self.birth = is_number, next_birth()
        self.successor = self.origin = self.views = None

    @property
    def has_derivative(self) -> bool:
        """Whether a transform or a graph outside differentiates through it."""
        return False

    @property
    def plain_type(self) -> type:
        if self.is_number:
            return type(self.example)
        if self.device != "cpu":  # whose library must go on seeing that this is no array
            return type(self)
        return np.ndarray if self.shape else self.dtype.type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The user's `isinstance(x, np.ndarray)` must take the branch that it takes on arrays."""
        caller = sys._getframe(1)
        if caller.f_code.co_filename.startswith(OUR_FOLDER):
            return type(self)
        real = self.plain_type
        if caller.f_code is ABCMeta.__instancecheck__.__code__ and not _in_our_code(3):
            asked = caller.f_locals["cls"]  # such as `Iterable`, which looks at our own type too
            if issubclass(Tracer, asked) and not issubclass(real, asked):
                raise refusal(f"jit cannot answer isinstance(x, {asked.__name__}). Ask np.ndim(x).")
        return real if self.is_number else apparent_type(self, caller, True)

    def __hash__(self) -> int:
        if current().interpreter:
            self.__plain__("Using data as a key, or in a set,")
        return id(self)

    def __as_array__(self) -> Tracer:
        return self.astype(self.dtype) if self.is_number else super().__as_array__()

    def __plain__(self, use: str, remedy: str = "") -> Array:
        raise NotImplementedError

    def __numbers__(self, dtype: Any, copy: bool | None) -> np.ndarray:
        remedy = PLAIN_TABLE if self.dtype.kind in "iu" else f"Make arrays with {IMPORT}."
        array = np.array(self.__plain__("Converting to a NumPy array", f"{remedy} "), dtype)
        array.flags.writeable = bool(copy)  # or a write would be lost
        return array

    def __float__(self) -> float:
        use = "Converting to a float (float(x), math.exp(x), out[i] = x)"
        return float(self.__plain__(use, f"Use NumPy's functions, and make arrays with {IMPORT}. "))

    def __bool__(self) -> bool:
        return bool(self.__plain__("Branching on data (if, while, and, or, max, min)"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind in "fc":  # no refusal: NumPy 2.0's `**` tries this first
            raise TypeError(f"{self.dtype}{list(self.shape)} cannot be used as one integer.")
        remedy = f"For the slice `x[i : i + n]`, write x[i + np.arange(n)]. {PLAIN_TABLE} "
        return int(self.__plain__("Using data as a Python integer", remedy))

    def item(self) -> Any:
        return number(self.reshape(()) if self.shape else self)

    def tolist(self) -> Any:
        if self.__is_plain__() or self.size > MOST_OBJECTS:
            return self.__plain__("tolist()").tolist()
        return [part.tolist() for part in self] if self.shape else self.item()

    def __format__(self, spec: str) -> str:
        return format(self.__plain__("Formatting"), spec) if spec else repr(self)

    def _refuse_change(self, _: Any) -> NoReturn:
        raise refusal(RESHAPES)

    shape: Any = property(attrgetter("_shape"), _refuse_change)
    dtype: Any = property(attrgetter("_dtype"), _refuse_change)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        _check_plain(args)
        return super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        _check_plain(args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    __eq__, __ne__ = _keeping_numbers(ArrayLike.__eq__), _keeping_numbers(ArrayLike.__ne__)
    __lt__, __le__ = _keeping_numbers(ArrayLike.__lt__), _keeping_numbers(ArrayLike.__le__)
    __gt__, __ge__ = _keeping_numbers(ArrayLike.__gt__), _keeping_numbers(ArrayLike.__ge__)
    __abs__ = _keeping_numbers(ArrayLike.__abs__)

    def __deepcopy__(self, memo: Any = None) -> Tracer:
        return self.copy()

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.dtype}{list(self.shape)}>"


for _name in {*dir(np.ndarray), *dir(float), *dir(int)} - {*dir(Tracer)}:
    if not _name.startswith("_"):
        setattr(Tracer, _name, _unsupported(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    for _method in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(Tracer, _method, _on_plain_operands(getattr(Tracer, _method)))
for _method in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Tracer, _method, _on_plain_operands(getattr(Tracer, _method)))
