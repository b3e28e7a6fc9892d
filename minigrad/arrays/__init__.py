"""What the core stands on: NumPy's protocols, input data, and arrays on other devices."""

from .audit import Audit, noting
from .complexes import conjugate, is_complex, require_fit, require_real_loss
from .conversion import as_array, as_operand, as_operands, holds_values, in_dtype, settled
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
from .dispatch import UNSUPPORTED, ArrayLike, latest
from .idioms import IMPORT, MOST_OBJECTS, apparent_type, explain
from .inspection import array_repr, evaluate_elsewhere, may_hold_nan
from .operators import FUNCTIONS, implements
from .scipy_calls import is_sparse

__all__ = [
    "DEVICES",
    "FUNCTIONS",
    "IMPORT",
    "MOST_OBJECTS",
    "UNSUPPORTED",
    "Array",
    "ArrayLike",
    "Audit",
    "apparent_type",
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
    "explain",
    "holds_values",
    "implements",
    "in_dtype",
    "is_complex",
    "is_on_device",
    "is_sparse",
    "latest",
    "library",
    "may_hold_nan",
    "moved",
    "noting",
    "require_fit",
    "require_real_loss",
    "settled",
    "to_numpy",
    "view_of_memory",
]
