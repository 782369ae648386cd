"""The fields of any protobuf message, to and from tensors. These ops run on the host.

A field is given as (number, type, flag), so the wire format needs no descriptors.
"""

from typing import Any

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.sizes import Symbols
from sparsejit.converter.ir.sizes.rules import Dims
from sparsejit.converter.ir.types import DTYPES, INT32, STRING, TensorType

Fields = tuple[tuple[int, str, bool], ...]

_TYPES_BY_DTYPE = {
    "bool": "bool",
    "float32": "float",
    "float64": "double",
    "int32": "int32 sint32 sfixed32",
    # A wide_int32 is an int32 read as int64. In TensorFlow it loses its sign if it is packed.
    "int64": "int64 sint64 sfixed64 wide_int32",
    "uint32": "uint32 fixed32",
    "uint64": "uint64 fixed64",
    "string": "bytes group",
}
FIELD_DTYPES: dict[str, np.dtype] = {
    name: DTYPES[dtype] for dtype, names in _TYPES_BY_DTYPE.items() for name in names.split()
}


@core_op()
def decode_fields(messages: Value, *defaults: Value, fields: Fields) -> tuple[TensorType, ...]:
    """How many values each message has of each field, and then the values of each field.

    The flag says that a field is repeated. Its values lie along a new last axis, of length 1 or
    more, which its scalar in `defaults` fills out.
    """
    shared_dtype("decode_fields", messages, kinds="s")
    _validate(fields, defaults)
    if len({number for number, _, _ in fields}) < len(fields):
        raise ModelError("a field is asked for twice")
    if any(default.static().ndim for default in defaults):
        raise ModelError("the default of a field must be a scalar")
    shapes = _with_last_axes(messages.shape, fields)
    return tuple(map(TensorType, [INT32, *(default.dtype for default in defaults)], shapes))


@decode_fields.dims_rule
def _(symbols: Symbols, messages: Value, *defaults: Value, fields: Fields) -> list[Dims]:
    return _with_last_axes(symbols.dims(messages), fields)


@core_op()
def encode_fields(sizes: Value, *values: Value, fields: Fields) -> TensorType:
    """The reverse of `decode_fields`. The flag says that a field is packed."""
    shared_dtype("encode_fields", sizes, kinds="i")
    _validate(fields, values)
    if any(packed and FIELD_DTYPES[type] == STRING for _, type, packed in fields):
        raise ModelError("only numbers can be packed")
    return TensorType(STRING, sizes.shape and sizes.shape[:-1])


@encode_fields.dims_rule
def _(symbols: Symbols, sizes: Value, *values: Value, fields: Fields) -> list[Dims]:
    dims = symbols.dims(sizes)
    return [dims and dims[:-1]]


@core_op(copies_dims=True)
def rewrite_messages(messages: Value, *, descriptors: bytes, name: str, text: bool) -> TensorType:
    """Each message as protobuf writes it after a full parse, of binary or of text format.

    `descriptors` is a FileDescriptorSet, which declares the message of this name.
    """
    shared_dtype("rewrite_messages", messages, kinds="s")
    return TensorType(STRING, messages.shape)


def _validate(fields: Fields, operands: tuple[Value, ...]) -> None:
    if len(fields) != len(operands):
        raise ModelError(f"{len(fields)} fields come with {len(operands)} tensors")
    for (number, type, _), x in zip(fields, operands, strict=True):
        if not 0 < number < 1 << 29 or type not in FIELD_DTYPES or FIELD_DTYPES[type] != x.dtype:
            raise ModelError(f"field {number} of type {type!r} cannot hold {x.type}")


def _with_last_axes(batch: Any, fields: Fields) -> list[Any]:
    widths = [len(fields), *(None if repeated else 1 for _, _, repeated in fields)]
    return [None if batch is None else (*batch, width) for width in widths]
