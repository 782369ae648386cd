"""Each string op and attribute reaches its routine. tests/host covers the routines' edges."""

import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter.errors import UnsupportedOpError
from tests.tf.harness import assert_matches, lower

raw, strings = tf.raw_ops, tf.strings
TEXT = np.array([" Élan, vital! ".encode(), b"a b,,c d", b"\x01x\0"], object)
BATCHES = (TEXT,), (TEXT[:0],), (np.tile(TEXT, 3),)


def test_hashes():
    def hashes(x):
        return (
            strings.to_hash_bucket_fast(x, 2**62),
            strings.to_hash_bucket_strong(x, 1000, [1, -2]),
            strings.to_hash_bucket(x, 1000),
            strings.to_hash_bucket_fast("a constant", 1000),
        )

    assert_matches(hashes, *BATCHES)


def test_elementwise():
    def ops(x):
        return (
            [
                case(x, encoding)
                for case in (strings.lower, strings.upper)
                for encoding in ("", "utf-8")
            ],
            [strings.length(x, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
            [strings.substr(x, 1, 2, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
            [tf.io.decode_base64(tf.io.encode_base64(x)), tf.io.encode_base64(x, pad=True)],
            strings.strip(x),
            strings.join([x, "-", x], separator=" "),
            strings.regex_replace(x, "[[:punct:]]", ""),
            strings.regex_replace(x, tf.constant("(.) "), r"<\1>", replace_global=False),
            strings.regex_full_match(x, "a.*"),
            strings.regex_full_match(x, tf.constant(".*x.")),
            tf.io.decode_raw(x, tf.int16, little_endian=False, fixed_length=6),
            tf.io.decode_raw(strings.substr(x, 0, 2), tf.uint8),
        )

    assert_matches(ops, *BATCHES)


def test_tokens():
    def ops(x):
        tokens = raw.StringSplitV2(input=x, sep="")
        options = {"separator": "_", "ngram_widths": [2, 5], "left_pad": "<", "right_pad": ">"}
        options |= {"pad_width": 1, "preserve_short_sequences": True}
        points = raw.UnicodeDecodeWithOffsets(
            input=x, input_encoding="UTF-8", replace_control_characters=True, Tsplits=tf.int32
        )
        return (
            tokens,
            raw.StringSplitV2(input=x, sep=",", maxsplit=1),
            raw.StringSplit(input=x, delimiter=", ", skip_empty=False),
            raw.StringNGrams(data=x, data_splits=[0, 0, tf.size(x)], **options),
            strings.unsorted_segment_join(tokens.values, tokens.indices[:, 0], 9, "+"),
            points,
            raw.UnicodeDecode(input=x, input_encoding="utf-8", errors="ignore"),
            raw.UnicodeEncode(
                input_values=points.char_values,
                input_splits=points.row_splits,
                output_encoding="UTF-8",
            ),
        )

    assert_matches(ops, *BATCHES)


def test_reduce_join():
    def ops(x):
        every_axes = [-1, 0, [0, 2], [2, 0], [], None]
        return [strings.reduce_join(x, a, keep, "-") for a in every_axes for keep in (False, True)]

    x = np.array([b"%d" % i for i in range(12)], object).reshape(2, 3, 2)
    assert_matches(ops, (x,), (x[:0],))


def test_numbers():
    def ops(x, ids, numerals):
        return (
            strings.as_string(x),
            strings.as_string(x, precision=2, scientific=True, width=12, fill="0"),
            strings.as_string(x, shortest=True),
            strings.as_string(ids),
            strings.as_string(ids > 0),
            strings.format("{} of {}.", [ids[0], tf.size(ids)]),
            [strings.to_number(numerals, dtype) for dtype in (tf.float32, tf.int64)],
        )

    numbers = [0.5, -1e9], [2**40, -3]
    assert_matches(ops, (*numbers, ["12", " -7"]), (*numbers, ["12", "twelve"]))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: raw.UnicodeDecode(input=x, input_encoding="UTF-16-BE"), "encoding 'UTF-16-BE'"),
        (lambda x: strings.format("{}", x), "anything but integer scalars"),
        (lambda x: strings.regex_replace(x, x[0], ""), "must be known before the model runs"),
        (lambda x: tf.math.real(tf.io.decode_raw(x, tf.complex64)), "complex64"),
    ],
)
def test_what_is_not_done_is_refused(function, reason):
    with pytest.raises(UnsupportedOpError, match=reason):
        lower(function, [tf.TensorSpec([2], tf.string)])
