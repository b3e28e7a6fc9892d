"""Functions that turn a function into its derivative, and tools for checking derivatives."""

from .checking import gradcheck
from .derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .flattening import flatten
from .nans import detect_nan

__all__ = [
    "detect_nan",
    "flatten",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
]
