import itertools

import ml_dtypes
import numpy as np
import pytest

from jax_kernels.host import numerals
from tests.host.oracle import ours, raw, strings, theirs

FILLS = ["", " ", "+", "-", "0", "#"]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64", "bool"])
def test_integers_as_strings(dtype):
    extremes = [] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array([0, 1, *extremes], dtype).reshape(2, -1).T
    for fill, width in itertools.product(FILLS, [-1, 0, 5]):
        expected = theirs(raw.AsString, input=x, fill=fill, width=width)
        assert ours(numerals.formatter(x.dtype, width=width, fill=fill), x) == expected


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_floats_as_strings(dtype):
    x = np.array([0, -0.0, 0.5, 2.5, -1 / 3, 1e-5, 60000, np.inf, -np.inf, np.nan], dtype)
    for notation, fill, width, precision in itertools.product("feg", FILLS, [-1, 9], [-1, 0, 12]):
        attrs = {"fill": fill, "width": width, "precision": precision}
        style = {"scientific": notation == "e", "shortest": notation == "g"}
        expected = theirs(raw.AsString, input=x, **attrs, **style)
        assert ours(numerals.formatter(x.dtype, notation, **attrs), x) == expected, (style, attrs)


def test_strings_as_strings():
    x = strings([b"", b"a\0bcd", b"abcdefghi"])
    for fill, width, precision in itertools.product(FILLS, [-1, 7], [-1, 3]):
        attrs = {"fill": fill, "width": width, "precision": precision}
        expected = theirs(raw.AsString, input=x, **attrs)
        assert ours(numerals.formatter(x.dtype, **attrs), x) == expected


NUMERALS = b"""0 -0 +1 --1 +-1 1. .5 . 1e3 1E-3 1e 1e+ 007 1_0 1f 0x10 -0X1f 0x1p3 0x1.8 0x.8p-1 0x
0x1p 0x1p99999 inf -Infinity infinit +nan -NaN nan(1) nan( 1e39 1e400 1e-400 1e-45 2147483647
2147483648 -2147483648 -2147483649 4294967296 9223372036854775808 -9223372036854775808
18446744073709551615 18446744073709551616 16777217 16777217.0000000000001 -16777218.9999999999999
0x1.00000100000000000001 340282356779733661637539395458142568447""".split()
NUMERALS += [
    b"",
    b" ",
    b" 1 ",
    b"\v1\f\r\n",
    b"- 1",
    b"1 2",
    b"1\0",
    b"0" * 5000 + b"1",
    b"9" * 5000,
]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_strings_as_numbers(dtype):
    parse = numerals.number_parser(np.dtype(dtype))
    for text in NUMERALS:
        expected = theirs(raw.StringToNumber, string_tensor=[text], out_type=dtype)
        actual = ours(parse, strings([text]))
        if text == b"nan(1)" and "float" in dtype:  # The payload is not kept.
            assert np.isnan(parse(strings(text)))
        else:
            assert actual == expected, text
