"""Copies between devices."""

from ..arrays import Array, device_name, device_of, implements, moved
from ..core import Primitive, State, unchanged

# The backward pass itself gives each gradient its value's device.
transfer = Primitive(moved, unchanged, name="to", elementwise=True)


@implements("to")
def _to(x: Array, device: str) -> Array:
    if device_of(x) == (device := device_name(device)):
        return x
    there = transfer(x, device=device)
    return State(there, x.label) if isinstance(x, State) else there
