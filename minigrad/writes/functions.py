"""NumPy's ways to write: `x[i] = y`, `x += y`, `out=`, `np.add.at`, `np.copyto` and the like."""

import dis
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..arrays import (
    FUNCTIONS,
    IMPORT,
    Array,
    ArrayLike,
    as_array,
    as_operand,
    asarray_like,
    implements,
    in_dtype,
    noting,
    require_fit,
)
from ..core import Value, current
from ..frames import called_by_numpy, users_frame
from ..ops.arithmetic import copy
from ..ops.indexing import getitem, pick, placed, split
from ..ops.views import Path
from ..tracing import Tracer, refusal, users_line
from .successors import fitted, store

SCALAR = "A scalar cannot change in place. Write `x = ...`, or use an array of shape (1,)."
SCALAR_UPDATE = (
    "A scalar cannot change in place, so this would not update the parameter. Write "
    "`p.data -= ...` to update it, or `x = x - ...` for a new value."
)
PLAIN_TARGET = f"A plain array cannot hold a graph, or a tracer. Make it with {IMPORT}."
SHUFFLE = (
    "NumPy's shuffle would repeat rows of this array. Write `x[:] = x[rng.permutation(len(x))]`."
)
INTO_PLAIN = (
    "Writing to a plain array (out=, or `a += v` in place of `a = a + v`; first do "
    "`a = minigrad.numpy.array(a)`)"
)


def _check_target(x: Any) -> None:
    if not isinstance(x, ArrayLike):
        raise refusal(PLAIN_TARGET)
    if not x.shape and x.views is None:
        raise TypeError(SCALAR + users_line())


def _check_cast(values: Array, x: Array, casting: Any = "same_kind") -> None:
    dtype = values.dtype if hasattr(values, "dtype") else np.result_type(values, x.dtype)
    if not np.can_cast(dtype, x.dtype, casting):
        raise TypeError(f"Cannot write {dtype} to an array of {x.dtype} with casting={casting!r}.")


def _own(values: Any, x: Array) -> Array:
    """The values as they are now, in the dtype of `x` and on its device."""
    if type(values) in (int, float):
        return asarray_like(x.dtype.type(values), x)
    values = asarray_like(as_array(values), x)
    require_fit(values, x.dtype)
    is_ready = values.dtype == x.dtype and isinstance(values, ArrayLike)
    return copy(values) if is_ready else values.astype(x.dtype)


def _is_at(values: Any, x: Array, path: Path) -> bool:
    """Whether `values` is that very part of `x`, as in the last step of `x[i] += y`."""
    if not (isinstance(values, ArrayLike) and values.origin):
        return False
    (root, to_x, _), (its_root, its_path, is_cut) = x.origin or (x, (), False), values.origin
    has_arrays = any(indices for _, indices, _ in to_x + path + its_path)
    return its_root is root and not (is_cut or has_arrays) and its_path == to_x + path


def _is_numpys_shuffle() -> bool:
    """It swaps the rows of what is no ndarray by `x[i], x[j] = x[j], x[i]`, which is wrong for
    views. Being compiled, it shows only in that the user's line is making a call, not a store."""
    frame = users_frame()
    if frame is None or "shuffle" not in frame.f_code.co_names:
        return False
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] != "STORE_SUBSCR"


@implements("setitem")
def _setitem(x: Array, index: Any, values: Any) -> None:
    key, arrays = split(index, x)
    if not any(array.dtype == bool for array in arrays):  # array-API code masks scalars too
        _check_target(x)
    path = ((getitem, tuple(arrays), {"key": key}),)
    if _is_at(values, x, path):
        return
    if type(index) is int and getattr(values, "origin", None) and _is_numpys_shuffle():
        raise TypeError(SHUFFLE + users_line())
    if key == (...,) or (key == (slice(None),) and x.shape):
        store(x, (), fitted(_own(values, x), x.shape))
    else:
        store(x, path, _own(values, x))


def _looks_like_an_update(x: Array) -> bool:
    """As in `p -= lr * p.grad`, which would leave the parameter as it was."""
    mode = current()
    is_parameter = isinstance(x, Value) and not x.primitive and x.requires_grad
    return is_parameter and not (mode.recording or mode.scope)


