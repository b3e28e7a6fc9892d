"""Reading and changing parts of an array, with any index that NumPy takes.

An index is split in two. Its arrays are arguments of the primitive, so they are copied, checked
and traced like any other. The rest is a static `key`, in which `ARRAY` marks their places.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..arrays import (
    Array,
    as_array,
    as_operand,
    asarray_like,
    device_of,
    implements,
    in_dtype,
    library,
    require_fit,
)
from ..arrays.precision import LONG, narrowed, widened
from ..core import GRAD, Buffer, Patch, Primitive, Value, current, held
from .batching import batch_size, with_batch, with_rank
from .views import Selection

Key = tuple[Any, ...]
ARRAY = "array"
MASK_DIFFERS = (
    "Under vmap, this mask would select another number of elements each time. "
    "Use np.where(mask, x, 0) instead."
)
FEW = 8  # rows are few if the table has this many times more
_STATIC = {int, type(None)}


def split(index: Any, near: Array) -> tuple[Key, list[Array]]:
    """The key, and the arrays on the device of `near`."""
    key: list[Any] = []
    arrays = []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is int or part is None or part is ...:
            key.append(part)
        elif type(part) is slice:
            ends = (part.start, part.stop, part.step)
            if not _STATIC.issuperset(map(type, ends)):
                part = slice(*[end if end is None else operator.index(end) for end in ends])
            key.append(part)
        elif isinstance(part, np.integer):
            key.append(int(part))
        else:
            key.append(ARRAY)
            empty_list = isinstance(part, list) and not part
            arrays.append(asarray_like(np.empty(0, int) if empty_list else as_array(part), near))
    return tuple(key), arrays


def join(key: Key, arrays: Sequence[Array]) -> Key:
    if not arrays:
        return key
    remaining = iter(arrays)
    return tuple([next(remaining) if part is ARRAY else part for part in key])


def pieces(operands: Sequence[Array], keys: Sequence[Key]) -> Iterator[tuple[Array, Key, Any]]:
    """The operands of `scatter` as (values, key, the key's arrays)."""
    start = 0
    for key in keys:
        stop = start + 1 + key.count(ARRAY)
        yield operands[start], key, operands[start + 1 : stop]
        start = stop


def _scatter(*operands: Array, keys: Sequence[Key], shape: tuple[int, ...]) -> Array:
    """Zeros, to which each piece's values are added at its index."""
    xp = np if type(operands[0]) is np.ndarray else library(device_of(operands[0]))
    out = xp.zeros(shape, operands[0].dtype)
    for values, key, arrays in pieces(operands, keys):
        index = join(key, arrays)
        if key == (ARRAY,) and _are_rows(values, arrays[0], out):
            width = out[0].size  # NumPy's `at` is several times as fast on a flat array
            places = arrays[0].reshape(-1, 1).astype(int) * width + np.arange(width)
            np.add.at(out.ravel(), places.ravel(), values.ravel())
        elif arrays and any(array.ndim and array.dtype != bool for array in arrays):
            if np.ndim(values) == 1 and any(array.ndim > 1 for array in arrays):
                # NumPy's `at` does not broadcast a vector here, but reads beyond its end.
                values = np.broadcast_to(values, out[index].shape)
            xp.add.at(out, index, values)  # `+=` would count a repeated index once
        elif len(keys) == 1:
            out[index] = values
        else:
            out[index] += values
    return out


def _are_rows(values: Array, index: Array, out: Array) -> bool:
    is_plain = type(values) is type(index) is np.ndarray and index.dtype.kind == "i"
    return is_plain and values.size > 1024 and values.shape == index.shape + out.shape[1:]


def _scatter_rule(g: Array, out: Array, *operands: Array, keys: Any, shape: Any) -> list[Any]:
    shares = []
    for _, key, arrays in pieces(operands, keys):
        shares += [getitem(g, *arrays, key=key), *[None] * len(arrays)]
    return shares


def _assign(x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    out = library(device_of(x)).array(x)
    out[join(key, arrays)] = values
    return out


def _assign_rule(g: Array, out: Array, x: Array, values: Array, *arrays: Array, key: Key) -> Any:
    written = getitem(g, *arrays, key=key)
    if any(x.size > 1 for x in arrays):  # of several writes to one place, only the last counts
        xp = library(device_of(out))
        tickets = xp.arange(written.size).reshape(written.shape)
        winners = assign(xp.zeros(x.shape, int), tickets, *arrays, key=key)
        written = np.where(getitem(winners, *arrays, key=key) == tickets, written, 0)
    if np.ndim(values) > written.ndim:  # NumPy drops leading axes of size 1
        written = written.reshape((1,) * (values.ndim - written.ndim) + written.shape)
    return [assign(g, 0, *arrays, key=key), written, *[None] * len(arrays)]


class _BatchedIndex:
    """An index for one element of a batch, whose arrays may differ, as an index for the batch.

    NumPy may put the result's axes in another order. `np.moveaxis(result, *moves)` undoes that.
    """

    def __init__(self, key: Key, arrays: Any, batched: list[bool], ndim: int, like: Array) -> None:
        if any(has and array.dtype == bool for array, has in zip(arrays, batched)):
            raise TypeError(MASK_DIFFERS)
        picks = [i for i, part in enumerate(key) if part is ARRAY or type(part) is int]
        ranks = [1 if x.dtype == bool else x.ndim - has for x, has in zip(arrays, batched)]
        used = len(picks) + sum(x.ndim - 1 for x in arrays if x.dtype == bool)
        count, skipped = max(ranks, default=0), ndim - used - sum(type(p) is slice for p in key)
        self.rank = ndim - used + key.count(None) + count  # of one element's result
        self.adjacent = not arrays or picks[-1] - picks[0] == len(picks) - 1
        # Where one element's result has the `count` axes of its index arrays.
        self.at = sum(skipped if part is ... else 1 for part in key[: picks[0]]) if arrays else 0
        self.at *= self.adjacent
        self.key, self.arrays = (slice(None), *key), list(arrays)
        self.moves: Any = (0 if self.adjacent else count, 0)
        if any(batched):
            rows = asarray_like(np.arange(batch_size(arrays, batched)), like)
            arrays = [with_rank(x, count) if has else x for x, has in zip(arrays, batched)]
            self.key, self.arrays = (ARRAY, *key), [with_rank(rows, count), *arrays]
            self.moves = range(1, count + 1), range(self.at + 1, self.at + count + 1)

    def placed(self, values: Array, has_batch: bool) -> Array:
        """Values to be written at this index."""
        if not np.ndim(values):
            return values
        return np.moveaxis(
            with_rank(values if has_batch else values[None], self.rank), *self.moves[::-1]
        )


def _batched_getitem(op: Primitive, batched: list[bool], x: Array, *arrays: Array, key: Key) -> Any:
    index = _BatchedIndex(key, arrays, batched[1:], x.ndim - batched[0], x)
    if batched[0]:
        return np.moveaxis(op(x, *index.arrays, key=index.key), *index.moves)
    return np.moveaxis(op(x, *index.arrays[1:], key=key), index.at, 0)


def _batched_scatter(
    op: Primitive, batched: list[bool], *operands: Array, keys: Any, shape: Any
) -> Any:
    new_operands, new_keys = [], []
    for (values, key, arrays), (has, _, marks) in zip(
        pieces(operands, keys), pieces(batched, keys)
    ):
        index = _BatchedIndex(key, arrays, list(marks), len(shape), values)
        new_operands += [index.placed(values, has), *index.arrays]
        new_keys.append(index.key)
    return op(*new_operands, keys=tuple(new_keys), shape=(batch_size(operands, batched), *shape))


def _batched_assign(op: Primitive, batched: list[bool], *args: Array, key: Key) -> Array:
    x, values, *arrays = with_batch(args, batched, [True] + [False] * (len(args) - 1))
    index = _BatchedIndex(key, arrays, batched[2:], x.ndim - 1, x)
    return op(x, index.placed(values, batched[1]), *index.arrays, key=index.key)


getitem = Selection(
    lambda x, *arrays, key: x[join(key, arrays)],
    lambda g, out, x, *arrays, key: Patch(g, (key, arrays), _with_patches),
    name="getitem",
    linear=True,
    batching_rule=_batched_getitem,
    put=lambda x, part, *arrays, key: At(x, join(key, arrays)).set(part),
)
scatter = Primitive(
    _scatter, joint_rule=_scatter_rule, name="scatter", linear=True, batching_rule=_batched_scatter
)
assign = Primitive(
    _assign, joint_rule=_assign_rule, name="set", linear=True, batching_rule=_batched_assign
)


@implements("getitem")
def pick(x: Array, index: Any) -> Array:
    """`x[index]`, also where `x` is a plain array and the index is not."""
    key, arrays = split(index, x)
    return getitem(x, *arrays, key=key)


def _with_patches(patches: Sequence[Patch], gradient: Array, x: Value) -> Array:
    if gradient is None and not x.primitive and _are_few_rows(patches, x):
        return Buffer.deferred(FewRows(patches, x.shape), x)
    dense = asarray_like(assemble(patches, x.shape), x)
    return dense if gradient is None else gradient + dense


@dataclass
class FewRows:
    """Makes a large table's gradient if someone reads it, after which the patches are outdated."""

    patches: Sequence[Patch]
    shape: tuple[int, ...]
    is_made: bool = False

    def __call__(self) -> np.ndarray:
        self.is_made = True
        return assemble(self.patches, self.shape)


def _are_few_rows(patches: Sequence[Patch], table: Value) -> bool:
    """Whether these are a few whole rows of a leaf with no gradient yet."""
    if current().interpreter or held(table, GRAD) is not None:
        return False
    for values, (key, arrays), _ in patches:
        if key != (ARRAY,) or not (type(values) is type(arrays[0]) is np.ndarray):
            return False
        if arrays[0].dtype.kind != "i" or values.dtype != table.dtype or values.dtype.kind != "f":
            return False
    return table.size > FEW * max(1024, sum(patch.values.size for patch in patches))


def assemble(patches: Sequence[Patch], shape: tuple[int, ...]) -> Array:
    """The sum of some patches of a gradient, as an array of this shape."""
    first = patches[0].values
    if first.dtype != np.float32 or (size := sum([p.values.size for p in patches])) <= LONG:
        return _scattered(patches, shape)
    # The most terms that can fall on one place.
    terms = sum([prod(np.broadcast_shapes(*map(np.shape, patch.index[1]))) for patch in patches])
    if 16 * size < prod(shape):
        terms //= 16  # they are spread thinly, and a float64 copy of the whole would be dear
    wide = [Patch(widened(values, terms), index) for values, index, _ in patches]
    return narrowed(_scattered(wide, shape), first)


def _scattered(patches: Sequence[Patch], shape: tuple[int, ...]) -> Array:
    operands: list[Array] = []
    keys = []
    for values, (key, arrays), _ in patches:
        operands += (values, *arrays)
        keys.append(key)
    return scatter(*operands, keys=tuple(keys), shape=shape)


def placed(shape: tuple[int, ...], *parts: tuple[Array, Any]) -> Array:
    """Zeros of this shape, to which the values of each (values, index) are added."""
    return _scattered([Patch(values, split(index, values)) for values, index in parts], shape)


def _masks(index: Array, x: Array) -> bool:
    return index.dtype == bool and index.shape == x.shape[: index.ndim]


@implements("at")
class At:
    """`x.at[index]`: the part of `x` to change in a copy."""

    def __init__(self, x: Array, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> "At":
        return At(self._x, index)

    def set(self, values: Any) -> Array:
        """A copy of `x` after `x[index] = values`."""
        x, values, (key, arrays) = self._x, self._checked(values), split(self._index, self._x)
        if key == (ARRAY,) and _masks(arrays[0], x) and not np.ndim(values):
            # The same result, but no shape depends on the data, so this compiles.
            mask = arrays[0][(..., *[None] * (x.ndim - arrays[0].ndim))]
            return np.where(mask, as_array(values).astype(x.dtype), x)
        values = in_dtype(values, x.dtype) if hasattr(values, "dtype") else values
        return assign(x, values, *arrays, key=key)

    def add(self, values: Any) -> Array:
        """A copy of `x` with `values` added at the index, once for each time a place is named."""
        values = as_array(self._checked(values)).astype(self._x.dtype)
        if values.size == 1:
            values = asarray_like(values, self._x)
        return self._x + placed(self._x.shape, (values, self._index))

    def _checked(self, values: Any) -> Array:
        require_fit(as_array(values), self._x.dtype)
        if self._x.dtype.kind not in "fc" and as_array(values).dtype.kind in "fc":
            raise TypeError(f"Floats do not fit an array of {self._x.dtype}. Use astype first.")
        return as_operand(values)
