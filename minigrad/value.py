"""`Value`, a number or array that remembers how it was made, and the primitives that make one."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import float64, ndarray

from .backward import propagate
from .conversion import as_array, as_operand, real
from .devices import beside, device_of, is_cupy, moved, together
from .dispatch import FUNCTIONS, ArrayLike
from .mode import current
from .scalars import propagate_scalars
from .storage import Array, Buffer, lend, read, write

Rule = Callable[..., Array]

CUTS_GRAPH = (
    "{} would cut this Value from its graph. To keep the gradient, use NumPy's functions "
    "(np.exp(v), np.stack([a, b]), A @ v, out.at[i].set(v)). To read it, use v.item() or v.data."
)
NOTHING_TRAINABLE = (
    "This value depends on nothing that needs a gradient. Was it computed under mg.no_grad(), "
    "or only from plain arrays, .data or Values with requires_grad=False?"
)

# A value is always younger than its parents, so age gives the order of the backward pass.
next_birth = functools.partial(next, itertools.count())

_new = object.__new__
_NUMBERS, _ARRAYS = (int, float), (np.generic, ArrayLike)
_ONES = {float64: float64(1), np.float32: np.float32(1)}
_NO_PARAMS: dict[str, Any] = {}
_READY = {ndarray, float64, np.float32}  # the usual contents of a Value, which need no closer look


def _arithmetic(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """An operator that records the commonest case itself, in half of `Primitive`'s time."""

    op: Any = None
    is_revised = ufunc is np.divide or (ufunc is np.multiply and not reflected)

    def method(self: Value, other: Any) -> Any:
        nonlocal op
        op = op or FUNCTIONS[ufunc]  # `ops` fills the table after this class is made
        mode, kind = current(), type(other)
        if is_revised and (kind is Value or reflected):  # see `ops.ufuncs.Revised`
            return op(other, self) if reflected else op(self, other)
        if self._needs_grad and mode.recording and not (mode.trace or mode.watch):
            a = self._data
            if kind is Value:
                b = other._data
                other._uses += 1
            elif kind is float or kind is int:
                b = other
            else:
                b = other.copy("K") if kind is ndarray and other.dtype.kind == "f" else None
            if b is not None and type(a) is not Buffer and type(b) is not Buffer:
                self._uses += 1
                value = _new(Value)
                try:
                    if reflected:
                        value._data = out = op.forward(b, a)
                        value._inputs, value._seen = (other, self), (out, b, a)
                    else:
                        value._data = out = op.forward(a, b)
                        value._inputs, value._seen = (self, other), (out, a, b)
                except TypeError:
                    pass  # they are on two devices, which `Primitive` attends to
                else:
                    value._op, value._params, value._scope = op, _NO_PARAMS, mode.scope
                    value._birth, value._uses, value.label = next_birth(), 0, ""
                    value._grad, value._needs_grad = None, True
                    return value
        return op(other, self) if reflected else op(self, other)

    return method


def _function(key: Any) -> Callable[[Any], Any]:
    """Like `_arithmetic`, for a method with no argument on a float64 scalar."""

    def method(self: Value) -> Any:
        op: Any = FUNCTIONS[key]
        mode, a = current(), self._data
        if (
            type(a) is not float64
            or not (self._needs_grad and mode.recording)
            or mode.trace
            or mode.watch
        ):
            return op(self)
        self._uses += 1
        value = node(out := op.forward(a))
        value._op, value._inputs, value._needs_grad = op, (self,), True
        value._seen, value._params, value._scope = (out, a), _NO_PARAMS, mode.scope
        return value

    method.__doc__ = f"{getattr(key, '__name__', key)}, element by element."
    return method


