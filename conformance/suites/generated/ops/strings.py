"""Strings."""

import base64
from typing import Any

import numpy as np

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, call, fed, scalar

_PATTERNS = ("a", "[ab]+", r"\s*", "(a),(.)", ".*", "^.", "é|本")
_NUMERALS = [b"0", b"12", b"-7", b" 3 ", b"+4", b"007", b"2147483647"]


def _words(d: Draw, low: int = 0, high: int = 2) -> Any:
    return d.tensor(d.shape(low, high), "string")


def _unit(d: Draw) -> str:
    return d.pick("BYTE", "UTF8_CHAR")


def _as_string(d: Draw) -> Call:
    dtype = d.dtype("Fiub")
    styles: list[dict[str, Any]] = [{}, {"width": 6, "fill": d.pick("0", " ")}]
    if dtype[0] == "f":
        styles += [{"precision": 2}, {"scientific": True}, {"shortest": True}]
    return call(
        d.tensor(d.shape(), dtype, wild=True), **({} if dtype == "bool" else d.pick(*styles))
    )


def _to_number(d: Draw) -> Call:
    dtype = d.dtype("FI", "out_type")
    x = d.among(d.shape(), _NUMERALS + [b"1.5", b"-2e3", b"inf", b"nan", b".5"] * (dtype[0] == "f"))
    return call(x.holding(d.spoiled(x.array, b"", b"x", b"1.5", b"4294967296")), out_type=dtype)


def _join(d: Draw) -> Call:
    shape, separator = d.shape(1), d.pick("", ", ")
    x = d.tensor(shape, "string")
    if d.op == "StringJoin":
        return call([x, d.tensor(d.pick(shape, []), "string")], separator=separator)
    if d.op == "ReduceJoin":
        return call(x, d.axes(len(shape), 1), keep_dims=d.flag(), separator=separator)
    count = d.size(1)
    return call(x, d.ids(shape[:1], count, d.index_type()), scalar(count), separator=separator)


def _ngrams(d: Draw) -> Call:
    splits, count = d.splits(d.size(1), d.index_type())
    return call(
        d.tensor([count], "string"),
        splits,
        separator=" ",
        ngram_widths=d.pick([2], [1, 3], [3, 2]),
        left_pad="<",
        right_pad=">",
        pad_width=d.pick(0, 1, -1),
        preserve_short_sequences=d.flag(),
    )


def _substring(d: Draw) -> Call:
    shape, dtype = d.shape(0, 2), d.index_type()
    bounds = d.pick([], shape)
    x = d.among(shape, [b"abc", "日本語 x".encode(), b"a long one"])
    start = d.among(bounds, [0, 1, -1, -3, 3], dtype)
    length = d.among(bounds, [0, 1, 2, 99, -1], dtype)
    return call(x, start.holding(d.spoiled(start.array, 50, -50)), length, unit=_unit(d))


def _regex(d: Draw) -> Call:
    texts = {"pattern": d.pick(*_PATTERNS)}
    attrs: dict[str, Any] = {}
    if "Replace" in d.op:
        texts["rewrite"], attrs["replace_global"] = d.pick("", "-", r"<\0>"), d.flag()
    if d.op.startswith("Static"):
        return call(_words(d), **texts, **attrs)
    return call(_words(d), *texts.values(), **attrs)


def _decode_raw(d: Draw) -> Call:
    dtype, shape = d.pick("uint8", "int16", "int32", "int64"), d.shape(0, 2, least=1)
    length = np.dtype(dtype).itemsize * d.integer(1, 3)
    x = d.among(shape, [d.random.bytes(length) for _ in range(3)])
    x = x.holding(d.spoiled(x.array, b"abc"))
    return call(x, *[16] * ("Padded" in d.op), out_type=dtype, little_endian=d.flag())


def _decode_base64(d: Draw) -> Call:
    texts = [base64.urlsafe_b64encode(d.random.bytes(length)) for length in range(6)]
    x = d.among(d.shape(), [*texts, *(text.rstrip(b"=") for text in texts)])
    return call(x.holding(d.spoiled(x.array, b"a", b"a*bc")))


def _unicode(d: Draw) -> Call:
    errors = d.pick("replace", "ignore", "strict")
    if d.op == "UnicodeEncode":
        splits, count = d.splits(d.size(), d.index_type())
        points = d.spoiled(d.among([count], [65, 233, 0x65E5, 0x1F600], int).array, -1, 0xD800)
        return call(fed(points, dtype="int32"), splits, errors=errors, output_encoding="UTF-8")
    transcodes = d.op == "UnicodeTranscode"
    x = _words(d) if transcodes else _words(d, 1, 1)
    x = x.holding(d.spoiled(x.array, b"a\xffb", b"\xe6\x97"))
    attrs = (
        {"output_encoding": "UTF-8", "replacement_char": d.pick(32, 0xFFFD)} if transcodes else {}
    )
    return call(
        x, input_encoding="UTF-8", errors=errors, replace_control_characters=d.flag(), **attrs
    )


def _script(d: Draw) -> Call:
    # Ranges in which recent versions of Unicode have added nothing.
    points = [*range(-2, 0x500), *range(0x3000, 0x3100, 3), 0xD800, 0x10FFFF, 0x110000, 2**31 - 1]
    return call(d.among(d.shape(), points, np.int32))


CASES: Table = {
    "StringToHashBucket StringToHashBucketFast": lambda d: call(
        _words(d), num_buckets=d.pick(1, 1000, 1 << 62)
    ),
    "StringToHashBucketStrong": lambda d: call(_words(d), num_buckets=1 << 40, key=[3, 1 << 40]),
    "AsString": _as_string,
    "StringToNumber": _to_number,
    "StringFormat": lambda d: call([d.any_tensor(0, 0, "I")], template="it is %s."),
    "StringSplit": lambda d: call(_words(d, 1, 1), d.pick(" ", ", ", ""), skip_empty=d.flag()),
    "StringSplitV2": lambda d: call(_words(d, 1, 1), d.pick("", ",", "g "), maxsplit=d.pick(-1, 1)),
    "StringJoin ReduceJoin UnsortedSegmentJoin": _join,
    "StringNGrams": _ngrams,
    "StringLower StringUpper": lambda d: call(_words(d), encoding=d.pick("", "utf-8")),
    "StringStrip": lambda d: call(_words(d)),
    "StringLength": lambda d: call(_words(d), unit=_unit(d)),
    "Substr": _substring,
    "StaticRegexReplace RegexReplace StaticRegexFullMatch RegexFullMatch": _regex,
    "DecodeRaw DecodePaddedRaw": _decode_raw,
    "EncodeBase64": lambda d: call(_words(d), pad=d.flag()),
    "DecodeBase64": _decode_base64,
    "UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeTranscode": _unicode,
    "UnicodeScript": _script,
}
