"""Gradients, Jacobians and their products with vectors, called as JAX's are.

Arguments and results may be nested lists, tuples and dicts. Derivatives are plain NumPy, unless an
argument or the result needs a gradient from outside: then they are `Value`s, with a graph.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..conversion import as_array
from ..mode import current
from ..ops.shapes import reshaped
from ..storage import Array
from ..value import Value
from .matrices import matrix
from .tape import Tape, needs_grad, packed, released
from .trees import Tree, aligned, leaves, mapped, rebuilt

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `f`, which returns one number. It has the shape of argument `argnums`.

    A sequence of `argnums` gives a tuple of gradients. With `has_aux`, `f` returns (number, aux)
    and this gives (gradient, aux).
    """

    def finish(tape: Tape) -> Tree:
        return (_gradient(tape), tape.aux) if has_aux else _gradient(tape)

    return _transform(f, argnums, has_aux, finish)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but gives (value, gradient), or ((value, aux), gradient), from one call of f."""

    def finish(tape: Tape) -> Tree:
        gradient, value = _gradient(tape), _result(tape)
        return (value, tape.aux) if has_aux else value, gradient

    return _transform(f, argnums, has_aux, finish)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The derivative of each element of `f` by each of argument `argnums`: (*out.shape, *x.shape).

    It goes by rows or by columns, whichever are fewer. With `has_aux`, it gives (Jacobian, aux).
    """

    def finish(tape: Tape) -> Tree:
        return (_blocks(tape), tape.aux) if has_aux else _blocks(tape)

    return _transform(f, argnums, has_aux, finish)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `f`: (*out.shape, *x.shape, *x.shape), where `out` is often ()."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a gradient shaped like that to one for each primal.

    With `has_aux`, `f` returns (result, aux) and this gives (result, function, aux).
    """
    require_function(f)
    tape = Tape(lambda args: f(*args), primals, has_aux)

    def pull_back(cotangent: Tree) -> Tree:
        seed = _seed(cotangent, tape.result, "The cotangent")
        return rebuilt(tape.arguments, _released(tape, seed, tape.pull(seed)))

    return (_result(tape), pull_back, tape.aux) if has_aux else (_result(tape), pull_back)


def jvp(f: Function, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and its derivative in the direction `tangents`, which is shaped like it.

    `primals` and `tangents` are tuples of the same shapes. With `has_aux`, `aux` comes third.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples of arguments and tangents: jvp(f, (x,), (direction,)).")
    require_function(f)
    tape = Tape(lambda args: f(*args), primals, has_aux)
    seed = _seed(tangents, tape.arguments, "The tangent")
    (pushed,) = tape.transposed().pull(seed)
    flat, outputs = pushed.ravel(), leaves(tape.result)
    parts = [_fitted(flat[span], y.shape, y) for y, span in zip(outputs, _spans(outputs))]
    tangent = rebuilt(tape.result, _released(tape, seed, parts))
    return (_result(tape), tangent, tape.aux) if has_aux else (_result(tape), tangent)


def require_function(f: Any) -> None:
    if not callable(f):
        raise TypeError(f"Expected a function to differentiate, but got {type(f).__name__}.")


def _transform(f: Function, argnums: Any, has_aux: bool, finish: Callable[[Tape], Any]) -> Function:
    """A function that records `f` on its arguments, and returns what `finish` makes of that."""
    require_function(f)
    several = np.iterable(argnums)
    chosen = list(argnums) if several else [argnums]
    if not all(isinstance(i, int | np.integer) for i in chosen):
        raise TypeError(f"argnums gives positions of arguments, as 0 or (0, 1), not {argnums!r}.")
    fewest = max((max(i + 1, -i) for i in chosen), default=0)

    @functools.wraps(f, assigned=("__module__", "__name__", "__qualname__"), updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        if len(args) < fewest or (several and len({i % len(args) for i in chosen}) < len(chosen)):
            raise TypeError(
                f"argnums={argnums} must name distinct positional arguments, "
                f"and the call has {len(args)}."
            )

        def call(values: Tree) -> Tree:
            arguments = list(args)
            if several:
                for i, value in zip(chosen, values):
                    arguments[i] = value
            else:
                arguments[argnums] = values
            return f(*arguments, **kwargs)

        arguments = tuple(args[i] for i in chosen) if several else args[argnums]
        return finish(Tape(call, arguments, has_aux))

    return derivative


def _result(tape: Tape) -> Tree:
    return mapped(lambda y: released(y, tape.is_nested), tape.result)


def _released(tape: Tape, seed: Array, parts: list[Array]) -> list[Array]:
    keep_graph = current().recording and (tape.is_nested or needs_grad(seed))
    return [released(part, keep_graph) for part in parts]


def _gradient(tape: Tape) -> Tree:
    output, shape = tape.output, tape.output.shape
    if output is not tape.result or (shape and output.size != 1):
        found = f"shape {shape}" if output is tape.result else type(tape.result).__name__
        raise TypeError(
            f"grad needs a function that returns one number, but got {found}. "
            "Sum the result, use mg.jacobian, or return (number, aux) with has_aux=True."
        )
    seed = np.ones(shape, output.dtype) if shape else output.dtype.type(1)
    gradients = tape.pull(seed)
    if not _is_large_and_unshared(gradients, tape):
        gradients = [released(g, tape.is_nested) for g in gradients]
    return rebuilt(tape.arguments, gradients)


def _is_large_and_unshared(gradients: list[Array], tape: Tape) -> bool:
    """Whether the caller can have the gradient itself, where a copy would take noticeable time.

    Our rules return new arrays or views of the gradient from above. A user's may return anything.
    """
    if len(gradients) != 1 or type(g := gradients[0]) is not np.ndarray or g.size < 4096:
        return False
    return g.base is None and not any(value._op.foreign for value in tape.nodes)


def _blocks(tape: Tape) -> Tree:
    """The Jacobian, as a tree like the arguments at each leaf of a tree like the result."""
    if tape.output is tape.result:
        if not (shape := tape.output.shape):
            return _gradient(tape)
        if isinstance(x := tape.arguments, Value):
            return released(_fitted(matrix(tape), shape + x.shape, x), tape.is_nested)
    whole, outputs = matrix(tape), leaves(tape.result)

    def row(y: Array, rows: slice) -> Tree:
        parts = (
            _fitted(whole[rows, columns], y.shape + x.shape, x)
            for x, columns in zip(tape.inputs, _spans(tape.inputs))
        )
        return rebuilt(tape.arguments, [released(part, tape.is_nested) for part in parts])

    return rebuilt(tape.result, map(row, outputs, _spans(outputs)))


def _spans(parts: list[Array]) -> list[slice]:
    """Where each part lies in the vector that joins them."""
    return [slice(*ends) for ends in pairwise(accumulate((p.size for p in parts), initial=0))]


def _fitted(x: Array, shape: tuple[int, ...], like: Array) -> Array:
    x = reshaped(x, shape)
    return x if x.dtype == like.dtype or like.dtype.kind != "f" else x.astype(like.dtype)


def _seed(given: Tree, like: Tree, name: str) -> Array:
    """The user's tree of directions as one array, once it is known to fit."""
    parts = []
    for part, wanted in zip(map(as_array, aligned(given, like, name)), leaves(like)):
        if part.shape != wanted.shape:
            raise ValueError(f"{name} must have shape {wanted.shape}, not {part.shape}.")
        parts.append(_fitted(part, part.shape, wanted))
    return packed(parts)
