"""NumPy, for code that its protocols cannot reach: `import minigrad.numpy as np`.

Every name is NumPy's. Its functions also take lists that hold `Value`s, and where a gradient may
be wanted, new arrays are ones to which a `Value` can be written.
"""

import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy

from ..arrays import FUNCTIONS
from . import creation
from .wrapping import namespace, wrapped

if TYPE_CHECKING:
    from numpy import *  # noqa: F403

linalg, fft = (namespace(__name__, module) for module in (numpy.linalg, numpy.fft))
sys.modules[f"{__name__}.random"] = numpy.random
# Under SCIPY_ARRAY_API=1, this is where scipy.special looks for an array library's own versions.
special = SimpleNamespace(
    **{
        key.removeprefix("scipy.special."): function
        for key, function in FUNCTIONS.items()
        if isinstance(key, str) and key.startswith("scipy.special.")
    }
)

__all__ = list(numpy.__all__)


def __getattr__(name: str) -> Any:
    globals()[name] = found = creation.OURS.get(name) or wrapped(getattr(numpy, name))
    return found


def __dir__() -> list[str]:
    return dir(numpy)
