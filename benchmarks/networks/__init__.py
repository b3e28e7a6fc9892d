"""A `Workload` written for each library, in that library's own way.

Each module has one or both of these, which return a `Run` (see timing.py):

- `steps(workload)`: `run(n)` takes n steps on one batch, one call each.
- `epochs(workload, x, y)`: `run(n)` trains for n epochs, shuffled if there are several batches, and
  returns the last epoch's mean loss.
"""

from importlib import import_module
from types import ModuleType

MODULES = {
    "minigrad": "in_minigrad",
    "JAX": "in_jax",
    "PyTorch": "in_torch",
    "NumPy by hand": "by_hand",
    "MyGrad": "in_mygrad",
    "autograd": "in_autograd",
    "scikit-learn": "in_sklearn",
}


def library(name: str) -> ModuleType:
    """Loaded on demand, so that a process which is timed as a whole loads only its own."""
    return import_module(f".{MODULES[name]}", __name__)
