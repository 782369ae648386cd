"""Messages that a model declares for itself, as a serialized FileDescriptorSet."""

import functools

from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.message import DecodeError

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import wire
from sparsejit.converter.protos.messages import MESSAGES, RECORD_MESSAGES, Proto, describe_file

_EXAMPLES = {
    "BytesList": MESSAGES["BytesList"],
    "Example": "features=1:Features",
    "Features": "feature=1:%Feature",
    "FeatureLists": "feature_list=1:%FeatureList",
}
_LISTS = {"ExampleListWithContext": "examples=1:*Example context=2:Example"}
_GOOGLE = (
    any_pb2,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)


@functools.cache
def well_known() -> bytes:
    """tf.Example, its relatives, and protobuf's well-known types."""
    records = {name: x for name, x in RECORD_MESSAGES.items() if not name.endswith("Entry")}
    examples = describe_file("example", records | _EXAMPLES, {})
    lists = describe_file("input", _LISTS, {})
    lists.package = "tensorflow.serving"
    lists.dependency.append(examples.name)
    files = descriptor_pb2.FileDescriptorSet()
    for module in _GOOGLE:
        module.DESCRIPTOR.CopyToProto(files.file.add())
    files.file.extend([examples, lists])
    return files.SerializeToString(deterministic=True)


def find_message(descriptors: bytes, name: str) -> Proto | None:
    """The descriptor of the message with this full name."""
    try:
        return _pool(descriptors).FindMessageTypeByName(name)
    except KeyError:
        return None


def parse(message_class: Proto, data: bytes) -> Proto:
    """Raises MalformedError with the cause, which the library does not give."""
    try:
        return message_class.FromString(data)
    except DecodeError:
        _walk(message_class.DESCRIPTOR, data, 0)
        raise wire.MalformedError(
            f"it is damaged, has text that is not UTF-8, or nests over {wire.MAX_DEPTH} deep"
        ) from None


def _walk(descriptor: Proto, data: bytes, depth: int) -> None:
    if depth > wire.MAX_DEPTH:
        raise wire.MalformedError(wire.TOO_DEEP)
    reader = wire.Reader(data)
    while not reader.done:
        number, wire_type = reader.tag()
        value, field = (
            reader.value(number, wire_type, depth),
            descriptor.fields_by_number.get(number),
        )
        if field and field.message_type and wire_type == wire.DELIMITED:
            _walk(field.message_type, value, depth + 1)


@functools.lru_cache(maxsize=16)
def _pool(descriptors: bytes) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in parse(descriptor_pb2.FileDescriptorSet, descriptors).file:
            pool.AddSerializedFile(file.SerializeToString())
    except (wire.MalformedError, TypeError, ValueError) as error:
        raise ModelError(f"its set of descriptors cannot be read: {error!s:.200}") from None
    return pool
