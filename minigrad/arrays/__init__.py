"""What the core stands on: NumPy's protocols, input data, and arrays on other devices."""

from .conversion import as_array, as_operand, in_dtype, real
from .devices import (
    DEVICES,
    Array,
    asarray_like,
    contents,
    device_name,
    device_named,
    device_of,
    devices_in_use,
    is_on_device,
    library,
    moved,
    to_numpy,
    view_of_memory,
)
from .dispatch import FUNCTIONS, UNSUPPORTED, ArrayLike, implements, latest
from .inspection import array_repr, evaluate_elsewhere, may_hold_nan

__all__ = [
    "DEVICES",
    "FUNCTIONS",
    "UNSUPPORTED",
    "Array",
    "ArrayLike",
    "array_repr",
    "as_array",
    "as_operand",
    "asarray_like",
    "contents",
    "device_name",
    "device_named",
    "device_of",
    "devices_in_use",
    "evaluate_elsewhere",
    "implements",
    "in_dtype",
    "is_on_device",
    "latest",
    "library",
    "may_hold_nan",
    "moved",
    "real",
    "to_numpy",
    "view_of_memory",
]
