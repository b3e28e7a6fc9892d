"""Jacobians and Hessians: `vmap` of a pass through a tape, back by rows or forth by columns."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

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

Linear = Callable[[list[Array]], list[Array]]

# The most elements in one array of a batch of passes, so that it stays in the cache.
_MOST_ELEMENTS = 2**16
_FEW = 5  # passes run one by one, since under vmap a small operation costs as much as five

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
    columns: Any = None
    if _size(xs) < _size(ys):
        with suppress(NoForwardMode):  # a user's rule takes only plain arrays
            columns = _matrices(partial(push, tape), xs, ys, tape)
    rows = None if columns else _matrices(tape.pull, ys, xs, tape)

    def block(i: int, j: int) -> Array:
        x, y = xs[j], ys[i]
        if rows:  # a backward pass carries conjugates
            part = rows[i][j] if is_complex(x) == is_complex(y) else conjugate(rows[i][j])
        else:
            part = columns[j][i].transpose(*range(1, y.ndim + 1), 0)
        part = reshaped(part, y.shape + x.shape)
        dtype = np.result_type(x.dtype, 1j) if is_complex(y) else x.dtype
        part = part if part.dtype == dtype else part.astype(dtype)
        return released(asarray_like(part, x if x.shape else y), tape.is_nested)

    blocks = [tape.unflatten([block(i, j) for j in range(len(xs))]) for i in range(len(ys))]
    return trees.rebuilt(tape.result, blocks)


def _matrices(linear: Linear, starts: list[Array], ends: list[Array], tape: Tape) -> Any:
    """At [i][j]: what `linear` gives for `ends[j]`, from a 1 in each element of `starts[i]`."""
    found = _along_each_element(linear, starts, ends, tape)
    if any(map(is_complex, starts)):  # the same again, along the imaginary axis
        turned = _along_each_element(lambda seeds: linear(_turned(seeds)), starts, ends, tape)
    matrices, first = [], 0
    for start in starts:
        span = slice(first, first := first + prod(start.shape))
        parts = [part[span] for part in found] if len(starts) > 1 else found
        if is_complex(start):
            parts = [_joined(part, other[span]) for part, other in zip(parts, turned)]
        matrices.append(parts)
    return matrices


def _turned(seeds: list[Array]) -> list[Array]:
    return [seed * 1j if is_complex(seed) else seed for seed in seeds]


def _joined(along_real: Array, along_imaginary: Array) -> Array:
    """One derivative from those along both axes. Two complex ones must be a quarter turn apart."""
    if not is_complex(along_real):
        return along_real + 1j * along_imaginary
    noise = np.finfo(along_real.dtype).eps ** 0.5 * abs(along_real).max(initial=0)
    differs = abs(along_imaginary - 1j * along_real) > noise
    return check(along_real, ~differs, message=NOT_ANALYTIC)


def _along_each_element(linear: Linear, starts: list[Array], ends: list[Array], tape: Tape) -> Any:
    """What `linear` makes of a 1 in each element of `starts` in turn, along a new first axis."""
    sizes = [prod(x.shape) for x in starts]
    if not (count := sum(sizes)):
        return [np.broadcast_to(zeros_like(end), (0, *end.shape)) for end in ends]
    step = count
    if count > _FEW:
        step = max(1, _MOST_ELEMENTS // max([1, *[prod(value.shape) for value in tape.nodes]]))
    batches = []
    for first in range(0, count, step):
        n, seeds, diagonal = min(step, count - first), [], first
        for x, size in zip(starts, sizes):
            ones = np.eye(n, size, diagonal, x.dtype if x.dtype.kind in "fc" else float)
            seeds.append(asarray_like(ones.reshape(n, *x.shape), x))
            diagonal -= size
        batches.append(vmap(linear)(seeds) if n > _FEW else _one_by_one(linear, seeds))
    return batches[0] if len(batches) == 1 else [np.concatenate(parts) for parts in zip(*batches)]


def _one_by_one(linear: Linear, seeds: list[Array]) -> list[Array]:
    found = [linear([seed[i] for seed in seeds]) for i in range(len(seeds[0]))]
    return [np.concatenate([part[None] for part in parts]) for parts in zip(*found)]


def _size(parts: list[Array]) -> int:
    return sum([prod(part.shape) for part in parts])
