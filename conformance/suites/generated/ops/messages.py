"""Protobuf messages of any type, and tensors as TensorProto messages."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated import messages
from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, call, fed, through
from sparsejit.conformance.suites.generated.messages import DTYPES, EXTENSION, FIELDS

_TEXTS = [
    b"",
    b"int32: -5 float: 0.1 string: 'a\\303\\251' bool_run: [true, false] enum: LESS",
    b"message { uint64: 18446744073709551615 } double_list: 1e3 double_list: -inf # note",
    b'bytes_list: ["\\377", "b" "c"], sint64_run: 0x10; message_list < enum_list: 2 >',
]


def _fields(d: Draw) -> tuple[list[str], list[str]]:
    names = list(dict.fromkeys(d.pick(*FIELDS) for _ in range(d.number(1, 8))))
    return names, [d.pick(*DTYPES[FIELDS[name][0]]) for name in names]


def _decode(d: Draw) -> Call:
    syntax, (names, dtypes) = d.pick("proto2", "proto3"), _fields(d)
    if syntax == "proto2" and d.flag():
        names, dtypes = [*names, EXTENSION], [*dtypes, "int64"]
    shape, mode = d.shape(0, 2), d.pick("plain", "plain", "plain", "sanitize", "text")
    if mode == "text":
        names = ["int32", "float", "string", "bool_run", "enum", "message", "double_list"]
        names += ["bytes_list", "sint64_run", "message_list"]
        dtypes = [DTYPES[FIELDS[name][0]][0] for name in names]
        serialized = d.among(shape, _TEXTS).array
    else:
        odd = d.mostly(0, 0.2) * (mode == "plain")
        drawn = [messages.random_message(d.random, names, odd) for _ in range(math.prod(shape))]
        serialized = np.array(drawn, object)
    return call(
        fed(d.spoiled(serialized, b"\x0a\x7fcut short", b"\0"), shape),
        message_type=messages.NAME,
        field_names=names,
        output_types=dtypes,
        descriptor_source=messages.descriptor_source(syntax),
        message_format="text" if mode == "text" else "binary",
        sanitize=mode == "sanitize",
    )


def _encode(d: Draw) -> Call:
    (names, dtypes), batch = _fields(d), d.shape(1, 2)
    source = messages.descriptor_source(d.pick("proto2", "proto3"))
    values = [d.tensor([*batch, d.dim()], dtype, wild=True) for dtype in dtypes]
    sizes = np.stack([d.random.integers(x.array.shape[-1] + 1, size=batch) for x in values], -1)

    def encode(sizes: Any, *values: Any) -> Any:
        return tf.io.encode_proto(sizes, list(values), names, messages.NAME, source)

    return through(encode, fed(d.spoiled(sizes, 1 << 20), [*batch, len(names)], "int32"), *values)


def _parse_tensor(d: Draw) -> Call:
    dtype, shape, states_rank = d.dtype(attr="out_type"), d.shape(0, 3), d.flag()
    x = d.values(shape, d.mostly(dtype, "int8", "string"), wild=True)
    message = tf.io.serialize_tensor(
        tf.constant(x, tf.string if x.dtype == object else None)
    ).numpy()
    if x.size and d.one_of(False, False, True):  # one listed value stands for all
        message = tf.make_tensor_proto(x.ravel()[:1], shape=shape).SerializeToString()

    def parse(message: Any) -> Any:
        parsed = tf.io.parse_tensor(message, dtype)
        return tf.ensure_shape(parsed, [None] * len(shape)) if states_rank else parsed

    return through(parse, fed(np.array(d.mostly(message, message[:-1], b""), object), ()))


CASES: Table = {
    "DecodeProtoV2": _decode,
    "EncodeProto": _encode,
    "ParseTensor": _parse_tensor,
    "SerializeTensor": lambda d: call(d.any_tensor()),
}
