"""`primitive`, with which users add an operation the way the library does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, ArrayLike, as_array, is_complex
from ..core import Primitive, Rule, Value, switched
from ..ops.batching import batch_size
from ..tracing import trees
from .batching import Batched, vmap
from .conventions import own, zeros_like

NOT_ANALYTIC = (
    "The primitive {} meets complex numbers, where a rule for real ones may be wrong. If it has a "
    "complex derivative, declare it with analytic=True. Otherwise make it take and return the "
    "real and imaginary parts as separate arrays."
)


def primitive(
    *rules: Rule | None,
    elementwise: bool = False,
    batching_rule: Callable[..., Any] | None = None,
    analytic: bool = False,
) -> Callable[[Callable[..., Array]], Callable[..., Any]]:
    """Make a function of NumPy arrays differentiable, given one rule for each positional argument.

    `rule(g, out, *args, **keywords)` returns that argument's gradient, where `g` is the gradient
    of the result `out`. `None` marks an argument that has no gradient. Keywords are static. If the
    function returns a tuple of results, `g` and `out` are tuples.
    Rules written in NumPy calls also give higher derivatives. With `elementwise=True`, an
    element whose `g` is zero contributes zero even where the slope is infinite or NaN.
    Complex numbers need `analytic=True`: the function has a complex derivative, and its rules
    multiply `g` by that, with no conjugate, just as for real numbers.

    `vmap` calls the function for each element, or else `batching_rule(batched, *args, **keywords)`
    once. `batched` says which arguments have the batch as a first axis, as the results must.
    """

    if not all(rule is None or callable(rule) for rule in (*rules, batching_rule)):
        raise TypeError("Each rule is a function of (g, out, *args), or None.")

    def decorate(function: Callable[..., Array]) -> Callable[..., Any]:
        name = getattr(function, "__name__", type(function).__name__)

        def plain(out: Any) -> Array:
            if isinstance(out, tuple | ArrayLike):
                raise TypeError(
                    f"The primitive {name} must return a plain array or number, or a tuple of them."
                )
            return as_array(out).copy()[()]

        def forward(*arrays: Array, **params: Any) -> Array:
            # The function is a stranger: it may write to its arguments, or keep its result.
            with switched(transformed=False):
                out = function(*map(own, arrays), **params)
            if isinstance(out, tuple) and elementwise:
                raise TypeError(f"The primitive {name} is elementwise, so it has one result.")
            return tuple(map(plain, out)) if isinstance(out, tuple) else plain(out)

        guarded = [_guarded(rule, i, name, analytic) for i, rule in enumerate(rules)]
        op = Primitive(forward, *guarded, name=name, elementwise=elementwise, foreign=True)
        if batching_rule:
            op.batching_rule = functools.partial(_on_whole_batch, batching_rule, analytic)

        @functools.wraps(function)
        def call(*args: Any, **params: Any) -> Any:
            if len(args) != len(rules):
                raise TypeError(
                    f"The primitive {name} has {len(rules)} rule(s) but got {len(args)} positional "
                    "argument(s). Give one rule or None for each, and pass settings by keyword."
                )
            if any(isinstance(setting, ArrayLike) for setting in params.values()):
                raise TypeError(f"Keywords of the primitive {name} are static: not for Values.")
            return op(*args, **{key: own(setting) for key, setting in params.items()})

        return call

    return decorate


def _on_whole_batch(
    batching_rule: Any, analytic: bool, op: Any, batched: list[bool], /, *args: Array, **params: Any
) -> Array:
    """A user's batching rule, as a primitive that is differentiated by the rules of `op`."""
    size, axes = batch_size(args, batched), [0 if has else None for has in batched]

    def forward(*arrays: Array, **params: Any) -> Array:
        out = batching_rule(batched, *arrays, **params)
        if any(np.shape(y)[:1] != (size,) for y in (out if isinstance(out, tuple) else [out])):
            raise ValueError(f"The batching rule of {op.name} must put the batch of {size} first.")
        return out

    def mapped(position: int, *given: Any, **params: Any) -> Array:
        def each(g: Any, out: Any, *args: Array) -> Array:
            return op.conform(op.rules[position](g, out, *args, **params), g, args[position])

        return vmap(each, (0, 0, *axes))(*given)

    forward.__name__ = op.name
    rules = [rule and functools.partial(mapped, i) for i, rule in enumerate(op.rules)]
    return primitive(*rules, analytic=analytic)(forward)(*args, **params)


def _guarded(rule: Rule | None, position: int, name: str, analytic: bool) -> Rule | None:
    """A user's rule may say `g *= 2`, and may work on nothing but plain arrays."""
    if rule is None:
        return None

    def call(g: Any, out: Any, *args: Array, **params: Any) -> Array:
        if isinstance(out, tuple):
            g, out = tuple(zeros_like(y) if x is None else x for x, y in zip(g, out)), tuple(out)
        gives_complex = any(map(is_complex, out)) if type(out) is tuple else is_complex(out)
        if (gives_complex or is_complex(args[position])) and not (analytic and gives_complex):
            raise TypeError(NOT_ANALYTIC.format(name))
        given = (g, out, *args)
        arrays = trees.leaves(given)
        batched = [x for x in arrays if type(x) is Batched]
        # Given Values, the rule is being differentiated, and so is made of calls that vmap knows.
        if batched and not any(isinstance(x, Value) for x in arrays):
            batch: Any = max((x.interpreter for x in batched), key=lambda batch: batch.start)
            each = lambda *parts: call(*trees.rebuilt(given, parts), **params)  # noqa: E731
            return batch.loop(each, arrays, {})
        return rule(*trees.mapped(own, given), **params)

    return call
