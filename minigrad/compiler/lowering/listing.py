"""The operations on views that `lower` is written in, and the statements that they add up to."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import lru_cache, partial, reduce
from itertools import accumulate
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ...ops import checks, indexing
from ...tracing import Equation, TraceError, Var
from ..llvm.machine import Target
from .memory import Memory, Shape, View, fresh, packed
from .statements import Call, Map, Reduce, Statement

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}
_shape = attrgetter("shape")
broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


class Listing:
    """The statements so far, and the view that holds each variable."""

    def __init__(self, target: Target, numbers: Container[Var] = ()) -> None:
        self.target = target
        self.numbers = numbers  # the results of arithmetic on Python's numbers
        self.statements: list[Statement] = []
        self.views: dict[Var, View] = {}
        self.makers: dict[Var, Equation] = {}
        self.definitions: dict[Memory, Map] = {}  # of the arrays that `map` has made
        self.reordered: set[Memory] = set()  # whose order of axes is handed on: see layouts.py
        self._known: dict[Any, View] = {}  # constants and results, so that none is made twice
        self._checked: set[View] = set()

    def view(self, arg: Any, dtype: np.dtype | None = None) -> View:
        """Where a primitive's argument is. A constant is stored as `dtype`, if one is given."""
        if type(arg) is Var:
            return self.views[arg]
        array = packed(np.asarray(arg))
        require_supported(array.dtype)
        bits = array.reshape(-1).view(f"u{array.itemsize}") if array.ndim else None
        if bits is not None and bits.size and bits[0] == bits[-1] and (bits == bits[0]).all():
            return self.view(array.flat[0], dtype).broadcast(array.shape)
        # The trace keeps its arrays alive, so their ids stay theirs.
        key = id(arg) if array.ndim else array.tobytes(), array.dtype, dtype is None or dtype.char
        if key not in self._known:
            with np.errstate(all="ignore"):
                stored = array if dtype is None else array.astype(dtype, copy=False)
            self._known[key] = fresh(array.shape, stored.dtype, stored)
        return self._known[key]

    def number(self, view: View) -> float | None:
        """What each element is, if that is one constant."""
        constant = view.memory.constant
        return None if constant is None or constant.size > 1 else constant.item()

    def once(self, key: Any, make: Callable[[], View]) -> View:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def map(self, op: str, dtype: np.dtype, *operands: View, dtypes: Any = None) -> View:
        """`op` on operands, broadcast together and converted to `dtypes`: by default, `dtype`."""
        dtypes = dtypes or (dtype,) * len(operands)
        if not any(map(_shape, operands)):
            target = fresh((), dtype)
            self.statements.append(Map(op, target, operands, dtypes))
            return target
        key = (op, dtype, operands, dtypes)
        if key not in self._known:
            shape = broadcast_shapes(*map(_shape, operands))
            spread = [
                # What is repeated is converted once, outside the loop.
                (self.cast(view, wanted) if view.size < prod(shape) else view).broadcast(shape)
                for view, wanted in zip(operands, dtypes)
            ]
            self._known[key] = fresh(shape, dtype)
            if 0 not in shape:
                self.statements.append(made := Map(op, self._known[key], tuple(spread), dtypes))
                self.definitions[made.target.memory] = made
        return self._known[key]

    def test(self, op: str, *operands: View) -> View:
        """A comparison, or another test, in the dtype of the last operand."""
        return self.map(op, BOOL, *operands, dtypes=(operands[-1].dtype,) * len(operands))

    def where(self, condition: View, x: View, y: View) -> View:
        return self.map("where", y.dtype, condition, x, y, dtypes=(BOOL, y.dtype, y.dtype))

    def cast(self, view: View, dtype: np.dtype) -> View:
        if view.dtype == dtype:
            return view
        return self.once((view, dtype), lambda: self.map("copy", dtype, view))

    def store(self, target: View, source: View, accumulate: bool = False) -> None:
        if len(source.shape) > len(target.shape):  # NumPy drops leading axes of size 1
            source = self.reshape(source, source.shape[len(source.shape) - len(target.shape) :])
        operands = (source.broadcast(target.shape),)
        if target.size:
            self.statements.append(Map("copy", target, operands, (target.dtype,), accumulate))

    def dense(self, view: View) -> View:
        """A copy in row-major order."""
        sizes = [(n, stride) for n, stride in zip(view.shape, view.strides) if n > 1]
        if len(sizes) < 2 or sizes[-1][1] <= 1 or all(stride != 1 for _, stride in sizes):
            return self.map("copy", view.dtype, view)
        return self.reduce("flip", view.dtype, 0, view)

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshape(shape) or self.reshape(self.dense(view), shape)

    def reduce(self, op: str, dtype: np.dtype, depth: int, *operands: View) -> View:
        """Combine the product of the operands over their last `depth` axes."""
        full = operands[0].shape
        shape, reduced = full[: len(full) - depth], full[len(full) - depth :]
        if 0 in reduced:
            return self.view(0, dtype).broadcast(shape)
        key = (op, dtype, depth, operands)
        if key not in self._known:
            self._known[key] = fresh(shape, dtype)
            self.statements.append(Reduce(op, self._known[key], operands))
        return self._known[key]

    def check(self, x: View, ok: View, **params: Any) -> None:
        """Unless `ok` holds everywhere, let the `check` primitive raise its error."""
        # Only once: a backward pass repeats the checks of its indices, and after the last check
        # gradients can be written straight to where they belong.
        if ok.size and ok not in self._checked:
            self._checked.add(ok)
            self.unless(ok, partial(checks.check.forward, **params), [x, ok])

    def unless(
        self, ok: View, function: Callable[..., Any], operands: list[View], *targets: View
    ) -> None:
        """Have Python call `function` only if `ok` fails somewhere."""
        self.statements.append(Call("check", targets, (*operands,), function, self.all(ok), ""))

    def all(self, x: View) -> View:
        return self.reduce("minimum", BOOL, len(x.shape), x) if x.shape else x

    def locate(self, view: View, key: indexing.Key, arrays: Sequence[Any]) -> View:
        """The elements `view[key]`, by NumPy's rules, once the index arrays have been checked."""
        if not arrays:
            return sliced(view, *key)
        picks = [i for i, part in enumerate(key) if part is indexing.ARRAY or type(part) is int]
        skipped = len(view.shape) - sum(part is not None and part is not ... for part in key)
        axes = list(accumulate((skipped if part is ... else 1 for part in key), initial=0))
        whole = sliced(view, *[slice(None) if i in picks else part for i, part in enumerate(key)])

        start, steps, remaining = whole.start, [], iter(arrays)
        for i in picks:
            n, stride = whole.shape[axes[i]], whole.strides[axes[i]]
            if key[i] is indexing.ARRAY:
                axis = axes[i] - key[:i].count(None)
                step = self._position(self.view(next(remaining)), n, axis)
                if stride != 1:
                    step = self.map("multiply", INT, step, self.view(stride, INT))
                steps.append(step)
            else:
                start += key[i] % n * stride
        offsets = reduce(partial(self.map, "add", INT), steps)

        rest = [axis for axis in range(len(whole.shape)) if axis not in [axes[i] for i in picks]]
        adjacent = picks[-1] - picks[0] == len(picks) - 1
        at = axes[picks[0]] if adjacent else 0  # where NumPy puts the index's own axes

        def around(middle: Shape, others: Any) -> Shape:
            return (*[others[a] for a in rest[:at]], *middle, *[others[a] for a in rest[at:]])

        shape, zeros = around(offsets.shape, whole.shape), (0,) * len(whole.shape)
        index = View(offsets.memory, 0, shape, around(offsets.strides, zeros))
        strides = around((0,) * len(offsets.shape), whole.strides)
        return View(whole.memory, start, shape, strides, index)

    def _position(self, index: View, n: int, axis: int) -> View:
        """`index`, checked against a length of `n` and counted from the front."""
        # A copy, which nobody can change between the check and the use.
        index = self.map("copy", INT, index)
        wrapped = self.map("add", INT, index, self.view(n, INT))
        position = self.where(self.test("less", index, self.view(0, INT)), wrapped, index)
        ok = self.test("less", position, self.view(n, np.dtype(np.uint64)))  # negative is huge
        message = f"index {{}} is out of bounds for axis {axis} with size {n}"
        self.check(index, ok, message=message, error=IndexError)
        return position


def require_supported(dtype: np.dtype) -> None:
    if dtype not in DTYPES:
        raise TraceError(f"jit does not compile {dtype}. Convert to float32 or float64 first.")


def sliced(view: View, *key: Any) -> View:
    return view.through(lambda array: array[key if ... in key else (*key, ...)])
