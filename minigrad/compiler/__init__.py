"""`jit`: trace -> lower -> fuse -> plan -> codegen -> program. See docs/compiler.md."""

from .errors import TraceError
from .jitted import Jitted, jit

__all__ = ["Jitted", "TraceError", "jit"]
