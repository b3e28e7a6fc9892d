"""Jacobians and Hessians: `vmap` of a pass through a tape, back by rows or forth by columns."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from ..arrays import Array, asarray_like, conjugate, is_complex
from ..ops.checks import check
from ..ops.shapes import reshaped
from ..tracing import trees
from ..tracing.trees import Tree
from .batching import vmap
from .conventions import Function, released, zeros_like
from .derivatives import Argnums, gradient, taped
from .tangents import NoForwardMode, push
from .tape import Tape

# The most elements in one array of a batch of passes, so that it stays in the cache.
_MOST_ELEMENTS = 2**16
_FEW = 5  # passes, which take less time one by one than as a batch

NOT_ANALYTIC = (
    "This function from complex numbers to complex numbers is not analytic, so no one matrix is "
    "its derivative. (For a Hessian, that function is the gradient.) Make z.real and z.imag "
    "separate arguments, or use mg.jvp."
)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The derivative of each element of `f` by each of argument `argnums`: (*out.shape, *x.shape).

    It goes by rows or by columns, whichever are fewer. With `has_aux`, it gives (Jacobian, aux).
    A real element has a gradient by a complex one. A complex element must be analytic in it.
    """
    return taped(f, argnums, has_aux, _blocks)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `f`: (*out.shape, *x.shape, *x.shape), where `out` is often ()."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def _blocks(tape: Tape) -> Tree:
    """The Jacobian, as a tree like the arguments at each leaf of a tree like the result."""
    if tape.root is tape.result and not (tape.root.shape or is_complex(tape.root)):
        return gradient(tape)
    xs, ys = tape.inputs, tape.outputs
    found = _columns(tape) if _size(xs) < _size(ys) else None
    by_columns = found is not None
    if found is None:
        found = _along_each_element(tape.pull, ys, xs, tape)
    starts, ends = (xs, ys) if by_columns else (ys, xs)
    spans, turned = _spans(starts), found
    if any(map(is_complex, starts)):  # the same again, along the imaginary axis
        linear = partial(push, tape) if by_columns else tape.pull
        turned = _along_each_element(lambda seeds: linear(_turned(seeds)), starts, ends, tape)

    def block(i: int, j: int) -> Array:
        x, y = xs[j], ys[i]
        start, end = (j, i) if by_columns else (i, j)
        part = found[end][spans[start]]
        if is_complex(starts[start]):
            part = _joined(part, turned[end][spans[start]])
        if not by_columns and is_complex(x) != is_complex(y):
            part = conjugate(part)  # which is what a backward pass carries
        part = reshaped(np.moveaxis(part, 0, -1) if by_columns else part, y.shape + x.shape)
        dtype = np.result_type(x.dtype, 1j) if is_complex(y) else x.dtype
        part = part if part.dtype == dtype else part.astype(dtype)
        return released(asarray_like(part, x if x.shape else y), tape.is_nested)

    rows = [
        trees.rebuilt(tape.arguments, [block(i, j) for j in range(len(xs))]) for i in range(len(ys))
    ]
    return trees.rebuilt(tape.result, rows)


def _turned(seeds: list[Array]) -> list[Array]:
    return [seed * 1j if is_complex(seed) else seed for seed in seeds]


def _joined(along_real: Array, along_imaginary: Array) -> Array:
    """One derivative from those along both axes. Two complex ones must be a quarter turn apart."""
    if not is_complex(along_real):
        return along_real + 1j * along_imaginary
    noise = np.finfo(along_real.dtype).eps ** 0.5 * abs(along_real).max(initial=0)
    differs = abs(along_imaginary - 1j * along_real) > noise
    return check(along_real, ~differs, message=NOT_ANALYTIC)


def _columns(tape: Tape) -> Sequence[Array] | None:
    """None if a user's rule takes only plain arrays, which rules out forward mode."""
    try:
        return _along_each_element(partial(push, tape), tape.inputs, tape.outputs, tape)
    except NoForwardMode:
        return None


def _along_each_element(
    linear: Callable[[list[Array]], list[Array]], starts: list[Array], ends: list[Array], tape: Tape
) -> Sequence[Array]:
    """What `linear` makes of a 1 in each element of `starts` in turn, along a new first axis."""
    count = _size(starts)
    if not count:
        return [np.broadcast_to(zeros_like(end), (0, *end.shape)) for end in ends]
    step = max(1, _MOST_ELEMENTS // max([1, *[value.size for value in tape.nodes]]))
    batches = []
    for first in range(0, count, step):
        n = min(step, count - first)
        seeds = [
            np.eye(n, x.size, first - span.start, x.dtype if x.dtype.kind in "fc" else float)
            for x, span in zip(starts, _spans(starts))
        ]
        seeds = [asarray_like(seed.reshape(n, *x.shape), x) for seed, x in zip(seeds, starts)]
        batches.append(vmap(linear)(seeds) if n > _FEW else _one_by_one(linear, seeds))
    return batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches)]


def _one_by_one(linear: Callable[[list[Array]], list[Array]], seeds: list[Array]) -> list[Array]:
    found = [linear(list(row)) for row in zip(*seeds)]
    return [np.concatenate([part[None] for part in parts]) for parts in zip(*found)]


def _size(parts: list[Array]) -> int:
    return sum([part.size for part in parts])


def _spans(parts: list[Array]) -> list[slice]:
    """Where each part lies in the vector that joins them."""
    return [slice(*ends) for ends in pairwise(accumulate((p.size for p in parts), initial=0))]
