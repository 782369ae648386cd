"""Writing a module as an ONNX model, in standard ops that onnxruntime runs on the CPU.

Each core op has a rule in `rules/`, written like a lowering: in other core ops, and in the ONNX
nodes of `primitives`. `writer` applies rules until only ONNX nodes are left.
"""

from sparsejit.converter.onnx.export.model import to_onnx, write_onnx

__all__ = ["to_onnx", "write_onnx"]
