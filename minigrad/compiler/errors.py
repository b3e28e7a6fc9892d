"""The error that `jit` raises instead of giving a stale result."""

import linecache
import os
import sys
from types import FrameType

import numpy as np

from ..mode import current

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (OUR_FOLDER, os.path.dirname(np.__file__) + os.sep)


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""


def users_line() -> str:
    """Where the user's code is now, to end a message with."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"\n  {file}, line {line}: {linecache.getline(file, line).strip()}"


def refusal(message: str, line: str = "") -> TraceError:
    """An error to raise while tracing. It stands even if the function catches it."""
    error = TraceError(message + (line or users_line()))
    if trace := current().trace:
        trace.failure = trace.failure or error
    return error
