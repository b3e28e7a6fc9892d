"""The error that `jit` raises instead of giving a stale result."""


class TraceError(TypeError):
    """The function does something that compiled code could not repeat."""
