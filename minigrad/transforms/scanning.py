"""`scan`: a loop that carries a state along a sequence. Under `jit` it stays a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, as_array
from ..core import current, switched
from ..ops.batching import Unbatched, with_batch
from ..tracing import NUMBERS, Loop, Program, Trace, innermost, reached_in_loop, trees
from ..tracing.trees import Tree
from .batching import vmap
from .conventions import holds_floats, own, require_function, zeros_like
from .loop_primitive import LoopPrimitive
from .loop_tracing import arrays_in, next_carry, run_traced
from .tape import pull_back
from .unused import Usage


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Gives (carry, ys).

    The carry starts as `init`, and keeps its shape. The ys are stacked in the order of `xs`, also
    with `reverse`, which starts from the last. With no `xs`, `length` gives the number of steps.
    """
    require_function(f)
    return _scan(scan_op, f, init, xs, length, reverse)


def bounded_scan(step: Callable[[Tree], Tree], init: Tree, length: int, stop: Array) -> Tree:
    """The carry after `length` steps, of which those from `stop` on change nothing.

    So compiled code leaves them out, also in its derivatives.
    """
    f = lambda carry, _: ([carry[0], step(carry[1])], None)  # noqa: E731
    return _scan(bounded_scan_op, f, [stop, init], None, length, False)[0][1]


