"""Rewrite a program so that it holds no complex numbers, which native code does not know.

Arithmetic works on a pair of real arrays. Where NumPy or a loop takes a complex array, and at the
program's ends, it is `packed`: one real array with a last axis of 2, which is the same in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...arrays import FUNCTIONS, Array, is_complex
from ...core import Primitive, skip_unused, stop_gradient
from ...ops import arithmetic, complexes, indexing, logic, products, reductions, shapes, windows
from ...tracing import Equation, Loop, Program, Trace, Traced, Var
from .fourier import TRANSFORMS, transformed
from .memory import packed, packed_layout

Pair = tuple[Array, ...]  # the real and the imaginary part


def _multiply(z: Pair, w: Pair, times: Any = np.multiply) -> Pair:
    (a, b), (c, d) = z, w
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


def _divide(z: Pair, w: Pair) -> Pair:
    """The divisor is scaled first, so that its squares neither overflow nor vanish."""
    (a, b), (c, d) = z, w
    size = np.maximum(abs(c), abs(d))
    p, q = (np.where(abs(x) == size, np.sign(x), x / size) for x in w)
    p = np.where(size == 0, 1, p)
    divisor = p * c + q * d
    return (a * p + b * q) / divisor, (b * p - a * q) / divisor


def _exp(z: Pair) -> Pair:
    size, angle = np.exp(z[0]), z[1]
    return size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle))


def _skip_unused(share: Pair, g: Pair) -> Pair:
    unused = (g[0] == 0) & (g[1] == 0) & (np.isnan(share[0]) | np.isnan(share[1]))
    return np.where(unused, 0, share[0]), np.where(unused, 0, share[1])


FORMS: dict[Any, Callable[..., Any]] = {
    arithmetic.multiply: _multiply,
    arithmetic.square: lambda z: _multiply(z, z),
    arithmetic.divide: _divide,
    arithmetic.exp: _exp,
    products.matmul: lambda z, w: _multiply(z, w, np.matmul),
    complexes.from_parts: lambda x, y: (x[0], y[0]),
    complexes.real: lambda z: z[0],
    complexes.imag: lambda z: z[1],
    complexes.conj: lambda z: (z[0], -z[1]),
    skip_unused: _skip_unused,
    FUNCTIONS[np.equal]: lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    FUNCTIONS[np.not_equal]: lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    FUNCTIONS[np.isnan]: lambda z: np.isnan(z[0]) | np.isnan(z[1]),
    **dict.fromkeys([arithmetic.cast, arithmetic.copy, stop_gradient], lambda z: z),
}
# These act on each part by itself. The slice picks their arguments that are no index or condition.
PARTWISE = {
    **dict.fromkeys([arithmetic.add, arithmetic.subtract, arithmetic.negative], slice(None)),
    **dict.fromkeys([shapes.reshape, shapes.transpose, shapes.broadcast], slice(None)),
    **dict.fromkeys([shapes.stack, shapes.concatenate, reductions.total], slice(None)),
    **dict.fromkeys([windows.windows, windows.overlap_add, indexing.getitem], slice(1)),
    indexing.assign: slice(2),
    logic.where: slice(1, None),
}


def without_complex(program: Program) -> Program:
    """The same program, whose complex inputs and outputs are packed."""
    ends = [*program.inputs, *program.outputs]
    if not (any(map(is_complex, ends)) or program.any(_has_complex)):
        return program
    with Trace() as trace, np.errstate(all="ignore"):
        rewriter = _Rewriter(trace)
        inputs = list(map(rewriter.declared, program.inputs))
        for node in program.equations:
            rewriter.add(node)
        return Program(inputs, trace.equations, list(map(rewriter.whole, program.outputs)))


def _has_complex(node: Equation) -> bool:
    return any(map(is_complex, [*node.args, *node.results]))


class _Rewriter:
    """Adds equations to a trace: as they are, or by calling NumPy's functions on its tracers."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.pairs: dict[Var, Pair] = {}
        self.packs: dict[Var, Var] = {}

    def declared(self, var: Var) -> Var:
        """For a variable that will be given whole."""
        if is_complex(var):
            self.packs[var] = Var(*packed_layout(var.shape, var.dtype))
        return self.packs.get(var, var)

    def whole(self, atom: Any) -> Any:
        if type(atom) is not Var or not is_complex(atom):
            return atom
        if atom not in self.packs:
            self.packs[atom] = self.trace.atom(np.stack(self.pairs[atom], -1))
        return self.packs[atom]

    def pair(self, atom: Any, dtype: np.dtype) -> Pair:
        """The real and imaginary parts, in this real dtype."""
        if type(atom) is not Var:
            parts = np.real(atom), np.imag(atom)
            return tuple(np.array(x, dtype)[()] for x in parts)
        if not is_complex(atom):
            return self._tracer(atom).astype(dtype), np.broadcast_to(dtype.type(0), atom.shape)[()]
        if atom not in self.pairs:
            both = self._tracer(self.packs[atom])
            self.pairs[atom] = both[..., 0], both[..., 1]
        return tuple(x if x.dtype == dtype else x.astype(dtype) for x in self.pairs[atom])

    def add(self, node: Equation) -> None:
        if isinstance(node.op, Loop):
            self._loop(node)
        elif not _has_complex(node):
            self.trace.equations.append(node)
        elif (found := self._in_parts(node)) is None:
            self._by_numpy(node)
        elif type(found) is tuple:
            self.pairs[node.results[0]] = tuple(np.broadcast_to(x, node.shape) for x in found)
        else:
            self.trace.equations.append(
                Equation(arithmetic.copy, [self.trace.atom(found)], {}, node.results)
            )

    def _in_parts(self, node: Equation) -> Any:
        op, args = node.op, node.args
        examples = [getattr(x, "example", x) for x in args]
        dtype = np.finfo(node.dtype if is_complex(node) else np.result_type(*examples)).dtype
        if op in PARTWISE or op is indexing.scatter:
            return self._partwise(node, dtype)
        if op is arithmetic.power and type(args[1]) in (int, float) and args[1] in range(1, 9):
            return reduce(_multiply, [self.pair(args[0], dtype)] * int(args[1]))
        if op in TRANSFORMS:
            return transformed(op, self.pair(args[0], dtype), **node.params)
        if op not in FORMS:
            return None
        pairs = [self.pair(arg, dtype) for arg in args]
        if op in (arithmetic.multiply, arithmetic.divide, products.matmul):  # a real factor
            if not is_complex(args[1]):
                return tuple(op(x, pairs[1][0]) for x in pairs[0])
            if not is_complex(args[0]) and op is not arithmetic.divide:
                return tuple(op(pairs[0][0], x) for x in pairs[1])
        return FORMS[op](*pairs)

    def _partwise(self, node: Equation, dtype: np.dtype) -> Pair:
        places = range(len(node.args))
        if node.op is indexing.scatter:
            numbers = [i for i, *_ in indexing.pieces(places, node.params["keys"])]
        else:
            numbers = list(places[PARTWISE[node.op]])
        pairs, results = {i: self.pair(node.args[i], dtype) for i in numbers}, []
        for part in (0, 1):
            args = [self.trace.atom(pairs[i][part]) if i in pairs else node.args[i] for i in places]
            results.append(result := Var(node.shape, dtype))
            self.trace.equations.append(node._replace(args=args, results=(result,)))
        return self._tracer(results[0]), self._tracer(results[1])

    def _loop(self, node: Equation) -> None:
        body = node.params["body"]
        args = [
            self.trace.atom(np.stack(self.pair(arg, np.finfo(var.dtype).dtype), -1))
            if is_complex(var) and getattr(arg, "dtype", None) != var.dtype
            else self.whole(arg)
            for arg, var in zip(node.args, body.inputs)
        ]
        params, results = node.params | {"body": without_complex(body)}, node.results
        self.trace.equations.append(
            Equation(node.op, args, params, (*map(self.declared, results),))
        )

    def _by_numpy(self, node: Equation) -> None:
        dtypes = [arg.dtype if type(arg) is Var and is_complex(arg) else None for arg in node.args]

        def forward(*arrays: Any, **params: Any) -> Any:
            given = [x if to is None else x.view(to)[..., 0][()] for x, to in zip(arrays, dtypes)]
            out = node.op.forward(*given, **params)
            return tuple(map(packed, out)) if type(out) is tuple else packed(out)

        op = Primitive(forward, name=node.op.name, foreign=node.op.foreign)
        args, results = list(map(self.whole, node.args)), tuple(map(self.declared, node.results))
        self.trace.equations.append(Equation(op, args, node.params, results))

    def _tracer(self, var: Var) -> Traced:
        tracer = Traced(self.trace, var.example)
        tracer.variable = var
        return tracer
