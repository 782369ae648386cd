"""What scikit-learn's text vectorizers become: Tokenizer, TfIdfVectorizer and MurmurHash3."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparsejit.converter import ir, limits
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lookup import key_positions
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import require_choice
from sparsejit.converter.onnx.registry import lowers

_START_MARK, _END_MARK = b"\x02", b"\x03"
_LONGEST_NGRAM = 64  # the graph has steps for each token of one


@lowers("com.microsoft::Tokenizer")
def tokenizer(
    x: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: bytes,
    separators: tuple[bytes, ...] | None = None,
    tokenexp: bytes = b"",
) -> Value:
    patterns = (tokenexp,) if separators is None else separators
    if not patterns or (separators is None and not tokenexp):
        raise ModelError("it needs separators or a tokenexp")
    if not isinstance(patterns, tuple) or not all(isinstance(p, bytes) for p in patterns):
        raise ModelError("its separators or its tokenexp are not text")
    if x.rank not in (1, 2):
        raise ModelError(f"its input must have rank 1 or 2, not {x.rank}")
    by_character = patterns == ((b".",) if separators is None else (b"",))
    places, tokens, shape = ir.words.find_tokens(
        ir.flatten(x),
        patterns=() if by_character else patterns,
        between=separators is not None,
        shortest=mincharnum,
    )
    if mark:
        places, tokens, shape = _with_marks(places, tokens, shape)
    rows = ir.sparse_to_dense(places, tokens, ir.constant(pad_value, ir.STRING), shape)
    return rows if x.rank == 1 else ir.reshape(rows, ir.vector(ir.shape(x), shape[1]))


def _with_marks(places: Value, tokens: Value, shape: Value) -> tuple[Value, Value, Value]:
    """If no string has a token, none gets marks either."""
    has_tokens = ir.minimum(shape[1], 1)
    rows = ir.iota(shape[0] * has_tokens)
    starts = ir.stack([rows, ir.full_like(rows, 0)], 1)
    ends = ir.stack([rows, ir.segment_sizes(places[:, 0], ir.dim(rows, 0)) + 1], 1)
    marks = [ir.broadcast_to(mark, ir.shape(rows)) for mark in (_START_MARK, _END_MARK)]
    return (
        ir.concat(places + ir.constant([0, 1]), starts, ends),
        ir.concat(tokens, *marks),
        ir.vector(shape[0], shape[1] + 2 * has_tokens),
    )


@lowers("com.microsoft::MurmurHash3")
def murmur_hash(x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    if x.dtype != ir.STRING:
        raise Unsupported("hashing numbers")
    hashes = ir.text.string_hash(x, function="murmur3", buckets=0, key=(seed,))
    return ir.cast(hashes, np.dtype(np.uint32) if positive == 1 else ir.INT32)


class _Ngrams(NamedTuple):
    """All of one length that are counted."""

    words: Array  # [n-grams, length] positions in the vocabulary
    columns: Array


@lowers("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[bytes, ...] = (),
    weights: tuple[float, ...] = (),
) -> Value:
    """The matrix is written as a scatter, which the pass `keep_sparse` need not carry out."""
    require_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if not 1 <= min_gram_length <= max_gram_length <= len(ngram_counts) or max_skip_count < 0:
        raise ModelError("its n-gram lengths or its max_skip_count are out of range")
    if max_gram_length > _LONGEST_NGRAM:
        raise Unsupported(f"n-grams of over {_LONGEST_NGRAM} tokens")
    if min(ngram_indexes, default=-1) < 0 or len(weights) not in (0, len(ngram_indexes)):
        raise ModelError("it needs an index, and a weight if any, for each n-gram")
    if x.rank > 2:
        raise ModelError(f"its input must have rank 2 or less, not {x.rank}")
    width = max(ngram_indexes) + 1
    limits.check_allocation([width], ir.FLOAT32.itemsize, ModelError)
    rows = x if x.rank == 2 else ir.reshape(x, ir.vector(1, ir.size(x)))
    words, pool = _in_vocabulary(rows, pool_strings, pool_int64s)
    ngrams = list(_ngrams(pool, ngram_counts, np.array(ngram_indexes, ir.INT64)))
    counted = [each for each in ngrams[min_gram_length - 1 : max_gram_length] if each.words.size]
    counts = ir.zeros(ir.vector(ir.dim(rows, 0), width), ir.FLOAT32)
    if counted:
        cells = ir.concat(*_occurrences(words, counted, len(pool), max_skip_count))
        ones = ir.broadcast_to(np.float32(1), ir.shape(cells)[:1])
        counts = ir.scatter_nd(counts, cells, ones, reduction="add", out_of_range="skip")
    if mode == "IDF":
        counts = ir.minimum(counts, 1)
    if mode != "TF" and weights:
        counts = ir.select(counts > 0, counts * _by_column(weights, ngram_indexes, width), 0)
    return counts if x.rank == 2 else ir.squeeze(counts, axes=(0,))


def _by_column(weights: Sequence[float], columns: Sequence[int], width: int) -> Array:
    placed = np.zeros(width, ir.FLOAT32)
    placed[list(columns)] = weights
    if not np.array_equal(placed[list(columns)], weights, equal_nan=True):
        raise Unsupported("n-grams that share a column, but not a weight")
    return placed


def _in_vocabulary(
    tokens: Value, strings: Sequence[bytes], integers: Sequence[int]
) -> tuple[Value, Array]:
    """The tokens and the pool, as positions among the pool's distinct items or else -1."""
    is_text = tokens.dtype == ir.STRING
    ir.shared_dtype("TfIdfVectorizer", tokens, kinds="is")
    if not (strings if is_text else integers):
        raise ModelError(f"it has no pool for tokens of type {tokens.type}")
    if not is_text:
        keys, pool = np.unique(np.array(integers, ir.INT64), return_inverse=True)
        return key_positions(ir.constant(keys), ir.int64(tokens)), pool
    places = {word: place for place, word in enumerate(dict.fromkeys(strings))}
    pool = np.array([places[word] for word in strings], ir.INT64)
    return key_positions(ir.constant(np.array(list(places), ir.STRING)), tokens), pool


