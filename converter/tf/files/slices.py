"""Slices of partitioned variables: how they are asked for, stored and keyed."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto

Box: TypeAlias = tuple[range, ...]
Extent: TypeAlias = tuple[int, int]  # a start and a length

_WHOLE_AXIS = (0, -1)
_SPEC = re.compile(r"((?:\d{1,19} +)+)((?:(?:-|\d{1,19},\d{1,19})(?::|\Z))+)", re.ASCII)


def whole(shape: Sequence[int]) -> Box:
    return tuple(range(dim) for dim in shape)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(len(axis) for axis in box)


def box_of(extents: Sequence[Extent], shape: Sequence[int]) -> Box:
    if len(extents) == len(shape):
        box = tuple(
            range(dim) if extent == _WHOLE_AXIS else range(extent[0], sum(extent))
            for extent, dim in zip(extents, shape, strict=True)
        )
        if all(0 <= axis.start <= axis.stop <= dim for axis, dim in zip(box, shape, strict=True)):
            return box
    raise ModelError(f"the slice {list(extents)} does not fit the shape {list(shape)}")


def parse_slice_spec(spec: str, shape: Sequence[int]) -> Box:
    """RestoreV2's spelling: "10 4 0,5:-" is the first five rows of a 10 by 4 tensor."""
    if not spec:
        return whole(shape)
    match = _SPEC.fullmatch(spec)
    if match is None:
        raise ModelError(f"{spec!r} is not a shape followed by a slice")
    expected = [int(dim) for dim in match[1].split()]
    if expected != list(shape):
        raise ModelError(f"its shape is {list(shape)}, but the graph expects {expected}")
    axes = [axis.partition(",") for axis in match[2].split(":") if axis]
    return box_of([(int(a), int(b)) if comma else _WHOLE_AXIS for a, comma, b in axes], shape)


def stored_extents(proto: Proto) -> list[Extent]:
    return [(e.start, e.length) if e.HasField("length") else _WHOLE_AXIS for e in proto.extent]


def intersect(a: Box, b: Box) -> Box:
    return tuple(
        range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)
    )


def view(array: np.ndarray, held: Box, part: Box) -> np.ndarray:
    """A part of a tensor, from an array that holds the box `held` of it."""
    pairs = zip(part, held, strict=True)
    index: Any = (*(slice(x.start - y.start, x.stop - y.start) for x, y in pairs), ...)
    return array[index]


def any_overlap(boxes: Sequence[Box]) -> bool:
    starts = np.array([[axis.start for axis in box] for box in boxes], np.int64)
    stops = np.array([[axis.stop for axis in box] for box in boxes], np.int64)
    return any(
        ((starts[:i] < stops[i]) & (starts[i] < stops[:i])).all(axis=1).any()
        for i in range(1, len(boxes))
    )


def slice_key(name: bytes, extents: Sequence[Extent]) -> bytes:
    """The index key of one stored slice, in TensorFlow's order-preserving code."""
    escaped = re.sub(rb"[\x00\xff]", lambda byte: byte[0] + bytes([byte[0][0] ^ 0xFF]), name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered_signed(number) for extent in extents for number in extent)
    return b"\0" + escaped + b"\0\1" + rank + numbers


def _ordered_signed(number: int) -> bytes:
    """Big-endian two's complement, with one leading bit flipped for each byte used."""
    width = (~number if number < 0 else number).bit_length() // 7 + 1
    header = ((1 << width) - 1) << 7 * width
    return (number % (1 << 8 * width) ^ header).to_bytes(width, "big")
