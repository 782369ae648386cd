"""Writes checkpoint indexes that TensorFlow no longer writes, or never would."""

import cramjam

from sparsejit.converter.tf.files.checksums import crc32c, masked


def varints(*numbers):
    data = bytearray()
    for number in numbers:
        while number >= 0x80:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return bytes(data)


def block(items):
    entries = b"".join(varints(0, len(key), len(value)) + key + value for key, value in items)
    return entries + bytes([0, 0, 0, 0, 1, 0, 0, 0])  # one restart point, at 0


def write_table(table, snappy=False, damage=lambda block: block):
    """One block per key. `damage` changes a block before it is checksummed."""
    data = bytearray()

    def add(items):
        plain = block(items)
        stored = damage(bytes(cramjam.snappy.compress_raw(plain)) if snappy else plain)
        handle = varints(len(data), len(stored))
        stored += bytes([snappy])
        data.extend(stored + masked(crc32c(stored)).to_bytes(4, "little"))
        return handle

    handles = [(key, add([(key, value)])) for key, value in sorted(table.items())]
    footer = (add([]) + add(handles)).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    return bytes(data) + footer