class Value(ArrayLike):
    """A scalar or an array that records the operations applied to it.

    `data` is a number, a nested list or an array, and is copied; a list of `Value`s is stacked.
    Integers become float64, unless `requires_grad` is false. `label` names it in pictures.
    """

    __slots__ = (
        "__weakref__",
        "_birth",
        "_data",
        "_grad",  # None stands for zero
        "_inputs",  # the operation's arguments: Values and constants
        "_needs_grad",
        "_op",
        "_params",  # the operation's keyword arguments
        "_scope",
        "_seen",  # the result and the arguments, as the arrays that the forward pass saw
        "_uses",  # at least the number of operations that recorded it as an input
        "label",
    )
    _birth: int
    _data: Array
    _grad: Array
    _inputs: tuple[Any, ...]
    _needs_grad: bool
    _op: Primitive | None
    _params: dict[str, Any]
    _scope: tuple[Any, ...]  # the modules that were running when a result or a constant was made
    _seen: tuple[Array, ...]
    _uses: int

    def __init__(self, data: Any, label: str = "", *, requires_grad: bool = True) -> None:
        self.label, self._needs_grad = label, bool(requires_grad)
        self._grad, self._op, self._inputs = None, None, ()
        self._uses = 0
        if not requires_grad:
            self._scope = current().scope
        if type(data) is float or (type(data) is int and requires_grad):
            self._data, self._birth = float64(data), next_birth()
            return
        source = as_array(data)
        if isinstance(source, Value):
            if source._needs_grad and requires_grad and current().recording:
                # Made from other Values: become one more step of their graph.
                step = source if source is not data else source.copy()
                self._op, self._inputs, self._params = step._op, step._inputs, step._params
                self._seen, self._scope = step._seen, step._scope
            source = read(source, "_data")
        dtype = source.dtype.newbyteorder("=")
        if dtype.kind == "f" or requires_grad:
            dtype = np.dtype(np.float32 if dtype.char in "ef" else float64)
        self._data = _own_copy(source, dtype)
        self._birth = next_birth()

    @property
    def data(self) -> Any:
        """The numbers: a float for a scalar, else an array. Writable."""
        if type(self._data) is float64 and not current().trace:
            return float(self._data)
        return lend(self, "_data")

    @data.setter
    def data(self, data: Any) -> None:
        if type(data) is float and type(self._data) is float64 and not current().trace:
            self._data = float64(data)
        else:
            write(self, "_data", self._shaped_like_me(data, "data"))

    @property
    def grad(self) -> Any:
        """The gradient that `backward()` left here, with this value's shape and dtype. Writable."""
        trace = current().trace
        if type(self._grad) is float64 and not trace:
            return float(self._grad)
        if (trace or self._grad is None) and read(self, "_grad") is None:
            write(self, "_grad", beside(np.zeros(self.shape, self.dtype)[()], self))
        return lend(self, "_grad")

    @grad.setter
    def grad(self, grad: Any) -> None:
        zero = (isinstance(grad, _NUMBERS) and grad == 0) or grad is None
        if zero and not current().trace:
            self._grad = None
        else:
            write(self, "_grad", None if zero else self._shaped_like_me(grad, "grad"))

    @property
    def requires_grad(self) -> bool:
        """Whether `backward()` reaches this value. Set it to False to freeze a parameter."""
        if trace := current().trace:
            trace.is_older(self)
        return self._needs_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if flag and (self.dtype.kind != "f" or isinstance(self, State)):
            kind = f"{type(self).__name__} of {self.dtype}"
            raise TypeError(f"A {kind} has no gradient. Use Value(v.data) instead.")
        if self.requires_grad != bool(flag):
            self._needs_grad = bool(flag)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis: () for a scalar."""
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type of the elements."""
        return self._data.dtype

    @property
    def device(self) -> str:
        """Where the numbers lie: "cpu", or "cuda" if they are a CuPy array."""
        return device_of(self._data)

    @property
    def op(self) -> str | None:
        """The name of the operation that made this value, or None for a leaf."""
        return None if self._op is None else self._op.name

    @property
    def parents(self) -> tuple[Value, ...]:
        """The `Value`s among that operation's arguments."""
        return tuple(parent for parent in self._inputs if isinstance(parent, Value))

    def backward(self, grad: Any = None) -> None:
        """Add this value's derivative to the `grad` of every leaf that it depends on.

        A value of more than one element needs `grad`, the gradient that arrives at it.
        """
        if not self._needs_grad:
            raise RuntimeError(NOTHING_TRAINABLE)
        if grad is not None:
            seed = self._shaped_like_me(grad, "grad")
        elif not self._data.shape:
            seed = _ONES.get(type(self._data)) or beside(self.dtype.type(1), self)
        elif self.size == 1:
            seed = beside(np.ones(self.shape, self.dtype), self)
        else:
            raise ValueError(
                f"backward() on shape {self.shape} needs a gradient of that shape. "
                "Pass one, or reduce the value first: v.sum().backward()."
            )
        # Finish the pass first, so that a rule which fails changes no leaf's gradient.
        mode = current()
        tracing = mode.trace
        plain_scalar = type(seed) is float64 and not (tracing or mode.watch)
        gradients = (plain_scalar and propagate_scalars(self, seed)) or propagate(self, seed)
        for node, gradient in gradients.items():
            if not tracing and (node._grad is None or node._op):
                node._grad = gradient
            else:
                before = None if node._op else read(node, "_grad")
                write(node, "_grad", gradient if before is None else before + gradient)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return read(self, "_data").item()

    def tolist(self) -> Any:
        """The numbers, as nested Python lists."""
        return read(self, "_data").tolist()

    def detach(self) -> Value:
        """The same numbers, with no graph and no gradient."""
        value = node(read(self, "_data"))
        value._scope = current().scope
        return value

    def _plain(self, use: str) -> Array:
        if self._needs_grad and current().recording:
            raise TypeError(CUTS_GRAPH.format(use))
        array = read(self, "_data")
        return array._plain(use) if isinstance(array, ArrayLike) else array

    def _shaped_like_me(self, data: Any, name: str) -> Array:
        """A copy of `data` in this value's dtype and device. A single number fills the shape."""
        array, dtype = as_array(data), self.dtype
        if isinstance(array, Value):
            array = read(array, "_data")
        if array.dtype.kind == "f" and dtype.kind != "f":
            raise TypeError(f"This Value holds {dtype}, not floats. Create it from a float.")
        if array.shape != self.shape:
            if array.shape:
                raise ValueError(f"{name} must have shape {self.shape}, not {array.shape}.")
            array = np.broadcast_to(array, self.shape)
        return _own_copy(beside(array, self), dtype)

    __add__, __radd__ = _arithmetic(np.add), _arithmetic(np.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(np.subtract), _arithmetic(np.subtract, reflected=True)
    __mul__, __rmul__ = _arithmetic(np.multiply), _arithmetic(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(np.divide), _arithmetic(np.divide, reflected=True)
    __matmul__ = _arithmetic(np.matmul)
    __neg__, relu = _function(np.negative), _function("relu")
    tanh, log = _function(np.tanh), _function(np.log)

    def __bool__(self) -> bool:
        return bool(read(self, "_data"))

    def __index__(self) -> int:
        return operator.index(moved(read(self, "_data"), "cpu"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        name, array = type(self).__name__, moved(read(self, "_data"), "cpu")
        text = np.array2string(array, prefix=f"{name}(") if type(array) is ndarray else array
        notes = f", label={self.label!r}" * bool(self.label)
        notes += ", device='cuda'" * (self.device == "cuda")
        return f"{name}({text!s}{notes})"

    def __copy__(self) -> Value:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Value:
        if self._op is not None and current().recording:
            raise TypeError(CUTS_GRAPH.format("copy.deepcopy (unlike v.copy())"))
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        return read(self, "_data"), read(self, "_grad"), self.label, self._needs_grad

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, grad, label, requires_grad = state
        Value.__init__(self, data, label, requires_grad=requires_grad)
        self._grad = grad


class State(Value):
    """Numbers that change from step to step without being trained, such as a running mean.

    Assign to `data` to change it. A module's `state_dict()` holds it and `parameters()` does not.
    """

    __slots__ = ()

    def __init__(self, data: Any, label: str = "") -> None:
        super().__init__(data, label, requires_grad=False)

    def to(self, device: str) -> State:
        """Itself if it is on this device, or else a new `State` that is."""
        there = super().to(device)
        return self if there is self else State(there, self.label)


def node(array: Array) -> Value:
    """A constant `Value` around an array that nobody writes to, with no copy and no checks."""
    value = _new(Value)
    value._data, value._birth = array, next_birth()
    value._grad = value._op = None
    value._uses = 0
    value._inputs, value._needs_grad, value.label = (), False, ""
    return value


class Primitive:
    """An operation whose derivative is given, not derived from its parts. See `mg.primitive`."""

    def __init__(
        self,
        forward: Callable[..., Array],
        *rules: Rule | None,
        name: str = "",
        elementwise: bool = False,
        joint_rule: Callable[..., Sequence[Array | None]] | None = None,
        inline: bool = False,
        foreign: bool = False,
    ) -> None:
        self.forward, self.rules, self.elementwise = forward, rules, elementwise
        self.name = name or forward.__name__
        self.on_gpu = forward  # `ops/cuda.py` replaces a few
        # For any number of arguments: one rule that returns all of their gradients.
        self.joint_rule = joint_rule
        # `forward` is itself made of supported functions, so `jit` may compile it as written.
        self.inline = inline
        self.foreign = foreign  # a user's
        self.differentiable = any(rules) or joint_rule is not None
        self.plain_rules = rules if all(rules) and not foreign else ()  # for `propagate_scalars`

    def __call__(self, *args: Any, **params: Any) -> Any:
        mode = current()
        trace = mode.trace
        arrays = []
        any_value = needs_grad = on_gpu = False
        loose = []  # where the plain arrays are
        for arg in args:
            if isinstance(arg, Value):
                any_value = True
                if arg._needs_grad:
                    needs_grad = True
                    arg._uses += 1
                array = arg._data
                if trace or type(array) not in _READY:
                    array = read(arg, "_data")
                    on_gpu = on_gpu or is_cupy(array)
                arrays.append(array)
                continue
            kind = type(arg)
            if kind is not float and kind is not int and kind is not bool:
                if kind is not ndarray and not isinstance(arg, _ARRAYS):
                    if not is_cupy(arg):
                        return self(*map(as_operand, args), **params)
                    on_gpu = True
                loose.append(len(arrays))
            arrays.append(arg)
        for position in loose if any_value else ():
            array = real(arrays[position])
            if needs_grad and mode.recording:  # the graph keeps it, and the user may refill it
                arrays[position] = array.copy("K") if type(array) is ndarray else array.copy()

        if trace:
            out = trace.apply(self, arrays, params)
        elif on_gpu:
            arrays = together(self.name, arrays)
            out = self.on_gpu(*arrays, **params)
        else:
            out = self.forward(*arrays, **params)
        if not any_value:
            return out

        if type(out) is ndarray and not out.shape:
            out = out[()]
        value = node(out)
        value._scope = mode.scope
        if needs_grad and mode.recording and self.differentiable:
            value._op, value._inputs, value._needs_grad = self, args, True
            value._seen, value._params = (out, *arrays), params
        if mode.watch:
            mode.watch.forward(self, arrays, value)
        return value

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def _own_copy(array: Array, dtype: np.dtype) -> Array:
    copy = array.astype(dtype)
    return copy[()] if type(copy) is ndarray and not copy.shape else copy
