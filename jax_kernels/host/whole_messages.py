"""Messages parsed in full and written again, by the protobuf library."""

from google.protobuf import message_factory, text_format

from jax_kernels.host.arrays import Array, Routine, elements, tensor
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.protos.descriptors import find_message, parse
from sparsejit.converter.protos.wire import TOO_DEEP, MalformedError


def rewriter(descriptors: bytes, name: str, text: bool) -> Routine:
    descriptor = find_message(descriptors, name)
    if descriptor is None:
        raise ModelError(f"its descriptors declare no message {name!r}")
    message_class = message_factory.GetMessageClass(descriptor)

    def from_text(data: bytes) -> bytes:
        try:
            pool = descriptor.file.pool
            message = text_format.Parse(data.decode(), message_class(), descriptor_pool=pool)
            binary: bytes = message.SerializePartialToString()
        except Exception as error:  # the text parser raises half a dozen types on bad input
            raise MalformedError(TOO_DEEP if isinstance(error, RecursionError) else error) from None
        return binary

    def rewrite(position: int, data: bytes) -> bytes:
        try:
            message = parse(message_class, from_text(data) if text else data)
        except MalformedError as error:
            raise InputError(f"message {position} is not a valid {name}: {error!s:.200}") from None
        if not message.IsInitialized():
            missing = ", ".join(message.FindInitializationErrors())
            raise InputError(f"message {position} lacks the required {missing:.200}")
        binary: bytes = message.SerializeToString(deterministic=True)
        return binary

    def rewrite_all(messages: Array) -> Array:
        return tensor((rewrite(*each) for each in enumerate(elements(messages))), messages.shape)

    return rewrite_all
