"""Ops that read or make strings. They run on the host, where `jax_kernels.host` evaluates them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.op import core_op
from sparsejit.converter.ir.ops.elementwise import shared_dtype
from sparsejit.converter.ir.ops.shapes import size_of
from sparsejit.converter.ir.sizes import NewSize, Symbols, Tracker
from sparsejit.converter.ir.sizes.rules import (
    Dims,
    broadcast_dims,
    only,
)
from sparsejit.converter.ir.types import (
    BOOL,
    INT32,
    INT64,
    STRING,
    Dim,
    Shape,
    TensorType,
    broadcast_shapes,
    first_known,
)

TRANSFORMS = (
    "lower",
    "upper",
    "lower_utf8",
    "upper_utf8",
    "strip",
    "encode_base64",
    "encode_padded_base64",
    "decode_base64",
)
# How many operands spell one column of a cross.
COLUMN_OPERANDS = {"dense": 1, "ragged": 2, "sparse": 3}
# Padding alone makes output that grows with the square of the width.
_WIDEST_NGRAM = 1000
_KEY_WORDS = {"farmhash": 0, "murmur": 0, "murmur3": 1, "siphash": 2}  # by hash function
_ON_ERROR = ("strict", "replace", "ignore")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def _require_choice(what: str, choice: str, choices: tuple[str, ...]) -> None:
    _require(choice in choices, f"{what} must be one of {list(choices)}, not {choice!r}")


def _per_string(op: str, x: Value, dtype: np.dtype) -> TensorType:
    shared_dtype(op, x, kinds="s")
    return TensorType(dtype, x.shape)


def _leading(x: Value, extra: int = 0) -> Dim:
    """The first dimension plus `extra`, if it is known."""
    dim = x.shape[0] if x.shape else None
    return None if dim is None or dim + extra < 0 else dim + extra


def _vector(dtype: np.dtype, length: Dim = None) -> TensorType:
    return TensorType(dtype, (length,))


def _sparse_matrix(dtype: np.dtype) -> tuple[TensorType, ...]:
    return TensorType(INT64, (None, 2)), _vector(dtype), _vector(INT64, 2)


def _sparse_matrix_dims(symbols: Symbols, *operands: Value, **_: Any) -> list[Dims]:
    entries = NewSize()
    return [(entries, 2), (entries,), None]


def _row_for_each_string(tracker: Tracker, x: Value, **_: Any) -> list[Dims]:
    return [None, None, (tracker.length(x), None)]


@core_op(copies_dims=True)
def string_index(keys: Value, queries: Value) -> TensorType:
    """The position of each query among `keys`, a constant vector of distinct strings, or -1."""
    shared_dtype("string_index", keys, queries, kinds="s")
    _require(
        keys.constant is not None and keys.rank == 1, "a table's keys must be a constant vector"
    )
    return TensorType(INT64, queries.shape)


@core_op(copies_dims=True)
def string_hash(x: Value, *, function: str, buckets: int, key: tuple[int, ...] = ()) -> TensorType:
    """The hash modulo `buckets`, or with none all its bits. The key of murmur3 is its seed."""
    _require_choice("a hash function", function, tuple(_KEY_WORDS))
    words = _KEY_WORDS[function]
    _require(len(key) == words, f"{function} takes a key of {words} integers, not {len(key)}")
    _require(0 <= buckets < 2**63, f"cannot hash into {buckets} buckets")
    return _per_string("string_hash", x, INT64)


@core_op()
def cross(
    *columns: Value,
    layouts: tuple[str, ...],
    ragged: bool = False,
    separator: bytes | None = None,
    buckets: int = 0,
    seed: int | None = None,
) -> tuple[TensorType, ...]:
    """For each row, every way to pick one value from each column, the last varying fastest.

    A dense column is a matrix, a sparse one is indices, values and shape, and a ragged one is
    values and row splits. The result is sparse or ragged. With a `separator` the picks are strings,
    and are joined. Otherwise strings are fingerprinted, and the picks are folded by
    FingerprintCat64, from `seed` if there is one, modulo `buckets` or else the largest int64.
    """
    _require(layouts, "a cross needs at least one column")
    _require(0 <= buckets < 2**63, f"cannot hash into {buckets} buckets")
    position, splits = 0, []
    for layout in layouts:
        _require_choice("a column's layout", layout, tuple(COLUMN_OPERANDS))
        parts = list(columns[position : position + COLUMN_OPERANDS[layout]])
        _require(len(parts) == COLUMN_OPERANDS[layout], "a cross has too few operands")
        position += len(parts)
        if layout != "sparse":
            splits.append(_leading(parts[-1], layout == "dense"))
        values = parts.pop(layout == "sparse")
        allowed = (STRING, INT64) if separator is None else (STRING,)
        _require(values.dtype in allowed, f"cannot cross values of type {values.type}")
        _require(all(part.dtype == INT64 for part in parts), "a cross takes int64 indices")
    _require(position == len(columns), "a cross has too many operands")
    dtype = INT64 if separator is None else STRING
    if ragged:
        return _vector(dtype), _vector(INT64, first_known(*splits))
    return _sparse_matrix(dtype)


@cross.dims_rule
def _(symbols: Symbols, *columns: Value, ragged: bool, **_: Any) -> list[Dims]:
    return [None, None] if ragged else _sparse_matrix_dims(symbols)


@cross.elements_rule
def _(
    tracker: Tracker, *columns: Value, layouts: Sequence[str], ragged: bool, **_: Any
) -> list[Dims]:
    """All columns have as many rows as the result."""
    if ragged:
        return [None, None]
    rows = tracker.length(columns[0]) if layouts[0] == "dense" else None
    if layouts[0] == "sparse":
        rows = only(tracker.tokens(columns[2]))
    return [None, None, (rows, None)]


@core_op(copies_dims=True)
def string_transform(x: Value, *, function: str) -> TensorType:
    """One of `TRANSFORMS`, on each string. Base64 is the web-safe kind."""
    _require_choice("a string function", function, TRANSFORMS)
    return _per_string("string_transform", x, STRING)


@core_op(copies_dims=True)
def string_length(x: Value, *, utf8: bool = False) -> TensorType:
    """In bytes, or in characters."""
    return _per_string("string_length", x, INT32)


@core_op(derive_dims=broadcast_dims)
def substring(x: Value, start: Value, length: Value, *, utf8: bool = False) -> TensorType:
    """A negative start counts from the end. A negative length takes all bytes, or no characters."""
    shared_dtype("substring", x, kinds="s")
    shared_dtype("substring", start, length, kinds="i")
    return TensorType(STRING, broadcast_shapes(x.shape, start.shape))


@core_op(copies_dims=True)
def regex_match(x: Value, *, pattern: bytes) -> TensorType:
    """Whether the RE2 pattern matches the whole string."""
    return _per_string("regex_match", x, BOOL)


@core_op(copies_dims=True)
def regex_replace(x: Value, *, pattern: bytes, rewrite: bytes, replace_all: bool) -> TensorType:
    """RE2's Replace or GlobalReplace."""
    return _per_string("regex_replace", x, STRING)


