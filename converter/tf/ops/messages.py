"""Protobuf messages of any type, and tensors as TensorProto messages."""

from collections.abc import Sequence

import numpy as np
from google.protobuf import descriptor_pb2

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.messages import (
    FIELD_DTYPES,
    decode_fields,
    encode_fields,
    rewrite_messages,
)
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.protos import Proto, descriptors
from sparsejit.converter.tf.registry import lowers

_INLINE, _LOCAL = b"bytes://", b"local://"
_SAME_ON_THE_WIRE = {"string": "bytes", "message": "bytes", "enum": "int32"}
_WIDER = {"float": "float64", "uint32": "uint64", "fixed32": "uint64"}
_WIDER |= dict.fromkeys(["int32", "sint32", "sfixed32"], "int64")


def names_a_file(descriptor_source: bytes) -> bool:
    return descriptor_source not in (_LOCAL, b"") and not descriptor_source.startswith(_INLINE)


def _declared(source: bytes, message_type: str) -> tuple[bytes, Proto]:
    """The set of descriptors, and that of the message."""
    if names_a_file(source):
        raise Unsupported(
            f"its descriptors are in the file {source.decode(errors='replace')!r:.200}, which is "
            "no part of the model; export it with descriptor_source=b'bytes://' + their bytes"
        )
    inline = source.startswith(_INLINE)
    declared = source.removeprefix(_INLINE) if inline else descriptors.well_known()
    if message := descriptors.find_message(declared, message_type):
        return declared, message
    if inline:
        raise ModelError(f"its descriptors declare no message {message_type!r}")
    raise Unsupported(
        f"the model does not carry the descriptors of {message_type!r}; export it with "
        "descriptor_source=b'bytes://' + the bytes of a FileDescriptorSet"
    )


def _field(message: Proto, name: str, extensions: Sequence[Proto] = ()) -> Proto:
    """An extension goes by its full name."""
    field = ({x.full_name: x for x in extensions} | dict(message.fields_by_name)).get(name)
    if field is None:
        raise ModelError(f"the message {message.full_name!r} has no field {name!r}")
    return field


def _type(field: Proto, dtype: np.dtype) -> str:
    """The field's type for the core ops, if a tensor of this dtype may hold it."""
    name = descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    type = _SAME_ON_THE_WIRE.get(name, name)
    if dtype != FIELD_DTYPES[type] and str(dtype) != _WIDER.get(name):
        raise ModelError(f"the {name} field {field.full_name!r} cannot be held as {dtype}")
    return type


def _default(field: Proto, type: str) -> Value:
    dtype = FIELD_DTYPES[type]
    if field.enum_type and not field.has_default_value:
        return ir.constant(field.enum_type.values[0].number, dtype)
    if not field.has_default_value:
        return ir.zero(dtype)
    value = field.default_value
    return ir.constant(value.encode() if isinstance(value, str) else value, dtype)


@lowers("DecodeProtoV2")
def decode_proto(
    messages: Value,
    *,
    message_type: str,
    field_names: tuple[str, ...],
    output_types: tuple[np.dtype, ...],
    descriptor_source: bytes = _LOCAL,
    message_format: str = "binary",
    sanitize: bool = False,
) -> list[Value]:
    if message_format not in ("binary", "text"):
        raise ModelError(f"its message_format is {message_format!r}, not 'binary' or 'text'")
    if len(field_names) != len(output_types):
        raise ModelError("its field names and output types differ in number")
    declared, message = _declared(descriptor_source, message_type)
    extensions = message.file.pool.FindAllExtensions(message)
    fields, defaults = [], []
    for name, dtype in zip(field_names, output_types, strict=True):
        field = _field(message, name, extensions)
        type = _type(field, dtype)
        type = "wide_int32" if (type, dtype) == ("int32", ir.INT64) else type
        # Neither `label` nor `is_repeated` is in every version of protobuf.
        fields.append((field.number, type, field.default_value == []))
        defaults.append(_default(field, type))
    ir.check(ir.size(messages) > 0, message="there must be at least one message to decode")
    if (text := message_format == "text") or sanitize:
        messages = rewrite_messages(messages, descriptors=declared, name=message_type, text=text)
    sizes, *values = decode_fields(messages, *defaults, fields=fields)
    return [sizes, *map(ir.cast, values, output_types)]


@lowers("EncodeProto")
def encode_proto(
    sizes: Value,
    *values: Value,
    message_type: str,
    field_names: tuple[str, ...],
    descriptor_source: bytes = _LOCAL,
) -> Value:
    if len(field_names) != len(values):
        raise ModelError("its field names and values differ in number")
    _, message = _declared(descriptor_source, message_type)
    fields, narrowed = [], []
    for name, x in zip(field_names, values, strict=True):
        field = _field(message, name)
        type = _type(field, x.dtype)
        fields.append((field.number, type, field.is_packed))
        narrowed.append(ir.cast(x, FIELD_DTYPES[type]))
    messages: Value = encode_fields(sizes, *narrowed, fields=fields)
    return messages


@lowers("ParseTensor")
def parse_tensor(message: Value, *, out_type: np.dtype) -> Value:
    tensor: Value = ir.serialized.parse_tensor(message, dtype=out_type)
    return tensor


@lowers("SerializeTensor")
def serialize_tensor(x: Value) -> Value:
    message: Value = ir.serialized.serialize_tensor(x)
    return message
