"""For each string op with a native step: rng -> its operands and attributes, now and then bad."""

import numpy as np

from sparsejit.converter import ir
from tests.plans.numeric_draws import ANY, NUMBERS, dims, ints, pick, rarely, spoilt, values

_ALPHABETS = [
    [b"a", b"B", b" ", b",", b"\t", b"\v", b"\0", b"]", b"z", b"Z", b"@", b"[", b"`", b"{", b"\n"],
    [x.encode() for x in "aZ.é İßǅ€😀\x01ſ𐐀ŉ, "],  # noqa: RUF001
    [bytes([x]) for x in b"aA,\xc0\xc3\xa9\xe0\xe2\x82\xed\xa0\xf0\x9f\x90\x80\xf4\x8f\xff\0"],
]
_NUMERALS = b"""0 -0 +1 1. .5 1e3 1E-3 007 inf -Infinity +nan -NaN 1e-45 2147483647 -2147483648
4294967295 9223372036854775807 -9223372036854775808 18446744073709551615 16777217
16777217.0000000000001 -16777218.9999999999999 340282356779733661637539395458142568447""".split()
_ODD_NUMERALS = b"""--1 +-1 ++1 -+1 + - . 1e 1e+ 1_0 1f 1,5 0x10 0x1.8p3 infinit nan(1) nan( 1e39
1e400 1e-400 1e-46 2147483648 18446744073709551616""".split()
_ODD_NUMERALS += [b"", b" ", b"- 1", b"+ 1", b"1 2", b"1\0", b"0" * 500 + b"1", b"9" * 500]
PATTERNS = [rb'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', rb"\s", b"a", b"[[:punct:]a]", b"[^a]"]
PATTERNS += [b"[[:^alpha:]]", rb"[\W]", b"", b".", b".+", b"a*", rb"\b", b"^a|$", b"(a)|(B)"]
PATTERNS += [rb"\pL+", rb"\P{Lu}", "[é€a]".encode(), b"[a][,]", rb"\s+", rb"[^\w\s]+", b"[a,]+?"]
PATTERNS += [b"a ", b"[^]a]", b"[]a]", rb"\S+", rb"\C", b"(?i)z", b"[!-[:a:]|a]", rb"[\xe9,]"]
PATTERNS += [rb"(\w+)\W*(\w)?", b".*a.*", rb"[^\x00-\x{10ffff}]"]


def word(rng, alphabet=None, longest=6):
    alphabet = alphabet or pick(rng, _ALPHABETS)
    length = rng.integers((90 if rarely(rng) else longest) + 1)
    return b"".join(alphabet[i] for i in rng.integers(len(alphabet), size=length))


def texts(rng, shape=None, one=word):
    shape = dims(rng, most=2) if shape is None else shape
    return np.fromiter((one(rng) for _ in range(int(np.prod(shape)))), object).reshape(shape)


def _flag(rng):
    return bool(rng.integers(2))


def _splits(rng, rows):
    """Row splits, and the number of values that they should have."""
    splits = np.append(0, rng.integers(pick(rng, [1, 3, 4, 4, 7]), size=rows).cumsum())
    size = int(splits[-1])
    if rarely(rng):
        splits[rng.integers(rows + 1)] += pick(rng, [-9, -1, 1, 9])
    return splits, size


def _mostly_utf8(rng):
    return word(rng, pick(rng, _ALPHABETS if rarely(rng) else _ALPHABETS[:2]), longest=12)


def _find_tokens(rng):
    choices = [*PATTERNS, b"a|a.|a..", rb"\w+", b"[a-z,]+"]
    patterns = tuple(pick(rng, choices) for _ in range(pick(rng, [0, 1, 1, 1, 2])))
    shortest = pick(rng, [1, 1, 2, 3]) if patterns else 1
    strings = texts(rng, spoilt(rng, [rng.integers(5)]), _mostly_utf8)
    return [strings], {"patterns": patterns, "between": _flag(rng), "shortest": shortest}


def _hash(rng):
    function = pick(rng, ["farmhash", "murmur", "murmur3", "siphash"])
    words = {"murmur3": 1, "siphash": 2}.get(function, 0)
    key = (pick(rng, [0, -3]), pick(rng, [7, 2**64 - 1]))[:words]
    buckets = pick(rng, [0, 1, 1000, 2**63 - 1])
    strings = texts(rng, one=lambda rng: rng.bytes(rng.integers(pick(rng, [20, 200]))))
    return [strings], {"function": function, "buckets": buckets, "key": key}