@core_op(copies_dims=True)
def to_string(
    x: Value, *, notation: str = "f", precision: int = -1, width: int = -1, fill: str = ""
) -> TensorType:
    """As C's printf writes it. `fill` is a flag, and a negative precision or width is left out."""
    _require_choice("a notation", notation, ("f", "e", "g"))
    _require_choice("a fill", fill, ("", " ", "+", "-", "0", "#"))
    _require(max(width, precision) <= 10**6, "a width or precision is over 1,000,000")
    return TensorType(STRING, x.shape)


@core_op(copies_dims=True)
def to_number(x: Value, *, dtype: np.dtype) -> TensorType:
    _require(dtype.kind in "iuf" and dtype.itemsize >= 4, f"cannot read strings as {dtype}")
    return _per_string("to_number", x, dtype)


@core_op(derive_dims=_sparse_matrix_dims, derive_elements=_row_for_each_string)
def split_at_any(x: Value, *, delimiters: bytes, skip_empty: bool) -> tuple[TensorType, ...]:
    """A vector to a sparse matrix of tokens, cut at any of these bytes, or with none at each."""
    shared_dtype("split_at_any", x, kinds="s")
    return _sparse_matrix(STRING)


@core_op(derive_dims=_sparse_matrix_dims, derive_elements=_row_for_each_string)
def split_at_separator(x: Value, *, separator: bytes, max_splits: int) -> tuple[TensorType, ...]:
    """A vector to a sparse matrix of tokens. An empty separator means runs of white space."""
    shared_dtype("split_at_separator", x, kinds="s")
    return _sparse_matrix(STRING)


