"""tensorflow-text's normalizers and tokenizers on strings."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value, tokenizers
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import as_tensor
from sparsejit.converter.tf.ops import row_splits
from sparsejit.converter.tf.ops.operands import constant_string, require_equal
from sparsejit.converter.tf.ops.tables import Table
from sparsejit.converter.tf.registry import lowers_text, refuse

# Up to tensorflow-text 2.19, NFD and NFKD replace bytes that are not UTF-8. This GraphDef version
# lies between those of TensorFlow 2.19 and 2.20.
_FIRST_PRODUCER_TO_KEEP_INVALID_BYTES = 2200


@lowers_text("CaseFoldUTF8")
def case_fold(x: Value) -> Value:
    return tokenizers.normalize_utf8(x, form="NFKC_Casefold")


@lowers_text("NormalizeUTF8")
def normalize(site: Site, x: object, *, normalization_form: str) -> Value:
    form = normalization_form.upper()
    is_old = site.state.model.producer < _FIRST_PRODUCER_TO_KEEP_INVALID_BYTES
    return tokenizers.normalize_utf8(
        as_tensor(x), form=form, replace_invalid=is_old and form.endswith("D")
    )


@lowers_text("RegexSplitWithOffsets")
def regex_split(x: Value, pattern: Value, keep: Value) -> tuple[Value, ...]:
    tokens, splits, starts, ends = tokenizers.split_at_matches(
        x, pattern=constant_string(pattern), keep=constant_string(keep)
    )
    return tokens, starts, ends, splits


@lowers_text("TFText>WhitespaceTokenizeWithOffsetsV2")
def whitespace_tokenize(x: Value, config: Value) -> tuple[Value, ...]:
    tokens, splits, *offsets = tokenizers.split_at_characters(
        ir.with_rank(x, 1), bitmap=constant_string(config)
    )
    return tokens, splits, *(row_splits.narrowed(each, ir.INT32) for each in offsets)


@lowers_text("WordpieceTokenizeWithOffsets")
def wordpiece_tokenize(
    words: Value,
    table: Table,
    *,
    suffix_indicator: bytes,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: bytes,
    max_chars_per_token: int = 0,
    split_unknown_characters: bool = False,
    output_row_partition_type: str = "row_lengths",
) -> tuple[Value, ...]:
    if output_row_partition_type not in ("row_lengths", "row_splits"):
        raise ModelError(f"'{output_row_partition_type}' is not a way to partition rows")
    keys, ids = table.entries()
    if keys.dtype != ir.STRING or ids.dtype != ir.INT64 or ids.rank != 1:
        raise ModelError(f"table '{table.name}' does not map strings to int64 ids")
    absent = np.equal(ids.static(), -1)  # It is what the op asks the table to give for a miss.
    pieces, splits, starts, ends = tokenizers.word_pieces(
        ir.constant(keys.static()[~absent]) if absent.any() else keys,
        words,
        suffix_mark=suffix_indicator,
        unknown=unknown_token if use_unknown_token else None,
        max_word_bytes=max_bytes_per_word,
        max_piece_characters=max_chars_per_token,
        split_unknown=split_unknown_characters,
    )
    if use_unknown_token:
        # For a word that is too long, tensorflow-text gives the end of the unknown token.
        too_long = ir.int64(ir.text.string_length(ir.flatten(words))) > max_bytes_per_word
        rows = row_splits.row_ids(splits, ir.dim(pieces, 0))
        ends = ir.select(ir.gather(too_long, rows, out_of_range="zero"), len(unknown_token), ends)
    as_lengths = output_row_partition_type == "row_lengths"
    return pieces, row_splits.row_lengths(splits) if as_lengths else splits, starts, ends


@lowers_text("TokenizerFromLogits")
def tokenize_from_logits(x: Value, logits: Value, at_spaces: Value) -> tuple[Value, ...]:
    logits = ir.with_rank(logits, 3)
    require_equal(ir.dim(logits, 2), 2, "a character has {1} logits, not {0}")
    flags = ir.flatten(logits[..., 0] > logits[..., 1])
    splits = ir.iota(ir.dim(logits, 0) + 1) * ir.dim(logits, 1)
    return tokenizers.split_at_flags(x, flags, splits, at_spaces)


@lowers_text("SplitMergeTokenizeWithOffsets")
def split_merge_tokenize(
    x: Value, labels: Value, splits: Value, *, force_split_at_break_character: bool = True
) -> tuple[Value, ...]:
    flags = ir.equal(ir.with_rank(labels, 1), 0)
    return tokenizers.split_at_flags(x, flags, splits, force_split_at_break_character)


refuse(
    "it is not among the ops of tensorflow-text that sparsejit has",
    """NormalizeUTF8WithOffsetsMap FindSourceOffsets PhraseTokenize SentencepieceOp
    SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp SentencepieceDetokenizeOp
    SentencepieceVocabSizeOp SentencepieceIdToStringOp SentencepieceStringToIdOp SentenceFragments
    SentenceFragmentsV2 ConstrainedSequence MaxSpanningTree RougeL TFText>BoiseTagsToOffsets
    TFText>OffsetsToBoiseTags TFText>ByteSplitByOffsets TFText>ByteSplitWithOffsets
    TFText>FastSentencepieceTokenize TFText>FastSentencepieceDetokenize TFText>PhraseDetokenize
    TFText>FastWordpieceDetokenize TFText>Utf8Binarize""",
)
