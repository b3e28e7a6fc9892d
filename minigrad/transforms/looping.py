"""`while_loop`: a loop whose length depends on the data. Under `jit` it stays a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, as_array, contents
from ..ops.batching import Unbatched, with_batch
from ..ops.checks import check
from ..tracing import Program, Trace, innermost, reached_in_loop, refusal, trees
from ..tracing.trees import Tree
from .batching import vmap
from .conventions import numbers_of, own, require_function
from .loop_primitive import LoopPrimitive
from .loop_tracing import arrays_in, next_carry, run_traced
from .scanning import bounded_scan
from .tape import pull_back

TOO_MANY = "while_loop took {} steps, its max_steps, and has not ended. Raise that, or mend cond."
NEEDS_LIMIT = (
    "The gradient of a compiled while_loop keeps each step's carry, so it needs to know the most "
    "steps that there can be. Pass max_steps."
)


def while_loop(
    cond: Callable[[Tree], Any],
    body: Callable[[Tree], Tree],
    init: Tree,
    max_steps: int | None = None,
) -> Tree:
    """`carry = body(carry)` for as long as `cond(carry)` holds, starting from `init`.

    The carry keeps its shape. Needing more than `max_steps` steps is an error. It is differentiable
    in both modes, though under `jit` reverse mode needs `max_steps`, to make room.
    """
    require_function(cond)
    require_function(body)
    if max_steps is not None and operator.index(max_steps) < 1:
        raise ValueError(f"max_steps must be at least 1, or None, not {max_steps}.")

    def goes_on(carry: list[Array]) -> Array:
        answer = as_array(cond(trees.rebuilt(init, carry)))
        if answer.shape:
            raise TypeError(f"cond must give one truth value, not shape {answer.shape}. Use any().")
        return numbers_of(answer if answer.dtype == bool else answer != 0)

    def step(state: Sequence[Array], _: Any = ()) -> tuple[list[Array], list[Array]]:
        _, count, *carry = state
        if max_steps is not None:
            count = check(count, count < max_steps, message=TOO_MANY, error=RuntimeError) + 1
        carry = next_carry(body(trees.rebuilt(init, map(own, carry))), init, carry)
        return [goes_on(carry), count, *carry], []

    carry = arrays_in(init, "The carry")
    state = start = [goes_on(carry), np.int64(0), *carry]
    if innermost(Trace):
        paths, functions = ["", "", *trees.paths(init)], [cond, body]
        state, _ = run_traced(while_op, step, start, [], paths, functions, max_steps=max_steps)
    else:
        while (going := contents(state[0])).any():  # under vmap, that has one for each element
            state = step(state)[0] if going.all() else _masked(lambda s: step(s)[0], state, start)
    return trees.rebuilt(init, map(own, state[2:]))  # after no steps, these are still `init`


def _masked(
    step: Callable[..., Any], state: Sequence[Array], start: Sequence[Array]
) -> list[Array]:
    """The next state if the loop goes on, which is the state's first item, or else the same.

    A step past the end might index out of range or divide by zero, so the first one runs instead.
    """
    going = state[0]
    new = step([np.where(going, now, first) for now, first in zip(state, start)])
    return [np.where(going, after, before) for after, before in zip(new, state)]


class _While(LoopPrimitive):
    def run(self, body: Any, args: Any, fixed: int, max_steps: int | None, **_: Any) -> list[Any]:
        def goes_on(state: list[Any]) -> Array:
            flag = trees.leaves(state[0])[0]  # it may come with a tangent, or for a whole batch
            return flag.any() if flag.shape else flag

        step = lambda state: body(*args[:fixed], *state)  # noqa: E731
        return while_loop(goes_on, step, list(args[fixed:]), max_steps)

    def vjp(self, g: Any, out: Any, *args: Array, body: Program, **params: Any) -> list[Array]:
        fixed, max_steps = params["fixed"], params["max_steps"]
        if max_steps is None and innermost(Trace):
            raise refusal(NEEDS_LIMIT)

        def loop(*args: Array) -> Any:
            if not innermost(Trace):
                return self.run(body, args, **params)
            start, step = list(args[fixed:]), lambda state: body(*args[:fixed], *state)
            # Masked, since under vmap each element is taken as far as the one that ends last.
            return bounded_scan(lambda state: _masked(step, state, start), start, max_steps, out[1])

        return pull_back(loop, args, g)

    def batched(self, batched: list[bool], *args: Array, body: Program, **params: Any) -> Any:
        fixed = params["fixed"]
        inputs, outputs = reached_in_loop(self, batched, body, **params)
        args = tuple(with_batch(args, batched, inputs))
        axes, out_axes = ([0 if b else None for b in marks] for marks in (inputs, outputs))
        if outputs[0]:  # each element stops when it is done, and the loop when all are

            def masked(start: Any, *given: Array) -> list[Array]:
                return _masked(lambda state: body(*given[:fixed], *state), given[fixed:], start)

            each = lambda *given: vmap(masked, [0, *axes])(args[fixed:], *given)  # noqa: E731
        else:
            each = vmap(body, axes, out_axes)
        found = self.run(each, args, **params)
        return tuple(y if b else Unbatched(y) for y, b in zip(found, outputs))

    def examples(self, *args: Array, **params: Any) -> tuple[Array, ...]:
        return args[params["fixed"] :]


while_op = _While("while_loop", steered=1)
