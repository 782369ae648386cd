"""TensorFlow's files, read without TensorFlow into plain Python objects."""

from converter.tf.files.checkpoint import Checkpoint
from converter.tf.files.model import TfModel, parse_graph_def, read_model
from converter.tf.files.types import (
    DType,
    FunctionRef,
    OpaqueType,
    Ref,
    Shape,
    Signature,
    Sparse,
    Tensor,
    TfGraph,
    TfNode,
)

__all__ = [
    "Checkpoint",
    "DType",
    "FunctionRef",
    "OpaqueType",
    "Ref",
    "Shape",
    "Signature",
    "Sparse",
    "Tensor",
    "TfGraph",
    "TfModel",
    "TfNode",
    "parse_graph_def",
    "read_model",
]
