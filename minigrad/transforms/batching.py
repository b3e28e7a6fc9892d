"""`vmap`: a function of one sample, run on a whole batch with one NumPy call for each primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import random
from ..arrays import Array, Audit, as_array, latest, noting
from ..core import DATA, Mode, Primitive, Value, node, switched
from ..ops.batching import Unbatched, elementwise_rule
from ..ops.shapes import broadcast
from ..tracing import Tracer, example_of, refusal, trees
from ..tracing.trees import Tree
from .conventions import flattened, is_module, named_after, needs_grad, released
from .unwrapping import Unwrapping, Wrapper, is_plain, outward, unless_constant

DIFFERS = (
    "{} needs the numbers, but under vmap they differ from element to element. {}Choose with "
    "np.where, loop with mg.while_loop, or return the value and look at it outside."
)
UNEQUAL = "vmap needs axes of one length to map over, but {}."
WRITES = (
    "Under vmap, each element would write other numbers to this one Value. Return them instead. "
    "For a BatchNorm, call eval() first."
)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` for each element along an axis of its arguments, with the results stacked.

    `in_axes` gives that axis, or None for an argument that is the same for all: once, or in a tuple
    with an item for each argument, nested as it is. Keywords are mapped along axis 0. `out_axes`
    says where the new axis goes in the results. A random draw differs for each element.
    """

    @named_after(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given, unflatten = trees.flatten((args, kwargs))
        axes = trees.aligned(in_axes, args, "in_axes", spread=True)
        axes += [0] * (len(given) - len(axes))
        if any(map(trees.is_branch, args)):  # a dataclass that is mapped must pass its check
            for arg, axis in zip(args, trees.aligned(in_axes, [0] * len(args), "in_axes", True)):
                flattened(None if axis is None else arg)
        stacks = {i: _first(given[i], axis) for i, axis in enumerate(axes) if axis is not None}
        if len(sizes := {len(stack) for stack in stacks.values()}) != 1:
            names = [f"args{p}" for p in trees.paths(args)]
            names += [f"kwargs{p}" for p in trees.paths(kwargs)]
            found = ", ".join(f"{names[i]} has {len(stack)}" for i, stack in stacks.items())
            raise ValueError(UNEQUAL.format(found or "has none"))

        inner = list(map(unless_constant, stacks.values()))
        with Batch(*sizes) as batch, Audit():
            for (i, stack), numbers in zip(stacks.items(), inner):
                tracer = Batched(batch, numbers, True)
                given[i] = node(tracer) if isinstance(stack, Value) else tracer
            args, kwargs = unflatten(given)
            result = f(*args, **kwargs)
            parts = batch.results([as_array(part) for part in trees.leaves(result)])
        places = trees.aligned(out_axes, result, "out_axes", spread=True)
        return trees.rebuilt(result, map(batch.stacked, parts, places))

    return mapped


def _first(x: Any, axis: Any) -> Array:
    """An argument with the mapped axis first."""
    if is_module(x):
        raise TypeError("A module has no axis to map over. Give it None in in_axes.")
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"in_axes holds integers and None, not {axis!r}.")
    x = as_array(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {x.shape}. If it is the "
            "same for all, pass it by position, with None in in_axes. A list holds separate "
            "arguments: pass an array."
        )
    return np.moveaxis(x, axis, 0) if axis else x


class Batched(Wrapper):
    """One element of a batch. If it `varies`, `inner` holds them all, along its first axis."""

    __slots__ = ("varies",)

    def __init__(self, batch: Batch, inner: Array, varies: bool) -> None:
        Tracer.__init__(self, batch, inner.shape[varies:], inner.dtype)
        self.inner, self.varies = inner, varies

    @property
    def example(self) -> Array:
        whole = example_of(self.inner)
        if not self.varies:
            return whole
        return whole[0] if len(whole) else np.ones(self.shape, self.dtype)[()]

    def __is_plain__(self) -> bool:
        return (
            is_plain(latest(self)) if self.successor else not self.varies and is_plain(self.inner)
        )

    def __plain__(self, use: str, remedy: str = "") -> Array:
        if self.successor:
            return outward(latest(self), use)
        if self.varies:
            self.require_running()
            with noting:
                raise refusal(DIFFERS.format(use, remedy))
        return outward(self.inner, use)


