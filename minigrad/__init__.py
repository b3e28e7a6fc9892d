"""Automatic differentiation that reads like micrograd, takes plain NumPy and compiles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import random
from .mode import no_grad
from .ops.activations import (
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
)
from .random import seed
from .value import State, Value, primitive

if TYPE_CHECKING:
    from .compiler import jit

__version__ = "0.1.0"

# Names whose modules load on first use, which keeps `import minigrad` light.
_LAZY = {
    "jit": ".compiler",
}

__all__ = [
    "State",
    "Value",
    "gelu",
    "jit",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "primitive",
    "random",
    "relu",
    "seed",
    "sigmoid",
    "softmax",
    "softplus",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'minigrad' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(_LAZY[name], __name__), name)
    return found


def __dir__() -> list[str]:
    return __all__
