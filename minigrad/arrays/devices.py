"""Where an array lies: NumPy's on "cpu", and another library's on the device that it serves."""

import sys
from types import ModuleType
from typing import Any, Protocol

import numpy as np

# An array, a scalar, or what stands in for one: a `Value`, or a transform's tracer.
Array = Any


class Device(Protocol):
    """The interpreter of another library's arrays. Its place is the bottom of the stack."""

    name: str

    def library(self) -> ModuleType: ...
    def is_named(self, name: Any) -> bool: ...
    def evaluate(self, op: Any, arrays: list[Array], params: dict[str, Any]) -> Array: ...
    def to_numpy(self, array: Array) -> Array: ...
    def view_of_memory(self, array: Array) -> Array: ...
    def free_bytes(self) -> int: ...


DEVICES: dict[str, Device] = {}  # by the module that defines their arrays


def devices_in_use() -> bool:
    """Until such a module is loaded, everything is on the CPU."""
    for module in DEVICES:  # noqa: SIM110 (a generator takes four times as long)
        if module in sys.modules:
            return True
    return False


def is_on_device(x: Any) -> bool:
    """Whether `x` is itself an array of one of those libraries."""
    return type(x).__module__ in DEVICES


def contents(x: Array) -> Array:
    """The array within any `Value`s and tracers. None if its numbers are not known yet."""
    while hasattr(type(x), "__contents__"):
        x = x.__contents__()
    return x


def device_of(x: Array) -> str:
    device = (
        type(x) is not np.ndarray and devices_in_use() and DEVICES.get(type(contents(x)).__module__)
    )
    return device.name if device else "cpu"


def device_named(name: str) -> Device:
    return next(device for device in DEVICES.values() if device.name == name)


def device_name(name: Any) -> str:
    """The name of a device, which may also be given as the `device` of an array."""
    for device in DEVICES.values():
        if device.is_named(name):
            return device.name
    if name != "cpu":
        raise ValueError(f'A device is "cpu" or "cuda", not {name!r}. For a dtype, use astype.')
    return name


def library(device: str) -> ModuleType:
    """The module that makes new arrays there. For the rest, NumPy's functions find its own."""
    return np if device == "cpu" else device_named(device).library()


def moved(x: Array, device: str) -> Array:
    """`x` if it lies on this device, or else a copy that does."""
    if device_of(x) == device:
        return x
    if hasattr(x, "to"):
        return x.to(device)
    if device == "cpu":
        return DEVICES[type(x).__module__].to_numpy(x)
    return library(device).asarray(x)


def to_numpy(x: Array) -> Array:
    return moved(x, "cpu") if devices_in_use() else x


def asarray_like(x: Array, like: Array) -> Array:
    """`x` as an array of the library that holds `like`."""
    return moved(x, device_of(like)) if devices_in_use() else x


def view_of_memory(array: Array) -> Array:
    """An array over the same memory that is the `base` of every view of it."""
    if type(array) is np.ndarray:
        return np.asarray(array.data)
    return DEVICES[type(array).__module__].view_of_memory(array)
