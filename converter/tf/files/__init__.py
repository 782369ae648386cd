"""TensorFlow's files, read without TensorFlow into plain Python objects."""

from sparsejit.converter.tf.files.checkpoint import Checkpoint
from sparsejit.converter.tf.files.model import TfModel, parse_graph_def, read_model
from sparsejit.converter.tf.files.types import (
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
