"""The error that `jit` and `vmap` raise instead of giving a wrong result."""

from ..core import current
from ..frames import users_line


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""


def refusal(message: str, line: str = "") -> TraceError:
    """An error to raise while tracing. It stands even if the function catches it."""
    error = TraceError(message + (line or users_line()))
    interpreter = current().interpreter
    while interpreter:
        if hasattr(interpreter, "failure"):
            interpreter.failure = interpreter.failure or error
        interpreter = interpreter.below
    return error
