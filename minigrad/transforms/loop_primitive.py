"""What the primitives of `scan` and `while_loop` share. Each rule is a loop of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import Array, as_array
from ..tracing import Loop, Program, reached_in_loop
from .conventions import zeros_like
from .forward import jvp


class LoopPrimitive(Loop):
    def __init__(self, name: str, steered: int) -> None:
        super().__init__(
            lambda *args, body, **params: tuple(map(as_array, self.run(body, args, **params))),
            joint_rule=self.vjp,
            name=name,
            batching_rule=type(self).batched,
            forward_rule=self._tangents,
        )
        self.steered = steered

    # `run(body, args, **params)` is this loop's results for a `body` that is called as its own is.
    run: Callable[..., list[Any]]
    vjp: Callable[..., list[Array]]
    batched: Callable[..., tuple[Any, ...]]

    def jvp(self, tangents: Sequence[Any], *args: Array, **params: Any) -> list[Any]:
        """Runs on a pair (array, tangent or None) in place of each array."""
        body: Program = params.pop("body")
        inputs, outputs = reached_in_loop(self, [t is not None for t in tangents], body, **params)
        moves = [
            mark and var.dtype.kind in "fc" and not var.is_number
            for mark, var in zip(inputs, body.inputs)
        ]

        def paired(*pairs: Any) -> list[Any]:
            def call(*moving: Array) -> list[Array]:
                remaining = iter(moving)
                return body(*[next(remaining) if m else x for (x, _), m in zip(pairs, moves)])

            moving = [pair for pair, m in zip(pairs, moves) if m]
            ys, ts = jvp(call, [x for x, _ in moving], [t for _, t in moving])
            return [
                (y, t if m and y.dtype.kind in "fc" else None) for y, t, m in zip(ys, ts, outputs)
            ]

        pairs = [
            (x, zeros_like(x) if m and t is None else t) for x, t, m in zip(args, tangents, moves)
        ]
        return self.run(paired, pairs, **params)

    def _tangents(self, tangents: Any, out: Any, *args: Array, **params: Any) -> tuple[Array, ...]:
        return tuple(t for _, t in self.jvp(tangents, *args, **params))
