"""What the backward pass needs to know of complex numbers.

The gradient by z = x + iy is dL/dx + i dL/dy. The pass carries its conjugate `g`, for which
dL = Re(g dz). So the rule of an analytic function is `g * slope`, just as for real numbers, a real
argument takes the real part of its share, and only what enters and leaves the pass is conjugated.
"""

from typing import Any

import numpy as np

from .devices import Array

DROPS_IMAGINARY = (
    "Complex numbers do not fit {}: their imaginary parts would be lost. "
    "Take z.real or abs(z), or make the other array complex."
)
_OTHER = np.dtype(object)


def is_complex(x: Any) -> bool:
    return getattr(x, "dtype", _OTHER).kind == "c"


def conjugate(x: Array) -> Array:
    """Anything that is not complex comes back as it is, with no copy and no new node."""
    return np.conjugate(x) if getattr(x, "dtype", _OTHER).kind == "c" else x


def require_fit(x: Array, dtype: np.dtype) -> None:
    """NumPy would only warn."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(DROPS_IMAGINARY.format(dtype))


def require_real_loss(loss: Array) -> None:
    if loss.dtype.kind == "c":
        raise TypeError(
            "A complex result has no gradient. Make it real, as in abs(z)**2 or z.real, "
            "or use mg.jacobian, mg.jvp or mg.vjp."
        )
