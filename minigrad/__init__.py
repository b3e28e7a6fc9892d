"""Automatic differentiation that reads like micrograd, takes plain NumPy and compiles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import losses, nn, optim, random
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
    from . import plot
    from .compiler import jit
    from .viz import draw

__version__ = "0.1.0"

# Names whose modules load on first use, which keeps `import minigrad` light.
_LAZY = {
    "draw": ".viz",
    "jit": ".compiler",
    "plot": ".plot",
}

__all__ = [
    "State",
    "Value",
    "draw",
    "gelu",
    "jit",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "losses",
    "nn",
    "no_grad",
    "optim",
    "plot",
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
    module = import_module(_LAZY[name], __name__)
    globals()[name] = found = module if _LAZY[name] == f".{name}" else getattr(module, name)
    return found


def __dir__() -> list[str]:
    return __all__