def _scan(op: Loop, f: Any, init: Tree, xs: Tree, length: Any, reverse: bool) -> tuple[Tree, Tree]:
    start, stacks = arrays_in(init, "The carry"), [as_array(x) for x in trees.leaves(xs)]
    length = _length(stacks, length)
    shapes: list[Tree] = []  # of a y

    def step(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        found = f(trees.rebuilt(init, map(own, carry)), trees.rebuilt(xs, map(own, rows)))
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise TypeError("The body of scan must return (carry, y). With no y, use None.")
        shapes[:] = shapes or [found[1]]
        ys = arrays_in(trees.aligned(found[1], shapes[0], "Each y"), "A y")
        return next_carry(found[0], init, carry), list(map(own, ys))

    if innermost(Trace):
        paths = trees.paths(init)
        carry, ys = run_traced(op, step, start, stacks, paths, [f], length=length, reverse=reverse)
    else:
        with switched(scope=(*current().scope, range(length))):  # for pictures, as is each step
            carry, ys = _run(step, start, stacks, length, reverse)
    return trees.rebuilt(init, carry), trees.rebuilt(shapes[0], ys)


def partial_scan(f: Callable[[Tree], Tree], xs: list[Array], start: Array, stop: Array) -> Tree:
    """Within a trace: the ys of a scan with no carry, of which only rows `start:stop` are run.

    The other rows hold anything. It has no gradient, and nothing checks `start` and `stop`.
    """
    shapes: list[Tree] = []

    def step(span: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        shapes.append(f(rows))
        return span, trees.leaves(shapes[-1])

    steps = {"length": len(xs[0]), "reverse": False}
    _, ys = run_traced(partial_scan_op, step, [start, stop], xs, ["", ""], [], **steps)
    return trees.rebuilt(shapes[-1], ys)


def _length(stacks: list[Array], length: int | None) -> int:
    lengths = {stack.shape[:1] for stack in stacks}
    lengths |= set() if length is None else {(operator.index(length),)}
    if len(lengths) != 1 or min(lengths) < (1,):
        shapes = ", ".join(str(stack.shape) for stack in stacks)
        raise ValueError(
            f"scan needs one number of steps, at least 1, but got length={length} and xs of "
            f"shapes [{shapes}]. A list holds separate xs: pass a sequence as an array."
        )
    return min(lengths)[0]


def _run(step: Any, carry: Any, stacks: Any, length: int, reverse: bool) -> tuple[Any, list[Array]]:
    order, rows = slice(None, None, -1 if reverse else 1), []
    for i in range(length)[order]:
        with switched(scope=(*current().scope, i)):
            carry, ys = step(carry, [stack[i] for stack in stacks])
        rows.append(ys)
    return carry, [_stacked(column) for column in zip(*rows[order])]


def _stacked(ys: Sequence[Array]) -> Array:
    """A Python number, such as the first carry, takes the dtype of the other steps' arrays."""
    dtype = np.result_type(*[y if type(y) in NUMBERS else y.dtype for y in ys])
    return np.stack([dtype.type(y) if type(y) in NUMBERS else y for y in ys])


def _split(items: Sequence[Any], fixed: int, carried: int) -> tuple[list[Any], ...]:
    return list(items[:fixed]), list(items[fixed : fixed + carried]), list(items[fixed + carried :])


class _Scan(LoopPrimitive):
    has_history = True

    def run(self, body: Any, args: Any, fixed: int, carried: int, **steps: Any) -> list[Array]:
        constants, init, xs = _split(args, fixed, carried)

        def step(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
            outputs = body(*constants, *carry, *rows)
            return list(outputs[:carried]), list(outputs[carried:])

        carry, ys = _scan(self, step, init, xs, **steps)
        return [*carry, *ys]

    def vjp(self, g: Any, out: Any, *args: Array, body: Program, **params: Any) -> list[Array]:
        """A scan the other way. Each step computes its insides again, from the carry that it had.

        The compiler then has the forward scan keep those that are dear.
        """
        fixed, carried = params["fixed"], params["carried"]
        constants, init, xs = _split(args, fixed, carried)
        history = list(out[len(out) - carried :])
        usage = Usage(body, fixed, carried, g)

        def zeros(x: Array, given: Array = None, used: bool = True) -> Array:
            return zeros_like(x) if given is None and used and holds_floats(x) else given

        def step(carry: Any, rows: Any) -> tuple[Any, list[Array]]:
            (stop, flags, totals, g_carry), (state, x, g_ys) = carry, rows
            inputs = [*constants, *state, *x]
            found = pull_back(usage.body, [*inputs, *flags], [*g_carry, *g_ys])
            shares, g_carry, g_x = _split(found[: len(inputs)], fixed, carried)
            totals = [t if t is None else t + share for t, share in zip(totals, shares)]
            g_carry = [share if used else None for share, used in zip(g_carry, usage.ever)]
            return (stop, usage.earlier(flags), totals, g_carry), g_x

        g_last = list(map(zeros, init, g, usage.ever))
        totals = [zeros(x, used=used) for x, used in zip(constants, usage.constants)]
        start = init[: self.steered], usage.flags, totals, g_last
        rows, back = (history, xs, list(g[carried:])), not params["reverse"]
        (*_, totals, g_init), g_xs = _scan(self, step, start, rows, params["length"], back)
        return [*totals, *g_init, *g_xs]

    def batched(self, batched: list[bool], *args: Array, body: Program, **params: Any) -> Any:
        fixed, carried = params["fixed"], params["carried"]
        if self.steered and batched[fixed]:  # all take as many steps as the longest needs
            args = (*args[:fixed], np.max(args[fixed], initial=0), *args[fixed + 1 :])
            batched = [has and i != fixed for i, has in enumerate(batched)]
        inputs, outputs = reached_in_loop(self, batched, body, **params)
        constants, init, xs = _split(with_batch(args, batched, inputs), fixed, carried)
        xs = [x.swapaxes(0, 1) if b else x for x, b in zip(xs, inputs[fixed + carried :])]
        each = vmap(body, *[[0 if b else None for b in marks] for marks in (inputs, outputs)])
        found = self.run(each, [*constants, *init, *xs], **params)
        return tuple(
            Unbatched(y) if not b else y if i < carried else y.swapaxes(0, 1)
            for i, (y, b) in enumerate(zip(found, outputs))
        )

    def examples(self, *args: Array, **params: Any) -> tuple[Array, ...]:
        body, fixed, carried = params["body"], params["fixed"], params["carried"]
        ys = [as_array(getattr(y, "example", y)) for y in body.outputs[carried:]]
        stacks = [np.broadcast_to(y, (params["length"], *y.shape)) for y in ys]
        return (*args[fixed : fixed + carried], *stacks)


scan_op = _Scan("scan", steered=0)
bounded_scan_op = _Scan("scan", steered=1)  # by the number of rows to run. Others hold anything.
partial_scan_op = _Scan("scan", steered=2)  # by the first row and the end
partial_scan_op.has_history = partial_scan_op.differentiable = False
