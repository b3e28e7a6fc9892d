"""What the core stands on: NumPy's protocols, input data, and arrays on other devices."""

from .complexes import conjugate, is_complex, require_fit, require_real_loss
from .conversion import as_array, as_operand, as_operands, in_dtype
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
    "as_operands",
    "asarray_like",
    "conjugate",
    "contents",
    "device_name",
    "device_named",
    "device_of",
    "devices_in_use",
    "evaluate_elsewhere",
    "implements",
    "in_dtype",
    "is_complex",
    "is_on_device",
    "latest",
    "library",
    "may_hold_nan",
    "moved",
    "require_fit",
    "require_real_loss",
    "to_numpy",
    "view_of_memory",
]
