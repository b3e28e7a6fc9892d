"""What `jit` keeps for a function that works on the GPU, which it runs as it is."""

import weakref
from collections.abc import Iterable

from ..value import Value
from .executable import never
from .explain import Report


class Uncompiled:
    """Takes an `Executable`'s place for as long as these `Value`s stay where they are."""

    ready = staticmethod(never)
    report = Report("Not compiled: it works on the GPU, where CuPy runs each operation.", [])

    def __init__(self, values: Iterable[Value]) -> None:
        self._places = [(weakref.ref(value), value.device) for value in values]

    def fits(self) -> bool:
        return all(getattr(value(), "device", None) == place for value, place in self._places)
