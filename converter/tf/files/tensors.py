"""Types, shapes and tensors, from their protobuf form."""

import itertools
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from converter import limits
from converter.errors import ModelError
from converter.tf.files.protos import DATA_TYPES, REF_OFFSET, Proto
from converter.tf.files.types import DType, OpaqueType, Shape

STRING = np.dtype(object)
INT64 = np.dtype(np.int64)

_MAX_RANK = 64  # NumPy's
_MAX_LENGTH_BYTES = 8  # a longer varint is no string's length, and would overflow an int64

# TensorFlow's name -> dtype, the TensorProto field that lists values, and that field's dtype.
_STORAGE: dict[str, tuple[type, str, type]] = {
    "bool": (np.bool_, "bool_val", np.bool_),
    "int8": (np.int8, "int_val", np.int8),
    "int16": (np.int16, "int_val", np.int16),
    "int32": (np.int32, "int_val", np.int32),
    "int64": (np.int64, "int64_val", np.int64),
    "uint8": (np.uint8, "int_val", np.uint8),
    "uint16": (np.uint16, "int_val", np.uint16),
    "uint32": (np.uint32, "uint32_val", np.uint32),
    "uint64": (np.uint64, "uint64_val", np.uint64),
    "half": (np.float16, "half_val", np.uint16),
    "bfloat16": (ml_dtypes.bfloat16, "half_val", np.uint16),
    "float": (np.float32, "float_val", np.float32),
    "double": (np.float64, "double_val", np.float64),
    "complex64": (np.complex64, "scomplex_val", np.float32),
    "complex128": (np.complex128, "dcomplex_val", np.float64),
    "string": (object, "string_val", object),
}
_LISTED_IN = {np.dtype(dtype): (field, listed) for dtype, field, listed in _STORAGE.values()}
_DTYPES: dict[int, DType] = {
    number + offset: np.dtype(_STORAGE[name][0]) if name in _STORAGE else OpaqueType(name)
    for number, name in enumerate(DATA_TYPES)
    for offset in (0, REF_OFFSET)
}


def decode_dtype(number: int) -> DType:
    return _DTYPES[number] if number in _DTYPES else OpaqueType(f"type {number}")


def decode_shape(proto: Proto) -> Shape:
    if proto.unknown_rank:
        return None
    dims = [dim.size for dim in proto.dim]
    if len(dims) > _MAX_RANK:
        raise ModelError(f"a shape has {len(dims)} dimensions, over the limit of {_MAX_RANK}")
    if any(dim < -1 for dim in dims):
        raise ModelError(f"shape {dims} has a negative dimension")
    return tuple(None if dim == -1 else dim for dim in dims)


def decode_layout(dtype_number: int, shape_proto: Proto) -> tuple[np.dtype, tuple[int, ...]]:
    """The dtype and shape of a stored tensor, which must be ones that an array can have."""
    dtype, shape = decode_dtype(dtype_number), decode_shape(shape_proto)
    if isinstance(dtype, OpaqueType):
        raise ModelError(f"tensors of type {dtype} are not supported")
    dims = tuple(dim for dim in shape or () if dim is not None)
    if dims != shape:
        raise ModelError(f"a stored tensor has the incomplete shape {shape}")
    if 0 in dims:  # no stored bytes vouch for the other dimensions
        limits.check_allocation(dims, dtype.itemsize, ModelError)
    return dtype, dims


def decode_tensor(proto: Proto) -> np.ndarray:
    dtype, shape = decode_layout(proto.dtype, proto.tensor_shape)
    size = math.prod(shape)
    if size == 0:
        return np.empty(shape, dtype)
    if content := proto.tensor_content:
        return _unpack(content, dtype, size).reshape(shape)
    values = _listed_values(proto, dtype)
    if len(values) >= size:  # TensorFlow, too, ignores a surplus
        return values[:size].reshape(shape)
    # The last value stands for all that are left out.
    limits.check_allocation(shape, dtype.itemsize, ModelError)
    if len(values) == 0:
        values = np.array([b""], STRING) if dtype == STRING else np.zeros(1, dtype)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    tensor = np.empty(size, dtype)
    tensor[: len(values)], tensor[len(values) :] = values, values[-1:]
    return tensor.reshape(shape)


def _listed_values(proto: Proto, dtype: np.dtype) -> np.ndarray:
    field, listed = _LISTED_IN[dtype]
    items = getattr(proto, field)
    if dtype == STRING:
        return _object_array(list(items))
    # Narrow integers are listed as int32.
    values: np.ndarray = np.fromiter(
        items, np.int32 if field in ("int_val", "half_val") else listed
    )
    if dtype.kind == "c" and len(values) % 2:
        raise ModelError("a complex tensor lists an odd number of parts")
    return values.astype(listed, copy=False).view(dtype)


def _unpack(content: bytes, dtype: np.dtype, size: int) -> np.ndarray:
    if dtype == STRING:
        lengths, start = decode_string_lengths(content, size)
        return split_strings(content, start, lengths)
    if len(content) != size * dtype.itemsize:
        raise ModelError(f"a tensor of {size:,} {dtype} values holds {len(content):,} bytes")
    if dtype == np.bool_:
        return np.frombuffer(content, np.uint8) != 0
    return np.frombuffer(content, dtype)


def decode_string_lengths(data: bytes, count: int) -> tuple[np.ndarray, int]:
    """The `count` varints that open a packed string tensor, and the offset after them."""
    if count == 0:
        return np.zeros(0, np.int64), 0
    head = np.frombuffer(data, np.uint8)[: min(count * _MAX_LENGTH_BYTES, len(data))]
    ends = np.flatnonzero(head < 0x80)[: min(count, len(data))] + 1
    widths = np.diff(ends, prepend=0)
    if len(ends) < count or widths.max() > _MAX_LENGTH_BYTES:
        raise ModelError(f"a string tensor does not hold the lengths of its {count:,} strings")
    starts = ends - widths
    lengths = np.zeros(count, np.int64)
    for byte in range(widths.max()):
        wide = widths > byte
        lengths[wide] |= (head[starts[wide] + byte] & 0x7F).astype(np.int64) << 7 * byte
    return lengths, int(ends[-1])


def split_strings(data: bytes, start: int, lengths: np.ndarray) -> np.ndarray:
    """Cut `data[start:]` into strings of these lengths."""
    offsets = list(itertools.accumulate(lengths.tolist(), initial=start))
    if offsets[-1] != len(data):
        raise ModelError("a string tensor's lengths do not add up to its size")
    return _object_array([data[a:b] for a, b in itertools.pairwise(offsets)])


def _object_array(strings: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(strings, STRING, len(strings))