@core_op(copies_dims=True)
def join(*parts: Value, separator: bytes) -> TensorType:
    """Elementwise. Each part is a scalar or has the shape of the result."""
    _require(parts, "a join needs at least one operand")
    shared_dtype("join", *parts, kinds="s")
    shapes = [part.shape for part in parts if part.shape]
    if len({len(shape) for shape in shapes}) != 1:
        return TensorType(STRING, () if all(part.shape == () for part in parts) else None)
    return TensorType(STRING, tuple(first_known(*dims) for dims in zip(*shapes, strict=True)))


@core_op(copies_dims=True)
def join_last_axis(x: Value, *, separator: bytes) -> TensorType:
    shared_dtype("join_last_axis", x, kinds="s")
    _require(x.shape != (), "a scalar has no axis to join")
    return TensorType(STRING, None if x.shape is None else x.shape[:-1])


@core_op()
def join_segments(x: Value, ids: Value, count: Value, *, separator: bytes) -> TensorType:
    """Join the slices of `x` that share an id. A segment's leading empty strings are left out."""
    shared_dtype("join_segments", x, kinds="s")
    shared_dtype("join_segments", ids, kinds="i")
    shape: Shape = None
    if x.shape is not None and ids.shape is not None:
        shape = (size_of(count), *x.shape[len(ids.shape) :])
    return TensorType(STRING, shape)


@join_segments.dims_rule
def _(symbols: Symbols, x: Value, ids: Value, count: Value, **_: Any) -> list[Dims]:
    dims = symbols.dims(x)
    if dims is None or ids.shape is None:
        return [None]
    return [(only(symbols.tokens(count)), *dims[ids.rank :])]


@core_op()
def ngrams(
    tokens: Value,
    splits: Value,
    *,
    separator: bytes,
    widths: tuple[int, ...],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    keep_short_rows: bool,
) -> tuple[TensorType, ...]:
    """Ragged tokens to ragged n-grams. A negative `pad_width` pads as far as each width allows."""
    shared_dtype("ngrams", tokens, kinds="s")
    shared_dtype("ngrams", splits, kinds="i")
    _require(
        all(0 < width <= _WIDEST_NGRAM for width in widths) and abs(pad_width) <= _WIDEST_NGRAM,
        f"n-gram widths must be from 1 to {_WIDEST_NGRAM}, and padding no wider",
    )
    return _vector(STRING), _vector(INT64, _leading(splits))


@ngrams.dims_rule
def _(symbols: Symbols, tokens: Value, splits: Value, **_: Any) -> list[Dims]:
    return [None, (symbols.length(splits),)]


@core_op()
def decode_raw(x: Value, *length: Value, dtype: np.dtype, little_endian: bool) -> TensorType:
    """Bytes as numbers, on a new last axis. Strings are cut or padded to `length`, if given."""
    shared_dtype("decode_raw", x, kinds="s")
    _require(dtype != STRING and len(length) <= 1, "decode_raw gives numbers, of one length")
    size = size_of(length[0]) if length else None
    count = None if size is None else size // dtype.itemsize
    return TensorType(dtype, None if x.shape is None else (*x.shape, count))


@decode_raw.dims_rule
def _(symbols: Symbols, x: Value, *length: Value, **_: Any) -> list[Dims]:
    return [(*(symbols.dims(x) or ()), None)]


@core_op()
def decode_utf8(
    x: Value, *, errors: str, replacement: int, replace_controls: bool
) -> tuple[TensorType, ...]:
    """Row splits, with a row for each string; code points; and their byte offsets."""
    shared_dtype("decode_utf8", x, kinds="s")
    _require_choice("an error policy", errors, _ON_ERROR)
    _require(0 <= replacement <= 0x10FFFF, f"{replacement} is not a code point")
    splits = _leading(x, 1) if len(x.shape or ()) == 1 else None
    return _vector(INT64, splits), _vector(INT32), _vector(INT64)


@decode_utf8.dims_rule
def _(symbols: Symbols, x: Value, **_: Any) -> list[Dims]:
    points = NewSize()
    return [None, (points,), (points,)]


@core_op()
def encode_utf8(points: Value, splits: Value, *, errors: str, replacement: int) -> TensorType:
    """A string for each row of ragged code points."""
    shared_dtype("encode_utf8", points, kinds="i")
    shared_dtype("encode_utf8", splits, kinds="i")
    _require_choice("an error policy", errors, _ON_ERROR)
    is_scalar_value = 0 <= replacement < 0xD800 or 0xE000 <= replacement <= 0x10FFFF
    _require(is_scalar_value, f"{replacement} is not a Unicode scalar value")
    return _vector(STRING, _leading(splits, -1))
