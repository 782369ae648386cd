"""Pieces of a tensor as serialized TensorProto messages, and back."""

import itertools
import math

import numpy as np

from jax_kernels.host.arrays import Array, elements, row_lengths, splits_of, tensor
from sparsejit.converter import protos
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.protos import descriptors, tensors, wire


def encode_tensors(x: Array, splits: Array) -> Array:
    """One message for each piece x[splits[i]:splits[i + 1]]."""
    row_lengths(splits, len(x) if x.ndim else -1)
    pieces = (x[start:stop] for start, stop in itertools.pairwise(splits.tolist()))
    return tensor(tensors.encode_tensor(piece).SerializeToString() for piece in pieces)


def decode_tensors(messages: Array, dtype: np.dtype, rank: int) -> tuple[Array, Array]:
    """The tensors, joined on their first axis, and the splits between them."""
    pieces = []
    for position, message in enumerate(elements(messages)):
        try:
            pieces.append(_decode(message, dtype, rank))
        except ModelError as error:  # here the bytes are the request's
            wanted = _type_name(tensors.encode_dtype(dtype))
            raise InputError(
                f"string {position} is not a packed tensor of type {wanted} and rank {rank}: "
                f"{error}"
            ) from None
    if len({piece.shape[1:] for piece in pieces}) > 1:
        raise InputError("the serialized tensors differ in shape after their first axis")
    joined = np.concatenate(pieces) if pieces else np.empty((0,) * rank, dtype)
    return joined, splits_of([len(piece) for piece in pieces])


def _decode(message: bytes, dtype: np.dtype, rank: int) -> Array:
    proto = protos.parse_binary("TensorProto", message, "it")
    _, shape = tensors.decode_layout(proto.dtype, proto.tensor_shape)
    if proto.dtype != tensors.encode_dtype(dtype) or len(shape) != rank:
        raise ModelError(f"it has type {tensors.decode_dtype(proto.dtype)} and rank {len(shape)}")
    # tf.io.serialize_tensor lists strings. Values that are left out would let a short message claim
    # much memory, and a message that was cut short pass as zeros.
    listed = len(proto.string_val) if dtype == tensors.STRING else 0
    if not proto.tensor_content and listed != math.prod(shape):
        raise ModelError("its values are missing")
    return tensors.decode_tensor(proto)


def serialize_tensor(x: Array) -> Array:
    proto = tensors.encode_tensor(x)
    if x.dtype == tensors.STRING:
        proto.ClearField("tensor_content")
        proto.string_val.extend(elements(x))
    return tensor([proto.SerializeToString()], ())


def parse_tensor(message: Array, dtype: np.dtype) -> Array:
    if message.ndim:
        raise InputError(f"a serialized tensor is a scalar, not of shape {list(message.shape)}")
    try:
        proto = descriptors.parse(protos.message_class("TensorProto"), message.item())
        if proto.dtype != tensors.encode_dtype(dtype):
            raise ModelError(f"it has type {_type_name(proto.dtype)}")
        proto.tensor_shape.unknown_rank = False  # TensorFlow looks at the dimensions alone
        parsed = tensors.decode_tensor(proto)
        if dtype == np.bool_ and parsed.size and proto.tensor_content.strip(b"\0\1"):
            raise ModelError("it holds a bool that is neither 0 nor 1")
    except (ModelError, wire.MalformedError) as error:  # here the bytes are the request's
        wanted = _type_name(tensors.encode_dtype(dtype))
        raise InputError(f"the string is not a serialized {wanted} tensor: {error}") from None
    return np.array(parsed, order="C")


def _type_name(number: int) -> str:
    dtype = tensors.decode_dtype(number)
    return "string" if dtype == tensors.STRING else str(dtype)
