"""Reading and writing at NumPy's indices, as ONNX's slices, gathers and scatters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..ops.indexing import Key, join, pieces
from ..tracing import Equation
from .graph import BOOL, FAR, INT, ExportError, exported, working_type

if TYPE_CHECKING:
    from .translate import Translation


def getitem(t: Translation, node: Equation) -> str:
    x, *arrays = node.args
    return _indexed(t, t.tensor(x, exported(node.dtype)), x.shape, node.params["key"], arrays)


def scatter(t: Translation, node: Equation) -> str:
    parts, dtype = list(pieces(node.args, node.params["keys"])), working_type(node)
    values, key, _ = parts[0]
    if len(parts) == 1 and len(key) == len(node.shape) > 0 and all(type(s) is slice for s in key):
        spans = [range(n)[part] for part, n in zip(key, node.shape)]
        if all(s.step == 1 and s for s in spans) and tuple(map(len, spans)) == np.shape(values):
            margins = [s.start for s in spans] + [n - s.stop for s, n in zip(spans, node.shape)]
            return t.graph.add("Pad", t.tensor(values, dtype), margins)
    result = t.graph.add("Expand", t.tensor(0, dtype), [node.size])
    for piece in parts:
        result = t.graph.add(
            "ScatterElements", result, *_places_and_values(t, node, *piece), reduction="add"
        )
    return t.graph.reshape(result, node.shape)


def assign(t: Translation, node: Equation) -> str:
    """A plain scatter may not repeat a place. So number the writes, and take each place's last."""
    add, (x, values, *arrays) = t.graph.add, node.args
    places, values = _places_and_values(t, node, values, node.params["key"], arrays)
    old = t.graph.reshape(t.tensor(x, working_type(node)), [-1])
    both = add("Concat", old, values, axis=0)
    writes = add("Range", node.size, add("Size", both), 1)
    last = add("ScatterElements", add("Range", 0, node.size, 1), places, writes, reduction="max")
    return t.graph.reshape(add("Gather", both, last, axis=0), node.shape)


def _indexed(t: Translation, x: str, shape: tuple[int, ...], key: Key, arrays: Any) -> str:
    """`x[key]` by NumPy's rules: slices and new axes first, then integers and arrays."""
    add, parts = t.graph.add, _without_masks(join(key, arrays))
    skipped = len(shape) - sum(part is not None and part is not ... for part in parts)
    picks = [i for i, part in enumerate(parts) if _is_pick(part)]
    adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    spelled = [p for part in parts for p in ([slice(None)] * skipped if part is ... else [part])]
    rank = len(shape) + sum(part is None for part in parts)

    if new := [axis for axis, part in enumerate(spelled) if part is None]:
        x = add("Unsqueeze", x, new)
    for axis, part in enumerate(spelled):
        if type(part) is slice and part != slice(None):
            x = _cut(t, x, axis, shape[axis - sum(a < axis for a in new)], part)

    picked: dict[int, Any] = {axis: part for axis, part in enumerate(spelled) if _is_pick(part)}
    if len(picked) < 2 or not any(np.ndim(part) for part in picked.values()):
        for axis in reversed(picked):
            x = add("Gather", x, t.tensor(picked[axis], INT), axis=axis)
        return x
    common = np.broadcast_shapes(*map(np.shape, picked.values()))
    spread = [add("Expand", t.tensor(part, INT), common) for part in picked.values()]
    places = add("Concat", *[add("Unsqueeze", part, [-1]) for part in spread], axis=-1)
    rest = [axis for axis in range(rank) if axis not in picked]
    x = add("GatherND", add("Transpose", x, perm=[*picked, *rest]), places)
    n, at = len(common), min(picked) if adjacent else 0  # where NumPy puts the index's axes
    order = [*range(n, n + at), *range(n), *range(n + at, n + len(rest))]
    return add("Transpose", x, perm=order)


def _cut(t: Translation, x: str, axis: int, length: int, part: slice) -> str:
    """`x`, sliced along an axis of this length."""
    start, stop, step = part.start, part.stop, part.step or 1
    t.graph.cuts.append((length, max(abs(start or 0), abs(stop or 0))))
    if step < 0:  # ONNX takes a row where NumPy takes none, if the start lies before the first
        x = t.graph.add("Slice", x, [-1], [-FAR], [axis], [-1])
        start, stop = (None if end is None else -1 - end for end in (start, stop))
    stop = FAR if stop is None else stop
    return t.graph.add("Slice", x, [start or 0], [stop], [axis], [abs(step)])


def _places_and_values(
    t: Translation, node: Equation, values: Any, key: Key, arrays: Any
) -> list[str]:
    """The places that an index names in `node`, flattened, and the value for each of them."""
    graph = t.graph
    numbered = graph.reshape(graph.add("Range", 0, node.size, 1), node.shape)
    places = _indexed(t, numbered, node.shape, key, arrays)
    values = graph.add("Expand", t.tensor(values, working_type(node)), graph.add("Shape", places))
    return [graph.reshape(name, [-1]) for name in (places, values)]


def _is_pick(part: Any) -> bool:
    return part is not None and part is not ... and type(part) is not slice


def _without_masks(parts: Key) -> list[Any]:
    """Constant masks as the positions that they select. The trace has refused all others."""
    plain: list[Any] = []
    for part in parts:
        if getattr(part, "dtype", None) != BOOL:
            plain.append(part)
        elif part.ndim:
            plain += part.nonzero()
        else:
            raise ExportError("Cannot export indexing with True or False. Add an axis with None.")
    return plain
