"""Resizing signals and images, one axis at a time."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, asarray_like
from ..ops.shapes import along
from .inputs import as_value
from .module import Module
from .settings import amount, choice, count, flag

# How many axes each mode resizes. None stands for any number.
MODES = {"nearest": None, "linear": 1, "bilinear": 2, "trilinear": 3}


def _each(check: Any, name: str, setting: Any) -> Any:
    if np.ndim(setting):
        return tuple(check(name, part) for part in setting)
    return None if setting is None else check(name, setting)


class Upsample(Module):
    """Resize the axes after (N, C), to `size` or by `scale_factor`: one number, or one an axis.

    `mode` is "nearest", or "linear", "bilinear" or "trilinear" for one, two or three axes. Those
    line up the outer edges of the corner pixels or, with `align_corners`, their centers.
    """

    _checked: ClassVar = {
        "size": partial(_each, count),
        "scale_factor": partial(_each, amount),
        "mode": partial(choice, among=MODES),
        "align_corners": lambda name, on: on is not None and flag(name, on),
    }

    def __init__(
        self,
        size: int | tuple[int, ...] | None = None,
        scale_factor: float | tuple[float, ...] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners
        self._target()

    def _target(self) -> Any:
        if (self.size is None) == (self.scale_factor is None):
            raise ValueError("Upsample takes either size or scale_factor, as in scale_factor=2.")
        if self.align_corners and self.mode == "nearest":
            raise ValueError('align_corners needs a mode that interpolates, such as "bilinear".')
        return self.size or self.scale_factor

    def forward(self, x: Any) -> Array:
        x, target = as_value(x), self._target()
        axes = MODES[self.mode] or (len(target) if np.ndim(target) else max(x.ndim - 2, 1))
        if x.ndim != 2 + axes or np.shape(target) not in ((), (axes,)):
            raise ValueError(f"{self} takes (N, C) and {axes} more axes to resize, not {x.shape}.")
        for axis, wanted in enumerate(np.broadcast_to(target, axes).tolist(), 2):
            old = x.shape[axis]
            new = wanted if self.size else int(old * wanted)
            if not (old and new):
                raise ValueError(f"{self} leaves nothing of shape {x.shape}.")
            if new != old:
                x = self._resized(x, axis, new, step=old / new if self.size else 1 / wanted)
        return x

    def _resized(self, x: Array, axis: int, new: int, step: float) -> Array:
        """`step` is the distance between new pixels, measured in old ones."""
        last, i = x.shape[axis] - 1, np.arange(new)
        if self.mode == "nearest":  # in float32, to round as PyTorch does
            places = i.astype(np.float32) * np.float32(step)
            return x[along(axis, np.minimum(places.astype(int), last))]
        places = np.linspace(0, last, new) if self.align_corners else (i + 0.5) * step - 0.5
        share, below = np.modf(places.clip(0, last))
        share = asarray_like(share.astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)), x)
        left, right = (x[along(axis, np.minimum(below.astype(int) + k, last))] for k in (0, 1))
        return (1 - share) * left + share * right

    def describe(self) -> str:
        target = f"size={self.size}" if self.size else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}{', align_corners=True' * bool(self.align_corners)}"
