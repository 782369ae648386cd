"""The protobuf wire format of tf.Example.

TensorFlow reads an Example with a parser of its own that forgives some damage: a message that
claims more bytes than remain ends where they end, and whatever follows the first packed run of a
list is ignored. A lenient reader does the same. A strict one, for SequenceExample, forgives nothing
and reads every run.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any

from sparsejit.converter.protos.wire import LOW_32, Cursor, MalformedError

BYTES, FLOAT, INT64 = range(3)
KIND_NAMES = ("bytes", "float", "int64")

_SINGLE_FLOAT, _SINGLE_INT64 = 1 << 3 | 5, 1 << 3


def delimited(field: int) -> int:
    """The tag of a length-delimited field."""
    return field << 3 | 2


def kind_of(feature: bytes) -> int:
    """Which list a serialized, non-empty Feature message holds."""
    for kind in (BYTES, FLOAT, INT64):
        if feature[0] == delimited(kind + 1):
            return kind
    raise MalformedError


class Reader(Cursor):
    """Of one message."""

    def __init__(self, data: bytes, strict: bool) -> None:
        super().__init__(data)
        self._strict = strict

    def accept(self, tag: int) -> bool:
        found = self._at < len(self._data) and self._data[self._at] == tag
        self._at += found
        return found

    def expect(self, tag: int) -> None:
        if not self.accept(tag):
            raise MalformedError

    def string(self) -> bytes:
        return self.take(self._length())

    def message(self) -> "Reader":
        length = self._length()
        if not self._strict:
            length = min(length, len(self._data) - self._at)
        return Reader(self.take(length), self._strict)

    def skip_field(self) -> None:
        field, wire_type = divmod(self._length(), 8)
        if (self._strict and field == 0) or wire_type not in (0, 1, 2, 5):
            raise MalformedError
        if wire_type == 0:
            self.varint()
        elif wire_type == 2:
            self.message()
        else:
            self.take(8 if wire_type == 1 else 4)

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """The keys and serialized values of a Features or FeatureLists message."""
        while not self.done:
            self.expect(delimited(1))
            entry = self.message()
            key = value = b""
            for _ in range(2):
                if entry.accept(delimited(1)):
                    key = entry.string()
                else:
                    entry.expect(delimited(2))
                    value = entry.string()
            if not entry.done:
                raise MalformedError
            yield key, value

    def read_list(self, kind: int) -> list[Any]:
        """The values of a BytesList, FloatList or Int64List. Numbers come as unsigned bits."""
        if kind == FLOAT:
            return self._numbers(_SINGLE_FLOAT, self._packed_floats, self._fixed32)
        if kind == INT64:
            return self._numbers(_SINGLE_INT64, self._packed_varints, self.varint)
        values = []
        while not self.done:
            self.expect(delimited(1))
            values.append(self.string())
        return values

    def _numbers(
        self, single_tag: int, packed: Callable[[], list[int]], single: Callable[[], int]
    ) -> list[int]:
        if not self._strict and self.accept(delimited(1)):
            return packed()
        values = []
        while not self.done:
            if self._strict and self.accept(delimited(1)):
                values += packed()
            else:
                self.expect(single_tag)
                values.append(single())
        return values

    def _packed_floats(self) -> list[int]:
        count, spare = divmod(self._length(), 4)
        if self._strict and spare:
            raise MalformedError
        return list(struct.unpack(f"<{count}I", self.take(4 * count)))

    def _packed_varints(self) -> list[int]:
        run, values = self.message(), []
        while not run.done:
            values.append(run.varint())
        return values

    def _fixed32(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def _length(self) -> int:
        return self.varint() & LOW_32
