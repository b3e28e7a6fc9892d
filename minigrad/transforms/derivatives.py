"""Reverse mode: gradients, and the products of vectors with Jacobians, called as JAX's are.

Arguments and results may be trees. Derivatives are plain NumPy, unless an argument or the result
needs a gradient from outside: then they are `Value`s, with a graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, conjugate, require_real_loss
from ..tracing import trees
from ..tracing.trees import Tree
from .conventions import Function, directions, named_after, needs_grad, released, require_function
from .tape import Tape

Argnums = int | Sequence[int]


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `f`, which returns one number. It has the shape of argument `argnums`.

    A sequence of `argnums` gives a tuple of gradients, and a module's is a dict keyed as its
    `named_parameters()`. With `has_aux`, `f` returns (number, aux) and this gives (gradient, aux).
    """
    return taped(f, argnums, has_aux, gradient)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but gives (value, gradient), or ((value, aux), gradient), from one call of f."""

    def finish(tape: Tape) -> Tree:
        found, value = gradient(tape), _result(tape)
        return (value, tape.aux) if has_aux else value, found

    return taped(f, argnums, has_aux, finish, adds_aux=False)


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a gradient shaped like that to one for each primal.

    With `has_aux`, `f` returns (result, aux) and this gives (result, function, aux).
    """
    require_function(f)
    tape = Tape(lambda args: f(*args), primals, has_aux)

    def pull_back(cotangent: Tree) -> Tree:
        seeds = directions(cotangent, tape.result, tape.outputs, "The cotangent")
        keep_graph = tape.is_nested or any(map(needs_grad, seeds))
        return _for_arguments(tape, tape.pull(list(map(conjugate, seeds))), keep_graph)

    return (_result(tape), pull_back, tape.aux) if has_aux else (_result(tape), pull_back)


def taped(
    f: Function, argnums: Any, has_aux: bool, finish: Callable[[Tape], Any], adds_aux: bool = True
) -> Function:
    """A function that records `f` on its arguments, and returns what `finish` makes of that."""
    several = type(argnums) is not int and np.iterable(argnums)
    chosen = list(argnums) if several else [argnums]
    if not all(isinstance(i, (int, np.integer)) for i in chosen):
        raise TypeError(f"argnums gives positions of arguments, as 0 or (0, 1), not {argnums!r}.")
    fewest = max([0, *[max(i + 1, -i) for i in chosen]])

    @named_after(f)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        if len(args) < fewest or (several and len({i % len(args) for i in chosen}) < len(chosen)):
            raise TypeError(
                f"argnums={argnums} must name distinct positional arguments, "
                f"and the call has {len(args)}."
            )

        def call(values: Tree) -> Tree:
            arguments = list(args)
            for i, value in zip(chosen, values if several else [values]):
                arguments[i] = value
            return f(*arguments, **kwargs)

        point = tuple([args[i] for i in chosen]) if several else args[argnums]
        tape = Tape(call if several or kwargs or len(args) > 1 else f, point, has_aux)
        return (finish(tape), tape.aux) if has_aux and adds_aux else finish(tape)

    return derivative


def gradient(tape: Tape) -> Tree:
    """For a tape that ends in one number."""
    output = tape.root
    shape, dtype = output.shape, output.dtype
    if output is not tape.result or (shape and output.size != 1):
        found = f"shape {shape}" if output is tape.result else type(tape.result).__name__
        raise TypeError(
            f"grad needs a function that returns one number, but got {found}. "
            "Sum the result, use mg.jacobian, or return (number, aux) with has_aux=True."
        )
    require_real_loss(output)
    gradients = tape.pull([np.ones(shape, dtype) if shape else dtype.type(1)])
    if _is_large_and_unshared(gradients, tape):
        return tape.unflatten([conjugate(gradients[0])])
    return _for_arguments(tape, gradients, tape.is_nested)


def _for_arguments(tape: Tape, gradients: list[Array], keep_graph: bool) -> Tree:
    return tape.unflatten([released(conjugate(g), keep_graph) for g in gradients])


def _result(tape: Tape) -> Tree:
    return trees.mapped(lambda y: released(y, tape.is_nested), tape.result)


def _is_large_and_unshared(gradients: list[Array], tape: Tape) -> bool:
    """Whether the caller can have the gradient itself, where a copy would take noticeable time.

    Our rules return new arrays or views of the gradient from above. A user's may return anything.
    """
    if len(gradients) != 1 or type(g := gradients[0]) is not np.ndarray or g.size < 4096:
        return False
    may_be_shared = g.base is not None or any(value.primitive.foreign for value in tape.nodes)
    return not (may_be_shared or tape.is_nested)