@implements("in place")
def _in_place(ufunc: np.ufunc, x: Array, other: Any) -> Array:
    """`x += other` changes an array. A scalar is immutable, as NumPy's are: its name is rebound."""
    result = FUNCTIONS[ufunc](x, other)
    if not x.shape and x.views is None:
        # `act += w * x` is how a neuron adds up its inputs.
        if (ufunc is np.subtract or type(other) is not Value) and _looks_like_an_update(x):
            raise TypeError(SCALAR_UPDATE + users_line())
        return result
    _check_cast(result, x)
    if result.shape != x.shape:
        raise ValueError(
            f"A result of shape {result.shape} does not fit in place in an array of {x.shape}. "
            "Write `x = x + y` for `x += y`."
        )
    store(x, (), result if result.dtype == x.dtype else result.astype(x.dtype))
    return x


@implements("out")
def _with_out(function: Callable[..., Any], args: Any, out: Any, **kwargs: Any) -> Any:
    """`function(*args, out=out)`."""
    is_ufunc = isinstance(function, np.ufunc)
    where = kwargs.pop("where", True) if is_ufunc else True
    casting = kwargs.get("casting", "same_kind")
    results, targets = function(*args, **kwargs), out if type(out) is tuple else (out,)
    results = results if len(targets) > 1 else (results,)
    if not np.ndim(targets[0]) and called_by_numpy():  # as np.mean([a, b]) divides its sum
        return results[0]
    for target, result in zip(targets, results):
        if target is not None:
            if not is_ufunc and result.shape != target.shape:
                raise ValueError(f"out must have shape {result.shape}, not {target.shape}.")
            _copyto(target, result, casting, where)
    found = tuple(result if x is None else x for x, result in zip(targets, results))
    return found if len(found) > 1 else found[0]


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = as_operand(src)
    if isinstance(dst, np.ndarray):  # which will do for numbers that have no graph
        if isinstance(src, ArrayLike) and dst.dtype != object:
            remedy = [PLAIN_TARGET + " "] * isinstance(src, Tracer)
            with noting:
                src = src.__plain__(INTO_PLAIN, *remedy)
        return np.copyto(dst, np.asarray(src), casting, np.asarray(where))
    _check_cast(src, dst, casting)
    dst[...] = src if where is True else np.where(where, src, dst)


@implements("ufunc.at")
def _at(ufunc: np.ufunc, x: Array, index: Any, *operands: Any) -> None:
    """`np.add.at(x, index, y)`, which applies once for each time that a place is named."""
    _check_target(x)
    if ufunc in (np.add, np.subtract):
        values = as_array(operands[0])
        values = values if values.dtype.kind == x.dtype.kind else in_dtype(values, x.dtype)
        x[...] = ufunc(x, placed(x.shape, (asarray_like(values, x), index)))
        return
    # In rounds, each of which names a place at most once.
    places = np.asarray(pick(np.arange(x.size).reshape(x.shape), index), int)
    operands = tuple(np.broadcast_to(as_array(y), places.shape).ravel() for y in operands)
    left = np.arange(places.size)
    while left.size:
        flat, first = np.unique(places.ravel()[left], return_index=True)
        at = np.unravel_index(flat, x.shape)
        x[at] = ufunc(x[at], *[y[left[first]] for y in operands])
        left = np.delete(left, first)


def _cycled(values: Any, count: int) -> Array:
    values = as_array(values).ravel()
    return values[np.arange(count) % values.size]


@implements(np.put)
def _put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    _check_target(a)
    ind = as_array(ind).ravel()
    places = {"raise": ind, "wrap": ind % a.size, "clip": np.clip(ind, 0, a.size - 1)}[mode]
    flat = a.flatten()
    flat[places] = _cycled(v, places.size)
    a[...] = flat.reshape(a.shape)


@implements("flat")
class _Flat:
    """`x.flat`, which writes to `x` even where `ravel` would copy."""

    def __init__(self, x: Array) -> None:
        self.x = x

    def __len__(self) -> int:
        return self.x.size

    def __iter__(self) -> Iterator[Array]:
        return iter(self.x.flatten())

    def __getitem__(self, index: Any) -> Array:
        return self.x.flatten()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        _put(self.x, pick(np.arange(self.x.size), index), values)


@implements(np.putmask)
def _putmask(a: Array, mask: Any, values: Any) -> None:
    _check_target(a)
    a[...] = np.where(as_array(mask).reshape(a.shape), _cycled(values, a.size).reshape(a.shape), a)


@implements(np.place)
def _place(arr: Array, mask: Any, vals: Any) -> None:
    _put(arr, np.flatnonzero(mask), vals)


@implements(np.put_along_axis)
def _put_along_axis(arr: Array, indices: Any, values: Any, axis: int | None) -> None:
    _check_target(arr)
    if axis is None:
        return _put(arr, indices, values)
    index: list[Array] = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    arr[tuple(index)] = values


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    _check_target(a)
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    index = np.nonzero(marks)
    a[index] = _cycled(val, len(index[0]))
