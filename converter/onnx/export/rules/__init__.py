"""How each core op is written in ONNX, one file per family. `writer` handles control flow."""

from sparsejit.converter.onnx.export.primitives import REFUSALS, RULES
from sparsejit.converter.onnx.export.rules import (  # noqa: F401
    arithmetic,
    casts,
    einsum,
    functions,
    indexing,
    linear,
    reductions,
    shapes,
    sparse,
    text,
    trees,
)

__all__ = ["REFUSALS", "RULES"]
