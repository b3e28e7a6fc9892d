"""How a transform gives operations another meaning. A first reading can skip this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from ..arrays import Array, evaluate_elsewhere, explain
from . import storage
from .mode import MODE, Mode, current


class Interpreter:
    """Within `with interpreter:`, it is handed every primitive and every access to a `Value`.

    Interpreters stack. Each does its own part, and passes the rest on to the one `below` it, which
    is all that this base class does. At the bottom, NumPy computes.
    """

    below: Interpreter | None = None
    is_transform = False  # the function that it runs may have been written for plain arrays
    # Called with (node, position, g, share) after each rule of a backward pass.
    on_share: Callable[..., None] | None = None

    def __enter__(self) -> Self:
        self.outside = mode = current()
        self.below = mode.interpreter
        self.on_share = self.on_share or (self.below and self.below.on_share)
        self._token = MODE.set(
            Mode(mode.recording, self, mode.scope, mode.transformed or self.is_transform)
        )
        return self

    def __exit__(self, *error: Any) -> None:
        MODE.reset(self._token)
        if error and error[1]:
            explain(error[1])

    def apply(self, op: Any, args: Sequence[Any], params: dict[str, Any]) -> Any:
        return self.below.apply(op, args, params) if self.below else op.record(args, params)

    def read(self, value: Any, field: str) -> Array:
        return (self.below.read if self.below else storage.load)(value, field)

    def write(self, value: Any, field: str, array: Array) -> None:
        (self.below.write if self.below else storage.hold)(value, field, array)

    def lend(self, value: Any, field: str) -> Array:
        return (self.below.lend if self.below else storage.loan)(value, field)

    def requires_grad(self, value: Any) -> bool:
        return self.below.requires_grad(value) if self.below else value._needs_grad

    def evaluate(self, op: Any, arrays: list[Array], params: dict[str, Any]) -> Array:
        """The result for `op.record(args, params, self)`, from the numbers that `read` gave."""
        return evaluate_elsewhere(op, arrays, params)


BOTTOM = Interpreter()  # for numbers that are kept in anything but a NumPy array
