"""Functions of functions: derivatives, batches and loops, and tools for checking derivatives."""

from .batching import vmap
from .checkpointing import checkpoint
from .custom_primitives import primitive
from .derivatives import grad, value_and_grad, vjp
from .finite_differences import gradcheck
from .forward import jvp
from .jacobians import hessian, jacobian
from .looping import while_loop
from .modules import flatten
from .nans import detect_nan
from .scanning import scan

__all__ = [
    "checkpoint",
    "detect_nan",
    "flatten",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jvp",
    "primitive",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
