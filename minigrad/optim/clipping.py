"""Limits on gradients, applied between `backward()` and `step()`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array, in_dtype, is_complex, moved
from ..core import GRAD, Value, read, write
from ..nn.settings import running_amount
from .base import distinct


def clip_grad_norm(params: Iterable[Value], max_norm: float) -> Any:
    """Scale the gradients so that, as one vector, they are at most `max_norm` long.

    Returns their length before that, as a number. Frozen parameters are left out.
    """
    max_norm, gradients = running_amount("max_norm", max_norm), _gradients(params)
    # In float64, since the squares of an exploding float32 gradient overflow.
    sizes = [abs(g) if is_complex(g) else g for g in gradients.values()]
    squares = sum((size.astype(np.float64) ** 2).sum() for size in sizes)
    norm = np.sqrt(moved(squares, "cpu"))
    scale = np.minimum(max_norm / (norm + 1e-6), 1)  # PyTorch's guard against a zero norm
    for parameter, g in gradients.items():
        write(parameter, GRAD, g * scale.astype(g.dtype))
    return norm


def clip_grad_value(params: Iterable[Value], limit: float) -> None:
    """Bring each element of each gradient within [-limit, limit]."""
    limit = running_amount("limit", limit)
    for parameter, g in _gradients(params).items():
        write(parameter, GRAD, in_dtype(_within(g, limit), g.dtype)[()])


def _within(g: Array, limit: float) -> Array:
    if is_complex(g):
        return _within(g.real, limit) + _within(g.imag, limit) * np.complex64(1j)
    return np.minimum(np.maximum(g, -limit), limit)


def _gradients(params: Iterable[Value]) -> dict[Value, Array]:
    if not (listed := distinct(params)):
        raise ValueError("There is nothing to clip: params is empty, or a used-up generator.")
    gradients = {p: read(p, GRAD) for p in listed if p.requires_grad}
    return {parameter: g for parameter, g in gradients.items() if g is not None}
