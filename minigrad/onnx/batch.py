"""One graph for every batch size, from graphs for a few.

They must have the same nodes. A constant that differs among them is replaced by nodes that
compute it from the batch size, by a rule that must give what each of the graphs holds.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .graph import BOOL, FLOAT, INT, ExportError, Graph, Port, nested, renamed

OTHER_STEPS = (
    "The model takes other steps, or gives results of another rank, for a batch of {} than for a "
    "batch of {}, so no one graph fits both. Work on all rows at once, with no loop over them or "
    "branch on their number, and give squeeze an axis."
)
OUT_OF_REACH = (
    "A slice goes up to {} on an axis that grows with the batch. That is past the largest batch "
    "that was traced, so what follows it is unknown. Work on all rows at once, not in chunks."
)
NO_RULE = (
    "An argument of {} depends on the batch size in a way that cannot be exported. A number or "
    "a size may be a + b * len(x), and an array may repeat one row or be np.arange of such a size."
)


def merge(graphs: dict[int, Graph]) -> Graph:
    """The graph for any batch, from graphs by their batch sizes, in ascending order."""
    sizes, last = list(graphs), graphs[max(graphs)]
    for size, graph in graphs.items():
        if graph.nodes != last.nodes or _ranks(graph) != _ranks(last):
            raise ExportError(OTHER_STEPS.format(size, sizes[-1]))
    for (shortest, _), (length, bound) in zip(graphs[sizes[0]].cuts, last.cuts):
        if shortest < length < bound:
            raise ExportError(OUT_OF_REACH.format(bound))

    merged, names = _Merged(sizes, last.inputs), {}
    users = {name: node for node in nested(last.nodes) for name in node.inputs}
    for name, constant in last.constants.items():
        arrays, user = [graph.constants[name] for graph in graphs.values()], users[name]
        is_shape = user.kind == "Reshape" and user.inputs[1] == name
        if all(np.array_equal(array, constant, equal_nan=True) for array in arrays):
            merged.constants[name] = constant
        elif found := merged.rule(arrays, is_shape):
            names[name] = found
        else:
            raise ExportError(NO_RULE.format(user.kind))
    merged.nodes += renamed(last.nodes, names)

    for name, port in last.ports.items():
        axes = zip(*[graph.ports[name].shape for graph in graphs.values()])
        shape = ["batch" if [*n] == sizes else n[0] if len({*n}) == 1 else None for n in axes]
        merged.ports[name] = Port(port.dtype, tuple(shape))
    return merged


def _ranks(graph: Graph) -> list[int]:
    ports = [len(port.shape) for port in graph.ports.values()]
    return ports + [array.ndim for array in graph.constants.values()]


class _Merged(Graph):
    """Each rule takes one array for each batch size, and names a tensor, or gives "" if unfit."""

    def __init__(self, sizes: list[int], inputs: list[str]) -> None:
        super().__init__(inputs=inputs, prefix="/batch/")
        self.sizes = sizes

    @cached_property
    def batch_size(self) -> str:
        return self.add("Gather", self.add("Shape", self.inputs[0]), 0, axis=0)

    def rule(self, arrays: list[np.ndarray], is_shape: bool) -> str:
        if len({array.shape for array in arrays}) == 1:
            return (is_shape and self._free_axis(arrays)) or self._linear(arrays)
        shape = self._linear([np.array(array.shape, INT) for array in arrays])
        return shape and (self._repeated(arrays, shape) or self._counting(arrays, shape))

    def _free_axis(self, shapes: list[np.ndarray]) -> str:
        """`Reshape` works out one size for itself."""
        varies = np.ptp(shapes, axis=0) > 0
        fits = varies.sum() == 1 and np.all(shapes)
        return self.constant(np.where(varies, -1, shapes[0]), INT) if fits else ""

    def _linear(self, arrays: list[np.ndarray]) -> str:
        """a + b * batch size, with a and b from the first and the last array."""
        first, last, dtype = arrays[0], arrays[-1], arrays[0].dtype
        if dtype == BOOL or not np.isfinite(arrays).all():
            return ""
        slope = ((last - first) / (self.sizes[-1] - self.sizes[0])).astype(dtype)
        start = first - slope * self.sizes[0]
        for size, array in zip(self.sizes, arrays):
            if np.any(abs(start + slope * size - array) > 1e-6 * (dtype == FLOAT) * abs(array)):
                return ""
        scaled = self.add("Mul", self.cast(self.batch_size, dtype), self.constant(slope, dtype))
        return self.add("Add", scaled, self.constant(start, dtype))

    def _repeated(self, arrays: list[np.ndarray], shape: str) -> str:
        """One row, along each axis that grows."""
        varies = np.ptp([array.shape for array in arrays], axis=0) > 0
        row = arrays[-1][tuple(slice(1 if grows else None) for grows in varies)]
        fits = (np.array_equal(x, np.broadcast_to(row, x.shape), equal_nan=True) for x in arrays)
        if not (row.size and all(fits)):
            return ""
        return self.add("Expand", self.constant(row, row.dtype), shape)

    def _counting(self, arrays: list[np.ndarray], shape: str) -> str:
        """0, 1, 2 and so on."""
        if not all(np.array_equal(array.ravel(), np.arange(array.size)) for array in arrays):
            return ""
        numbers = self.add("Range", 0, self.add("ReduceProd", shape, keepdims=0), 1)
        return self.add("Reshape", self.cast(numbers, arrays[0].dtype), shape, allowzero=1)
