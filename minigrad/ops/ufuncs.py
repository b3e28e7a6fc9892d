"""One way to turn a NumPy ufunc into a primitive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import FUNCTIONS, Array, is_complex
from ..core import Primitive, Rule, Value, current


class Revised(Primitive):
    """Each `after[i](out, *args)` may swap a result for an equal one with better derivatives."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.after: list[Callable[..., Value]] = []
        self.for_higher_derivatives = False  # only, which a plain `backward()` does not take

    def __call__(self, *args: Any, **params: Any) -> Any:
        if interpreter := current().interpreter:
            out = interpreter.apply(self, args, params)
        elif self.for_higher_derivatives:
            return self.record(args, params)
        else:
            out = self.record(args, params)
        if type(out) is Value and out.primitive and not _has_no_zero(out.saved[0]):
            for revise in self.after:
                out = revise(out, *args)
        return out


def _has_no_zero(y: Array) -> bool:
    """Every revision concerns a result of 0, which is quick to rule out for a few numbers."""
    if type(y) is np.ndarray:
        return y.size <= 1024 and np.count_nonzero(y) == y.size
    return type(y) is np.float64 and bool(y)


class NotAnalytic(Revised):
    """A function of one argument whose rule holds for real numbers. Others go to `on_complex`."""

    on_complex: Callable[[Array], Array]

    def __call__(self, *args: Any, **params: Any) -> Any:
        return self.on_complex(*args) if is_complex(*args) else Revised.__call__(self, *args)


def ufunc(
    function: np.ufunc,
    *rules: Rule | None,
    forward: Callable[..., Array] | None = None,
    kind: type[Primitive] = Primitive,
) -> Any:
    """Register `function` as an elementwise primitive. With no rules, its result is a constant.

    `forward` may be the Python operator that means the same: on scalars it is ten times as fast.
    """
    op = kind(forward or function, *rules, name=function.__name__, elementwise=True)
    FUNCTIONS[function] = op
    return op
