"""Batch normalization of arrays (N, channels, ...), with its gradient in closed form.

Followed step by step, the gradient would pass over the images twice as often.
"""

from math import prod
from typing import Any

import numpy as np

from ..arrays import Array
from ..arrays.precision import long_product, long_sum
from ..core import Primitive
from .batching import elementwise_rule


def standardized(x: Array, weight: Array, bias: Array, eps: Any) -> tuple[Array, Array, Array]:
    """(`x` with the mean `bias` and the deviation `weight`, its own mean, its own variance)."""
    mean = x.mean((0, *range(2, x.ndim)), keepdims=True)
    centered = x - mean
    variance = _mean_product(centered, centered, x.ndim - 2)
    return _rescale(x, weight, bias, eps, centered, variance, axes=x.ndim - 2), mean, variance


def _count(x: Array, axes: int) -> int:
    """The numbers in a channel. `axes` follow the channel's, and `vmap` may put more in front."""
    return x.shape[-axes - 2] * prod(x.shape[x.ndim - axes :])


def _sum(x: Array, axes: int) -> Array:
    return long_sum(x, (x.ndim - axes - 2, *range(x.ndim - axes, x.ndim)), keepdims=True)


def _mean_product(a: Array, b: Array, axes: int) -> Array:
    pixels = prod(a.shape[a.ndim - axes :])
    if pixels < 16:
        return _sum(a * b, axes) / _count(a, axes)
    # As dot products, which need no array for `a * b`.
    rows, columns = a.reshape(*a.shape[:-axes], 1, pixels), b.reshape(*b.shape[:-axes], pixels, 1)
    dots = long_product(rows, columns)
    return _sum(dots.reshape(*dots.shape[:-2], *[1] * axes), axes) / _count(a, axes)


def _rescaled(
    x: Array, weight: Array, bias: Array, eps: Any, centered: Array, variance: Array, axes: int
) -> Array:
    return centered * (weight / np.sqrt(variance + eps)) + bias


def _rescale_rule(g: Array, out: Array, *args: Array, axes: int) -> list[Array]:
    """The share of `x` includes what would reach it through `centered` and `variance`."""
    x, weight, _, eps, centered, variance = args
    n, inverse = _count(x, axes), 1 / np.sqrt(variance + eps)
    by_bias, by_weight = _sum(g, axes), _mean_product(g, centered, axes) * (n * inverse)
    scale = weight * inverse
    by_variance = -0.5 * by_weight * scale * inverse
    by_x = g * scale + centered * (2 / n * by_variance) - scale * by_bias / n
    return [by_x, by_weight, by_bias, by_variance, None, None]


_rescale = Primitive(
    _rescaled,
    joint_rule=_rescale_rule,
    name="batch_norm",
    inline=True,
    batching_rule=elementwise_rule,
)
