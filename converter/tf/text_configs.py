"""The FlatBuffers in which tensorflow-text's fast tokenizer and normalizer keep their tables."""

import contextlib
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from flatbuffers import number_types as types
from flatbuffers.table import Table

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array

# A trie may share nodes, so a small one could spell any amount of text. These bound it.
_FREE_BYTES, _BYTES_PER_UNIT = 1 << 22, 64
_IS_VALUE = 1 << 31


class Wordpieces(NamedTuple):
    ids: dict[bytes, int]
    max_word_bytes: int
    suffix_mark: bytes
    unknown: bytes
    unknown_id: int
    splits_words: bool


class _Root:
    """A FlatBuffer's root table. Fields are numbered as its schema lists them."""

    def __init__(self, data: bytes) -> None:
        self._table = Table(data, struct.unpack_from("<I", data)[0])

    def integer(self, field: int, flags: Any = types.Int32Flags) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, flags))

    def vector(self, field: int, flags: Any) -> Array:
        if not (offset := self._table.Offset(4 + 2 * field)):
            raise ValueError(f"it lacks field {field}")
        items: Array = self._table.GetVectorAsNumpy(flags, offset)
        return items

    def text(self, field: int) -> bytes:
        return self.vector(field, types.Uint8Flags).tobytes()


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"the {what}'s configuration is damaged: {error}") from None


def _trie_entries(array: Array, *detached: tuple[int, bytes]) -> dict[bytes, int]:
    """The keys and values of a double-array trie, as darts-clone lays it out.

    A node's children lie at its base XOR their byte, and its value at the base itself.
    `detached` are the places and keys of nodes to which the root may not lead.
    """
    units: list[int] = array.tolist()
    children = defaultdict(list)
    for place, unit in enumerate(units):
        if not unit & _IS_VALUE and (byte := unit & 0xFF):
            children[place ^ byte].append(byte)
    entries, pending = {}, [(0, b""), *detached]
    room = _FREE_BYTES + _BYTES_PER_UNIT * len(units)
    while pending:
        place, key = pending.pop()
        if (room := room - len(key)) < 0:
            raise ValueError("its trie has a cycle, or spells far more than it holds")
        unit = units[place]
        base = place ^ (unit >> 10 << (8 if unit & 0x200 else 0))
        if unit & 0x100:
            entries[key] = units[base] & ~_IS_VALUE
        pending += [(base ^ byte, key + bytes([byte])) for byte in children.get(base, ())]
    return entries


def read_wordpieces(data: bytes) -> Wordpieces:
    def piece_id(encoded: int) -> int:
        return encoded >> 8 & 0x3FFFFF

    with _reading("tokenizer"):
        root = _Root(data)
        mark, unknown, unknown_id = root.text(5), root.text(6), root.integer(7)
        suffixes = root.integer(3, types.Uint32Flags), mark
        entries = _trie_entries(root.vector(0, types.Uint32Flags), suffixes)
        ids = {key: piece_id(encoded) for key, encoded in entries.items()}
        # The mark is never in the trie. If it is a piece, its own tokens are just that one.
        own = [piece_id(encoded) for encoded in root.vector(8, types.Int32Flags).tolist()]
        if len(own) == 1 and own[0] != unknown_id:
            ids[mark] = own[0]
        for key in ids:
            key.decode()
        splits_words = bool(root.integer(10, types.BoolFlags))
        return Wordpieces(ids, root.integer(4), mark, unknown, unknown_id, splits_words)


def read_replacements(data: bytes) -> dict[bytes, bytes]:
    """The characters that FastBertNormalizer changes, with their new text."""
    with _reading("normalizer"):
        root = _Root(data)
        entries = _trie_entries(root.vector(1, types.Uint32Flags)) | {b"\0": root.integer(2)}
        pool = root.text(3)
    # Bit 30 says that it changes. Below it are 24 bits of offset and 6 of length.
    spans = {key: (x >> 6 & 0xFFFFFF, x & 0x3F) for key, x in entries.items() if x >> 30 & 1}
    if any(start + size > len(pool) for start, size in spans.values() if size):
        raise ModelError("the normalizer's configuration is damaged: a text lies outside it")
    return {key: pool[start : start + size] for key, (start, size) in spans.items()}
