"""The chain rule. This loop knows no operation: each primitive brings its own rules."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import lru_cache
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .devices import beside, gpu_in_use, is_cupy
from .dispatch import FUNCTIONS, ArrayLike
from .fusion import fused
from .mode import current
from .storage import Array

if TYPE_CHECKING:
    from .value import Value

_ARRAYS = (np.ndarray, np.generic, ArrayLike)


class Patch(NamedTuple):
    """A gradient that is zero outside `index`.

    Patches are added up in one go, so that reading n elements one by one costs O(n), not O(n²).
    """

    values: Array
    index: Any


def unchanged(g: Array, *seen: Array, **params: Any) -> Array:
    """The rule for an argument whose slope is 1. It is so common that the loop saves the call."""
    return g


@np.errstate(all="ignore")
def propagate(
    root: Value,
    seed: Array,
    among: Container[Value] | None = None,
    seen_by: Callable[[Value], tuple[Any, ...]] | None = None,
) -> dict[Value, Array]:
    """The gradient at each ancestor of `root`, when `seed` arrives at `root`.

    The pass enters only the nodes `among`, if given. Rules get the arrays that the forward pass
    saw. If `seen_by(node)` gives `Value`s instead, they record a graph of the gradients.
    """
    watch, scalar, gpu = current().watch, np.float64, gpu_in_use()
    gradients: dict[Value, Array] = {root: seed}
    patches: dict[Value, list[Patch]] = {}
    # Youngest first: by a node's turn, everything that used it has sent its share.
    waiting: list[tuple[int, Any]] = [(-root._birth, root)] if root._op else []
    while waiting:
        node = heappop(waiting)[1]
        if patches and node in patches:
            _add_patches(gradients, node, patches.pop(node))
        op, g, params = node._op, gradients[node], node._params
        arguments = (g,) + (seen_by(node) if seen_by else node._seen)
        shares = op.joint_rule and op.joint_rule(*arguments, **params)

        position = -1
        for parent in node._inputs:
            position += 1  # quicker than enumerate
            if not getattr(parent, "_needs_grad", False) or (
                among is not None and parent not in among
            ):
                continue
            if shares:
                if (share := shares[position]) is None:
                    continue
            elif (rule := op.rules[position]) is unchanged:
                share = g
            elif rule is None:
                continue
            elif gpu and op.elementwise and not (op.foreign or params):
                share = fused(rule, *arguments)
            else:
                share = rule(*arguments, **params) if params else rule(*arguments)

            if not (type(share) is type(parent._data) is scalar and (share is g or share == share)):
                share = tidy(share, g, node, parent)
            if watch:
                watch.backward(node, position, g, share)
            if type(share) is Patch:
                patches.setdefault(parent, []).append(share)
                share = None
            if parent not in gradients:
                gradients[parent] = share
                if parent._op:
                    heappush(waiting, (-parent._birth, parent))
            elif share is not None:
                before = gradients[parent]
                gradients[parent] = share if before is None else before + share

    for leaf, parts in patches.items():
        _add_patches(gradients, leaf, parts)
    return gradients


def _add_patches(gradients: dict[Value, Array], node: Value, patches: list[Patch]) -> None:
    dense = beside(FUNCTIONS["assemble"](patches, node.shape), node)
    gradients[node] = dense if gradients[node] is None else gradients[node] + dense


def tidy(share: Array, g: Array, node: Any, parent: Value) -> Array:
    """What a rule returned, given the parent's shape, dtype and device."""
    like = parent._data
    alike = type(share) is type(like)
    if not (alike or isinstance(share, _ARRAYS) or is_cupy(share)):
        if type(share) is Patch:
            return share
        if share is None:
            raise TypeError(f"A rule of {node.op} returned None instead of a gradient.")
        share = np.asarray(share)
    if share is not g and node._op.elementwise and _may_hold_nan(share):
        share = FUNCTIONS["skip_unused"](share, g)
    shape = like.shape
    if share.shape != shape:
        share = _unbroadcast(share, shape, node)
    if share.dtype is not like.dtype and share.dtype != like.dtype:
        share = share.astype(like.dtype)
    if not alike:
        share = beside(share, like)
    return share[()] if not shape and type(share) is np.ndarray else share


def _may_hold_nan(share: Array) -> bool:
    if type(share) is np.ndarray:
        flat = share.ravel("K")
        share = flat.dot(flat) if flat.size < 8192 else flat.max()  # a long dot starts threads
    elif isinstance(share, ArrayLike):  # a Value, or a tracer, whose numbers are not known yet
        return not hasattr(share, "_data") or _may_hold_nan(share._data)
    # Looking at an array on the GPU would mean waiting for it.
    return not isinstance(share, np.generic) or share != share


@lru_cache(maxsize=8)
def _ones(n: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(n, dtype)


def _unbroadcast(share: Array, shape: tuple[int, ...], node: Value) -> Array:
    """Sum over the axes along which the parent was repeated."""
    if (
        share.shape[1:] == shape
        and len(shape) == 1
        and type(share) is np.ndarray
        and len(share) <= (2**12 if share.dtype == np.float32 else 2**16)
    ):
        return _ones(len(share), share.dtype).dot(share)  # a bias: BLAS sums rows much faster
    extra = share.ndim - len(shape)
    stretched = [i for i, n in enumerate(shape, extra) if i < 0 or n != share.shape[i]]
    if extra < 0 or any(shape[i - extra] != 1 for i in stretched):
        raise ValueError(
            f"A rule of {node.op} returned a gradient of shape {share.shape} "
            f"for an argument of shape {shape}."
        )
    summed = FUNCTIONS["long_sum"](share, (*range(extra), *stretched))
    return summed.reshape(shape) if stretched else summed