def _index(rng):
    def one(rng):  # Keys of any length, that differ in one byte.
        return b"k" * rng.integers(20) + word(rng, longest=1)[:1] + b"k" * rng.integers(20)

    keys = texts(rng, [pick(rng, [0, 1, 5, 300])], one)
    if rng.random() < 0.03:
        keys = np.append(keys, np.arange(5000).astype(bytes).astype(object))
    return [ir.constant(keys), np.append(texts(rng, [40], one), keys[::7])], {}


def _cross(rng):
    separator, rows = pick(rng, [None, None, b"", b"_X_"]), int(rng.integers(5))
    layouts, operands = rng.choice(["dense", "ragged", "sparse"], rng.integers(1, 4)).tolist(), []
    for layout in layouts:
        dtype = ir.STRING if separator is not None or _flag(rng) else ir.INT64
        splits, size = _splits(rng, rows + (rng.random() < 0.03))
        shape = spoilt(rng, [rows, rng.integers(3)] if layout == "dense" else [size])
        column = texts(rng, shape) if dtype == ir.STRING else values(rng, dtype, shape)
        indices = np.sort(rng.integers(rows + rarely(rng) or 1, size=(size, 2)), 0)
        sparse = [indices[:: -1 if rarely(rng) else 1], column, ints([rows - rarely(rng), 9])]
        operands += {"dense": [column], "ragged": [column, splits], "sparse": sparse}[layout]
    attrs = {"layouts": layouts, "ragged": _flag(rng), "separator": separator}
    seed = pick(rng, [None, 0, -7, 2**64 - 5])
    return operands, {**attrs, "buckets": pick(rng, [0, 7]), "seed": seed}


def _transform(rng):
    function = pick(rng, ir.text.TRANSFORMS)
    if function == "decode_base64":
        parts = [b"Qz9", b"z9", b"-_Az"] * 2 + [b"=", b"==", b"+", b"\xff"] * _flag(rng)
        return [texts(rng, [], lambda rng: word(rng, parts, 3))], {"function": function}
    strings = texts(rng)
    return [strings + "Σ".encode() if strings.ndim and rarely(rng) else strings], {
        "function": function
    }


def _substring(rng):
    shape, dtype = dims(rng, most=1), pick(rng, [np.int32, np.int64])
    odd, own = [np.iinfo(dtype).min, np.iinfo(dtype).max], pick(rng, [[], shape, [2, 1]])
    starts = rng.choice([-3, -2, -1, 0, 1, 2, 3] + odd * rarely(rng), own)
    counts = rng.choice([0, 1, 2, 5, odd[1]] + [-1, odd[0]] * _flag(rng), spoilt(rng, own))
    strings = texts(rng, spoilt(rng, shape), lambda rng: word(rng) + word(rng) + b"ab" + word(rng))
    return [strings, np.array(starts, dtype), np.array(counts, dtype)], {"utf8": _flag(rng)}


def _replace(rng):
    rewrite = pick(rng, [b"", b"", b" ", b"<>", rb"\\1", rb"<\0>", rb"\0", rb"\2\1", rb"x\ny"])
    attrs = {"pattern": pick(rng, PATTERNS), "rewrite": rewrite, "replace_all": rng.random() < 0.8}
    return [texts(rng, [12])], attrs


def _to_string(rng):
    dtype = pick(rng, [*NUMBERS, ir.BOOL, ir.STRING])
    return [values(rng, dtype, dims(rng, most=2))], {
        "notation": pick(rng, "feg"),
        "precision": pick(rng, [-1, -1, 0, 1, 3, 40]),
        "width": pick(rng, [-1, 0, 1, 9, 30]),
        "fill": pick(rng, ["", "", " ", "+", "-", "0", "#"]),
    }


