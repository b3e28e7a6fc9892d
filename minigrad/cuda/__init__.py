"""The GPU: the interpreter of CuPy's arrays. CuPy itself loads only when it is asked for."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import DEVICES, Array, device_of, moved
from ..core import Primitive
from ..extras import require
from .primitives import FORWARDS

MIXED = (
    '{} got arrays on two devices: {}. Move a model or a Value with .to("cuda"), and an array '
    "with cupy.asarray(x). fit and predict move their data."
)


class Gpu:
    """NumPy's functions pass CuPy's arrays on to CuPy, so most primitives run as they are."""

    name = "cuda"

    def library(self) -> ModuleType:
        return sys.modules.get("cupy") or require("cupy", "cuda")

    def is_named(self, name: Any) -> bool:
        if type(name).__module__ == "cupy.cuda.device":
            return name == self.library().cuda.Device()
        return isinstance(name, str) and name == self.name

    def evaluate(self, op: Primitive, arrays: list[Array], params: dict[str, Any]) -> Array:
        """Only a single number crosses over by itself. A rule then gets the copy."""
        strays = [i for i, x in enumerate(arrays) if isinstance(x, np.ndarray | np.generic)]
        if any(arrays[i].size != 1 for i in strays):
            found = [f"shape {x.shape} on {device_of(x)}" for x in arrays if hasattr(x, "shape")]
            raise TypeError(MIXED.format(op.name, ", ".join(dict.fromkeys(found))))
        for i in strays:
            arrays[i] = moved(arrays[i], self.name)
        return FORWARDS.get(op, op.forward)(*arrays, **params)

    def to_numpy(self, array: Array) -> Array:
        return array.get()[()]

    def view_of_memory(self, array: Array) -> Array:
        return self.library().ndarray(array.shape, array.dtype, array.data)

    def free_bytes(self) -> int:
        return self.library().cuda.runtime.memGetInfo()[0]


DEVICES["cupy"] = Gpu()
