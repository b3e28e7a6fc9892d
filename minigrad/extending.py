"""`primitive`, with which users add an operation the way the library does."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from .conversion import as_array
from .devices import is_cupy
from .dispatch import ArrayLike
from .storage import Array
from .value import Primitive, Rule


def primitive(
    *rules: Rule | None, elementwise: bool = False
) -> Callable[[Callable[..., Array]], Callable[..., Any]]:
    """Make a function of NumPy arrays differentiable, given one rule for each positional argument.

    `rule(g, out, *args, **keywords)` returns that argument's gradient, where `g` is the gradient
    of the result `out`. `None` marks an argument that has no gradient. Keywords are static.
    Rules written in NumPy calls also give higher derivatives. With `elementwise=True`, an
    element whose `g` is zero contributes zero even where the slope is infinite or NaN.
    """

    if not all(rule is None or callable(rule) for rule in rules):
        raise TypeError("Each rule is a function of (g, out, *args), or None.")

    def decorate(function: Callable[..., Array]) -> Callable[..., Any]:
        name = getattr(function, "__name__", type(function).__name__)

        def forward(*arrays: Array, **params: Any) -> Array:
            # The function is a stranger: it may write to its arguments, or keep its result.
            out = function(*map(_own, arrays), **params)
            if isinstance(out, tuple | ArrayLike):
                raise TypeError(f"The primitive {name} must return one plain array or number.")
            return as_array(out).copy()[()]

        op = Primitive(
            forward, *map(_on_copies, rules), name=name, elementwise=elementwise, foreign=True
        )

        @functools.wraps(function)
        def call(*args: Any, **params: Any) -> Any:
            if len(args) != len(rules):
                raise TypeError(
                    f"The primitive {name} has {len(rules)} rule(s) but got {len(args)} positional "
                    "argument(s). Give one rule or None for each, and pass settings by keyword."
                )
            if any(isinstance(setting, ArrayLike) for setting in params.values()):
                raise TypeError(f"Keywords of the primitive {name} are static: not for Values.")
            static = {key: _own(setting) for key, setting in params.items()}
            return op(*args, **static)

        return call

    return decorate


def _on_copies(rule: Rule | None) -> Rule | None:
    """Other rules are given the same arrays, and this one may say `g *= 2`."""
    return rule and (lambda *arrays, **params: rule(*map(_own, arrays), **params))


def _own(x: Any) -> Any:
    return x.copy() if type(x) is ndarray or is_cupy(x) else x
