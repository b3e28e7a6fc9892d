"""Primitives that the compiler builds from simpler ones.

A recipe is a NumPy function with its primitive's arguments, traced like a user's. It returns
`NotImplemented` for arguments that NumPy's own routine serves better.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import Primitive
from ...tracing import NUMBERS, Equation, Program, Trace, Var
from . import functions, matrices, sequences

RECIPES: dict[Primitive, Callable[..., Any]] = (
    functions.RECIPES | matrices.RECIPES | sequences.RECIPES
)


def expansion(node: Equation) -> Program | None:
    """A program from the equation's arguments to its results, if it has a recipe that applies."""
    kinds = tuple(map(_kind, node.args))
    if 0 in node.shape or any(0 in shape for shape, _, _ in kinds):
        return None
    dtypes = tuple(var.dtype for var in node.results)
    whole = tuple(arg if type(arg) is int else None for arg in node.args)  # such as an order
    return _traced(node.op, kinds, whole, dtypes, **node.params)


def _kind(arg: Any) -> tuple[tuple[int, ...], np.dtype, bool]:
    if type(arg) in NUMBERS:
        return (), NUMBERS[type(arg)], True
    return arg.shape, arg.dtype, type(arg) is Var and arg.is_number


@lru_cache(maxsize=256)
def _traced(op: Primitive, kinds: Any, whole: Any, dtypes: Any, /, **params: Any) -> Program | None:
    with Trace(), Trace(nested=True) as trace:  # a nested trace expects no real numbers
        inputs = [trace.input(Var(*kind).example) for kind in kinds]
        found = RECIPES[op](*[x if n is None else n for x, n in zip(inputs, whole)], **params)
        if found is NotImplemented:
            return None
        results = found if type(found) is tuple else (found,)
        return trace.program([x.astype(dtype) for x, dtype in zip(results, dtypes)]).decomposed()
