"""Learning-rate schedules: functions from the number of steps taken to the next step's rate.

Give one to an optimizer as its `lr`. They hold no state, so a resumed run goes on where it was.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..nn.settings import amount, count
from .base import Rate


@dataclass(frozen=True)
class _Ramp:
    start: float
    steps: int
    end: float = 0.0

    def __post_init__(self) -> None:
        amount("start", self.start)
        count("steps", self.steps)
        amount("end", self.end)

    def __call__(self, t: Any) -> Any:
        left = self._left(np.minimum(t / self.steps, 1.0))
        return left * self.start + (1 - left) * self.end

    def _left(self, done: Any) -> Any:
        raise NotImplementedError


class LinearDecay(_Ramp):
    """From `start` to `end` in a straight line over `steps` steps, and `end` from then on."""

    def _left(self, done: Any) -> Any:
        return 1 - done


class CosineDecay(_Ramp):
    """From `start` to `end` along half a cosine over `steps` steps, and `end` from then on."""

    def _left(self, done: Any) -> Any:
        return (1 + np.cos(np.pi * done)) / 2


@dataclass(frozen=True)
class ExponentialDecay:
    """`start * factor ** (t / every)`: a smooth fall by `factor` in each `every` steps."""

    start: float
    factor: float
    every: int = 1

    def __post_init__(self) -> None:
        amount("start", self.start)
        amount("factor", self.factor, most=1)
        count("every", self.every)

    def __call__(self, t: Any) -> Any:
        return self.start * self.factor ** (t / self.every)


class StepDecay(ExponentialDecay):
    """`start * factor ** (t // every)`: a sudden fall by `factor` after each `every` steps."""

    def __call__(self, t: Any) -> Any:
        return self.start * self.factor ** np.floor(t / self.every)


@dataclass(frozen=True)
class Warmup:
    """A straight rise over `steps` steps to `rate`: a number, or a schedule that starts there."""

    rate: Rate
    steps: int

    def __post_init__(self) -> None:
        if not callable(self.rate):
            amount("rate", self.rate)
        count("steps", self.steps)

    def __call__(self, t: Any) -> Any:
        rate = self.rate(np.maximum(t - self.steps, 0)) if callable(self.rate) else self.rate
        return rate * np.minimum((t + 1) / self.steps, 1.0)


KINDS = {k.__name__: k for k in (LinearDecay, CosineDecay, ExponentialDecay, StepDecay, Warmup)}


def recipe(rate: Any) -> Any:
    """One of these schedules as (name, *settings), which a file can hold. None for any other."""
    if type(rate) not in KINDS.values():
        return None if callable(rate) else rate
    settings = [recipe(setting) for setting in vars(rate).values()]
    return None if None in settings else (type(rate).__name__, *settings)


def from_recipe(part: Any) -> Any:
    return KINDS[part[0]](*map(from_recipe, part[1:])) if isinstance(part, tuple) else part
