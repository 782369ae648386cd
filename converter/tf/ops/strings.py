"""String ops. Separators and patterns must be constants, as they are in practice."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops import text
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops.operands import constant_string
from sparsejit.converter.tf.registry import lowers


def _hash(function: str, x: Value, *, num_buckets: int, key: Sequence[int] = ()) -> Value:
    if num_buckets < 1:
        raise ModelError(f"cannot hash into {num_buckets} buckets")
    return text.string_hash(x, function=function, buckets=num_buckets, key=key)


lowers("StringToHashBucket")(partial(_hash, "murmur"))
lowers("StringToHashBucketFast")(partial(_hash, "farmhash"))
lowers("StringToHashBucketStrong")(partial(_hash, "siphash"))


@lowers("AsString")
def as_string(
    x: Value,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Value:
    if scientific and shortest:
        raise ModelError("a number cannot be written in both scientific and shortest notation")
    if x.dtype.kind in "biu" and (scientific or shortest or precision >= 0):
        raise ModelError(f"{x.dtype} values take neither a precision nor a notation")
    notation = "e" if scientific else "g" if shortest else "f"
    return text.to_string(x, notation=notation, precision=precision, width=width, fill=fill)


@lowers("StringToNumber")
def string_to_number(x: Value, *, out_type: np.dtype = ir.FLOAT32) -> Value:
    return text.to_number(x, dtype=out_type)


@lowers("StringFormat", ignore=["summarize"])
def string_format(*values: Value, template: bytes = b"%s", placeholder: bytes = b"%s") -> Value:
    if any(value.dtype.kind not in "iu" or value.rank for value in values):
        raise Unsupported("formatting anything but integer scalars")
    first, *literals = (ir.constant(part, ir.STRING) for part in template.split(placeholder))
    pairs = zip(map(text.to_string, values), literals, strict=True)
    return text.join(first, *(part for pair in pairs for part in pair), separator=b"")


@lowers("StringSplit")
def string_split(x: Value, delimiters: Value, *, skip_empty: bool = True) -> tuple[Value, ...]:
    return text.split_at_any(x, delimiters=constant_string(delimiters), skip_empty=skip_empty)


@lowers("StringSplitV2")
def string_split_v2(x: Value, separator: Value, *, maxsplit: int = -1) -> tuple[Value, ...]:
    return text.split_at_separator(x, separator=constant_string(separator), max_splits=maxsplit)


@lowers("StringJoin")
def string_join(*parts: Value, separator: bytes = b"") -> Value:
    return text.join(*parts, separator=separator)


@lowers("ReduceJoin")
def reduce_join(x: Value, axes: Value, *, keep_dims: bool = False, separator: bytes = b"") -> Value:
    joined = [ir.normalize_axis(axis, x.rank) for axis in axes.static().ravel().tolist()]
    if not joined:
        return x
    kept = [axis for axis in range(x.rank) if axis not in joined]
    order = kept + joined[::-1]  # The first axis named varies fastest.
    if order != list(range(x.rank)):
        x = ir.transpose(x, perm=order)
    if len(joined) > 1:
        sizes = ir.shape(x)
        x = ir.reshape(x, ir.vector(sizes[: len(kept)], ir.reduce_prod(sizes[len(kept) :])))
    result = text.join_last_axis(x, separator=separator)
    return ir.expand_dims(result, axes=joined) if keep_dims else result


@lowers("UnsortedSegmentJoin")
def unsorted_segment_join(x: Value, ids: Value, count: Value, *, separator: bytes = b"") -> Value:
    return text.join_segments(x, ids, count, separator=separator)


@lowers("StringNGrams")
def string_ngrams(
    tokens: Value,
    splits: Value,
    *,
    separator: bytes,
    ngram_widths: tuple[int, ...],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Value, Value]:
    if preserve_short_sequences and pad_width < 0 and not ngram_widths:
        raise ModelError("with no n-gram widths, the pad width must be given")
    ngrams, ngram_splits = text.ngrams(
        tokens,
        splits,
        separator=separator,
        widths=ngram_widths,
        left_pad=left_pad,
        right_pad=right_pad,
        pad_width=pad_width,
        keep_short_rows=preserve_short_sequences,
    )
    return ngrams, ir.cast(ngram_splits, splits.dtype)


def _change_case(case: str, x: Value, *, encoding: str = "") -> Value:
    if encoding not in ("", "utf-8"):
        raise Unsupported(f"the encoding '{encoding}'")
    return text.string_transform(x, function=f"{case}_utf8" if encoding else case)


lowers("StringLower")(partial(_change_case, "lower"))
lowers("StringUpper")(partial(_change_case, "upper"))


@lowers("StringStrip")
def string_strip(x: Value) -> Value:
    return text.string_transform(x, function="strip")


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise Unsupported(f"the unit '{unit}'")
    return unit == "UTF8_CHAR"


@lowers("StringLength")
def string_length(x: Value, *, unit: str = "BYTE") -> Value:
    return text.string_length(x, utf8=_counts_characters(unit))


@lowers("Substr")
def substr(x: Value, start: Value, length: Value, *, unit: str = "BYTE") -> Value:
    return text.substring(x, start, length, utf8=_counts_characters(unit))


@lowers("StaticRegexReplace")
def static_regex_replace(
    x: Value, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> Value:
    return text.regex_replace(x, pattern=pattern, rewrite=rewrite, replace_all=replace_global)


@lowers("RegexReplace")
def regex_replace(
    x: Value, pattern: Value, rewrite: Value, *, replace_global: bool = True
) -> Value:
    return text.regex_replace(
        x,
        pattern=constant_string(pattern),
        rewrite=constant_string(rewrite),
        replace_all=replace_global,
    )


@lowers("StaticRegexFullMatch")
def static_regex_full_match(x: Value, *, pattern: bytes) -> Value:
    return text.regex_match(x, pattern=pattern)


@lowers("RegexFullMatch")
def regex_full_match(x: Value, pattern: Value) -> Value:
    return text.regex_match(x, pattern=constant_string(pattern))


@lowers("DecodeRaw", "DecodePaddedRaw")
def decode_raw(x: Value, *length: Value, out_type: np.dtype, little_endian: bool = True) -> Value:
    if not isinstance(out_type, np.dtype) or out_type not in ir.DTYPES.values():
        raise Unsupported(f"values of type {out_type.name}")
    return text.decode_raw(x, *length, dtype=out_type, little_endian=little_endian)


@lowers("EncodeBase64")
def encode_base64(x: Value, *, pad: bool = False) -> Value:
    return text.string_transform(x, function="encode_padded_base64" if pad else "encode_base64")


@lowers("DecodeBase64")
def decode_base64(x: Value) -> Value:
    return text.string_transform(x, function="decode_base64")


def _require_utf8(encoding: str) -> None:
    if encoding.lower() not in ("utf-8", "utf8"):
        raise Unsupported(f"the encoding '{encoding}'")


def _unicode_decode(
    result_count: int,
    x: Value,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: np.dtype = ir.INT64,
) -> list[Value]:
    _require_utf8(input_encoding)
    splits, points, offsets = text.decode_utf8(
        x, errors=errors, replacement=replacement_char, replace_controls=replace_control_characters
    )
    return [ir.cast(splits, Tsplits), points, offsets][:result_count]


lowers("UnicodeDecode")(partial(_unicode_decode, 2))
lowers("UnicodeDecodeWithOffsets")(partial(_unicode_decode, 3))


@lowers("UnicodeEncode")
def unicode_encode(
    points: Value,
    splits: Value,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Value:
    _require_utf8(output_encoding)
    return text.encode_utf8(points, splits, errors=errors, replacement=replacement_char)


@lowers("UnicodeTranscode")
def unicode_transcode(
    x: Value,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Value:
    _require_utf8(input_encoding)
    _require_utf8(output_encoding)
    replaces = replace_control_characters and errors != "strict"
    splits, points, _ = text.decode_utf8(
        x, errors=errors, replacement=replacement_char, replace_controls=replaces
    )
    if replace_control_characters and not replaces:  # UnicodeDecode lets these pass.
        ir.check(points >= 0x20, points, message="a string has the control character {0}")
    encoded = text.encode_utf8(points, splits, errors="replace", replacement=0xFFFD)
    return ir.reshape(encoded, ir.shape(x))
