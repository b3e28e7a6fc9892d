"""`primitive`, with which users add an operation the way the library does."""

import functools
from collections.abc import Callable
from typing import Any

from ..arrays import Array, ArrayLike, as_array, is_complex
from ..core import Primitive, Rule, switched
from ..tracing import trees
from .batching import Batched
from .results import own, zeros_like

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
            op.batching_rule = lambda op, *args, **params: batching_rule(*args, **params)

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
        if batched := [x for x in trees.leaves(given) if type(x) is Batched]:
            batch: Any = max((x.interpreter for x in batched), key=lambda batch: batch.start)
            each = lambda *parts: call(*trees.rebuilt(given, parts), **params)  # noqa: E731
            return batch.loop(each, trees.leaves(given), {})
        return rule(*trees.mapped(own, given), **params)

    return call
