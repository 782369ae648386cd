"""Protobuf messages and serialized tensors, now and then damaged."""

import numpy as np

from jax_kernels.host.tensor_protos import serialize_tensor
from sparsejit.conformance.suites.generated.messages import FIELDS, random_message
from sparsejit.converter import ir
from sparsejit.converter.ir.ops.messages import FIELD_DTYPES
from tests.plans.numeric_draws import pick, rarely, spoilt
from tests.plans.record_draws import mutate
from tests.plans.string_draws import texts

CORE_TYPES = {"string": "bytes", "message": "bytes", "enum": "wide_int32"}
SHAPES = [[], [0], [1], [3], [2, 2]]


def _tensor(rng, dtype, shape):
    if dtype == ir.STRING:
        return texts(rng, shape)
    if dtype == ir.BOOL or ir.is_float(dtype):
        return np.asarray(rng.normal(size=shape).round(rng.integers(2))).astype(dtype)
    return np.asarray(rng.integers(-(2**63), 2**63, shape) >> rng.integers(64)).astype(dtype)


def _fields(rng, groups):
    """Their names, and their numbers and types."""
    names = rng.permutation([x for x in FIELDS if groups or "group" not in x])[: rng.integers(6)]
    kinds = [FIELDS[name] for name in names]
    return names.tolist(), [(number, CORE_TYPES.get(type, type)) for type, number in kinds]


def _decode_fields(rng):
    (names, fields), damage = _fields(rng, groups=rarely(rng)), pick(rng, [0, 0, 0.2])

    def one(rng):
        message = random_message(rng, [*names, "group"], damage)
        return mutate(rng, message) if message and rng.random() < damage else message

    defaults = [ir.constant(_tensor(rng, FIELD_DTYPES[type], [])) for _, type in fields]
    described = [(*field, "_" in name) for field, name in zip(fields, names, strict=True)]
    return [texts(rng, pick(rng, SHAPES), one), *defaults], {"fields": described}


def _encode_fields(rng):
    (names, fields), batch = _fields(rng, groups=True), pick(rng, SHAPES)
    values = [_tensor(rng, FIELD_DTYPES[type], spoilt(rng, [*batch, 3])) for _, type in fields]
    sizes = rng.integers(-rarely(rng), 4 + rarely(rng), [*batch, len(fields)], np.int32)
    described = [(*field, "_run" in name) for field, name in zip(fields, names, strict=True)]
    return [sizes, *values], {"fields": described}


def _serialize_tensor(rng):
    return [_tensor(rng, pick(rng, [*ir.DTYPES.values()]), pick(rng, [*SHAPES, [200, 0]]))], {}


def _parse_tensor(rng):
    (x,), _ = _serialize_tensor(rng)
    message = serialize_tensor(x).item()
    message = mutate(rng, message) if rng.random() < 0.25 else message
    return [texts(rng, [1] * rarely(rng), lambda _: message)], {"dtype": x.dtype}


DRAWS = {
    "decode_fields": _decode_fields,
    "encode_fields": _encode_fields,
    "serialize_tensor": _serialize_tensor,
    "parse_tensor": _parse_tensor,
}
