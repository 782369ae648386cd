"""Protobuf's wire format, for what the library does not show. Numbers are unsigned bits."""

from typing import Any

VARINT, FIXED64, DELIMITED, GROUP, END_GROUP, FIXED32 = range(6)
WIDTHS = {FIXED32: 4, FIXED64: 8}
LOW_32, LOW_64 = (1 << 32) - 1, (1 << 64) - 1

MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, which is protobuf's limit"


class MalformedError(Exception):
    """Says what is wrong with a message."""


class Cursor:
    """What every decoder reads in the same way."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    @property
    def done(self) -> bool:
        return self._at == len(self._data)

    def varint(self) -> int:
        value = 0
        for count, byte in enumerate(self._data[self._at : self._at + 10]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                self._at += count + 1
                return value & LOW_64
        raise MalformedError("a number is cut short or too long")

    def take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if self._at > len(self._data):
            raise MalformedError("it is cut short")
        return self._data[start : self._at]


class Reader(Cursor):
    """Of fields, as protobuf's own library takes them."""

    def tag(self) -> tuple[int, int]:
        number, wire_type = divmod(self.varint() & LOW_32, 8)
        if not number:
            raise MalformedError("a field has the number 0")
        return number, wire_type

    def value(self, number: int, wire_type: int, depth: int = 0) -> Any:
        """Bits or bytes. A group is written anew, between its two tags."""
        if wire_type == VARINT:
            return self.varint()
        if wire_type in WIDTHS:
            return int.from_bytes(self.take(WIDTHS[wire_type]), "little")
        if wire_type == DELIMITED:
            return self.take(self.varint() & LOW_32)
        if wire_type != GROUP:
            raise MalformedError(f"field {number} has the wire type {wire_type}")
        if depth == MAX_DEPTH:
            raise MalformedError(TOO_DEEP)
        pieces = [tag(number, GROUP)]
        while (inner := self.tag()) != (number, END_GROUP):
            value = self.value(*inner, depth + 1)
            pieces.append(value if inner[1] == GROUP else tag(*inner) + bare(inner[1], value))
        return b"".join([*pieces, tag(number, END_GROUP)])


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


def bare(wire_type: int, value: Any) -> bytes:
    """A value as it follows its tag."""
    if wire_type == DELIMITED:
        return varint(len(value)) + bytes(value)
    return (
        varint(value) if wire_type == VARINT else int.to_bytes(value, WIDTHS[wire_type], "little")
    )


def varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
