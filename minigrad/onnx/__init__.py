"""Export to ONNX: trace a model at several batch sizes, and write the one graph that fits all.

`translate` turns a trace into a `graph` for its own batch size, `batch` merges those graphs, and
`export` runs both and writes the `protobuf`.
"""

from .export import export_onnx
from .graph import ExportError

__all__ = ["ExportError", "export_onnx"]
