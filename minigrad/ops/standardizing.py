"""What the normalizing layers compute, with its gradient in closed form.

Followed step by step, the gradient would pass over the input twice as often. Axes are counted from
the end, since `vmap` puts more in front.
"""

from math import prod
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import LONG, long_sum
from ..core import Primitive
from .batching import elementwise_rule
from .reductions import Axes
from .temporaries import chained


def standardized(
    x: Array, axis: Axes, eps: Any, weight: Array = None, bias: Array = None
) -> tuple[Array, Array, Array]:
    """(`x` with mean 0 and variance 1 over `axis`, its own mean, its own variance).

    `weight` and `bias`, which do not vary along `axis`, then scale and shift it.
    """
    mean = _mean(x, axis=axis)
    centered = _center(x, mean, axis=axis)
    variance = _variance(centered, axis=axis)
    affine = () if weight is None else (weight, bias)
    return _rescale(x, centered, variance, eps, *affine, axis=axis), mean, variance


def _count(x: Array, axis: Axes) -> int:
    return prod([x.shape[i] for i in axis])


def _sum(x: Array, axis: Axes) -> Array:
    return long_sum(x, tuple([i + x.ndim for i in axis]), keepdims=True)


def _dot(a: Array, b: Array, axis: Axes) -> Array:
    """The sum of `a * b`, for which NumPy often needs no array of that size."""
    if type(a) is type(b) is np.ndarray and a.shape == b.shape:
        if -a.ndim in axis and 4 < len(a) <= LONG:
            return _sum(np.einsum("i...,i...->...", a, b)[None], axis)
        if -1 in axis and 16 <= a.shape[-1] <= LONG:
            return _sum(np.vecdot(a, b)[..., None], axis)
    return _sum(a * b, axis)


def _rescaled(
    x: Array, centered: Array, variance: Array, eps: Any, *affine: Array, axis: Axes
) -> Array:
    scale = (affine[0] if affine else 1) / np.sqrt(variance + eps)
    return chained(centered, (np.multiply, scale), *[(np.add, bias) for bias in affine[1:]])


def _rescale_rule(g: Array, out: Array, *args: Array, axis: Axes) -> list[Array]:
    """The share of `x` includes what would reach it through `centered` and `variance`."""
    x, centered, variance, eps, *affine = args
    n, inverse = _count(x, axis), 1 / np.sqrt(variance + eps)
    by_bias, by_weight = _sum(g, axis), _dot(g, centered, axis) * inverse
    scale, slope = affine[0] * inverse if affine else inverse, by_weight * inverse / -n
    steps = (np.multiply, slope), (np.add, g), (np.subtract, by_bias / n), (np.multiply, scale)
    by_eps = n / 2 * slope * scale
    return [chained(centered, *steps), None, None, by_eps, by_weight, by_bias][: len(args)]


def _primitive(name: str, forward: Any, *rules: Any, **more: Any) -> Primitive:
    return Primitive(
        forward, *rules, name=name, inline=True, batching_rule=elementwise_rule, **more
    )


_mean = _primitive(
    "mean",
    lambda x, axis: _sum(x, axis) / _count(x, axis),
    lambda g, out, x, axis: np.broadcast_to(g / _count(x, axis), x.shape),
)
_center = _primitive(
    "center",
    lambda x, mean, axis: chained(x, (np.subtract, mean)),
    lambda g, out, x, mean, axis: g,
    lambda g, out, x, mean, axis: -g,
)
_variance = _primitive(
    "variance",
    lambda x, axis: _dot(x, x, axis) / _count(x, axis),
    lambda g, out, x, axis: g * (2 / _count(x, axis)) * x,
)
_rescale = _primitive("standardize", _rescaled, joint_rule=_rescale_rule)
