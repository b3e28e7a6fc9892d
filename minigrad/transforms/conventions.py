"""Calling conventions: what the transforms take from their callers, and what they hand back."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, as_array, asarray_like, in_dtype, is_on_device, to_numpy
from ..core import Primitive, Results, Value, current, node, read, result, stop_gradient
from ..ops.arithmetic import copy
from ..tracing import is_number, trees
from ..tracing.trees import Tree

Function = Callable[..., Any]

NOT_A_FIELD = (
    "{}.{} holds numbers but is no field of the dataclass, so it would not follow the fields under "
    "a transform. Make it a property, or declare it as a field."
)


def require_function(f: Any) -> None:
    if not callable(f):
        raise TypeError(f"Expected a function to transform, but got {type(f).__name__}.")


def named_after(f: Any) -> Callable[[Function], Function]:
    """A decorator for what a transform makes of `f`."""
    require_function(f)
    return functools.wraps(f, assigned=("__module__", "__name__", "__qualname__"), updated=())


def flattened(tree: Tree) -> tuple[list[Any], trees.Unflatten]:
    """`trees.flatten`, for a tree whose leaves a transform will replace."""
    return trees.flatten(tree, _require_only_fields)


def _require_only_fields(dataclass: Any) -> None:
    """What it has derived from its fields would be left stale."""
    fields = trees.children(dataclass)
    for name, extra in getattr(dataclass, "__dict__", {}).items():
        if name not in fields and (isinstance(extra, float | complex) or hasattr(extra, "dtype")):
            raise TypeError(NOT_A_FIELD.format(type(dataclass).__name__, name))


def is_module(x: Any) -> bool:
    return callable(x) and hasattr(x, "named_parameters")


def numbers_of(x: Any) -> Array:
    return read(x) if isinstance(x, Value) else x


def needs_grad(x: Any) -> bool:
    return isinstance(x, Value) and x.requires_grad


def holds_floats(x: Array) -> bool:
    """Whether it can have a derivative. A Python number among arrays is a setting."""
    return not is_number(x) and x.dtype.kind in "fc"


def as_value(x: Any) -> Value:
    """`x` as it is now, or a constant that holds a copy of it."""
    if isinstance(x, Value) and not x.successor:
        return x
    array = as_array(x)
    return array if isinstance(array, Value) else node(own(array, "K"))


def as_results(op: Primitive, inputs: Any, saved: Any, outs: Sequence[Array]) -> list[Value]:
    """Nodes for the results of `op`, which have been computed some other way."""
    parts, scope = Results(outs), current().scope
    whole = node(parts, op, inputs, (parts, *saved), scope=scope)
    return [node(y, result, (whole,), (y, parts), {"index": i}, scope) for i, y in enumerate(parts)]


def own(array: Array, order: Any = "C") -> Array:
    """A copy, if anyone could write to `array`. An argument keeps its order, and so its views."""
    if type(array) is np.ndarray:
        return array.copy(order) if array.shape else array[()]
    if isinstance(array, ArrayLike):
        return copy(array) if array.shape or array.views is not None else array
    return array.copy() if is_on_device(array) else array


def zeros_like(x: Array) -> Array:
    """Plain zeros, whatever `x` is."""
    return asarray_like(np.zeros(x.shape, x.dtype)[()], x)


def split_aux(returned: Any, has_aux: bool) -> tuple[Tree, Tree]:
    """What a function to be differentiated returned, as (result, aux)."""
    if has_aux and (not isinstance(returned, tuple | list) or len(returned) != 2):
        raise TypeError("With has_aux=True, the function must return (result, aux).")
    y, aux = returned if has_aux else (returned, None)
    if type(y) is not Value and not trees.leaves(y):
        raise TypeError(f"The function must return numbers, but returned {y!r}.")
    return y, aux


def directions(given: Tree, like: Tree, leaves: list[Array], name: str) -> list[Array]:
    """The user's tangents or cotangents, one for each of the `leaves` of `like`, if they fit."""
    parts = []
    for part, wanted in zip(map(as_array, trees.aligned(given, like, name)), leaves):
        if part.shape != wanted.shape:
            raise ValueError(f"{name} must have shape {wanted.shape}, not {part.shape}.")
        if wanted.dtype.kind in "fc" and part.dtype != wanted.dtype:
            part = in_dtype(part, wanted.dtype)
        parts.append(asarray_like(part, wanted))
    return parts


def released(x: Array, keep_graph: bool) -> Array:
    """`x` for the caller: a `Value` if anything may differentiate it, else their own array."""
    if keep_graph and current().recording:
        return own(as_value(x))  # two gradients may be one node
    if type(numbers := numbers_of(x)) is np.float64:
        return numbers
    if isinstance(numbers, ArrayLike):  # an enclosing transform's tracer
        if not current().recording:
            return stop_gradient(numbers)
        return node(numbers) if numbers.has_derivative else own(numbers)  # type: ignore[attr-defined]
    # A single number goes to the CPU, as `v.data` gives it and SciPy wants it.
    return own(numbers if numbers.shape else to_numpy(numbers))
