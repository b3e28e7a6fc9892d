"""`Value`, a number or array that remembers how it was made.

Its operators come from `arrays/operators.py`: `a * b` calls the `Primitive` for
`np.multiply`, which computes the product and makes a `node` of it.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, conjugate, latest, require_real_loss
from ..habits import hinting
from .backward import propagate
from .conversions import without_gradient
from .fields import Fields, add_to_grads, as_stored, shaped_like
from .mode import current
from .storage import read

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
_blank = object.__new__


class Value(Fields):
    """A scalar or an array that records the operations applied to it.

    `data` is a number, a nested list or an array, and is copied; a list of `Value`s is stacked.
    Integers become float64, unless `requires_grad` is false. `label` names it in pictures.
    """

    __slots__ = ("birth", "inputs", "params", "primitive", "saved", "scope")
    primitive: Primitive | None  # the operation that made it: None for a leaf
    inputs: tuple[Any, ...]  # that operation's arguments: Values and constants
    params: dict[str, Any]  # its keyword arguments
    saved: tuple[Array, ...]  # its result and arguments, as the arrays that it saw
    scope: tuple[Any, ...]  # the modules that were running
    birth: int

    def __init__(self, data: Any, label: str = "", *, requires_grad: bool = True) -> None:
        if type(label) is tuple and Value in map(type, label):
            raise TypeError(NO_CHILDREN)
        node(None, scope=current().scope, value=self)
        self.label, self._needs_grad = label, bool(requires_grad)
        if type(data) is float:
            self._data = np.float64(data)
            return
        source = as_array(data) if requires_grad else without_gradient(as_array(data))
        if isinstance(source, Value):  # made from other Values: become one more step of their graph
            step = source if source is not data else source.copy()
            self.primitive, self.inputs, self.params = step.primitive, step.inputs, step.params
            self.saved, self.birth, source = step.saved, next_birth(), read(step)
        self._data = as_stored(source, requires_grad)

    @hinting
    def backward(self, grad: Any = None) -> None:
        """Add this value's derivative to the `grad` of every leaf that it depends on.

        A value of more than one element needs `grad`, the gradient that arrives at it.
        """
        root = latest(self)  # itself, unless it was written to in place
        if not root._needs_grad:
            raise RuntimeError(NOTHING_TRAINABLE)
        add_to_grads(propagate(root, asarray_like(_seed(root, grad), root)))

    @property
    def op(self) -> str | None:
        """The name of the operation that made this value, or None for a leaf."""
        return self.primitive.name if self.primitive else None

    @property
    def parents(self) -> tuple[Value, ...]:
        """The `Value`s among that operation's arguments."""
        return tuple(parent for parent in self.inputs if isinstance(parent, Value))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, grad, label, requires_grad = state
        Value.__init__(self, data, label, requires_grad=requires_grad)
        self._grad = grad


class State(Value):
    """Numbers that change from step to step without being trained, such as a running mean.

    Assign to `data` to change it. A module's `state_dict()` holds it and `parameters()` does not.
    """

    __slots__ = ()
    _is_trainable = False

    def __init__(self, data: Any, label: str = "") -> None:
        super().__init__(data, label, requires_grad=False)


def node(
    data: Array,
    primitive: Primitive | None = None,
    inputs: Any = (),
    saved: tuple[Array, ...] = (),
    params: dict[str, Any] = {},  # noqa: B006 (never written to)
    scope: tuple[Any, ...] = (),
    value: Any = None,
) -> Value:
    """Make a `Value`, or fill a blank one, around an array that nobody writes to.

    With no primitive, it is a constant.
    """
    if value is None:
        value = _blank(Value)
    value._data, value._grad, value.label = data, None, ""
    value.primitive, value.inputs, value.saved = primitive, inputs, saved
    value.params, value.scope, value.birth = params, scope, next_birth()
    value._needs_grad = primitive is not None
    value.successor = value.origin = value.views = None  # for writes in place
    return value


def _seed(root: Value, grad: Any) -> Array:
    """The gradient with which the backward pass starts: the user's, or else 1."""
    if grad is not None:
        return conjugate(shaped_like(root, grad, "grad"))  # see arrays/complexes.py
    if root.shape and root.size != 1:
        raise ValueError(
            f"backward() on shape {root.shape} needs a gradient of that shape. "
            "Pass one, or reduce the value first: v.sum().backward()."
        )
    require_real_loss(root)
    return np.ones(root.shape, root.dtype) if root.shape else root.dtype.type(1)
