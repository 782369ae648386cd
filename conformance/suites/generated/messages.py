"""A protobuf message with fields of every kind, and random instances of it, tidy or not."""

import functools
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2

from sparsejit.converter.protos.wire import varint

NAME = "cases.Everything"
# Each type of field, and the dtypes that may hold it.
DTYPES = {
    "double": ["float64"],
    "float": ["float32", "float64"],
    "bool": ["bool"],
    "enum": ["int32"],
    **{type: ["int32", "int64"] for type in ("int32", "sint32", "sfixed32")},
    **{type: ["int64"] for type in ("int64", "sint64", "sfixed64")},
    **{type: ["uint32", "uint64"] for type in ("uint32", "fixed32")},
    **{type: ["uint64"] for type in ("uint64", "fixed64")},
    **{type: ["string"] for type in ("string", "bytes", "message", "group")},
}
# A field is named for its type: `bool` holds one value, `bool_list` many, and `bool_run` is packed.
FIELDS = {
    type + suffix: (type, start + place)
    for suffix, start in (("", 1), ("_list", 21), ("_run", 3000))
    for place, type in enumerate(DTYPES)
    if suffix != "_run" or DTYPES[type] != ["string"]
}
EXTENSION, _EXTENSION_NUMBER = "cases.extra", 100

_Field = descriptor_pb2.FieldDescriptorProto
_WIRE_TYPES = {"double": 1, "fixed64": 1, "sfixed64": 1, "float": 5, "fixed32": 5, "sfixed32": 5}
_WIRE_TYPES |= {"string": 2, "bytes": 2, "message": 2, "group": 3}
_DEFAULTS = {"bool": "true", "enum": "TWO", "string": "é", "bytes": r"\377\000", "float": "0.1"}
_DEFAULTS |= {"uint64": str(2**64 - 1), "sint32": "-7", "int32": "-1", "double": "-inf"}


@functools.cache
def descriptor_source(syntax: str) -> bytes:
    """With "proto2" it has defaults and an extension. With "proto3" its groups are messages."""
    files, old = descriptor_pb2.FileDescriptorSet(), syntax == "proto2"
    file = files.file.add(name="cases.proto", package="cases", syntax=syntax)
    enum = file.enum_type.add(name="Count")
    for name, number in (("FIRST", 5 * old), ("TWO", 2), ("LESS", -1)):
        enum.value.add(name=name, number=number)
    message = file.message_type.add(name="Everything")
    for name, (type, number) in FIELDS.items():
        field = message.field.add(name=name, number=number)
        field.label = _Field.LABEL_OPTIONAL if name == type else _Field.LABEL_REPEATED
        kind: Any = _Field.Type.Value(f"TYPE_{type.upper()}")
        field.type = _Field.TYPE_MESSAGE if type == "group" and not old else kind
        if type in ("enum", "message", "group"):
            field.type_name = ".cases.Count" if type == "enum" else f".{NAME}"
        if name != type and DTYPES[type] != ["string"]:
            field.options.packed = name.endswith("_run")
        if old and name in _DEFAULTS:
            field.default_value = _DEFAULTS[name]
    if old:
        message.extension_range.add(start=_EXTENSION_NUMBER, end=_EXTENSION_NUMBER + 1)
        extension = file.extension.add(name="extra", number=_EXTENSION_NUMBER, extendee=f".{NAME}")
        extension.type, extension.label = _Field.TYPE_SINT64, _Field.LABEL_REPEATED
    return b"bytes://" + files.SerializeToString()


def delimited(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def random_message(random: np.random.Generator, names: list[str], odd: float = 0) -> bytes:
    """These fields, in any order. A share `odd` have a wire type that no writer would use."""
    pieces = []
    for _ in range(random.integers(2 * len(names) + 2)):
        name = names[random.integers(len(names))] if names and random.random() < 0.85 else ""
        type, number = FIELDS.get(name, ("sint64", _EXTENSION_NUMBER if name else 5000))
        wire_type = _WIRE_TYPES.get(type, 0)
        may_pack = wire_type in (0, 1, 5) and (name != type or random.random() < odd)
        if may_pack and random.random() < 0.5:
            count = random.integers(random.random() >= odd, 4)
            run = b"".join(_value(random, type, wire_type, names) for _ in range(count))
            pieces.append(delimited(number, run))
            continue
        if random.random() < odd:
            wire_type = int(random.choice([0, 1, 2, 3, 5]))
        value = _value(random, type, wire_type, names)
        end = varint(number << 3 | 4) * (wire_type == 3)
        tag = varint(number << 3 | wire_type)
        pieces.append(delimited(number, value) if wire_type == 2 else tag + value + end)
    return b"".join(pieces)


def _value(random: np.random.Generator, type: str, wire_type: int, names: list[str]) -> bytes:
    if wire_type == 0 and type == "enum":
        return varint(int(random.integers(-2, 7)) % 2**64)
    if wire_type == 0:
        return varint((int(random.integers(-(2**63), 2**63)) >> int(random.integers(80))) % 2**64)
    if wire_type in (1, 5):
        return np.array(random.normal() * 100, "<f8" if wire_type == 1 else "<f4").tobytes()
    if wire_type == 3 or type in ("message", "group"):
        return random_message(
            random, [x for x in names if x != EXTENSION and random.random() < 0.3]
        )
    return [b"", b"a", "日本語".encode(), b"\0long" * 30][random.integers(4)]
