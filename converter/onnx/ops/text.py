"""String ops. They run on the host."""

import functools

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lookup import key_positions
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import require_choice
from sparsejit.converter.onnx.registry import lowers

_CASED_BELOW = 0x20000  # no later plane of Unicode has letters with case
_ASCII_LOCALES = ("C", "POSIX")


@lowers("StringConcat")
def concat(a: Value, b: Value) -> Value:
    sizes = ir.shape(ir.text.string_length(a) + ir.text.string_length(b))
    return ir.text.join(ir.broadcast_to(a, sizes), ir.broadcast_to(b, sizes), separator=b"")


@lowers("RegexFullMatch")
def regex_full_match(x: Value, *, pattern: bytes = b"") -> Value:
    return ir.text.regex_match(x, pattern=pattern)


@lowers("StringSplit")
def split(x: Value, *, delimiter: bytes = b"", maxsplit: int = -1) -> list[Value]:
    if maxsplit == 0:
        raise Unsupported("maxsplit 0")
    flat = ir.flatten(x)
    flat = flat if delimiter else ir.text.string_transform(flat, function="strip")
    indices, tokens, _ = ir.text.split_at_separator(flat, separator=delimiter, max_splits=maxsplit)
    if not delimiter:  # the core op gives an empty rest after the last split that is allowed
        kept = ir.nonzero_positions(ir.not_equal(tokens, b""))
        indices, tokens = ir.gather(indices, kept), ir.gather(tokens, kept)
    counts = ir.segment_sizes(indices[:, 0], ir.size(x))
    width = ir.maximum(ir.reduce_max(counts), 0)
    rows = ir.sparse_to_dense(indices, tokens, b"", ir.vector(ir.size(x), width))
    return [ir.reshape(rows, ir.vector(ir.shape(x), width)), ir.reshape(counts, ir.shape(x))]


@functools.cache
def _cases(case: str, below: int) -> dict[int, int]:
    """Unicode's simple case mapping: one character to one, whatever stands beside it."""

    def changed(letter: str) -> str:
        forms = (letter.lower()[0],) if case == "LOWER" else (letter.upper(), letter.title())
        return next((form for form in forms if len(form) == 1), letter)

    pairs = ((point, ord(changed(chr(point)))) for point in range(below))
    return {old: new for old, new in pairs if old != new}


def _in_case(words: Value, cases: dict[int, int]) -> Value:
    """As C's towlower and towupper, which onnxruntime uses. TensorFlow's ops turn ß into SS."""
    old, new = (
        ir.constant(np.array([chr(point).encode() for point in points], ir.STRING))
        for points in zip(*cases.items(), strict=True)
    )
    changed: Value
    changed, _, _ = ir.tokenizers.replace_characters(
        old, new, words, with_offsets=False, strict=True
    )
    return changed


@lowers("StringNormalizer")
def normalize(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: tuple[bytes, ...] = (),
) -> Value:
    if not locale.startswith("en") and locale not in ("", "C.UTF-8", *_ASCII_LOCALES):
        raise Unsupported(f"locale {locale!r}")
    require_choice("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))
    cased_below = 0x80 if locale in _ASCII_LOCALES else _CASED_BELOW
    words = ir.with_rank(x, 1) if x.rank < 2 else ir.squeeze(ir.with_rank(x, 2), axes=(0,))
    ir.check(ir.dim(words, 0) > 0, message="it needs at least one string")
    if stopwords:
        compared = words
        if not is_case_sensitive:
            lower = _cases("LOWER", cased_below)
            stopwords = tuple(word.decode().translate(lower).encode() for word in stopwords)
            compared = _in_case(words, lower)
        keys = ir.constant(np.array(sorted(set(stopwords)), ir.STRING))
        words = ir.gather(words, ir.nonzero_positions(key_positions(keys, compared) < 0))
    if case_change_action != "NONE":
        words = _in_case(words, _cases(case_change_action, cased_below))
    # Where no word is left, the result is one empty string.
    words = ir.pad_axis(words, 0, 0, ir.maximum(1 - ir.dim(words, 0), 0), b"")
    return words if x.rank == 1 else words[None]
