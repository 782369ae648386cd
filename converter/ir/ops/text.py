"""Ops that read or make strings. They run on the host, where `jax_kernels.host` evaluates them."""

from converter.ir.builder import core_op
from converter.ir.graph import Value
from converter.ir.ops.elementwise import shared_dtype
from converter.ir.types import INT64, TensorType


@core_op()
def string_index(keys: Value, queries: Value) -> TensorType:
    """The position of each query among `keys`, a constant vector of distinct strings, or -1."""
    shared_dtype("string_index", keys, queries, kinds="s")
    return TensorType(INT64, queries.shape)
