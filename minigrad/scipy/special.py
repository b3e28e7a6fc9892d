"""`scipy.special`. Its ufuncs dispatch, so only the functions written in Python are replaced."""

import math
from typing import Any

import numpy as np
from scipy import special

from ..arrays import Array, as_array
from ..ops import activations
from ..ops.arithmetic import detached, floats
from ..ops.checks import check
from ..ops.special import gammaln as _gammaln
from ..ops.special import polygamma as _polygamma
from .borrowing import other_names, unless_plain

__getattr__ = other_names(special)


@unless_plain
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))) without overflow. With `return_sign`, of its size, and its sign."""
    a = floats(a)
    if b is None and not return_sign:
        return activations.logsumexp(a if a.ndim else a[None], axis, keepdims)
    a, b = np.broadcast_arrays(np.atleast_1d(a), np.ones((), a.dtype) if b is None else as_array(b))
    top = detached(np.where(b == 0, -np.inf, a)).max(axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(all="ignore"):
        powers = np.exp(a - top)
        terms = np.where((b == 0) & ~np.isfinite(powers), 0, b * powers)
        total = terms.sum(axis, keepdims=keepdims)
        out = np.log(abs(total) if return_sign else total) + top.reshape(total.shape)
    return (out, np.sign(total)) if return_sign else out


@unless_plain
def softmax(x: Any, axis: Any = None) -> Array:
    """exp(x), scaled to sum to 1 along `axis`, or over everything."""
    return activations.softmax(x, axis)


@unless_plain
def log_softmax(x: Any, axis: Any = None) -> Array:
    """The logarithm of `softmax(x, axis)`, without its underflow."""
    return activations.log_softmax(x, axis)


@unless_plain
def polygamma(n: Any, x: Any) -> Array:
    """The nth derivative of `digamma`."""
    return _polygamma(n, floats(x))


@unless_plain
def multigammaln(a: Any, d: int) -> Array:
    """The logarithm of the multivariate gamma function of dimension `d`."""
    a = floats(a)
    a = check(a, ~(a <= (d - 1) / 2), message="multigammaln needs a > (d - 1) / 2, but got {}.")
    return sum(_gammaln(a - j / 2) for j in range(d)) + d * (d - 1) / 4 * math.log(math.pi)
