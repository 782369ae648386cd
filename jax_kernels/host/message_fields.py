"""The fields of any protobuf message, as TensorFlow's DecodeProtoV2 and EncodeProto treat them.

That is not quite as protobuf does. A field that is not repeated keeps its last value, even if it is
a message, and a oneof keeps all of its members. A value of the wrong wire type is skipped.
Numbers are handled as unsigned bits.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jax_kernels.host.arrays import Array, elements, tensor
from sparsejit.converter import limits
from sparsejit.converter.errors import InputError
from sparsejit.converter.protos import wire

Fields = Sequence[tuple[int, str, bool]]

_WIRE_TYPES = {  # the rest are varints
    **dict.fromkeys(["float", "fixed32", "sfixed32"], wire.FIXED32),
    **dict.fromkeys(["double", "fixed64", "sfixed64"], wire.FIXED64),
    "bytes": wire.DELIMITED,
    "group": wire.GROUP,
}


class _Column:
    """What the messages so far hold of one field."""

    def __init__(self, number: int, type: str, repeated: bool, count: int) -> None:
        self.number, self.type, self.repeated = number, type, repeated
        self.wire_type = _WIRE_TYPES.get(type, wire.VARINT)
        self.rows: list[list[Any]] = [[] for _ in range(count)]
        self.sizes = [0] * count
        self.latest_run = (-1, 0)  # the most values before a packed run, and in which message

    def read(self, reader: wire.Reader, wire_type: int, position: int) -> None:
        row = self.rows[position]
        if wire_type == self.wire_type:
            found = [self._decoded(reader.value(self.number, wire_type), packed=False)]
            row[len(row) if self.repeated else 0 :] = found
        elif wire_type == wire.DELIMITED and self.wire_type != wire.GROUP:
            self.latest_run = max(self.latest_run, (len(row), position))
            found = list(self._unpacked(wire.Reader(reader.take(reader.varint()))))
            row += found * self.repeated  # TensorFlow counts them either way
        elif wire_type == wire.DELIMITED:
            raise wire.MalformedError(f"field {self.number} is a group, which cannot be packed")
        else:
            reader.value(self.number, wire_type)
            return
        size = self.sizes[position] + len(found)
        self.sizes[position] = size if self.repeated else min(size, 1)

    def _unpacked(self, run: wire.Reader) -> Iterator[int]:
        while not run.done:
            yield self._decoded(run.value(self.number, self.wire_type), packed=True)

    def _decoded(self, value: Any, packed: bool) -> Any:
        if self.type == "bool":
            return int(value != 0)
        if self.type in ("sint32", "sint64"):
            value &= wire.LOW_32 if self.type == "sint32" else wire.LOW_64
            return (value >> 1 ^ -(value & 1)) & wire.LOW_64
        if self.type == "wide_int32":
            value &= wire.LOW_32
            return value if packed or value < 1 << 31 else value + (wire.LOW_32 << 32)
        return value

    def padded(self, default: Array, batch: tuple[int, ...]) -> Array:
        width = max(self.sizes, default=0) or 1
        if self.latest_run[0] >= width:
            raise InputError(
                f"message {self.latest_run[1]} has a packed run after the last value "
                f"of field {self.number}"
            )
        limits.check_allocation([len(self.rows), width], default.itemsize)
        values = [value for row in self.rows for value in row]
        if default.dtype == object:
            flat = tensor(values)
        else:
            flat = np.array(values, np.uint64).astype(f"u{default.itemsize}").view(default.dtype)
        padded = np.full((len(self.rows), width), default)
        padded[np.arange(width) < np.array([*map(len, self.rows)], np.int64)[:, None]] = flat
        return padded.reshape(*batch, width)


def decode_fields(messages: Array, *defaults: Array, fields: Fields) -> tuple[Array, ...]:
    """The sizes, and then the values of each field."""
    batch, serialized = np.shape(messages), elements(messages)
    limits.check_allocation([len(serialized), len(fields)], 4)
    columns = {field[0]: _Column(*field, len(serialized)) for field in fields}
    for position, message in enumerate(serialized):
        reader = wire.Reader(message)
        try:
            while not reader.done:
                number, wire_type = reader.tag()
                if number in columns:
                    columns[number].read(reader, wire_type, position)
                else:
                    reader.value(number, wire_type)
        except wire.MalformedError as error:
            raise InputError(f"message {position} cannot be parsed: {error}") from None
    sizes = np.array([column.sizes for column in columns.values()], np.int32).T
    values = (
        x.padded(default, batch) for x, default in zip(columns.values(), defaults, strict=True)
    )
    return np.ascontiguousarray(sizes).reshape(*batch, len(fields)), *values


def encode_fields(sizes: Array, *values: Array, fields: Fields) -> Array:
    """One message for each row of `sizes`, with its fields in the order of their numbers."""
    batch = sizes.shape[:-1]
    if not batch or sizes.shape[-1] != len(fields) or any(x.shape[:-1] != batch for x in values):
        raise InputError(
            f"{len(fields)} fields need sizes of shape [*batch, {len(fields)}] and values of shape "
            f"[*batch, any], not {list(sizes.shape)} and {[list(x.shape) for x in values]}"
        )
    limits.check_allocation(batch, 8)
    pieces: list[list[bytes]] = [[] for _ in np.ndindex(batch)]
    for place in sorted(range(len(fields)), key=lambda place: fields[place][0]):
        (number, type, packed), width = fields[place], values[place].shape[-1]
        rows = _encoded(values[place], type).reshape(len(pieces), width).tolist()
        for position, size in enumerate(sizes[..., place].ravel().tolist()):
            if not 0 <= size <= width:
                raise InputError(
                    f"message {position} is to have {size} values of field {number}, "
                    f"which is not in [0, {width}]"
                )
            if size:
                pieces[position].append(_field(number, type, packed, rows[position][:size]))
    limits.check_allocation([sum(len(piece) for row in pieces for piece in row)], 1)
    return tensor(map(b"".join, pieces), batch)


def _encoded(x: Array, type: str) -> Array:
    if x.dtype == object:
        return x
    if _WIRE_TYPES.get(type) in wire.WIDTHS:
        return x.view(f"u{x.itemsize}")
    if type in ("sint32", "sint64"):
        x = x.astype(np.int64)
        x = x << 1 ^ x >> 63
    return x.astype(np.uint64)


def _field(number: int, type: str, packed: bool, values: list[Any]) -> bytes:
    wire_type = _WIRE_TYPES.get(type, wire.VARINT)
    if packed:
        run = b"".join(wire.bare(wire_type, value) for value in values)
        return wire.tag(number, wire.DELIMITED) + wire.bare(wire.DELIMITED, run)
    tag = wire.tag(number, wire_type)
    if wire_type == wire.GROUP:
        return b"".join(tag + value + wire.tag(number, wire.END_GROUP) for value in values)
    return b"".join(tag + wire.bare(wire_type, value) for value in values)
