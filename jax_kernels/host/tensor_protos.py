"""TensorProto messages, in the packed form in which TensorFlow serializes sparse tensors."""

import itertools
import math

import numpy as np

from jax_kernels.host.arrays import Array, elements, row_lengths, splits_of, tensor
from jax_kernels.host.record_writer import _field, _varint
from jax_kernels.host.wire import MalformedError, Reader, delimited
from sparsejit.converter.errors import InputError
from sparsejit.converter.limits import check_allocation

_TYPE_NUMBERS = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "object": 7,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}
_NUMBER = 1 << 3  # the tag of a tensor's type, and of an axis's size
_SHAPE, _AXIS, _CONTENT, _STRING = 2, 2, 4, 8  # field numbers


def encode_tensors(x: Array, splits: Array) -> Array:
    """One message for each piece x[splits[i]:splits[i + 1]]."""
    row_lengths(splits, len(x) if x.ndim else -1)
    return tensor(_encode(x[start:stop]) for start, stop in itertools.pairwise(splits.tolist()))


def _encode(x: Array) -> bytes:
    if x.dtype == object:
        strings = elements(x)
        content = b"".join([*(_varint(len(string)) for string in strings), *strings])
    else:
        content = x.tobytes()
    shape = b"".join(_field(_AXIS, _number(size)) for size in x.shape)
    head = _number(_TYPE_NUMBERS[x.dtype.name]) + _field(_SHAPE, shape)
    return head + _field(_CONTENT, content) if content else head


def _number(value: int) -> bytes:
    return bytes([_NUMBER]) + _varint(value) if value else b""


def decode_tensors(messages: Array, dtype: np.dtype, rank: int) -> tuple[Array, Array]:
    """The tensors, joined on their first axis, and the splits between them."""
    pieces = []
    for position, message in enumerate(elements(messages)):
        try:
            pieces.append(_TensorReader(message, strict=True).tensor(dtype, rank))
        except MalformedError:
            wanted = "string" if dtype == np.dtype(object) else dtype
            raise InputError(
                f"string {position} is not a packed tensor of type {wanted} and rank {rank}"
            ) from None
    if len({piece.shape[1:] for piece in pieces}) > 1:
        raise InputError("the serialized tensors differ in shape after their first axis")
    joined = np.concatenate(pieces) if pieces else np.empty((0,) * rank, dtype)
    return joined, splits_of([len(piece) for piece in pieces])


class _TensorReader(Reader):
    def tensor(self, dtype: np.dtype, rank: int) -> Array:
        type_number, shape, content, strings = 0, list[int](), b"", []
        while not self.done:
            if self.accept(_NUMBER):
                type_number = self._varint()
            elif self.accept(delimited(_SHAPE)):
                shape += self._nested()._sizes()
            elif self.accept(delimited(_CONTENT)):
                content = self.string()
            elif self.accept(delimited(_STRING)):  # as tf.io.serialize_tensor lists them
                strings.append(self.string())
            else:
                self.skip_field()
        if type_number != _TYPE_NUMBERS[dtype.name] or len(shape) != rank:
            raise MalformedError
        check_allocation(shape, dtype.itemsize)
        size = math.prod(shape)
        if dtype == np.dtype(object):
            flat = tensor(_TensorReader(content, True)._strings(size) if content else strings)
        elif len(content) % dtype.itemsize:
            raise MalformedError
        else:
            flat = np.frombuffer(content, dtype)
        if flat.size != size:
            raise MalformedError
        return (flat.view(np.uint8) != 0 if dtype.kind == "b" else flat).reshape(shape)

    def _nested(self) -> "_TensorReader":
        return _TensorReader(self.string(), strict=True)

    def _sizes(self) -> list[int]:
        sizes = []
        while not self.done:
            self.expect(delimited(_AXIS))
            axis = self._nested()
            sizes.append(axis._varint() if axis.accept(_NUMBER) else 0)
        return sizes

    def _strings(self, count: int) -> list[bytes]:
        """Packed strings are all the lengths, then all the bytes."""
        lengths = [self._varint() for _ in range(count)]
        strings = [self._take(length) for length in lengths]
        if not self.done:
            raise MalformedError
        return strings
