"""The primitives with their rules, by family, and NumPy's functions mapped onto them.

A rule is `rule(g, out, *args)`: from the gradient `g` of the result `out`, one argument's gradient.
Rules use only supported functions, so they work on arrays, on `Value`s and while tracing.
"""

from . import (
    activations,
    arithmetic,
    checks,
    indexing,
    logic,
    products,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "checks",
    "indexing",
    "logic",
    "products",
    "reductions",
    "shapes",
    "windows",
]
