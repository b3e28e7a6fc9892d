"""The error that `jit` raises instead of giving a stale result."""

import linecache

from ..frames import users_frame
from ..mode import current


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""


def users_line() -> str:
    """Where the user's code is now, to end a message with."""
    frame = users_frame()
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
