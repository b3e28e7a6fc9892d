"""NumPy, for code that its protocols cannot reach: `import minigrad.numpy as np`.

Every name is NumPy's. Its functions also take lists that hold `Value`s, and where a gradient may
be wanted, new arrays are ones to which a `Value` can be written.
"""

import sys
from typing import TYPE_CHECKING, Any

import numpy

from . import creation
from .wrapping import namespace, wrapped

if TYPE_CHECKING:
    from numpy import *  # noqa: F403

linalg, fft = (namespace(__name__, module) for module in (numpy.linalg, numpy.fft))
sys.modules[f"{__name__}.random"] = numpy.random

__all__ = list(numpy.__all__)


def __getattr__(name: str) -> Any:
    globals()[name] = found = creation.OURS.get(name) or wrapped(getattr(numpy, name))
    return found


def __dir__() -> list[str]:
    return dir(numpy)