def _ngrams(pool: Array, starts: Sequence[int], columns: Array) -> Iterator[_Ngrams]:
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise ModelError(f"ngram_counts does not cut whole {length}-grams out of the pool")
        words = pool[start:end].reshape(-1, length)
        if len(words) > len(columns):
            raise ModelError("its pool has more n-grams than ngram_indexes")
        yield _Ngrams(words, columns[: len(words)])
        columns = columns[len(words) :]


def _occurrences(
    words: Value, counted: Sequence[_Ngrams], base: int, most_skipped: int
) -> Iterator[Value]:
    """The [row, column] of each n-gram in the rows of words, which are less than `base`.

    It walks the n-grams' trie a level at a time, from every word at once, and drops the walks that
    find no way on.
    """
    cells = ir.nonzero(words >= 0)
    rows, places, nodes = cells[:, 0], cells[:, 1], ir.gather_nd(words, cells, out_of_range="zero")
    strides = ir.constant(1)
    reached = {each.words.shape[1]: each.words[:, 0] for each in counted}  # by each n-gram
    node_count = base
    for length in range(1, max(reached) + 1):
        if length == 2 and most_skipped:
            rows, places, nodes, strides = _at_each_stride(words, most_skipped, rows, places, nodes)
        if length > 1:
            edges = {
                size: reached[size] * base + each.words[:, length - 1]
                for each in counted
                if (size := each.words.shape[1]) >= length
            }
            keys = np.unique(np.concatenate(list(edges.values())))
            reached = {size: keys.searchsorted(own) for size, own in edges.items()}
            node_count, places = len(keys), places + strides
            # Past the end of a row, a gather gives 0.
            after = ir.gather_nd(words + 1, ir.stack([rows, places], 1), out_of_range="zero") - 1
            nodes = key_positions(ir.constant(keys), nodes * base + after)
            going = ir.nonzero_positions((nodes >= 0) & (after >= 0))
            rows, places, nodes = (ir.gather(x, going) for x in (rows, places, nodes))
            strides = ir.gather(strides, going) if strides.rank else strides
        for each in counted:
            if each.words.shape[1] == length:
                yield _cells(rows, nodes, reached[length], each.columns, node_count)


def _at_each_stride(words: Value, most_skipped: int, *walks: Value) -> list[Value]:
    """The walks, once for each distance between their words, and then those distances."""
    count = ir.minimum(ir.dim(words, 1), min(most_skipped, ir.END - 1) + 1)
    shape = ir.vector(ir.dim(walks[0], 0), count)
    spread = [*(x[:, None] for x in walks), ir.iota(count) + 1]
    return [ir.flatten(ir.broadcast_to(x, shape)) for x in spread]


def _cells(rows: Value, nodes: Value, ends: Array, columns: Array, node_count: int) -> Value:
    """A walk that is at no n-gram's end gets column -1."""
    if len(np.unique(ends)) < len(ends):
        raise ModelError("an n-gram is in its pool twice")
    column_of = np.full(node_count, -1, ir.INT64)
    column_of[ends] = columns
    return ir.stack([rows, ir.gather(column_of, nodes, out_of_range="zero")], 1)
