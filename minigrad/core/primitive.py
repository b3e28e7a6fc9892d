"""`Primitive`: an operation with its derivative. Calling one on a `Value` adds to the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import float32, float64, ndarray

from ..arrays import FUNCTIONS, Array, as_operand, as_operands, asarray_like, may_hold_nan
from .interpreter import BOTTOM
from .mode import current
from .shares import Patch, Results, of_each_result, unbroadcast
from .storage import DATA, with_own_copies
from .value import Value, node

Rule = Callable[..., Array]

_NUMBERS = {float, int, bool, float64, float32}
_NUMPYS = {ndarray, float64, float32}


class Primitive:
    """A function of arrays, `forward(*args, **params)`, and a rule for each argument.

    `rule(g, out, *args, **params)` turns the gradient `g` of the result `out` into the gradient of
    that argument. If `forward` returns a tuple of results, `g` and `out` are tuples too.
    """

    def __init__(
        self,
        forward: Callable[..., Array],
        *rules: Rule | None,
        name: str = "",
        joint_rule: Callable[..., Sequence[Array | None]] | None = None,
        elementwise: bool = False,
        selects: bool = False,
        linear: bool = False,
        inline: bool = False,
        foreign: bool = False,
        batching_rule: Callable[..., Any] | None = None,
        forward_rule: Callable[..., Any] | None = None,
    ) -> None:
        self.forward, self.rules, self.name = forward, rules, name or forward.__name__
        self.joint_rule = joint_rule  # for any number of arguments: gives all of their gradients
        self.differentiable = any(rules) or joint_rule is not None
        self.elementwise = elementwise
        self.selects = selects  # its rules only pick elements of `g`, and so cannot make a NaN
        # What the transforms need to know.
        self.linear = linear  # in its arguments of floats, taken together
        self.inline = inline  # `forward` is made of other primitives, and so decomposes this one
        self.foreign = foreign  # a user's
        self.batching_rule, self.forward_rule = batching_rule, forward_rule

    def __call__(self, *args: Any, **params: Any) -> Any:
        interpreter = current().interpreter
        return interpreter.apply(self, args, params) if interpreter else self.record(args, params)

    def record(self, args: Sequence[Any], params: dict[str, Any], interpreter: Any = None) -> Any:
        """Compute the result, and make it a node of the graph if any argument is a `Value`.

        `forward` computes it, unless an interpreter is to `read` the arguments and `evaluate` it.
        That is `BOTTOM` where some numbers are kept in anything but a NumPy array.
        """
        arrays = []
        has_value = has_array = needs_grad = False
        for arg in args:
            if isinstance(arg, Value) and not arg.successor:
                has_value, needs_grad, array = True, needs_grad or arg._needs_grad, arg._data
                if interpreter or type(array) not in _NUMPYS:
                    interpreter = interpreter or BOTTOM
                    array = interpreter.read(arg, DATA)
            elif type(array := arg) not in _NUMBERS:
                # A list that may hold Values, say, or an array that was written to in place.
                if isinstance(arg, Value) or as_operand(arg) is not arg:
                    return self(*as_operands(args), **params)
                has_array = True
                if type(arg) is not ndarray:
                    interpreter = interpreter or BOTTOM
            arrays.append(array)

        mode = current()
        tracked = needs_grad and self.differentiable and mode.recording
        if tracked and has_array:
            arrays = with_own_copies(args, arrays)
        if interpreter:
            out = interpreter.evaluate(self, arrays, params)
        else:
            out = self.forward(*arrays, **params) if params else self.forward(*arrays)
        if not has_value:
            return out

        if type(out) is tuple:
            return self._record_several(out, args, arrays, params, tracked)
        if type(out) is ndarray and not out.shape:
            out = out[()]
        if tracked:
            return node(out, self, args, (out, *arrays), params, mode.scope)
        return node(out, scope=mode.scope)

    def _record_several(self, outs: Any, args: Any, arrays: Any, params: Any, tracked: bool) -> Any:
        """One node for the operation, and one for each result, which picks its own from it."""
        outs, scope = Results(outs), current().scope
        whole = node(outs, self, args, (outs, *arrays), params, scope)
        return tuple(
            node(out, result, (whole,), (out, outs), {"index": i}, scope)
            if tracked and out.dtype.kind in "fc"
            else node(out, scope=scope)
            for i, out in enumerate(outs)
        )

    def conform(self, share: Array, g: Array, like: Array) -> Array:
        """What a rule made of `g`, with the shape and dtype of its argument, `like`."""
        if not (alike := type(share) is type(like)):
            if type(share) is Patch:
                return share
            if share is None:
                raise TypeError(f"A rule of {self.name} returned None instead of a gradient.")
            share = share if hasattr(share, "shape") else np.asarray(share)
        if share is not g and self.elementwise and not self.selects and may_hold_nan(share):
            share = skip_unused(share, g)
        if share.shape != like.shape:
            share = unbroadcast(share, like.shape, self.name)
        if share.dtype is not like.dtype and share.dtype != like.dtype:
            share = (share if like.dtype.kind == "c" else share.real).astype(like.dtype)
        if not alike:
            share = asarray_like(share, like)
        return share[()] if type(share) is ndarray and not share.shape else share

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


result = Primitive(
    lambda outs, index: outs[index],
    lambda g, out, outs, index: Patch(g, index, of_each_result),
    name="result",
)
stop_gradient = Primitive(lambda x: x, name="stop_gradient", elementwise=True)
FUNCTIONS["stop_gradient"] = stop_gradient
# The branch not taken: where the upstream gradient is exactly zero, an infinite or NaN slope
# contributes zero. Other products stay, or second derivatives would be lost wherever g is zero.
skip_unused = Primitive(
    lambda share, g: np.where((g == 0) & np.isnan(share), 0, share),
    lambda g, out, share, upstream: np.where((upstream == 0) & np.isnan(share), 0, g),
    None,
    name="skip_unused",
    elementwise=True,
    selects=True,
    inline=True,
)
