"""Rows as serialized tf.Example or tf.SequenceExample records, a batch at a time.

protobuf does the writing: it is several times as quick as `jax_kernels.host.record_writer`, which
must do without it, and encoding is most of the work of scoring a text file.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.converter import ir
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.scoring.examples import name_of
from sparsejit.scoring.fields import as_list, scalars

# Each message's fields, numbered from 1, with * before a repeated type. Maps are spelled as their
# entries, whose keys can then be any bytes. An Example is a SequenceExample with no lists.
_MESSAGES = {
    "Record": {"context": "Features", "lists": "FeatureLists"},
    "Features": {"entries": "*FeatureEntry"},
    "FeatureEntry": {"key": "bytes", "value": "Feature"},
    "FeatureLists": {"entries": "*FeatureListEntry"},
    "FeatureListEntry": {"key": "bytes", "value": "FeatureList"},
    "FeatureList": {"steps": "*Feature"},
    "Feature": {"string": "Strings", "float32": "Floats", "int64": "Integers"},
    "Strings": {"value": "*bytes"},
    "Floats": {"value": "*float"},
    "Integers": {"value": "*int64"},
}


@functools.cache
def _record_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, spelled) in enumerate(fields.items(), 1):
            label = kinds.LABEL_REPEATED if spelled.startswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if (type_name := spelled.removeprefix("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(kinds, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


def encode(features: Sequence[Feature], rows: Sequence[Mapping[str, Any]]) -> list[bytes]:
    """Each value takes its feature's type, so 30 may stand for 30.0. None is a missing feature."""
    records = [_record_class()() for _ in rows]
    adders = [record.context.entries.add for record in records]
    for feature in features:
        name, key, kind = name_of(feature), feature.name, ir.dtype_name(feature.dtype)
        present = [i for i, row in enumerate(rows) if row.get(name) is not None]
        if feature.in_list:
            for i in present:
                steps = records[i].lists.entries.add(key=key).value.steps
                for values in _typed(feature, as_list(rows[i][name])):
                    _fill(getattr(steps.add(), kind), values)
        else:
            typed = _typed(feature, [rows[i][name] for i in present])
            for i, values in zip(present, typed, strict=True):
                _fill(getattr(adders[i](key=key).value, kind), values)
    return [record.SerializeToString() for record in records]


def _fill(message: Any, values: list[Any]) -> None:
    if values:
        message.value.extend(values)
    else:
        message.SetInParent()


def _typed(feature: Feature, values: Sequence[Any]) -> list[list[Any]]:
    """A flat list for each value. All are converted at once, which is far quicker."""
    flat: list[Any] = []
    ends = [0]
    for value in values:
        _flatten(value, flat)
        ends.append(len(flat))
    flat = as_array(name_of(feature), flat, ir.TensorType(feature.dtype, (None,))).tolist()
    return [flat[start:end] for start, end in itertools.pairwise(ends)]


def _flatten(value: Any, flat: list[Any]) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            _flatten(item, flat)
    elif isinstance(value, np.ndarray):
        flat += scalars(value)
    else:
        flat.append(value)
