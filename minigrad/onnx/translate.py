"""Each primitive of a trace as ONNX nodes, for the one batch size that was traced.

Whatever may depend on that size goes into a constant, never an attribute: see `batch`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import log, prod
from typing import Any

import numpy as np

from ..core import skip_unused
from ..ops.checks import check
from ..ops.correlation import correlate, spread, weigh
from ..ops.shapes import along
from ..tracing import Equation, Loop, Program, Trace, Var
from ..transforms.looping import TOO_MANY
from .graph import BOOL, FAR, FLOAT, INT, ExportError, Graph, exported, working_type
from .indexing import assign, getitem, scatter
from .loops import LOOPS


def needed(program: Program) -> Program:
    """The simple equations that the outputs need, and the checks that end an endless loop."""
    return program.decomposed().pruned(lambda node: node.params.get("message") == TOO_MANY)


class Translation:
    """A growing graph, and the name of the tensor that holds each variable."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: dict[Var, str] = {}

    def extend(self, program: Program) -> None:
        """Translate the equations that the program's outputs need."""
        for node in needed(program).equations:
            if isinstance(node.op, Loop) and node.op.name in LOOPS:
                self.names.update(zip(node.results, LOOPS[node.op.name](self, node)))
                continue
            if node.op.foreign or node.op.name not in TRANSLATIONS:
                raise ExportError(
                    f"Cannot export {'the primitive ' * node.op.foreign}{node.op.name}: it has no "
                    "ONNX form. Compose it from other functions, or apply it outside the model."
                )
            name = TRANSLATIONS[node.op.name](self, node)
            if node.dtype == BOOL and node.op.name in _NUMERIC:
                name = self.graph.cast(name, BOOL)
            if node.dtype == np.int32:  # the file holds it as int64, which would not wrap around
                name = self.compose(lambda x: (x + 2**31) % 2**32 - 2**31, [name], INT)
            self.names[node.results[0]] = name

    def tensor(self, arg: Any, dtype: np.dtype) -> str:
        """The name of a primitive's argument, converted to `dtype`. A name stays as it is."""
        if type(arg) is str:
            return arg
        if type(arg) is not Var:
            return self.graph.constant(arg, dtype)
        name = self.names[arg]
        return name if exported(arg.dtype) == dtype else self.graph.cast(name, dtype)

    def compose(self, function: Callable[..., Any], args: Sequence[Any], dtype: np.dtype) -> str:
        """What a function of arrays, written in other primitives, gives for these arguments."""
        trace = Trace()
        inputs = [trace.input(np.ones(np.shape(arg), dtype)) for arg in args]
        self.names |= {new.variable: self.tensor(arg, dtype) for new, arg in zip(inputs, args)}
        with trace:
            result = function(*inputs)
        self.extend(trace.program([result]))
        return self.names[result.variable]


Translate = Callable[[Translation, Equation], str]


def _same(kind: str, t: Translation, node: Equation) -> str:
    return t.graph.add(kind, *[t.tensor(arg, working_type(node)) for arg in node.args])


def _scaled(kind: str, t: Translation, node: Equation) -> str:
    """A guard or a mask beyond float32's range can be brought within it, but a factor cannot."""
    limits = np.finfo(FLOAT)
    for factor in [float(x) for x in node.args if type(x) is not Var and not np.ndim(x)]:
        is_mask = kind == "Mul" and factor < -1
        beyond = 0 < abs(factor) < float(limits.tiny) or float(limits.max) < abs(factor) < np.inf
        if beyond and not is_mask:
            raise ExportError(f"The factor {factor} does not fit the file's float32. Rescale it.")
    return _same(kind, t, node)


def _composed(function: Callable[..., Any], t: Translation, node: Equation) -> str:
    return t.compose(partial(function, **node.params), node.args, working_type(node))


def _compared(kind: str, t: Translation, node: Equation) -> str:
    common = np.result_type(*[getattr(arg, "example", arg) for arg in node.args])
    dtype = FLOAT if common.kind == "f" or kind in ("IsNaN", "IsInf") else INT
    return t.graph.add(kind, *[t.tensor(arg, dtype) for arg in node.args])


