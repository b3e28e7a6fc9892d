"""`jit`: trace -> lower -> fuse -> plan -> codegen -> program. docs/compiler.md walks through it."""

from .errors import TraceError
from .jit import Jitted, jit

__all__ = ["Jitted", "TraceError", "jit"]
