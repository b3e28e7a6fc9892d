"""An ONNX graph as plain data, which unlike a protobuf is cheap to build and to compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
ELEMENT_TYPES = {FLOAT: 1, INT: 7, BOOL: 9}  # their numbers in ONNX's TensorProto
FAR = np.iinfo(INT).max  # an open end of a slice
Names = tuple[str, ...]


class ExportError(TypeError):
    """The model does something that an ONNX file could not repeat."""


class Node(NamedTuple):
    kind: str
    inputs: Names
    outputs: Names
    attributes: dict[str, Any]


class Body(NamedTuple):
    """A loop's graph, as an attribute. It may use the constants and tensors around it by name."""

    nodes: list[Node]
    inputs: dict[str, Port]
    outputs: dict[str, Port]


class Port(NamedTuple):
    """An input or an output. A size is a number, "batch", or None if only a run can tell."""

    dtype: np.dtype
    shape: tuple[Any, ...]


@dataclass
class Graph:
    """Nodes in the order that they run. Tensors go by their names."""

    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    ports: dict[str, Port] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)  # the first of the ports
    cuts: list[tuple[int, int]] = field(default_factory=list)  # a sliced axis's length, the bound
    prefix: str = "/"  # of generated names, which keeps them apart from the weights'
    named: int = 0  # how many of those there are

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and name its result. An input that is not a name is a constant of int64."""
        return self.add_several(1, kind, *inputs, **attributes)[0]

    def add_several(self, results: int, kind: str, *inputs: Any, **attributes: Any) -> Names:
        names = tuple(x if isinstance(x, str) else self.constant(x, INT) for x in inputs)
        outputs = tuple(self.new_name(kind) for _ in range(results))
        self.nodes.append(Node(kind, names, outputs, attributes))
        return outputs

    def new_name(self, kind: str) -> str:
        self.named += 1
        return f"{self.prefix}{kind}_{self.named}"

    def constant(self, numbers: Any, dtype: np.dtype, name: str = "") -> str:
        name, array = name or f"{self.prefix}constant_{len(self.constants)}", np.asarray(numbers)
        if dtype == FLOAT and array.dtype == np.float64:
            # A guard such as 1e-300 must stay above zero, and a mask such as -1e300 finite.
            size, limits = abs(array), np.finfo(FLOAT)
            nearest = np.copysign(size.clip(limits.tiny, limits.max), array)
            array = np.where((size > 0) & (size < np.inf), nearest, array)
        self.constants[name] = array.astype(dtype, copy=False)
        return name

    def cast(self, name: str, dtype: np.dtype) -> str:
        return self.add("Cast", name, to=ELEMENT_TYPES[dtype])

    def reshape(self, name: str, shape: Any) -> str:
        return self.add("Reshape", name, shape, **({"allowzero": 1} if 0 in shape else {}))


def nested(nodes: list[Node]) -> Iterator[Node]:
    """These nodes, and those inside their loops."""
    for node in nodes:
        yield node
        if body := node.attributes.get("body"):
            yield from nested(body.nodes)


def renamed(nodes: list[Node], names: dict[str, str]) -> list[Node]:
    """The same nodes with other names for some inputs, also inside loops."""
    found = []
    for kind, inputs, outputs, attributes in nodes:
        if body := attributes.get("body"):
            attributes = attributes | {"body": body._replace(nodes=renamed(body.nodes, names))}
        found.append(Node(kind, tuple(names.get(x, x) for x in inputs), outputs, attributes))
    return found


def exported(dtype: np.dtype) -> np.dtype:
    """The type in which the file computes what NumPy computes in `dtype`."""
    if dtype.kind == "u" or (dtype != BOOL and dtype.itemsize < 4):
        raise ExportError(f"Cannot export arithmetic in {dtype}. Use float32, float64 or int64.")
    return {"b": BOOL, "i": INT, "f": FLOAT}[dtype.kind]


def working_type(node: Any) -> np.dtype:
    """The type to compute in. ONNX has little but logic for booleans, so they become integers."""
    return FLOAT if exported(node.dtype) == FLOAT else INT
