"""The `state_dict()` of a model or an optimizer: named `Value`s to plain arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import moved
from ..core import DATA, Value, read, shaped_like, write


def snapshot(values: Mapping[str, Value]) -> dict[str, np.ndarray]:
    """A C-contiguous copy of each value's numbers, on the CPU."""
    return {name: np.array(moved(read(v), "cpu"), order="C") for name, v in values.items()}


def restore(values: Mapping[str, Value], state: Mapping[str, Any]) -> None:
    """Copy `state` into `values`: all of it or, if any part does not fit, nothing."""
    if not isinstance(state, Mapping):
        raise TypeError(f"Expected a dict such as state_dict() gives, not {type(state).__name__}.")
    missing = [name for name in values if name not in state]
    unexpected = [name for name in state if name not in values]
    if missing or unexpected:
        raise ValueError(
            f"This state has another structure: missing {missing}, unexpected {unexpected}. "
            "Load it into a model or optimizer built like the one that it came from."
        )
    arrays = {}
    for name, value in values.items():
        if (shape := np.shape(state[name])) != value.shape:
            raise ValueError(f"{name} has shape {value.shape}, but the state holds {shape} for it.")
        arrays[name] = shaped_like(value, state[name], name)
    for name, value in values.items():
        write(value, DATA, arrays[name])
