"""Finding the operation that first made a NaN or an infinity."""

import contextlib
import inspect
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, as_operand, contents
from ..core import Interpreter, Patch, Primitive, Value, propagate, stop_gradient
from ..frames import frames, users_frame
from ..ops.lineage import alias
from ..tracing import innermost
from .tangents import tangent_of

_RUNS_RULES = {inspect.unwrap(function).__code__ for function in (propagate, tangent_of)}


@contextlib.contextmanager
def detect_nan() -> Iterator[None]:
    """Raise `FloatingPointError` at the first NaN, or inf made from finite numbers, in this thread.

    The error names the operation and the line that called it, for the backward pass too.
    """
    with NanDetector(), np.errstate(all="ignore"):
        yield


class NanDetector(Interpreter):
    def __init__(self) -> None:
        # By a node's birth: the user's line, and a reference that forgets it with the node.
        self.lines: dict[int, tuple[str, Any]] = {}

    def apply(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        found = super().apply(op, args, params)
        if op is stop_gradient or op is alias:
            return found
        for out in found if type(found) is tuple else (found,):
            fault = _fault(out, args)
            # Inside a rule, a NaN may yet turn out to be unused. `on_share` judges its result.
            if fault and not any(frame.f_code in _RUNS_RULES for frame in frames()):
                verb = "was given" if any(np.isnan(_numbers(x)).any() for x in args) else "made"
                raise FloatingPointError(f"{op.name} {verb} {fault}, at {_users_line()}.")
            if isinstance(out, Value) and out.primitive:
                self._note(out.inputs[0] if type(found) is tuple else out)
        return found

    def on_share(self, node: Value, position: int, g: Array, share: Array) -> None:
        if fault := _fault(share.values if type(share) is Patch else share, (g, *node.saved[1:])):
            known = self.lines.get(node.birth)
            origin = f"at {known[0]}" if known else "outside detect_nan, or within vmap or jvp"
            raise FloatingPointError(
                f"The gradient of {node.op} for its argument {position} is {fault}. "
                f"That operation ran {origin}, and the backward pass at {_users_line()}."
            )

    def _note(self, node: Value) -> None:
        lines, birth = self.lines, node.birth
        lines[birth] = _users_line(), weakref.ref(node, lambda _: lines.pop(birth, None))


def watch_tangent(op: Primitive, tangent: Any, inputs: Sequence[Array]) -> None:
    """For forward mode, which has no shares to show."""
    if innermost(NanDetector):
        for part in tangent if isinstance(tangent, tuple) else (tangent,):
            if fault := _fault(part, inputs):
                raise FloatingPointError(f"{op.name} has a tangent of {fault}, at {_users_line()}.")


def _numbers(x: Any) -> Array:
    """0 for what is not known, or is no single array."""
    numbers = None if x is None or isinstance(x, tuple) else contents(as_operand(x))
    return 0 if numbers is None or isinstance(numbers, tuple) else numbers


def _fault(result: Array, inputs: Sequence[Array]) -> str:
    result = _numbers(result)
    if np.isfinite(result).all():
        return ""
    if np.isnan(result).any():
        return "NaN"
    return "inf" if all(np.isfinite(_numbers(x)).all() for x in inputs) else ""


def _users_line() -> str:
    frame = users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
