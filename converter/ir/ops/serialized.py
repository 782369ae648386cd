"""Tensors as serialized TensorProto messages. These ops run on the host."""

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import MAX_RANK, Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.types import DTYPES, INT64, STRING, TensorType


@core_op()
def encode_tensors(x: Value, splits: Value) -> TensorType:
    """One message for each piece x[splits[i]:splits[i + 1]]."""
    shared_dtype("encode_tensors", splits, kinds="i")
    count = splits.dim(0)
    return TensorType(STRING, (count - 1 if count else None,))


@core_op()
def decode_tensors(messages: Value, *, dtype: np.dtype, rank: int) -> tuple[TensorType, TensorType]:
    """The tensors in a vector of messages, joined on their first axis, and the splits between."""
    shared_dtype("decode_tensors", messages, kinds="s")
    if dtype not in DTYPES.values() or not 1 <= rank <= MAX_RANK:
        raise ModelError(f"cannot decode tensors of type {dtype} and rank {rank}")
    count = messages.dim(0)
    splits = TensorType(INT64, (None if count is None else count + 1,))
    return TensorType(dtype, (None,) * rank), splits


@core_op()
def serialize_tensor(x: Value) -> TensorType:
    """One message. Unlike `encode_tensors`, it lists strings one by one."""
    return TensorType(STRING, ())


@core_op()
def parse_tensor(message: Value, *, dtype: np.dtype) -> TensorType:
    """The tensor in one message, in any of its forms. The message decides the rank."""
    shared_dtype("parse_tensor", message, kinds="s")
    if dtype not in DTYPES.values():
        raise ModelError(f"cannot parse tensors of type {dtype}")
    return TensorType(dtype, None)
