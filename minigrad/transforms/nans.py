"""Finding the operation that first made a NaN or an infinity."""

import contextlib
import inspect
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..backward import Patch, propagate
from ..frames import frames, users_frame
from ..mode import switched
from ..storage import Array, read
from ..value import Primitive, Value

_BACKWARD_PASS = inspect.unwrap(propagate).__code__


@contextlib.contextmanager
def detect_nan() -> Iterator[None]:
    """Raise `FloatingPointError` at the first NaN, or inf made from finite numbers, in this thread.

    The error names the operation and the line that called it, for the backward pass too.
    """
    with switched(watch=_Detector()), np.errstate(all="ignore"):
        yield


class _Detector:
    def __init__(self) -> None:
        # By a node's birth: the user's line, and a reference that forgets it with the node.
        self.lines: dict[int, tuple[str, Any]] = {}

    def forward(self, op: Primitive, arrays: Sequence[Array], value: Value) -> None:
        fault = _fault(value, arrays)
        # Inside a rule, a NaN may yet turn out to be unused. `backward` judges the rule's result.
        if fault and not any(frame.f_code is _BACKWARD_PASS for frame in frames()):
            given = any(np.isnan(_numbers(array)).any() for array in arrays)
            verb = "was given" if given else "made"
            raise FloatingPointError(f"{op.name} {verb} {fault}, at {_users_line()}.")
        if value._op is not None:
            lines, birth = self.lines, value._birth
            lines[birth] = _users_line(), weakref.ref(value, lambda _: lines.pop(birth))

    def backward(self, node: Value, position: int, g: Array, share: Array) -> None:
        if fault := _fault(share.values if type(share) is Patch else share, (g, *node._seen[1:])):
            known = self.lines.get(node._birth)
            origin = f"at {known[0]}" if known else "before detect_nan began"
            raise FloatingPointError(
                f"The gradient of {node.op} for its argument {position} is {fault}. "
                f"That operation ran {origin}, and the backward pass at {_users_line()}."
            )


def _numbers(x: Array) -> Array:
    return read(x, "_data") if isinstance(x, Value) else x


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
