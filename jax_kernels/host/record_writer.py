"""Serialize tf.Example and tf.SequenceExample records.

A feature's values are a scalar, a nested list or an array. An array's dtype decides the kind of
list; otherwise the values do, and where there are none the feature has no kind, which a parser
takes as missing.
"""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jax_kernels.host import wire
from sparsejit.converter.errors import InputError

Name = str | bytes


def encode_example(features: Mapping[Any, Any]) -> bytes:
    """A serialized tf.Example, from each feature's name and values."""
    return _map(1, {name: _feature(name, values) for name, values in features.items()})


def encode_sequence_example(
    context: Mapping[Any, Any], feature_lists: Mapping[Any, Iterable[Any]]
) -> bytes:
    """A serialized tf.SequenceExample. A feature list has one set of values for each step."""
    lists = {
        name: b"".join(_field(1, _feature(name, values)) for values in steps)
        for name, steps in feature_lists.items()
    }
    return encode_example(context) + _map(2, lists)


def _feature(name: Name, source: Any) -> bytes:
    values = np.asarray(source, object).ravel().tolist()
    kind = _kind(name, source, values)
    if kind is None:
        return b""
    if kind == wire.BYTES:
        return _field(kind + 1, b"".join(_field(1, _bytes(value)) for value in values))
    try:
        with np.errstate(over="raise"):
            if kind == wire.FLOAT:
                packed = np.array(values, "<f4").tobytes()
            else:
                bits = np.array([int(value) for value in values], np.int64).view(np.uint64)
                packed = b"".join(map(_varint, bits.tolist()))
    except (OverflowError, FloatingPointError):
        raise InputError(
            f"feature {name!r} has a value too large for a list of {wire.KIND_NAMES[kind]}"
        ) from None
    return _field(kind + 1, _field(1, packed) if packed else b"")


def _kind(name: Name, source: Any, values: list[Any]) -> int | None:
    if not values:
        if not isinstance(source, np.ndarray):
            return None
        return {"f": wire.FLOAT, **dict.fromkeys("biu", wire.INT64)}.get(
            source.dtype.kind, wire.BYTES
        )
    for kind, types in (
        (wire.BYTES, (bytes, str)),
        (wire.INT64, (numbers.Integral, np.bool_)),
        (wire.FLOAT, (numbers.Real,)),
    ):
        if all(isinstance(value, types) for value in values):
            return kind
    raise InputError(f"feature {name!r} must hold only strings or only real numbers")


def _map(field: int, entries: Mapping[Name, bytes]) -> bytes:
    pairs = (_field(1, _bytes(name)) + _field(2, value) for name, value in entries.items())
    return _field(field, b"".join(_field(1, pair) for pair in pairs))


def _field(field: int, payload: bytes) -> bytes:
    return _varint(wire.delimited(field)) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def _bytes(text: Name) -> bytes:
    try:
        return text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError:
        raise InputError(f"{text!r} cannot be written as UTF-8") from None
