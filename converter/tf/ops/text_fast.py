"""tensorflow-text's FastWordpieceTokenizer and FastBertNormalizer, from the tables they carry."""

import numpy as np

from sparsejit.converter import ir, unicode
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value, tokenizers
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf import text_configs
from sparsejit.converter.tf.ops import row_splits
from sparsejit.converter.tf.registry import lowers_text

# What BERT takes for a word by itself: punctuation, ASCII's symbols, and Chinese characters.
_SINGLE = (
    rb"[!-/:-@\[-`{-~\p{P}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}"
    rb"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)
_LONGEST_CHARACTER = 4


def _config(operand: Value) -> bytes:
    if operand.dtype != np.uint8:
        raise ModelError(f"a configuration must be of uint8, not {operand.type}")
    return operand.static().tobytes()


def _strings(items: list[bytes]) -> Value:
    return ir.constant(np.fromiter(items, object))


def _words(x: Value, config: text_configs.Wordpieces) -> tuple[Value, ...]:
    spaces = unicode.white_space()
    if not config.suffix_mark or config.max_word_bytes < _LONGEST_CHARACTER:
        raise Unsupported("splitting words with no suffix indicator, or of under 4 bytes")
    if not set(b"".join(config.ids).decode()).isdisjoint(spaces):
        raise Unsupported("splitting words when the vocabulary has white space in it")
    space = b"[%s]" % b"".join(rb"\x{%x}" % ord(character) for character in spaces)
    pattern = b"(%s|%s)" % (space, _SINGLE)
    return tokenizers.split_at_matches(x, pattern=pattern, keep=_SINGLE, stops_at_nul=False)


def _pieces(words: Value, config: text_configs.Wordpieces) -> list[Value]:
    """Pieces, ids, row splits, starts and ends."""
    ids, mark, unknown = config.ids, config.suffix_mark, config.unknown
    if config.splits_words:
        # The trie lists every unknown punctuation mark and Chinese character, for its own walk.
        ids = {x: n for x, n in ids.items() if n != config.unknown_id or x == unknown}
    vocabulary = _strings([*ids])
    pieces, splits, starts, ends = tokenizers.word_pieces(
        vocabulary,
        words,
        suffix_mark=mark,
        unknown=unknown,
        max_word_bytes=config.max_word_bytes,
        splits_mark=False,
    )
    places = ir.text.string_index(vocabulary, pieces)  # A miss wraps round to the unknown id.
    numbers = ir.gather([*ids.values(), config.unknown_id], places, out_of_range="wrap")
    if any(n == config.unknown_id and x != unknown for x, n in ids.items()):
        spelled = ir.gather(_strings([unknown, mark + unknown]), ir.int64(starts > 0))
        pieces = ir.select(ir.equal(numbers, config.unknown_id), spelled, pieces)
    return [pieces, numbers, splits, starts, ends]


@lowers_text("FastWordpieceTokenizeWithOffsets")
def fast_wordpiece_tokenize(x: Value, model: Value) -> list[Value]:
    x, config = ir.with_rank(x, 1), text_configs.read_wordpieces(_config(model))
    if not config.splits_words:
        return _pieces(x, config)
    words, word_splits, word_starts, _ = _words(x, config)
    pieces, numbers, splits, starts, ends = _pieces(words, config)
    word_of_piece = row_splits.row_ids(splits, ir.dim(pieces, 0))
    shifts = ir.gather(word_starts, word_of_piece, out_of_range="zero")
    return [pieces, numbers, ir.gather(splits, word_splits), starts + shifts, ends + shifts]


@lowers_text("FastBertNormalize")
def fast_bert_normalize(x: Value, model: Value, *, get_offsets: bool = False) -> list[Value]:
    changes = text_configs.read_replacements(_config(model))
    tables = _strings([*changes]), _strings([*changes.values()])
    return [*tokenizers.replace_characters(*tables, ir.with_rank(x, 1), with_offsets=get_offsets)]
