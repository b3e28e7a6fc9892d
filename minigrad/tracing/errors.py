"""The error that `jit` and `vmap` raise instead of giving a wrong result."""

import linecache

from ..core import current
from ..frames import users_frame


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
    interpreter = current().interpreter
    while interpreter:
        if hasattr(interpreter, "failure"):
            interpreter.failure = interpreter.failure or error
        interpreter = interpreter.below
    return error
