"""`Value`, a number or array that remembers how it was made.

Its operators and methods come from `arrays/dispatch.py`: `a * b` calls the `Primitive` for
`np.multiply`. On a first reading, take `interpreter` (a running transform) and `successor` (what
an array became when it was written in place) to be None, as they are in a plain program.
"""

from __future__ import annotations

import itertools
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float64, ndarray

from ..arrays import (
    FUNCTIONS,
    Array,
    as_array,
    asarray_like,
    conjugate,
    latest,
    require_fit,
    require_real_loss,
)
from .backward import propagate
from .conversions import Conversions, without_gradient
from .mode import current
from .storage import DATA, GRAD, lend, read, write

if TYPE_CHECKING:
    from .primitive import Primitive

NOTHING_TRAINABLE = (
    "This value depends on nothing that needs a gradient. Was it computed under mg.no_grad(), "
    "or only from plain arrays, .data or Values with requires_grad=False? "
    "Within vmap or jvp, use mg.grad."
)
NO_CHILDREN = (
    "A Value's second argument is its label, not micrograd's children. Operations record their "
    "own inputs, and mg.primitive makes a new operation."
)

# A value is always younger than its inputs, so age gives the order of the backward pass.
next_birth = itertools.count().__next__
_new, _NUMBERS = object.__new__, (int, float)


class Value(Conversions):
    """A scalar or an array that records the operations applied to it.

    `data` is a number, a nested list or an array, and is copied; a list of `Value`s is stacked.
    Integers become float64, unless `requires_grad` is false. `label` names it in pictures.
    """

    __slots__ = (
        *("_data", "_grad", "_needs_grad", "label"),
        *("birth", "inputs", "params", "primitive", "saved", "scope"),
    )
    _data: Array
    _grad: Array  # None stands for zero
    _needs_grad: bool
    label: str
    primitive: Primitive | None  # the operation that made it: None for a leaf
    inputs: tuple[Any, ...]  # that operation's arguments: Values and constants
    params: dict[str, Any]  # its keyword arguments
    saved: tuple[Array, ...]  # its result and arguments, as the arrays that it saw
    scope: tuple[Any, ...]  # the modules that were running
    birth: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return node(None, scope=current().scope, kind=cls)

    def __init__(self, data: Any, label: str = "", *, requires_grad: bool = True) -> None:
        if type(label) is tuple and Value in map(type, label):
            raise TypeError(NO_CHILDREN)
        self.label, self._needs_grad = label, bool(requires_grad)
        if type(data) is float:
            self._data = float64(data)
            return
        source = as_array(data)
        if not requires_grad:
            source = without_gradient(source)
        elif isinstance(source, Value):
            # Made from other Values: become one more step of their graph.
            step = source if source is not data else source.copy()
            self.primitive, self.inputs, self.params = step.primitive, step.inputs, step.params
            self.saved, self.birth, source = step.saved, next_birth(), read(step)
        dtype = source.dtype.newbyteorder("=")
        if dtype.kind == "f" or (requires_grad and dtype.kind != "c"):
            dtype = np.dtype(np.float32 if dtype.char in "ef" else float64)
        self._data = _own_copy(source, dtype)

    def backward(self, grad: Any = None) -> None:
        """Add this value's derivative to the `grad` of every leaf that it depends on.

        A value of more than one element needs `grad`, the gradient that arrives at it.
        """
        if self.successor and latest(self) is not self:
            return latest(self).backward(grad)
        if not self._needs_grad:
            raise RuntimeError(NOTHING_TRAINABLE)
        if grad is not None:
            seed = conjugate(shaped_like(self, grad, "grad"))  # see arrays/complexes.py
        elif type(self._data) is float64:
            seed = float64(1)
        elif self.size == 1:
            require_real_loss(self._data)
            seed = np.ones(self.shape, self.dtype) if self.shape else self.dtype.type(1)
        else:
            raise ValueError(
                f"backward() on shape {self.shape} needs a gradient of that shape. "
                "Pass one, or reduce the value first: v.sum().backward()."
            )
        # Finish the pass first, so that a rule which fails changes no leaf's gradient.
        gradients = propagate(self, asarray_like(seed, self))
        interpreter = current().interpreter
        for value, gradient in gradients.items():
            if type(gradient) is not float64 and value._data.dtype.kind == "c":
                gradient = conjugate(gradient)
            if not interpreter and (value._grad is None or value.primitive):
                value._grad = gradient
            else:
                before = None if value.primitive else read(value, GRAD)
                write(value, GRAD, gradient if before is None else before + gradient)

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
        if flag and (self.dtype.kind not in "fc" or isinstance(self, State)):
            kind = f"{type(self).__name__} of {self.dtype}"
            raise TypeError(f"A {kind} has no gradient. Use Value(v.data) instead.")
        if self.requires_grad != bool(flag):
            latest(self)._needs_grad = bool(flag)

    shape: Any = property(attrgetter("_data.shape"), doc="The size of each axis: () for a scalar.")
    dtype: Any = property(attrgetter("_data.dtype"), doc="The NumPy type of the elements.")

    @property
    def op(self) -> str | None:
        """The name of the operation that made this value, or None for a leaf."""
        return self.primitive.name if self.primitive else None

    @property
    def parents(self) -> tuple[Value, ...]:
        """The `Value`s among that operation's arguments."""
        return tuple(parent for parent in self.inputs if isinstance(parent, Value))

    def detach(self) -> Value:
        """The same numbers, with no graph and no gradient."""
        return FUNCTIONS["stop_gradient"](self)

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


def node(
    data: Array,
    primitive: Primitive | None = None,
    inputs: Any = (),
    saved: tuple[Array, ...] = (),
    params: dict[str, Any] = {},  # noqa: B006 (never written to)
    scope: tuple[Any, ...] = (),
    kind: type[Value] = Value,
) -> Value:
    """Make a `Value` around an array that nobody writes to. With no primitive, it is a constant."""
    value = _new(kind)
    value._data, value._grad, value.label = data, None, ""
    value.primitive, value.inputs, value.saved = primitive, inputs, saved
    value.params, value.scope, value.birth = params, scope, next_birth()
    value._needs_grad = primitive is not None
    value.successor = value.origin = value.views = None
    return value


def shaped_like(value: Value, data: Any, name: str) -> Array:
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
