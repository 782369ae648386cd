"""The LevelDB table that holds a checkpoint's index."""

from collections.abc import Iterator

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files.checksums import crc32c, masked

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TRAILER_BYTES = 5  # the compression type and a checksum
_PLAIN, _SNAPPY = 0, 1
# Snappy expands at most 22 times, and shared key prefixes 16 times as TensorFlow writes them.
_MAX_EXPANSION = 64


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value, with every block's checksum verified."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ModelError("it is cut short or is not a checkpoint index")
    footer = data[-_FOOTER_BYTES:]
    _, index_at = _varints(footer, 0, 2)  # the handle of a block that TensorFlow leaves empty
    (offset, size), _ = _varints(footer, index_at, 2)
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(_block(data, offset, size)):
        (offset, size), _ = _varints(handle, 0, 2)
        if offset < end:
            raise ModelError("its blocks overlap")
        end = offset + size + _TRAILER_BYTES
        for key, value in _entries(_block(data, offset, size)):
            if key in table:
                raise ModelError(f"it lists {key!r} twice")
            table[key] = value
    return table


def _varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value = shift = 0
        while True:
            if at >= len(data) or shift > 63:
                raise ModelError("it holds a malformed number")
            byte, at = data[at], at + 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
            shift += 7
        values.append(value)
    return values, at


def _block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER_BYTES > len(data):
        raise ModelError("a block lies beyond its end")
    stored = int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little")
    if masked(crc32c(data[offset : end + 1])) != stored:
        raise ModelError(f"the block at byte {offset} fails its checksum")
    if data[end] == _PLAIN:
        return data[offset:end]
    if data[end] == _SNAPPY:
        return _unsnappy(data[offset:end])
    raise ModelError(f"a block has the unknown compression type {data[end]}")


def _unsnappy(block: bytes) -> bytes:
    import cramjam  # few checkpoints need it

    (claimed,), _ = _varints(block, 0, 1)
    if claimed > _MAX_EXPANSION * len(block):
        raise ModelError(f"a compressed block of {len(block)} bytes claims to hold {claimed:,}")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ModelError(f"a block cannot be decompressed ({error})") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    if end < 0:
        raise ModelError("a block is malformed")
    key, at, key_budget = b"", 0, _MAX_EXPANSION * len(block)
    while at < end:
        (shared, fresh, value_size), key_at = _varints(block, at, 3)
        value_at = key_at + fresh
        at = value_at + value_size
        key_budget -= shared
        if shared > len(key) or at > end or key_budget < 0:
            raise ModelError("a block is malformed")
        key = key[:shared] + block[key_at:value_at]
        yield key, block[value_at:at]