def _logical(kind: str, t: Translation, node: Equation) -> str:
    if node.dtype != BOOL:
        raise ExportError(f"Cannot export {node.op.name} of integers, only of booleans.")
    return t.graph.add(kind, *[t.tensor(arg, BOOL) for arg in node.args])


def _rounded(kind: str, t: Translation, node: Equation) -> str:
    decimals = node.params.get("decimals", 0)
    scale, is_float = 10 ** abs(decimals), node.dtype.kind == "f"
    if not decimals or (decimals > 0 and not is_float):
        return _same(kind if is_float else "Identity", t, node)

    def rounded(x: Any) -> Any:
        if decimals > 0:
            return np.rint(x * float(scale)) / float(scale)
        if is_float:
            return np.rint(x / float(scale)) * float(scale)
        whole, rest = np.divmod(x, scale)
        return (whole + (2 * rest + whole % 2 > scale)) * scale  # a half goes to the even side

    return t.compose(rounded, node.args, working_type(node))


def _where(t: Translation, node: Equation) -> str:
    condition, *choices = node.args
    choices = [t.tensor(choice, working_type(node)) for choice in choices]
    return t.graph.add("Where", t.tensor(condition, BOOL), *choices)


def _divided(t: Translation, node: Equation) -> str:
    """`fmod`, `remainder` and `floor_divide`, from a division that rounds toward zero."""
    add, dtype = t.graph.add, working_type(node)
    a, b = (t.tensor(x, dtype) for x in node.args)
    if dtype == FLOAT:
        rest = add("Mod", a, b, fmod=1)
        whole = t.compose(lambda a, b, rest: np.rint((a - rest) / b), [a, b, rest], FLOAT)
        whole = t.compose(lambda a, b, whole: np.where(b == 0, a / b, whole), [a, b, whole], FLOAT)
    else:  # a processor traps on dividing by 0, and the least integer by -1
        safe = t.compose(lambda b: np.where((b == 0) | (b == -1), 1, b), [b], INT)
        whole = add("Div", a, safe)
        rest = add("Sub", a, add("Mul", whole, safe))
        whole = t.compose(lambda b, safe, q: np.where(b == safe, q, q * b), [b, safe, whole], INT)

    def floored(b: Any, whole: Any, rest: Any) -> Any:
        past = (rest != 0) & (rest == rest) & ((rest < 0) != (b < 0))
        if node.op.name == "remainder":
            return np.where(past, rest + b, rest)
        return np.where(past, whole - 1, whole)

    return rest if node.op.name == "fmod" else t.compose(floored, [b, whole, rest], dtype)


def _power(t: Translation, node: Equation) -> str:
    if working_type(node) == FLOAT:
        return _same("Pow", t, node)
    return t.compose(_power_by_squaring, node.args, INT)  # runtimes' `Pow` goes through floats


def _power_by_squaring(base: Any, exponent: Any) -> Any:
    exponent = check(exponent, exponent >= 0, message="An integer has no negative power {}.")
    exponent = np.minimum(exponent, 62 + exponent % 2)  # past that, only -1, 0 and 1 still fit
    result: Any = 1
    for _ in range(6):
        result = np.where(exponent % 2 == 1, result * base, result)
        base, exponent = base * base, exponent // 2
    return result


def _reduced(kind: str, t: Translation, node: Equation) -> str:
    add, dtype, axes = t.graph.add, working_type(node), node.params["axis"]
    x, keepdims = t.tensor(node.args[0], dtype), int(node.params["keepdims"])
    if not axes:
        return x
    if kind == "ReduceSum" and dtype == INT and node.args[0].dtype != BOOL:
        for axis in axes:  # `ReduceSum` goes through floats in onnxruntime, and `CumSum` does not
            totals = add("CumSum", add("Pad", x, [1, 0], 0, [axis]), axis)
            x = add("Slice", totals, [-1], [FAR], [axis])
        return x if keepdims else add("Squeeze", x, axes)
    result = add(kind, x, axes, keepdims=keepdims)
    if kind == "ReduceSum" or dtype == INT:
        return result
    found = t.graph.cast(add("ReduceMax", _nans(t, x), axes, keepdims=keepdims), BOOL)
    return add("Where", found, t.tensor(np.nan, FLOAT), result)


