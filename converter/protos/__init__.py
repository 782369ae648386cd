"""TensorFlow's protobuf messages, for the file readers and the host routines alike."""

from sparsejit.converter.protos.messages import (
    ENUMS,
    MESSAGES,
    Proto,
    message_class,
    parse,
    parse_binary,
)

__all__ = ["ENUMS", "MESSAGES", "Proto", "message_class", "parse", "parse_binary"]
