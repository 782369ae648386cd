"""The few string ops that ONNX has exactly, and why the others are refused."""

import functools

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.export.primitives import exports, pointwise, refuse, require_same


def require_utf8(array: ir.Array) -> None:
    """ONNX's strings are text, where ours are bytes."""
    try:
        for item in array.flat if array.dtype == ir.STRING else ():
            item.decode()
    except UnicodeDecodeError as error:
        raise Unsupported(f"the string {error.object[:40]!r} is not UTF-8") from None


@exports("string_index")
def _string_index(keys: Value, queries: Value) -> Value:
    known = keys.static()
    if not known.size:
        return ir.broadcast_to(-1, ir.shape(queries))
    require_utf8(known)
    return pointwise(
        "LabelEncoder",
        queries,
        dtype=ir.INT64,
        domain="ai.onnx.ml",
        keys_strings=known.tolist(),
        values_int64s=range(len(known)),
        default_int64=-1,
    )


@exports("join")
def _join(*parts: Value, separator: bytes) -> Value:
    full = [part for part in parts if part.rank]
    for part in full[1:]:
        require_same("the strings to join differ in shape", ir.shape(full[0]), ir.shape(part))
    glue = [ir.constant(separator, ir.STRING)] if separator else []
    pieces = [piece for part in parts for piece in (*glue, part)][len(glue) :]
    return functools.reduce(functools.partial(pointwise, "StringConcat"), pieces)


@exports("regex_match")
def _regex_match(x: Value, *, pattern: bytes) -> Value:
    require_utf8(ir.constant(pattern, ir.STRING).static())
    return pointwise("RegexFullMatch", x, dtype=ir.BOOL, pattern=pattern)


refuse("ONNX cannot parse records", "parse_records")
refuse("ONNX cannot serialize tensors", "encode_tensors", "decode_tensors")
refuse("ONNX cannot serialize tensors", "serialize_tensor", "parse_tensor")
refuse("ONNX has no ops on protobuf messages", "decode_fields", "encode_fields", "rewrite_messages")
refuse("ONNX has none of TensorFlow's hash functions", "string_hash")
refuse("ONNX has no feature crosses", "cross")
refuse("ONNX does not say how numbers are written as text", "to_string", "to_number")
refuse("ONNX cannot run a registered op", "custom", "host_custom")
refuse(
    "ONNX has no string op that does the same",
    "decode_raw",
    "decode_utf8",
    "encode_utf8",
    "find_tokens",
    "join_last_axis",
    "join_segments",
    "ngrams",
    "normalize_utf8",
    "regex_replace",
    "replace_characters",
    "split_at_any",
    "split_at_characters",
    "split_at_flags",
    "split_at_matches",
    "split_at_separator",
    "split_csv",
    "string_length",
    "string_transform",
    "substring",
    "word_pieces",
)
