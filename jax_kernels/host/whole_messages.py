"""Messages parsed in full and written again, by the protobuf library."""

import re

from google.protobuf import message_factory, text_format

from jax_kernels.host.arrays import Array, Routine, elements, tensor
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.protos.descriptors import find_message, parse
from sparsejit.converter.protos.wire import TOO_DEEP, MalformedError

_COMMENT_OR_STRING = re.compile(rb"""#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?""")
_ESCAPE_OR_HIGH_BYTE = re.compile(rb"\\.|[\x80-\xff]")


def _respelled(text: bytes) -> str:
    """Strings as C++ reads them, in a spelling that the Python library reads alike."""

    def piece(match: re.Match[bytes]) -> bytes:
        if len(found := match[0]) == 1 or found == rb"\?":
            return b"\\%03o" % found[-1]
        if found[1] not in b"abfnrtvxuU01234567\\'\"":
            raise ValueError(f"a string has the unknown escape {found.decode('latin-1')}")
        return found

    def token(match: re.Match[bytes]) -> bytes:
        return b"" if match[0].startswith(b"#") else _ESCAPE_OR_HIGH_BYTE.sub(piece, match[0])

    return _COMMENT_OR_STRING.sub(token, text).decode()


def rewriter(descriptors: bytes, name: str, text: bool) -> Routine:
    descriptor = find_message(descriptors, name)
    if descriptor is None:
        raise ModelError(f"its descriptors declare no message {name!r}")
    message_class = message_factory.GetMessageClass(descriptor)

    def from_text(data: bytes) -> bytes:
        try:
            pool = descriptor.file.pool
            message = text_format.Parse(_respelled(data), message_class(), descriptor_pool=pool)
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
