"""A graph as ONNX's own messages."""

from typing import Any

from .graph import ELEMENT_TYPES, Graph, Node, Port, renamed

OPSET, IR_VERSION = 18, 8  # those of ONNX 1.13, which runtimes have long supported


def _port_messages(helper: Any, ports: dict[str, Port]) -> list[Any]:
    return [
        helper.make_tensor_value_info(name, ELEMENT_TYPES[port.dtype], port.shape)
        for name, port in ports.items()
    ]


def _node_messages(helper: Any, nodes: list[Node]) -> list[Any]:
    messages = []
    for kind, sources, outputs, settings in nodes:
        if body := settings.get("body"):
            ports = [_port_messages(helper, side) for side in (body.inputs, body.outputs)]
            inner = helper.make_graph(_node_messages(helper, body.nodes), outputs[0], *ports)
            settings = settings | {"body": inner}
        messages.append(helper.make_node(kind, sources, outputs, outputs[0], **settings))
    return messages


def protobuf(onnx: Any, graph: Graph, title: str) -> Any:
    """The model, with equal constants stored once."""
    helper, shared = onnx.helper, {}
    first: dict[Any, str] = {}
    for name, array in graph.constants.items():
        key = (array.dtype, array.shape, array.tobytes()) if name.startswith("/") else name
        shared[name] = first.setdefault(key, name)
    nodes = _node_messages(helper, renamed(graph.nodes, shared))
    stored = [onnx.numpy_helper.from_array(graph.constants[name], name) for name in first.values()]
    ports, first_result = _port_messages(helper, graph.ports), len(graph.inputs)
    return helper.make_model(
        helper.make_graph(nodes, title, ports[:first_result], ports[first_result:], stored),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="minigrad",
    )
