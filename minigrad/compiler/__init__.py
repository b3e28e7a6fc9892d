"""`jit`: trace -> plan (prune, fuse, lay out memory) -> LLVM IR -> run."""

from .errors import TraceError

__all__ = ["TraceError"]
