"""Unicode normalisation, and ops that cut strings into tokens. They run on the host.

Each tokenizer gives the tokens; row splits, with a row for each string in row-major order; and the
byte offsets at which each token starts and ends in its string.
"""

from typing import Any

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.sizes import NewSize, Symbols
from sparsejit.converter.ir.sizes.rules import Dims
from sparsejit.converter.ir.types import BOOL, INT64, STRING, TensorType

FORMS = ("NFC", "NFD", "NFKC", "NFKD", "NFKC_Casefold")


def _tokens(op: str, x: Value) -> tuple[TensorType, ...]:
    shared_dtype(op, x, kinds="s")
    rows = x.shape[0] if x.shape is not None and len(x.shape) == 1 else None
    splits = TensorType(INT64, (None if rows is None else rows + 1,))
    offsets = TensorType(INT64, (None,))
    return TensorType(STRING, (None,)), splits, offsets, offsets


def _require_table(op: str, *columns: Value) -> None:
    shared_dtype(op, *columns, kinds="s")
    if any(x.constant is None or x.rank != 1 or x.shape != columns[0].shape for x in columns):
        raise ModelError(f"the tables of {op} must be constant vectors of one length")


def _token_dims(symbols: Symbols, *operands: Value, **_: Any) -> list[Dims]:
    tokens = NewSize()
    return [(tokens,), None, (tokens,), (tokens,)]


@core_op(copies_dims=True)
def normalize_utf8(x: Value, *, form: str, replace_invalid: bool = False) -> TensorType:
    """Bytes that are not UTF-8 stay as they are, or become U+FFFD."""
    shared_dtype("normalize_utf8", x, kinds="s")
    if form not in FORMS:
        raise ModelError(f"a normalization form must be one of {list(FORMS)}, not {form!r}")
    return TensorType(STRING, x.shape)


@core_op()
def replace_characters(
    old: Value, new: Value, x: Value, *, with_offsets: bool, strict: bool = False
) -> tuple[TensorType, ...]:
    """The strings, with each character that is among `old` replaced; then offsets and row splits.

    A string's row has the offset that each new byte comes from, and then its old length. Without
    `with_offsets`, both are empty. Bytes that are not UTF-8 are an error only if it is `strict`.
    """
    _require_table("replace_characters", old, new)
    shared_dtype("replace_characters", x, kinds="s")
    offsets = TensorType(INT64, (None if with_offsets else 0,))
    return TensorType(STRING, x.shape), offsets, offsets


@replace_characters.dims_rule
def _(symbols: Symbols, old: Value, new: Value, x: Value, **_: Any) -> list[Dims]:
    return [symbols.dims(x), None, None]


@core_op(derive_dims=_token_dims)
def split_at_matches(
    x: Value, *, pattern: bytes, keep: bytes, stops_at_nul: bool = True
) -> tuple[TensorType, ...]:
    """Cut at the first group of each match of an RE2 pattern.

    Each search starts afresh after the last match. A delimiter that `keep` matches is a token too.
    """
    return _tokens("split_at_matches", x)


@core_op(derive_dims=_token_dims)
def split_at_characters(x: Value, *, bitmap: bytes) -> tuple[TensorType, ...]:
    """Cut at the code points whose bits are set, lowest bit first.

    As in tensorflow-text, a token keeps all but the last byte of the character that ends it.
    """
    return _tokens("split_at_characters", x)


@core_op(derive_dims=_token_dims)
def split_at_flags(
    x: Value, flags: Value, splits: Value, at_spaces: Value
) -> tuple[TensorType, ...]:
    """Start a token at each character whose flag is set, in a ragged row for each string.

    White space is dropped, and starts a token after it if `at_spaces`.
    """
    shared_dtype("split_at_flags", splits, kinds="i")
    if flags.dtype != BOOL or at_spaces.dtype != BOOL:
        raise ModelError(f"flags must be bools, not {flags.type} and {at_spaces.type}")
    return _tokens("split_at_flags", x)


@core_op(derive_dims=_token_dims)
def word_pieces(
    vocabulary: Value,
    words: Value,
    *,
    suffix_mark: bytes,
    unknown: bytes | None,
    max_word_bytes: int,
    max_piece_characters: int = 0,
    split_unknown: bool = False,
    splits_mark: bool = True,
) -> tuple[TensorType, ...]:
    """Cover each word with the longest pieces of a constant vocabulary, from the left.

    All pieces but the first are listed, and given, with `suffix_mark` before them. A word that is
    too long or cannot be covered becomes `unknown`, or with none stays whole. With `split_unknown`
    that is done to each character that starts no piece. Without `splits_mark`, a word that goes on
    after starting with the mark needs a first piece that does too.
    """
    _require_table("word_pieces", vocabulary)
    if not all(abs(limit) <= 2**31 for limit in (max_word_bytes, max_piece_characters)):
        raise ModelError("the limits on words and pieces must fit in 32 bits")
    return _tokens("word_pieces", words)
