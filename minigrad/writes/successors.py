"""What a written array stands for from then on, and what its views do."""

from __future__ import annotations

import gc
from typing import Any

import numpy as np

from ..arrays import IMPORT, Array, ArrayLike, as_operand, device_of
from ..core import DATA, FLAG, State, Value, current, held, node, read, switched, write
from ..ops.arithmetic import copy, detached
from ..ops.views import Path, constant_like, is_half, laid_out_like
from ..tracing import Trace, refusal, users_line
from .log import Log

TRAINABLE = (
    "This writes to a trainable Value, or to a view of one, while a graph is being recorded. "
    "Update it within `with mg.no_grad():`, or write to a copy: `v = v.copy()`."
)
READ_ONLY = "np.broadcast_to and sliding_window_view give a read-only view. Write to a copy of it."
CUT_VIEW = "This view was made under no_grad, so a write to it has no gradient. Make it again here."
GRAPH_IN_STATE = "A State holds no graph. Write `x.detach()` to it, or write to a copy of it."
FROM_OUTSIDE = (
    "This writes to an array from outside the jit, transform or compiled loop that is running, "
    "which cannot follow that. Write to a copy made inside, and return it."
)
CLOSED_OVER = (
    "jit cannot follow a Value that was written to in place and has a graph. Pass it as an "
    "argument, or use its detach()."
)
NO_VIEW = (
    "This array of objects came from np.asarray(v), and v has been written to since, which it "
    f"cannot follow. Use {IMPORT}, or np.array(v) for a copy."
)

# A write goes to the log if the array is large, the part small, and it is one of many in a row.
LARGE, SMALL_SHARE, MANY = 256, 1 / 8, 8
GARBAGE_BYTES = 2**25
_bytes_written = 0


class Written:
    """The successor of an array that is no view: `whole`, plus the writes in `log`."""

    def __init__(self, root: Array) -> None:
        self.recorded = _as_recorded(root)
        self.whole: Array = None
        self.log: Log | None = None
        self.has_graph = False
        self.streak = 0  # small writes since it was last read or written as a whole
        self.line = "" if isinstance(root, Value) else users_line()  # of the first write

    def needs_grad(self, root: Array) -> bool:
        return self.has_graph

    def latest(self, root: Array) -> Array:
        outer = _begun_after(root)
        if outer and isinstance(outer[-1], Trace) and outer[-1].outermost is outer[-1]:
            with switched(interpreter=outer[-1].below):  # compiled code reads only a Value's data
                if self.latest(root) is root:
                    return root
            raise refusal(CLOSED_OVER)
        whole = self.whole
        if self.log:
            with switched(recording=True):
                whole = _like(root, laid_out_like(root, self.log.read(self.log.places)))
        if outer:  # what is computed inside a transform must stay there
            return whole
        _become(root, whole)
        return whole if root.successor else root

    def select(self, root: Array, path: Path, is_cut: bool, lazy: bool = True) -> Array:
        """The part at the end of `path`. With a log, that takes time in proportion to the part."""
        log = None if _begun_after(root) else self.log
        places = _places(log.places, path) if log else None
        if log and places is not None and _is_small(places, root):
            part = _like(root, copy(log.read(places)))
        elif lazy and places is not None and places.ndim and path[-1][0].is_view(root, path):
            # Such as `y.T` in `y.T[t]`: of which only a little may ever be read.
            part = constant_like(root, np.empty(places.shape, root.dtype))
            part.successor = Stale(part)
            return part
        else:
            is_current = not (self.log or _begun_after(root))
            part = _follow(self.whole if is_current else self.latest(root), path)[-1]
        return detached(part) if is_cut else part


class Stale:
    """The successor of a view whose root was written to: it is selected again at each use."""

    def __init__(self, view: Array) -> None:
        self.recorded = _as_recorded(view)

    def needs_grad(self, view: Array) -> bool:
        root, _, is_cut = view.origin
        return not is_cut and root.requires_grad

    def latest(self, view: Array) -> Array:
        root, path, is_cut = view.origin
        if root.successor:
            return root.successor.select(root, path, is_cut, lazy=False)
        part = _follow(root, path)[-1]
        return detached(part) if is_cut else part


class Outdated:
    """The successor of each element of `np.asarray(v)`, once `v` was written to."""

    def latest(self, element: Array) -> Any:
        raise TypeError(NO_VIEW + users_line())

    needs_grad = latest