def _nans(t: Translation, x: str) -> str:
    """1 for each NaN, and 0 elsewhere. ONNX does not say where a NaN ranks; NumPy does."""
    return t.graph.cast(t.graph.add("IsNaN", x), FLOAT)


def _along_axis(t: Translation, node: Equation) -> tuple[str, int, int]:
    """The operand, flattened if the axis is None, then the axis and its length."""
    (x,), axis = node.args, node.params["axis"]
    name = t.tensor(x, working_type(x))
    if axis is None or not x.ndim:
        return t.graph.reshape(name, [-1]), 0, x.size
    return name, int(axis) % x.ndim, x.shape[axis]


def _position(kind: str, t: Translation, node: Equation) -> str:
    add, (x, axis, _) = t.graph.add, _along_axis(t, node)
    position = add(kind, x, axis=axis)
    if working_type(node.args[0]) == FLOAT:  # the first NaN wins
        found = t.graph.cast(add("ReduceMax", nans := _nans(t, x), [axis]), BOOL)
        position = add("Where", found, add("ArgMax", nans, axis=axis), position)
    return t.graph.reshape(position, node.shape)


def _sorted(t: Translation, node: Equation) -> str:
    add, (x, axis, length) = t.graph.add, _along_axis(t, node)

    def order_of(keys: str) -> str:
        """Ties keep theirs."""
        return t.graph.add_several(2, "TopK", keys, [length], axis=axis, largest=0)[1]

    def taken(items: str, order: str) -> str:
        return add("GatherElements", items, order, axis=axis)

    if working_type(node.args[0]) == FLOAT:  # by number, and then the NaNs to the end
        order = order_of(t.compose(lambda x: np.where(np.isnan(x), 0, x), [x], FLOAT))
        order = taken(order, order_of(taken(_nans(t, x), order)))
    else:
        order = order_of(x)
    return order if node.op.name == "argsort" else taken(x, order)


def _cumsum(t: Translation, node: Equation) -> str:
    x, axis, _ = _along_axis(t, node)
    return t.graph.add("CumSum", x, axis)


def _converted(t: Translation, node: Equation) -> str:
    return t.tensor(node.args[0], exported(node.dtype))


def _transpose(t: Translation, node: Equation) -> str:
    x = _converted(t, node)
    return t.graph.add("Transpose", x, perm=list(node.params["axes"])) if len(node.shape) > 1 else x


def _joined(t: Translation, node: Equation) -> str:
    parts, axis = [t.tensor(arg, exported(node.dtype)) for arg in node.args], node.params["axis"]
    if node.op.name == "stack":
        parts = [t.graph.add("Unsqueeze", part, [axis]) for part in parts]
    return t.graph.add("Concat", *parts, axis=axis)


def _windows(x: Any, size: Any, stride: Any, dilation: Any) -> Any:
    lead = x.ndim - len(size)
    for i, (k, s, d) in enumerate(zip(size, stride, dilation)):
        axis = lead + 2 * i  # each earlier axis has become two: offsets, positions
        starts = np.arange(0, x.shape[axis] - (k - 1) * d, s)
        x = x[along(axis, d * np.arange(k)[:, None] + starts)]
    return x.transpose([*range(lead), *range(lead, x.ndim, 2), *range(lead + 1, x.ndim, 2)])


def _overlap_add(t: Translation, node: Equation) -> str:
    size, stride, dilation = (list(node.params[name]) for name in ("size", "stride", "dilation"))
    (parts,), axes = node.args, len(size)
    flat = (prod(node.shape[:-axes]), prod(size), prod(parts.shape[-axes:]))
    columns = t.graph.reshape(t.tensor(parts, FLOAT), flat)
    image = t.graph.add(
        "Col2Im", columns, node.shape[-axes:], size, strides=stride, dilations=dilation
    )
    return t.graph.reshape(image, node.shape)