def _to_number(rng):
    dtype = pick(rng, [x for x in NUMBERS if x.itemsize >= 4])

    def one(rng):
        usual = (b"%d" if dtype.kind != "f" else b"%.9g") % (rng.random() * 10.0 ** rng.integers(9))
        numeral = pick(rng, _ODD_NUMERALS) if rarely(rng) else pick(rng, [usual, *_NUMERALS])
        return pick(rng, [b"", b" \v"]) + pick(rng, [usual, numeral]) + pick(rng, [b"", b"\r\n"])

    return [texts(rng, pick(rng, [[], [0], [2], [1, 1]]), one)], {"dtype": dtype}


def _with_separator(draw):
    return lambda rng: (draw(rng), {"separator": pick(rng, [b"", b"-", b"<\0>"])})


def _join(rng):
    shape = dims(rng, most=2)
    return [texts(rng, pick(rng, [[], spoilt(rng, shape)])) for _ in range(rng.integers(1, 4))]


def _join_segments(rng):
    shape, count = dims(rng, most=2), int(rng.integers(1, 5))
    ids = rng.integers(count + rarely(rng), size=spoilt(rng, shape[: rng.integers(3)]))
    strings = texts(rng, shape, lambda rng: word(rng, longest=1))
    return [strings, ids.astype(pick(rng, [np.int32, np.int64])), ints(count - 9 * rarely(rng))]


def _ngrams(rng):
    splits, size = _splits(rng, int(rng.integers(5)))
    return [texts(rng, [size]), splits.astype(pick(rng, [np.int32, np.int64]))], {
        "separator": pick(rng, [b"", b"|"]),
        "widths": pick(rng, [(1, 2), (3,), (6, 5), ()]),
        "left_pad": b"<",
        "right_pad": pick(rng, [b"", b">>"]),
        "pad_width": pick(rng, [-1, 0, 1, 2]),
        "keep_short_rows": _flag(rng),
    }


def _decode_raw(rng):
    size, dtype = pick(rng, [0, 6, 8, 16]), pick(rng, [x for x in ANY if x != ir.STRING])
    operands = [texts(rng, one=lambda rng: rng.bytes(size + (rng.random() < 0.01)))]
    if _flag(rng):
        operands = [texts(rng), ints(spoilt(rng, pick(rng, [-8, 0, 3, 8, 8, 8, 16, 2**50])))]
    return operands, {"dtype": dtype, "little_endian": _flag(rng)}


def _utf8_policy(rng):
    errors = pick(rng, ["strict", "replace", "ignore"])
    return {"errors": errors, "replacement": pick(rng, [0, 0xFFFD, 0x1F600])}


def _encode_utf8(rng):
    splits, size = _splits(rng, int(rng.integers(5)))
    edges = [0, 0x80, 0x800, 0xD800, 0xE000, 0x10000, 0x110000]
    points = rng.choice(edges, spoilt(rng, [size])) - rng.integers(2)
    return [np.array(points, np.int32), splits], _utf8_policy(rng)


def _vector(rng):
    return [texts(rng, spoilt(rng, [rng.integers(9)]))]


DRAWS = {
    "string_hash": _hash,
    "string_index": _index,
    "cross": _cross,
    "string_transform": _transform,
    "string_length": lambda rng: ([texts(rng)], {"utf8": _flag(rng)}),
    "substring": _substring,
    "regex_match": lambda rng: ([texts(rng)], {"pattern": pick(rng, PATTERNS)}),
    "regex_replace": _replace,
    "find_tokens": _find_tokens,
    "to_string": _to_string,
    "to_number": _to_number,
    "split_at_any": lambda rng: (
        _vector(rng),
        {"delimiters": pick(rng, [b"", b" ", b", \0]\xa9"]), "skip_empty": _flag(rng)},
    ),
    "split_at_separator": lambda rng: (
        _vector(rng),
        {"separator": pick(rng, [b"", b"", b",", b"aa"]), "max_splits": int(rng.integers(-2, 4))},
    ),
    "join": _with_separator(_join),
    "join_last_axis": _with_separator(lambda rng: [texts(rng, spoilt(rng, dims(rng, 1, 2)))]),
    "join_segments": _with_separator(_join_segments),
    "ngrams": _ngrams,
    "decode_raw": _decode_raw,
    "decode_utf8": lambda rng: (
        [texts(rng)],
        {**_utf8_policy(rng), "replace_controls": _flag(rng)},
    ),
    "encode_utf8": _encode_utf8,
}
