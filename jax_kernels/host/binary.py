"""Strings as binary data: raw numbers and web-safe base64."""

import base64
import re

import numpy as np

from jax_kernels.host.arrays import Array, elements, map_strings
from sparsejit.converter.errors import InputError
from sparsejit.converter.limits import check_allocation

_BASE64 = re.compile(rb"[\w-]*={0,2}")


def decode_raw(
    strings: Array, fixed_length: Array | None = None, *, dtype: np.dtype, little_endian: bool
) -> Array:
    """The numbers that each string's bytes spell, along a new last axis.

    Strings are cut or zero-padded to `fixed_length` bytes. Without it they must all be one length.
    """
    strings = np.asarray(strings, object)
    rows = elements(strings)
    if fixed_length is None:
        length = len(rows[0]) if rows else 0
        for number, row in enumerate(rows):
            if len(row) != length:
                raise InputError(f"string {number} has {len(row)} bytes, but string 0 has {length}")
    else:
        if np.ndim(fixed_length) or fixed_length <= 0:
            raise InputError(f"the fixed length must be one positive number, not {fixed_length}")
        length = int(fixed_length)
        check_allocation([len(rows), length], 1)
        rows = [row[:length].ljust(length, b"\0") for row in rows]
    if length % dtype.itemsize:
        raise InputError(f"{length} bytes do not hold a whole number of {dtype} values")
    data = np.frombuffer(bytearray().join(rows), np.uint8)
    values = data != 0 if dtype.kind == "b" else data.view(dtype)
    if not little_endian:
        values = values.byteswap()
    return values.reshape(*strings.shape, length // dtype.itemsize)


def encode_base64(strings: Array, pad: bool) -> Array:
    """Each string in web-safe base64."""
    unwanted = b"" if pad else b"="
    return map_strings(lambda raw: base64.urlsafe_b64encode(raw).rstrip(unwanted), object, strings)


def decode_base64(strings: Array) -> Array:
    """The bytes of each web-safe base64 string, which has all of its padding or none."""

    def decode(text: bytes) -> bytes:
        spare = len(text) % 4
        if not _BASE64.fullmatch(text) or spare == 1 or (spare and text.endswith(b"=")):
            raise InputError(f"the string {text[:80]!r} is not web-safe base64")
        return base64.urlsafe_b64decode(text + b"==")

    return map_strings(decode, object, strings)