class Batch(Unwrapping):
    """The interpreter of `vmap`."""

    def __init__(self, size: int) -> None:
        self.batch_size, self._counter = size, random.counter()
        self._streams: Array = None

    def wrap(self, value: Array) -> Batched:
        return Batched(self, value, False)

    def process(
        self, op: Primitive, arrays: list[Array], params: dict[str, Any], inside: Mode
    ) -> Any:
        args, varying = self._unwrapped(arrays)
        if not any(varying):
            out = self._wrapped(op(*args, **params), False)
            # What comes of np.zeros_like(x) stays a tracer, since it may yet be written to.
            is_blank = type(out) is np.ndarray and not any(isinstance(x, Value) for x in args)
            return self.wrap(out) if is_blank else out
        if op.batching_rule:
            return self._wrapped(op.batching_rule(op, varying, *args, **params), True)
        if op.elementwise and not op.foreign:
            return self._wrapped(elementwise_rule(op, varying, *args, **params), True)
        return self._wrapped(self._one_by_one(op, args, varying, params), True)

    def loop(self, function: Callable[..., Any], arrays: Sequence[Array], params: Any) -> Any:
        """`function`, which may take plain arrays only, on each element in turn."""
        with switched(interpreter=self.below):
            args, varying = self._unwrapped(arrays)
            if not any(varying):
                return self._wrapped(function(*args, **params), False)
            return self._wrapped(self._one_by_one(function, args, varying, params), True)

    def stacked(self, x: Array, axis: Any) -> Array:
        """A result, for the caller of `vmap`."""
        (x,), (varies,) = self._unwrapped([x])
        if axis is None and varies:
            raise ValueError("out_axes has None for a result that differs from element to element.")
        if axis is not None:
            if not isinstance(axis, int | np.integer):
                raise TypeError(f"out_axes holds integers and None, not {axis!r}.")
            x = x if varies else broadcast(x, shape=(self.batch_size, *x.shape))
            if axis:
                x = np.moveaxis(x, 0, normalize_axis_index(int(axis), x.ndim, "out_axes"))
        return released(x, needs_grad(x))

    def read(self, value: Value, field: str) -> Array:
        if value is not self._counter or field != DATA:
            return super().read(value, field)
        if self._streams is None:  # each element gets a stream of random numbers of its own
            with switched(interpreter=self.below):
                self._streams = Batched(self, random.split(self.batch_size), True)
        return self._streams

    def write(self, value: Value, field: str, array: Array) -> None:
        if value is self._counter and field == DATA:
            self._streams = array
        else:
            super().write(value, field, array)

    def leaving(self, array: Array) -> Array:
        if self.owns(array) and array.varies:
            raise refusal(WRITES)
        return self._unwrapped([array])[0][0]

    def _unwrapped(self, arrays: Sequence[Array]) -> tuple[list[Array], list[bool]]:
        args, varying = [], []
        for x in arrays:
            ours = type(x) is Batched and x.interpreter is self
            args.append(x.inner if ours else x)
            varying.append(ours and x.varies)
        return args, varying

    def _wrapped(self, x: Any, varies: bool) -> Any:
        if type(x) is np.ndarray:
            return Batched(self, x, True) if varies else x
        if type(x) is Unbatched:
            return self._wrapped(x.array, False)
        if type(x) is tuple:
            return tuple(self._wrapped(part, varies) for part in x)
        x = unless_constant(x)
        return Batched(self, x, varies) if varies or isinstance(x, Value) else x

    def _one_by_one(self, function: Any, args: Any, varying: list[bool], params: Any) -> Tree:
        if not self.batch_size:
            raise ValueError(f"vmap runs {function} for each element, so it needs at least one.")
        results = [
            function(*[x[i] if varies else x for x, varies in zip(args, varying)], **params)
            for i in range(self.batch_size)
        ]
        return (
            tuple(map(np.stack, zip(*results))) if type(results[0]) is tuple else np.stack(results)
        )
