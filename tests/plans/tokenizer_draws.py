"""For normalizing and each tokenizer: rng -> its operands and attributes, now and then bad."""

import numpy as np

from sparsejit.converter import ir
from tests.plans.numeric_draws import pick, rarely
from tests.plans.string_draws import PATTERNS, texts, word

_MIXED = [x.encode() for x in "aeAs\u0301\u0323\u0345\u0344\u0f73\xad\u1112\u1161\u11ab하ßᾳ\ufb03"]
_MIXED += [x.encode() for x in "\u0b47\u0b3e\u3099か\u212b\x85\u3000 \U0001d15e"] + [
    b"\xe3\x80",
    b"\xff",
]
_SETS = [rb"\s+|[!-/]|\p{P}|[\[-`]", rb"a|[a-z]+|\W+", rb"\pL+|,", rb"[^a]+|a", rb"a(B)?|,"]


def _texts(rng, shape=None):
    return texts(rng, shape, lambda rng: word(rng, pick(rng, [_MIXED, None])))


def _normalize(rng):
    return [_texts(rng)], {"form": pick(rng, ir.tokenizers.FORMS), "replace_invalid": rarely(rng)}


def _matches(rng):
    pattern = pick(rng, pick(rng, [PATTERNS, _SETS]))
    spelled = pick(rng, [b"(%s)"] * 4 + [b"%s", b"a?(%s)", b"(%s)|(,)"]) % pattern
    keep = pick(rng, [b"", b"()", pattern, rb"\S+"])
    return [texts(rng)], {"pattern": spelled, "keep": keep, "stops_at_nul": rarely(rng)}


def _replace(rng):
    old = [x for x in _MIXED if rng.random() < 0.4]
    tables = np.array(old, object), texts(rng, [len(old)])
    attrs = {"with_offsets": bool(rng.integers(2)), "strict": rng.random() < 0.25}
    return [*map(ir.constant, tables), _texts(rng)], attrs


def _characters(rng):
    return [_texts(rng)], {"bitmap": rng.bytes(pick(rng, [0, 5, 16, 2000]))}


def _flags(rng):
    strings = _texts(rng)
    splits = np.cumsum([0, *(len(x) for x in strings.flat)]) // (1 + rarely(rng))
    flags = rng.random(splits[-1] + rarely(rng)) < 0.3
    return [strings, flags, splits[: len(splits) - rarely(rng)], np.array(rng.random() < 0.5)], {}


def _pieces(rng):
    alphabet = pick(rng, [[b"a", b"b"], [b"a", b"#", "é".encode(), b"\xe3\x80", b"\x80"]])
    mark = pick(rng, [b"##", b"", b"a"])
    pieces = [pick(rng, [b"", mark]) + word(rng, alphabet, 3) for _ in range(pick(rng, [0, 9, 60]))]
    return [ir.constant(np.array(pieces, object)), texts(rng, one=lambda r: word(r, alphabet))], {
        "suffix_mark": mark,
        "unknown": pick(rng, [None, b"", b"[UNK]"]),
        "max_word_bytes": pick(rng, [-1, 6, 100, 100]),
        "max_piece_characters": pick(rng, [0, 0, -1, 1, 2]),
        "splits_mark": bool(rng.integers(2)),
        "split_unknown": bool(rng.integers(2)),
    }


DRAWS = {
    "normalize_utf8": _normalize,
    "replace_characters": _replace,
    "split_at_matches": _matches,
    "split_at_characters": _characters,
    "split_at_flags": _flags,
    "word_pieces": _pieces,
}
