"""Which arrays are views of which, so that a write to one shows in the others."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from ..arrays import Array, ArrayLike
from ..arrays.precision import memory_order
from ..core import Primitive, Value, current, node

Step = tuple["Selection", tuple[Array, ...], dict[str, Any]]  # with its index arrays and settings
Path = tuple[Step, ...]
# A view's `origin` is (root, path, is_cut). It is what the path selects of the root, which is no
# view. It is cut if it was made under `no_grad`, of something that needs a gradient.


class Selection(Primitive):
    """A primitive of which NumPy's result may be a view.

    `put(x, part, *args, **params)` gives a copy of `x` in which `part` replaces that result.
    """

    def __init__(self, *args: Any, put: Callable[..., Array] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.put = put

    def __call__(self, *args: Any, **params: Any) -> Any:
        x, mode = args[0], current()
        is_ours = isinstance(x, ArrayLike)
        if is_ours:
            root, path, is_cut = x.origin or (x, (), False)
            path += ((self, args[1:], params),)
        if is_ours and root.successor:
            out = root.successor.select(root, path, is_cut or not mode.recording)
        elif mode.interpreter:
            out = mode.interpreter.apply(self, args, params)
        else:
            out = self.record(args, params)
        is_array = is_ours and (x.shape or x.views is not None)
        if is_array and (out.shape or _is_no_scalar(**params)) and self.is_view(root, path):
            out = out if isinstance(out, ArrayLike) else constant_like(x, out)
            is_cut = is_cut or (not mode.recording and getattr(root, "requires_grad", False))
            out.origin, out.views = (root, path, is_cut), None if out.shape else {}
            if root.views is None:
                root.views = {}
            root.views[id(out)] = ref(out)  # Python reuses an id, so the dead do not pile up
        return out

    def is_view(self, root: Array, path: Path) -> bool:
        """Of indices, only slices and single integers give one."""
        indices = path[-1][1]
        return not indices or all(map(_is_integer, indices))


def _is_no_scalar(key: Any = (), shape: Any = (), axes: Any = None, **others: Any) -> bool:
    """`x[0]` may be a scalar, but `x[..., 0]` and `x.squeeze()` are arrays even with no axes."""
    return ... in key or type(shape) is Aliased or axes == ()


def _is_integer(i: Array) -> bool:
    """A scalar one. An array with no axes is an array of indices like any other."""
    is_array = i.shape or type(i) is np.ndarray or getattr(i, "views", None) is not None
    return not is_array and i.dtype.kind != "b"


class Aliased(tuple[int, ...]):
    """A shape to which reshaping counts as a view, however the elements lie in memory."""


class Reshaping(Selection):
    def is_view(self, root: Array, path: Path) -> bool:
        """That depends on how the elements lie in memory, so ask NumPy."""
        if type(path[-1][2]["shape"]) is Aliased or (len(path) == 1 and is_contiguous(root)):
            return True
        return np.may_share_memory(*_in_memory(root, path))


def is_contiguous(x: Array) -> bool:
    """Whether NumPy would hold the elements of `x` in order, with no gaps."""
    numbers = _in_memory(*x.origin[:2])[1] if x.origin else _numbers(x)
    if x.origin and is_half(x.origin[1]):
        return False
    return type(numbers) is not np.ndarray or numbers.flags.c_contiguous


def laid_out_like(root: Array, x: Array) -> Array:
    """`x`, with its axes in memory as those of `root`, since that decides which views there are."""
    if root.ndim < 2 or (order := _axes_in_memory(root)) == _axes_in_memory(x):
        return x
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    in_order = x.transpose(ones + order).copy("C")
    return np.positive(in_order.transpose(np.argsort(ones + order).tolist()))


def _axes_in_memory(x: Array) -> list[int]:
    """Those longer than 1, from the outermost. A broadcast array stands for one in order."""
    numbers = _numbers(x)
    is_dense = type(numbers) is np.ndarray and 0 not in numbers.strides
    return [i for i in (memory_order(numbers) if is_dense else range(x.ndim)) if x.shape[i] != 1]


def is_half(path: Path) -> bool:
    """Whether it takes the real or the imaginary part of each element."""
    return any(op.elementwise for op, _, _ in path)


def _in_memory(root: Array, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A blank array that is laid out as `root` is, and the part of it that `path` selects."""
    numbers = _numbers(root)
    is_dense = type(numbers) is np.ndarray and 0 not in numbers.strides
    part = whole = np.empty_like(numbers, bool) if is_dense else np.empty(root.shape, bool)
    for op, indices, params in path:
        forward: Any = np.broadcast_to if op.name == "broadcast_to" else op.forward
        part = part if op.elementwise else forward(part, *[0] * len(indices), **params)
    return whole, part


def _numbers(x: Array) -> Array:
    """A plain array whose elements lie in memory as those of `x` do."""
    while isinstance(x, ArrayLike):
        x = x.__contents__() if isinstance(x, Value) else x.example  # type: ignore[attr-defined]
    return x


def constant_like(x: Array, array: Array) -> Array:
    """A plain array, as one of the kind of `x`: a `Value` or a tracer, which can be written to."""
    return node(array) if isinstance(x, Value) else x.interpreter.wrap(array)
