"""Libraries that only some features need."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`. If its package is missing, say which of minigrad's extras brings it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(
            f'This feature needs {package}. In minigrad\'s folder, run: pip install ".[{extra}]"',
            name=package,
        ) from None
