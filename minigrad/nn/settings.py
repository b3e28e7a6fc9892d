"""Checks on the settings that layers, losses and optimizers are given."""

from collections.abc import Collection
from contextlib import suppress
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..arrays import ArrayLike
from ..ops.checks import check


def count(name: str, n: Any, least: int = 1) -> int:
    """`n` as an int, if it is a whole number of at least `least`."""
    if isinstance(n, bool) or not isinstance(n, (int, Integral)):  # `int` is quicker to tell
        raise TypeError(f"{name} must be a whole number, not {n!r}.")
    if int(n) < least:
        raise ValueError(f"{name} must be at least {least}, not {n}.")
    return int(n)


def amount(name: str, x: Any, *, below: float = inf, most: float = inf) -> float:
    """`x` as a Python float, which does not widen float32, if it is in range and not negative."""
    if isinstance(x, bool) or not isinstance(x, Real):
        raise TypeError(f"{name} must be a number, not {x!r}.")
    if not (0 <= float(x) < below and float(x) <= most):
        interval = f"[0, {most}]" if most < below else f"[0, {below})"
        raise ValueError(f"{name} must be in {interval}, not {x}.")
    return float(x)


def amount_or_value(name: str, x: Any, most: float = inf) -> Any:
    """Like `amount`, but a `Value`, which may change or be learned, stays one."""
    if not isinstance(x, ArrayLike):
        return amount(name, x, most=most)
    check(x, (x >= 0) & (x <= most), message=f"{name} must be in [0, {most}], not {{}}.")
    return x


def running_amount(name: str, x: Any) -> Any:
    """Like `amount`, for a number that compiled code may know only as it runs."""
    if not isinstance(x, ArrayLike | np.ndarray):
        return amount(name, x)
    if x.shape:
        raise TypeError(f"{name} must be one number, not an array of shape {x.shape}.")
    return check(x, (x >= 0) & (x < inf), message=f"{name} must be in [0, inf), not {{}}.")


def flag(name: str, on: Any) -> bool:
    """`on` as a bool, if it is one: a number here is usually an argument in the wrong place."""
    if not isinstance(on, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {on!r}.")
    return bool(on)


def choice(name: str, chosen: Any, among: Collection[str]) -> str:
    """`chosen`, if it is one of these words."""
    if not isinstance(chosen, str) or chosen not in among:
        raise ValueError(f"{name} must be {' or '.join(map(repr, among))}, not {chosen!r}.")
    return chosen


def float_type(dtype: Any) -> np.dtype:
    """`dtype` as a NumPy dtype, if parameters can have it."""
    with suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}.')
