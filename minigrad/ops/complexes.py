"""The parts of a complex number. Every function that is not analytic is composed of these.

A rule's `g` is the conjugate of the gradient, as arrays/complexes.py explains.
"""

import functools
import math
from typing import Any

import numpy as np

from ..arrays import Array, conjugate, implements, is_complex
from ..core import Primitive, Rule, unchanged
from .arithmetic import absolute, copy, floats, sign
from .singularities import nonzero_or_inf
from .views import Selection


def _from_parts(x: Array, y: Array) -> Array:
    z = np.empty_like(x, np.result_type(x, 1j))
    z.real, z.imag = x, y
    return z[()]


# x + iy, for two of one shape and dtype. Multiplying by 1j would turn an infinite y into NaN.
from_parts = Primitive(
    _from_parts,
    unchanged,
    lambda g, out, x, y: g * out.dtype.type(1j),
    name="complex",
    elementwise=True,
)


def _not_analytic(kind: Any, function: Any, rule: Rule, **more: Any) -> Primitive:
    """No slope stands for such a function, but it is linear: a tangent goes through it too."""
    push = lambda tangents, out, z: function(tangents[0])  # noqa: E731
    return kind(function, rule, elementwise=True, selects=True, forward_rule=push, **more)


real = _not_analytic(Selection, np.real, unchanged, put=lambda z, x: from_parts(x, z.imag))
imag = _not_analytic(
    Selection,
    np.imag,
    lambda g, out, z: g * z.dtype.type(-1j),
    put=lambda z, y: from_parts(z.real, y),
)
conj = _not_analytic(Primitive, np.conjugate, lambda g, out, z: np.conjugate(g))

implements(np.real)(lambda val: real(val) if is_complex(val) else val)
implements(np.imag)(
    lambda val: imag(val) if is_complex(val) else np.broadcast_to(np.zeros_like(val), val.shape)
)
implements(np.conjugate)(lambda x: conj(x) if is_complex(x) else copy(x))
implements(np.isreal)(lambda x: np.imag(x) == 0)
implements(np.iscomplex)(lambda x: np.imag(x) != 0)
implements(np.isrealobj)(lambda x: not is_complex(x))
implements(np.iscomplexobj)(lambda x: is_complex(x))
implements(np.sort_complex)(lambda a: np.sort(a).astype(a.dtype if is_complex(a) else complex))

absolute.on_complex = lambda z: np.hypot(z.real, z.imag)
sign.on_complex = lambda z: z / nonzero_or_inf(abs(z))


@implements(np.angle)
def _angle(z: Array, deg: bool = False) -> Array:
    if not is_complex(z):
        return np.signbit(z).astype(floats(z).dtype) * (180 if deg else math.pi)
    angle = np.arctan2(z.imag, z.real)
    return np.degrees(angle) if deg else angle


@implements(np.real_if_close)
def _real_if_close(a: Array, tol: float = 100) -> Array:
    if not is_complex(a):
        return a
    return a.real if np.all(abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)) else a


def adjoint(a: Array) -> Array:
    """The conjugate transpose of a stack of matrices."""
    return conjugate(a).mT


def on_gradients(rule: Rule) -> Rule:
    """For a rule that takes and gives gradients themselves, as papers write those of matrices."""

    @functools.wraps(rule)
    def on_conjugates(g: Any, *saved: Array, **params: Any) -> Array:
        g = tuple(map(conjugate, g)) if isinstance(g, tuple) else conjugate(g)
        return conjugate(rule(g, *saved, **params))

    return on_conjugates
