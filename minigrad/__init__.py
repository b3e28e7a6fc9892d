"""Automatic differentiation that reads like micrograd, takes plain NumPy and compiles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import cuda, habits, losses, nn, optim, random, writes  # noqa: F401 (some register themselves)
from .core import State, Value
from .ops.activations import (
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from .random import seed
from .recording import no_grad
from .transforms import (
    checkpoint,
    detect_nan,
    flatten,
    grad,
    gradcheck,
    hessian,
    jacobian,
    jvp,
    primitive,
    scan,
    value_and_grad,
    vjp,
    vmap,
    while_loop,
)

if TYPE_CHECKING:
    from . import plot
    from .compiler import TraceError, jit
    from .onnx import export_onnx
    from .saving import load, save
    from .training import EarlyStopping, History, fit, predict, pretrain
    from .viz import draw

__version__ = "0.1.0"

# Names whose modules load on first use, which keeps `import minigrad` light.
_LAZY = {
    "EarlyStopping": ".training",
    "History": ".training",
    "TraceError": ".compiler",
    "draw": ".viz",
    "export_onnx": ".onnx",
    "fit": ".training",
    "jit": ".compiler",
    "load": ".saving",
    "plot": ".plot",
    "predict": ".training",
    "pretrain": ".training",
    "save": ".saving",
}

__all__ = [
    "EarlyStopping",
    "History",
    "State",
    "TraceError",
    "Value",
    "checkpoint",
    "detect_nan",
    "draw",
    "export_onnx",
    "fit",
    "flatten",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "leaky_relu",
    "load",
    "log_softmax",
    "logsumexp",
    "losses",
    "nn",
    "no_grad",
    "optim",
    "plot",
    "predict",
    "pretrain",
    "primitive",
    "random",
    "relu",
    "save",
    "scan",
    "seed",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

habits.explain(losses, nn, optim, random, v=Value, model=nn.Module)


def _load(name: str) -> Any:
    if name not in _LAZY:
        raise habits.missing(__name__, name)
    module = import_module(_LAZY[name], __name__)
    globals()[name] = found = module if _LAZY[name] == f".{name}" else getattr(module, name)
    return found


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
