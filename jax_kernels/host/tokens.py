"""Split strings into tokens, and join tokens into strings and n-grams."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jax_kernels.host.arrays import (
    Array,
    Routine,
    TupleRoutine,
    elements,
    row_lengths,
    sparse_matrix,
    splits_of,
    tensor,
)
from sparsejit.converter.errors import InputError
from sparsejit.converter.limits import check_allocation


def delimiter_splitter(delimiters: bytes, skip_empty: bool) -> TupleRoutine:
    """strings -> a sparse matrix of tokens, cut at any of these bytes, or with none at each."""
    return partial(_split_at_any, delimiters, skip_empty)


def separator_splitter(separator: bytes, max_splits: int) -> TupleRoutine:
    """strings -> a sparse matrix of tokens, cut at the separator, or with none at white space.

    A negative `max_splits` sets no limit.
    """
    return partial(_split_at_separator, separator, max(max_splits, -1))


def axis_joiner(separator: bytes) -> Routine:
    """strings -> the same, joined along the last axis."""
    return partial(_join_last_axis, separator)


def joiner(separator: bytes) -> Routine:
    """Several tensors, each a scalar or of one common shape -> their elementwise join."""
    join_last_axis = axis_joiner(separator)

    def join(*parts: Array) -> Array:
        arrays = [np.asarray(part, object) for part in parts]
        shapes = {array.shape for array in arrays} - {()}
        if len(shapes) > 1:
            raise InputError(f"cannot join strings of shapes {sorted(map(list, shapes))}")
        stacked = np.empty((*next(iter(shapes), ()), len(arrays)), object)
        for position, array in enumerate(arrays):
            stacked[..., position] = array
        return join_last_axis(stacked)

    return join


def join_segments(strings: Array, segment_ids: Array, count: Array, separator: bytes) -> Array:
    """Join the slices that share a segment id. As in TensorFlow, leading empty strings vanish."""
    strings, ids = np.asarray(strings, object), np.asarray(segment_ids)
    if np.size(count) != 1 or strings.shape[: ids.ndim] != ids.shape:
        raise InputError(
            f"cannot join strings of shape {list(strings.shape)} by segment ids of shape "
            f"{list(ids.shape)} into {np.asarray(count).tolist()} segments"
        )
    shape = (int(np.asarray(count).item()), *strings.shape[ids.ndim :])
    check_allocation(shape, 8)
    bad = ids[(ids < 0) | (ids >= shape[0])]
    if bad.size:
        raise InputError(f"segment id {bad[0]} is not in [0, {shape[0]})")
    result = np.full(shape, b"", object)
    width = result[:1].size
    targets = ids.astype(np.int64).reshape(-1, 1) * width + np.arange(width)
    groups: dict[int, list[bytes]] = {}
    for target, string in zip(targets.ravel().tolist(), elements(strings), strict=True):
        if string or target in groups:
            groups.setdefault(target, []).append(string)
    result.reshape(-1)[list(groups)] = tensor(map(separator.join, groups.values()))
    return result


def ngrams(
    separator: bytes,
    widths: Sequence[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    keep_short_rows: bool,
) -> TupleRoutine:
    """Ragged tokens -> ragged n-grams. A negative `pad_width` pads as far as each width allows.

    With `keep_short_rows`, a row too short for any width gives one n-gram of all its tokens.
    """
    paddings = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in widths]
    windows = tuple(zip(widths, paddings, strict=True))
    short_row_padding = pad_width if keep_short_rows else -1
    return partial(_join_windows, separator, left_pad, right_pad, windows, short_row_padding)


def split_each(tokenize: Callable[[bytes], list[bytes]], strings: Array) -> tuple[Array, ...]:
    strings = np.asarray(strings, object)
    if strings.ndim != 1:
        raise InputError(f"the strings to split must have rank 1, not {strings.ndim}")
    rows = [tokenize(string) for string in elements(strings)]
    lengths = tensor(map(len, rows), dtype=np.int64)
    return sparse_matrix(lengths, tensor(token for row in rows for token in row))


def _split_at_any(delimiters: bytes, skip_empty: bool, strings: Array) -> tuple[Array, ...]:
    def tokenize(text: bytes) -> list[bytes]:
        if not delimiters or not text:
            return [text[at : at + 1] for at in range(len(text))]
        tokens = re.split(b"[%s]" % re.escape(delimiters), text)
        return [token for token in tokens if token or not skip_empty]

    return split_each(tokenize, strings)


def _split_at_separator(separator: bytes, max_splits: int, strings: Array) -> tuple[Array, ...]:
    def tokenize(text: bytes) -> list[bytes]:
        if max_splits == 0:
            return [text]
        tokens = text.split(separator or None, max_splits)
        # After its last allowed cut at white space, TensorFlow keeps even an empty remainder.
        return [*tokens, b""] if not separator and len(tokens) == max_splits else tokens

    return split_each(tokenize, strings)


def _join_last_axis(separator: bytes, strings: Array) -> Array:
    if not np.ndim(strings):
        raise InputError("a scalar has no axis to join")
    shape = strings.shape[:-1]
    check_allocation(shape, 8)
    rows = strings.reshape(int(np.prod(shape)), strings.shape[-1]).tolist()
    return tensor(map(separator.join, rows), shape)


def _join_windows(
    separator: bytes,
    left_pad: bytes,
    right_pad: bytes,
    windows: tuple[tuple[int, int], ...],
    short_row_padding: int,
    strings: Array,
    splits: Array,
) -> tuple[Array, ...]:
    def join(row: list[bytes], width: int, padding: int) -> list[bytes]:
        check_allocation([len(row) + 2 * padding], 8)
        padded = [left_pad] * padding + row + [right_pad] * padding
        return [separator.join(padded[at : at + width]) for at in range(len(padded) - width + 1)]

    tokens = elements(strings)
    lengths = row_lengths(splits, len(tokens))
    rows: list[list[bytes]] = []
    for start, length in zip(splits.tolist(), lengths.tolist(), strict=False):
        row = tokens[start : start + length]
        # An empty row gives n-grams of padding alone, unless every row is empty.
        grams = [gram for window in windows if tokens for gram in join(row, *window)]
        if row and not grams and short_row_padding >= 0:
            grams = join(row, length + 2 * short_row_padding, short_row_padding)
        rows.append(grams)
    return tensor(gram for row in rows for gram in row), splits_of([len(row) for row in rows])
