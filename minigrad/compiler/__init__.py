"""`jit`: a `Program` goes through lowering, kernels, llvm and runtime. See docs/compiler.md."""

from ..tracing import TraceError
from .jitted import Jitted, jit

__all__ = ["Jitted", "TraceError", "jit"]
