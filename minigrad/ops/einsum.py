"""`np.einsum`, as diagonals, sums and a batched matrix product for each pair of operands."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, implements, in_dtype
from .shapes import Shape, converted, reshaped

_NUMBERED = dict(enumerate(ascii_uppercase + ascii_lowercase)) | {...: "..."}
_HIDDEN = "".join(map(chr, range(0x100, 0x140)))  # letters for the axes under "..."
_BROADCAST = "1"  # the letter for an axis of size 1 that is longer in another operand


class Layout(NamedTuple):
    """What is done to an operand on its own, in this order."""

    diagonals: list[tuple[int, int]]
    summed: Shape
    order: Shape  # empty if it stays as it is
    shape: Shape

    def applied(self, array: Array) -> Array:
        for i, j in self.diagonals:
            array = np.diagonal(array, 0, i, j)
        if self.summed:
            array = in_dtype(array.sum(self.summed), array.dtype)
        return reshaped(array.transpose(self.order) if self.order else array, self.shape)


class Pair(NamedTuple):
    """Operands `i` and `j` leave the list, and their product of this `shape` joins its end."""

    i: int
    j: int
    left: Layout
    right: Layout
    product: Callable[[Array, Array], Array]
    shape: Shape


@implements(np.einsum)
def _einsum(
    *operands: Any,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Array:
    """Pairs are always contracted in a cheap order, so `optimize` has nothing left to ask for."""
    if not isinstance(operands[0], str):
        operands = _with_subscripts(operands)
    arrays = converted(operands[1:], dtype, casting)
    pairs, last = _plan(operands[0], tuple([a.shape for a in arrays]))
    if len(dtypes := {a.dtype for a in arrays}) > 1:
        arrays = [in_dtype(a, np.result_type(*dtypes)) for a in arrays]
    for i, j, left, right, product, shape in pairs:
        b, a = right.applied(arrays.pop(j)), left.applied(arrays.pop(i))
        arrays.append(reshaped(product(a, b), shape))
    return last.applied(arrays[0])


def _with_subscripts(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The form `einsum(a, [0, 1], b, [1], [0])` as `einsum("AB,B->A", a, b)`."""

    def spelled(axes: Any) -> str:
        return "".join(_NUMBERED[axis if axis is ... else operator.index(axis)] for axis in axes)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, *operands[:-1:2]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """One letter for each axis of each operand, and of the result."""
    # NumPy finds every mistake in the subscripts for us, on arrays of one element.
    rank = np.ndim(np.einsum(subscripts, *(np.ones((1,) * rank) for rank in ranks)))

    def spelled(term: str, rank: int) -> str:
        hidden = rank - len(term.replace("...", ""))
        return term.replace("...", _HIDDEN[:hidden][::-1])

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = (letter for letter, n in Counter(inputs).items() if n == 1 and letter.isalpha())
        output = "..." + "".join(sorted(once))
    return list(map(spelled, inputs.split(","), ranks)), spelled(output, rank)


def _sizes(shapes: Sequence[Shape], inputs: list[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for shape, letters in zip(shapes, inputs):
        for letter, n in zip(letters, shape):
            known = sizes.setdefault(letter, n)
            if n != shape[letters.index(letter)] or (n != known and 1 not in (n, known)):
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"The subscripts of einsum do not fit the shapes {listed}.")
            if known == 1:
                sizes[letter] = n
    return sizes


@functools.lru_cache(maxsize=256)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Pair], Layout]:
    """The products to take, the smallest result first, and what is left to do after them."""
    inputs, output = _parse(subscripts, [len(shape) for shape in shapes])
    sizes = _sizes(shapes, inputs)
    terms = [
        "".join(letter if n == sizes[letter] else _BROADCAST for letter, n in zip(letters, shape))
        for letters, shape in zip(inputs, shapes)
    ]

    def needed_beside(*pair: int) -> set[str]:
        others = (term for i, term in enumerate(terms) if i not in pair)
        return set(output).union(*others) - {_BROADCAST}

    def cost(pair: tuple[int, int]) -> int:
        letters = set(terms[pair[0]] + terms[pair[1]])
        return prod(sizes[letter] for letter in letters & needed_beside(*pair))

    pairs = []
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost)
        needed, right, left = needed_beside(i, j), terms.pop(j), terms.pop(i)
        shared = (set(left) & set(right)) - {_BROADCAST}
        batch, inner = _among(left, shared & needed), _among(left, shared - needed)
        rows, columns = _among(left, needed - shared), _among(right, needed - shared)
        if batch and not (rows or columns):  # quicker than a stack of dot products: sum it later
            batch, inner = batch + inner, ""
            a, b = _layout(left, batch, sizes), _layout(right, batch, sizes)
        else:
            a = _layout(left, [*batch, rows, inner] if batch or rows else [inner], sizes)
            b = _layout(right, [*batch, inner, columns] if batch or columns else [inner], sizes)
        terms.append(batch + rows + columns)
        shape = tuple(sizes[letter] for letter in terms[-1])
        pairs.append(Pair(i, j, a, b, operator.matmul if inner else operator.mul, shape))
    return pairs, _layout(terms[0], output, sizes)


def _among(letters: str, wanted: set[str]) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter in wanted)


def _layout(letters: str, groups: Sequence[str], sizes: dict[str, int]) -> Layout:
    """From an axis for each letter to an axis for each group of letters. The others are summed."""
    diagonals = []
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            i, j = letters.index(letter), letters.rindex(letter)
            diagonals.append((i, j))
            letters = letters[:i] + letters[i + 1 : j] + letters[j + 1 :] + letter
    wanted = "".join(groups)
    summed = tuple(i for i, letter in enumerate(letters) if letter not in wanted)
    order = tuple(map(_among(letters, set(wanted)).index, wanted))
    shape = tuple(prod(sizes[letter] for letter in group) for group in groups)
    return Layout(diagonals, summed, order * (order != tuple(sorted(order))), shape)
