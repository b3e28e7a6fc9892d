"""SciPy, with our own versions of functions that cannot dispatch. Other names are SciPy's own."""

from importlib import import_module
from typing import Any

from ..extras import require

_scipy = require("scipy", "scipy")


def __getattr__(name: str) -> Any:
    if name in ("integrate", "linalg", "signal", "special", "stats"):  # some are slow to import
        return import_module(f".{name}", __name__)
    return getattr(_scipy, name)
