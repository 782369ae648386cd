"""Feature crosses of sparse, ragged and dense columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.registry import lowers

_SEPARATOR = b"_X_"
_OPERAND_TYPES = ("sparse_types", "dense_types")


class _Column(NamedTuple):
    layout: str
    before: tuple[Value, ...]
    values: Value
    after: tuple[Value, ...]


def _columns(operands: Sequence[Value], sparse: int) -> list[_Column]:
    """From the indices of each sparse column, their values, their shapes, and the dense columns."""
    parts = zip(*(operands[i * sparse : (i + 1) * sparse] for i in range(3)), strict=True)
    columns = [_Column("sparse", (indices,), values, (shape,)) for indices, values, shape in parts]
    return columns + [_Column("dense", (), values, ()) for values in operands[3 * sparse :]]


def _cross(
    columns: Sequence[_Column],
    prepare: Callable[[_Column], Value] = lambda column: column.values,
    **attrs: Any,
) -> list[Value]:
    operands = [x for column in columns for x in (*column.before, prepare(column), *column.after)]
    return list(ir.text.cross(*operands, layouts=[column.layout for column in columns], **attrs))


def _as_text(column: _Column) -> Value:
    return column.values if column.values.dtype == ir.STRING else ir.text.to_string(column.values)


@lowers("SparseCross", ignore=(*_OPERAND_TYPES, "internal_type"))
def sparse_cross(
    *operands: Value,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: np.dtype,
) -> list[Value]:
    _require_output_type(hashed_output, out_type)
    if hashed_output:
        return _cross(_columns(operands, N), buckets=num_buckets, seed=hash_key)
    return _cross(_columns(operands, N), _as_text, separator=_SEPARATOR)


def _require_output_type(hashed: bool, dtype: np.dtype) -> None:
    if dtype != (ir.INT64 if hashed else ir.STRING):
        raise ModelError("a cross gives int64 if it is hashed, and strings otherwise")


@lowers("SparseCrossV2", ignore=_OPERAND_TYPES)
def sparse_cross_v2(*operands: Value, N: int) -> list[Value]:
    return _cross(_columns(operands[:-1], N), _as_text, separator=operands[-1].static().item())


@lowers("SparseCrossHashed", ignore=_OPERAND_TYPES)
def sparse_cross_hashed(*operands: Value, N: int) -> list[Value]:
    buckets, strong, salt = (operand.static() for operand in operands[-3:])

    def hashed(column: _Column) -> Value:
        values = column.values
        if values.dtype != ir.STRING and column.layout == "sparse":
            values = _low_four_bytes(values)  # TensorFlow hashes no more of it than these.
        if not strong.item():
            return values
        if values.dtype != ir.STRING:
            raise Unsupported("a strong hash of dense integers, which crashes TensorFlow")
        return ir.text.string_hash(values, function="siphash", buckets=0, key=salt.ravel().tolist())

    return _cross(_columns(operands[:-3], N), hashed, buckets=max(buckets.item(), 0))


def _low_four_bytes(integers: Value) -> Value:
    every_byte = ir.constant(np.array([bytes([byte]) for byte in range(256)], ir.STRING))
    digits = (integers[..., None] // (256 ** np.arange(4))) % 256
    return ir.text.join_last_axis(ir.gather(every_byte, digits), separator=b"")


@lowers(
    "RaggedCross",
    ignore=("ragged_values_types", "ragged_splits_types", "sparse_values_types", "dense_types"),
)
def ragged_cross(
    *operands: Value,
    Nsparse: int,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: np.dtype,
    out_row_splits_type: np.dtype,
) -> list[Value]:
    _require_output_type(hashed_output, out_values_type)
    count = input_order.count("R")
    pairs = zip(operands[:count], operands[count : 2 * count], strict=True)
    pool = [_Column("ragged", (), values, (ir.int64(splits),)) for values, splits in pairs]
    pool += _columns(operands[2 * count :], Nsparse)
    initials = [column.layout[0].upper() for column in pool]
    if sorted(initials) != sorted(input_order):
        raise ModelError(f"the order '{input_order}' does not fit its columns")
    queues = {c: iter([x for x, i in zip(pool, initials, strict=True) if i == c]) for c in "RSD"}
    columns = [next(queues[initial]) for initial in input_order]
    if hashed_output:
        values, splits = _cross(columns, ragged=True, buckets=num_buckets, seed=hash_key)
    else:
        values, splits = _cross(columns, _as_text, ragged=True, separator=_SEPARATOR)
    return [values, ir.cast(splits, out_row_splits_type)]
