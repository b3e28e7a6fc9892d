"""The primitives with their rules, by family, and NumPy's functions mapped onto them.

A rule is `rule(g, out, *args)`: from the gradient `g` of the result `out`, one argument's gradient.
Rules use only supported functions, so they work on arrays, on `Value`s and while tracing.
"""

from . import (  # noqa: F401 (importing a family registers its functions)
    activations,
    applying,
    arithmetic,
    checks,
    counting,
    creation,
    curves,
    diagonals,
    editing,
    einsum,
    elementary,
    factorizations,
    gaps,
    gradients,
    indexing,
    joining,
    least_squares,
    lengths,
    linalg,
    logic,
    norms,
    poles,
    polynomials,
    products,
    quantiles,
    reductions,
    scans,
    selection,
    shapes,
    sorting,
    special,
    statistics,
    transfer,
    ufunc_methods,
    windows,
)
