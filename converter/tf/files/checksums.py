"""TensorFlow's checksum: CRC32C, stored masked."""

from collections.abc import Callable
from typing import Any

import google_crc32c

# Older releases of the library take bytes and NumPy arrays, but no memoryview.
crc32c: Callable[[Any], int] = google_crc32c.value
extend_crc32c: Callable[[int, Any], int] = google_crc32c.extend


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
