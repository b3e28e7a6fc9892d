"""The error that `jit` raises instead of giving a stale result."""

import traceback
from pathlib import Path

import numpy as np

_LIBRARIES = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""


def refusal(message: str) -> TraceError:
    """A `TraceError` that quotes the user's line which is running now."""
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _LIBRARIES):
            return TraceError(f"{message}\n  {frame.filename}, line {frame.lineno}: {frame.line}")
    return TraceError(message)
