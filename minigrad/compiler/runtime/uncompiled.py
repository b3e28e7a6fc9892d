"""What `jit` keeps for a function that works on the GPU, which it runs as it is."""

from ...tracing import OnGpu
from .executable import never
from .explain import Report


class Uncompiled:
    """Takes an `Executable`'s place for as long as what was found stays true."""

    ready = staticmethod(never)
    report = Report("Not compiled: it works on the GPU, where CuPy runs each operation.", [])

    def __init__(self, found: OnGpu) -> None:
        self._places, self._hold = [(value, value.device) for value in found.values], found.hold

    def fits(self) -> bool:
        return all(value.device == place for value, place in self._places) and self._hold()