def store(target: Array, path: Path, values: Array) -> None:
    """Put `values`, which nobody else holds, in the part of `target` that `path` selects."""
    root, to_target, is_cut = target.origin or (target, (), False)
    path, recording = to_target + path, bool(current().recording)
    if not all(op.put for op, _, _ in path):
        raise ValueError(READ_ONLY)
    outer = _begun_after(root)
    if outer and root.successor and not root.successor.has_graph:
        with switched(interpreter=outer[-1].below):
            root.successor.latest(root)  # which leaves a leaf with no successor
    is_leaf = isinstance(root, Value) and not (root.primitive or root.successor)
    is_trainable = is_leaf and root.requires_grad
    # Compiled code can update a parameter or a State. Anything else may have views, or a graph.
    is_update = isinstance(root, State) or (is_trainable and not recording)
    if not is_update and any(isinstance(interpreter, Trace) for interpreter in outer):
        raise refusal(TRAINABLE if is_trainable else FROM_OUTSIDE)
    if recording and (is_trainable or is_cut):
        raise RuntimeError(TRAINABLE if is_trainable else CUT_VIEW)
    if isinstance(root, State) and getattr(values, "requires_grad", False):
        raise RuntimeError(GRAPH_IN_STATE)
    if outer and (not is_leaf or (recording and _has_derivative(values))):
        raise refusal(FROM_OUTSIDE)

    # Under `no_grad` the values are constants, but the rest of the array keeps its graph.
    with switched(recording=not is_trainable and (recording or not outer)):
        may_wait = not (outer or is_trainable or isinstance(root, State))
        if not (may_wait and _logged(root, path, values)):
            streak = root.successor.streak if root.successor else 0
            whole = _like(root, laid_out_like(root, _replaced(root, path, values)))
            streak = (streak + 1) * (may_wait and root.size > LARGE and _is_small(values, root))
            _become(root, whole, streak)
        views, root.views = root.views or {}, {}
        for view in [reference() for reference in views.values()]:
            if type(view) is np.ndarray:
                _outdate(view)
            elif view is not None and view.origin and not view.successor:
                view.successor = Stale(view)


def _outdate(objects: np.ndarray) -> None:
    element = node(np.float64(np.nan))
    element.successor = Outdated()
    objects.flags.writeable = True
    objects.fill(element)
    objects.flags.writeable = False


def _logged(root: Array, path: Path, values: Array) -> bool:
    """Put a write in the log, if that is possible and worth it."""
    written = root.successor
    if not written or written.streak < MANY or device_of(root) != "cpu":
        return False
    log = written.log or Log(written.whole)
    places = _places(log.places, path)
    if places is None or not _is_small(places, root):
        return False
    log.write(places, fitted(values, places.shape))
    written.log = log
    written.has_graph = written.has_graph or getattr(values, "requires_grad", False)
    return True


def _replaced(root: Array, path: Path, values: Array) -> Array:
    """A copy of `root` with `values` at the end of `path`."""
    if path:
        parents = _follow(as_operand(root), path[:-1])
        for parent, (op, indices, params) in zip(parents[::-1], path[::-1]):
            values = op.put(parent, values, *indices, **params)  # type: ignore[misc]
    return values


def _become(root: Array, whole: Array, streak: int = 0) -> None:
    has_graph = getattr(whole, "requires_grad", False)
    if isinstance(root, Value) and not (root.primitive or has_graph or streak):
        root.successor = None  # with no graph on either side, only the numbers change
        write(root, DATA, read(whole))
        return
    if not root.successor:
        root.successor = Written(root)
        _collect_in_time(root)
    written = root.successor
    written.whole, written.log, written.has_graph, written.streak = whole, None, has_graph, streak


def _collect_in_time(root: Array) -> None:
    """A successor's graph leads back to the array that points to it. Python frees such a cycle
    when it has counted enough objects, however large they are, so count their bytes too."""
    global _bytes_written
    _bytes_written += root.nbytes if isinstance(root, Value) else 0
    if _bytes_written > GARBAGE_BYTES and gc.isenabled():
        _bytes_written = 0
        gc.collect()


def fitted(values: Array, shape: tuple[int, ...]) -> Array:
    """`values` broadcast as an assignment does, which may drop leading axes of size 1."""
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0]
    return values if values.shape == shape else np.broadcast_to(values, shape)


def _follow(x: Array, path: Path) -> list[Array]:
    """`x`, and what each step of `path` selects in turn."""
    parts = [x]
    for op, indices, params in path:
        parts.append(op(parts[-1], *indices, **params))
    return parts


def _places(places: np.ndarray, path: Path) -> np.ndarray | None:
    """The flat positions that `path` selects. None if they depend on numbers not yet known."""
    if is_half(path):
        return None
    for op, indices, params in path:
        known = [read(i) if isinstance(i, Value) else i for i in indices]
        if any(isinstance(i, ArrayLike) for i in known):
            return None
        places = op.forward(places, *known, **params)
    return np.asarray(places)


def _is_small(part: Array, root: Array) -> bool:
    return 0 < part.size <= SMALL_SHARE * root.size


def _like(root: Array, x: Array) -> Array:
    """A `Value` goes on standing for a `Value`, and a tracer for no plain array."""
    is_bare = not isinstance(x, Value) if isinstance(root, Value) else type(x) is np.ndarray
    return constant_like(root, x) if is_bare else x


def _as_recorded(x: Array) -> Value | None:
    """A node through which gradients reach `x` as it is now, for higher derivatives to use."""
    if not (isinstance(x, Value) and held(x, FLAG)):
        return None
    return node(numbers := x.__contents__(), copy, (x,), (numbers, numbers), scope=x.scope)


def _has_derivative(x: Array) -> bool:
    if isinstance(x, Value):
        return x.requires_grad or _has_derivative(read(x))
    return getattr(x, "has_derivative", False)


def _begun_after(x: Array) -> list[Any]:
    """The running interpreters to which `x` comes from outside, innermost first."""
    found, interpreter = [], current().interpreter
    while interpreter:
        if getattr(interpreter, "start", -1) > x.birth:
            found.append(interpreter)
        interpreter = interpreter.below
    return found
