"""Where an array lies: NumPy's on "cpu", CuPy's on "cuda". CuPy loads only when it is asked for."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from .extras import require

MIXED = (
    '{} got arrays on two devices: {}. Move a model or a Value with .to("cuda"), and an array '
    "with cupy.asarray(x). fit and predict move their data."
)


def gpu_in_use() -> bool:
    """Until then, nothing can be on the GPU."""
    return "cupy" in sys.modules


def is_cupy(x: Any) -> bool:
    return "cupy" in sys.modules and type(x).__module__ == "cupy"


def device_of(x: Any) -> str:
    """The device of an array, or of what stands in for one."""
    if type(x) is np.ndarray or not gpu_in_use():
        return "cpu"
    return "cuda" if is_cupy(x) or str(getattr(x, "device", "")) == "cuda" else "cpu"


def known(device: Any) -> str:
    """The name of a device, which may also be given as the `device` of a CuPy array."""
    if type(device).__module__ == "cupy.cuda.device" and device == library("cuda").cuda.Device():
        return "cuda"
    if device not in ("cpu", "cuda"):
        raise ValueError(f'A device is "cpu" or "cuda", not {device!r}.')
    return device


def library(device: str) -> ModuleType:
    """NumPy or CuPy, for making new arrays. For the rest, NumPy's functions find CuPy's."""
    return np if device == "cpu" else sys.modules.get("cupy") or require("cupy", "cuda")


def moved(x: Any, device: str) -> Any:
    """`x` if it lies on this device, or else a copy that does."""
    if device_of(x) == device:
        return x
    if hasattr(x, "to"):
        return x.to(device)
    return x.get()[()] if device == "cpu" else library(device).asarray(x)


def beside(x: Any, other: Any) -> Any:
    """`x` on the device of `other`."""
    return moved(x, device_of(other)) if "cupy" in sys.modules else x


def on_one_device(arrays: list[Any]) -> list[Any]:
    """These arrays, all on the GPU if any is."""
    if gpu_in_use() and "cuda" in map(device_of, arrays):
        return [moved(x, "cuda") for x in arrays]
    return arrays


def together(name: str, arrays: list[Any]) -> list[Any]:
    """The arguments of an operation on the GPU. Only a single number crosses over by itself."""
    strays = [x for x in arrays if isinstance(x, (np.ndarray, np.generic))]
    if not strays:
        return arrays
    if any(x.size != 1 for x in strays):
        found = [f"shape {x.shape} on {device_of(x)}" for x in arrays if hasattr(x, "shape")]
        raise TypeError(MIXED.format(name, ", ".join(dict.fromkeys(found))))
    return [moved(x, "cuda") if hasattr(x, "shape") else x for x in arrays]
