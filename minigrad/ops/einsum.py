"""`np.einsum`, as diagonals, sums and a batched matrix product for each pair of operands."""

import functools
import operator
from collections import Counter
from itertools import combinations
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from ..dispatch import implements
from ..storage import Array
from ..value import as_array
from .shapes import reshaped

# An array, and a letter for each of its axes.
Term = tuple[Array, str]

_NUMBERED = dict(enumerate(ascii_uppercase + ascii_lowercase)) | {...: "..."}
_HIDDEN = "".join(map(chr, range(0x100, 0x140)))  # letters for the axes under "..."


@implements(np.einsum)
def _einsum(*operands: Any, optimize: Any = False) -> Array:
    """Pairs are always contracted in a cheap order, so `optimize` has nothing left to ask for."""
    if not isinstance(operands[0], str):
        operands = _with_subscripts(operands)
    arrays = [as_array(operand) for operand in operands[1:]]
    inputs, output = _parse(operands[0], tuple(a.ndim for a in arrays))
    dtype = np.result_type(*(a.dtype for a in arrays))
    sizes = _sizes(arrays, inputs)
    terms = [
        _without_repeats(a if a.dtype == dtype else a.astype(dtype), letters, sizes)
        for a, letters in zip(arrays, inputs)
    ]

    def needed_beside(*pair: int) -> set[str]:
        return set(output).union(*(t[1] for i, t in enumerate(terms) if i not in pair))

    def cost(pair: tuple[int, int]) -> int:
        letters = set(terms[pair[0]][1] + terms[pair[1]][1])
        return prod(sizes[letter] for letter in letters & needed_beside(*pair))

    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost) if len(terms) > 2 else (0, 1)
        needed = needed_beside(i, j)
        terms.append(_contract(terms.pop(j), terms.pop(i), needed, sizes))
    return _arranged(_summed(terms[0], set(output)), output)


def _with_subscripts(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The form `einsum(a, [0, 1], b, [1], [0])` as `einsum("AB,B->A", a, b)`."""

    def spelled(axes: Any) -> str:
        return "".join(_NUMBERED[axis if axis is ... else operator.index(axis)] for axis in axes)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, *operands[:-1:2]


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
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


def _sizes(arrays: list[Array], inputs: list[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for array, letters in zip(arrays, inputs):
        for letter, n in zip(letters, array.shape):
            known = sizes.setdefault(letter, n)
            if n != array.shape[letters.index(letter)] or (n != known and 1 not in (n, known)):
                shapes = " and ".join(str(a.shape) for a in arrays)
                raise ValueError(f"The subscripts of einsum do not fit the shapes {shapes}.")
            if known == 1:
                sizes[letter] = n
    return sizes


def _without_repeats(array: Array, letters: str, sizes: dict[str, int]) -> Term:
    """A repeated letter becomes a diagonal, and an axis that would be broadcast is dropped."""
    if len(set(letters)) == len(letters) and 1 not in array.shape:
        return array, letters
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            i, j = letters.index(letter), letters.rindex(letter)
            array = np.diagonal(array, 0, i, j)
            letters = letters[:i] + letters[i + 1 : j] + letters[j + 1 :] + letter
    letters = "".join(letter for letter, n in zip(letters, array.shape) if n == sizes[letter])
    return reshaped(array, tuple(sizes[letter] for letter in letters)), letters


def _summed(term: Term, needed: set[str]) -> Term:
    array, letters = term
    if needed.issuperset(letters):
        return term
    total = array.sum(tuple(i for i, letter in enumerate(letters) if letter not in needed))
    total = total if total.dtype == array.dtype else total.astype(array.dtype)
    return total, "".join(letter for letter in letters if letter in needed)


def _arranged(term: Term, order: str) -> Array:
    array, letters = term
    return array if letters == order else array.transpose([letters.index(c) for c in order])


def _contract(right: Term, left: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    left, right = _summed(left, needed | set(right[1])), _summed(right, needed | set(left[1]))
    batch = inner = rows = ""
    for letter in left[1]:
        if letter not in right[1]:
            rows += letter
        elif letter in needed:
            batch += letter
        else:
            inner += letter
    columns = "".join([letter for letter in right[1] if letter not in left[1]])

    def shape(*groups: str) -> tuple[int, ...]:
        return tuple([prod(map(sizes.__getitem__, group)) for group in groups])

    a = reshaped(_arranged(left, batch + rows + inner), shape(*batch, rows, inner))
    b = reshaped(_arranged(right, batch + inner + columns), shape(*batch, inner, columns))
    letters = batch + rows + columns
    return reshaped(a @ b if inner else a * b, shape(*letters)), letters