def _check(t: Translation, node: Equation) -> str:
    """ONNX has no assertion, but a runtime refuses an index that is out of range."""
    add = t.graph.add
    failures = t.graph.cast(add("Not", t.tensor(node.args[1], BOOL)), INT)
    only = add("Unsqueeze", _converted(t, node), [0])
    return add("Gather", only, add("ReduceSum", failures, keepdims=0), axis=0)


def _near_zero(x: Any, series: Sequence[float], otherwise: Any) -> Any:
    """The first terms of a power series where `otherwise` would lose its digits to 1 + x."""
    terms = sum(c * prod([x] * power) for power, c in enumerate(series, 1))
    return np.where(abs(x) < 0.03, terms, otherwise)


def _hypot(a: Any, b: Any) -> Any:
    """From the ratio of the sides, whose squares could overflow or vanish."""
    long, short = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    length = long * np.sqrt(1 + np.where(long == 0, 0, short / long) ** 2)
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


def _each(translate: Callable[..., str], **details: Any) -> dict[str, Translate]:
    return {name: partial(translate, detail) for name, detail in details.items()}


# fmt: off
# These give their result in the `working_type`.
_NUMERIC: dict[str, Translate] = {
    **_each(
        _same, add="Add", subtract="Sub", negative="Neg", matmul="MatMul",
        maximum="Max", minimum="Min", absolute="Abs", sign="Sign",
        exp="Exp", log="Log", sqrt="Sqrt", sin="Sin", cos="Cos", tan="Tan", arcsin="Asin",
        arccos="Acos", arctan="Atan", sinh="Sinh", cosh="Cosh", tanh="Tanh", arcsinh="Asinh",
        arccosh="Acosh", arctanh="Atanh",
    ),
    **_each(
        _composed,
        square=lambda x: x * x,
        reciprocal=lambda x: (1 / x).astype(x.dtype),
        exp2=lambda x: 2.0**x,
        log2=lambda x: np.log(x) / log(2),
        log10=lambda x: np.log(x) / log(10),
        cbrt=lambda x: np.sign(x) * abs(x) ** (1 / 3),
        hypot=_hypot,
        trunc=lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
        log1p=lambda x: _near_zero(x, (1, -1 / 2, 1 / 3, -1 / 4), np.log(1 + x)),
        expm1=lambda x: _near_zero(x, (1, 1 / 2, 1 / 6, 1 / 24), np.exp(x) - 1),
        logaddexp=_logaddexp,
        windows=_windows,
        **{op.name: op.forward for op in (correlate, spread, weigh, skip_unused)},
    ),
    **_each(_scaled, multiply="Mul", divide="Div"),
    **_each(_rounded, floor="Floor", ceil="Ceil", rint="Round", round="Round"),
    **_each(_reduced, sum="ReduceSum", max="ReduceMax", min="ReduceMin"),
    **_each(_position, argmax="ArgMax", argmin="ArgMin"),
    "remainder": _divided, "fmod": _divided, "floor_divide": _divided, "power": _power,
    "where": _where, "sort": _sorted, "argsort": _sorted,
    "cumsum": _cumsum, "scatter": scatter, "set": assign, "overlap_add": _overlap_add,
}
TRANSLATIONS: dict[str, Translate] = {
    **_NUMERIC,
    **_each(
        _compared, equal="Equal", less="Less", less_equal="LessOrEqual", greater="Greater",
        greater_equal="GreaterOrEqual", isnan="IsNaN", isinf="IsInf",
    ),
    **_each(
        _logical, logical_and="And", logical_or="Or", logical_xor="Xor", logical_not="Not",
        bitwise_and="And", bitwise_or="Or", bitwise_xor="Xor", invert="Not",
    ),
    "not_equal": lambda t, node: t.graph.add("Not", _compared("Equal", t, node)),
    "isfinite": lambda t, node: t.compose(lambda x: abs(x) < np.inf, node.args, FLOAT),
    "reshape": lambda t, node: t.graph.reshape(_converted(t, node), node.shape),
    "broadcast_to": lambda t, node: t.graph.add("Expand", _converted(t, node), node.shape),
    "astype": _converted, "positive": _converted, "number": _converted,
    "stop_gradient": _converted, "transpose": _transpose,
    "concatenate": _joined, "stack": _joined, "getitem": getitem, "check": _check,
}
# fmt: on
