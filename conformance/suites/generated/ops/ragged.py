"""Ragged tensors."""

from typing import Any

import numpy as np

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Table,
    call,
    fed,
    scalar,
    through,
)
from sparsejit.conformance.suites.generated.graphs import raw_op


def _ragged(d: Draw, attr: str = "T") -> tuple[list[Any], Any]:
    nested, count = d.ragged(d.number(1, 2), d.index_type())
    return nested, d.tensor([count, *d.pick([], [], [2])], d.dtype(attr=attr))


def _gather(d: Draw) -> Call:
    (nested, values), shape = _ragged(d, "Tvalues"), d.shape(1, 2)
    ids = d.ids(shape, len(nested[0].array) - 1, d.index_type())
    return call(nested, values, ids, OUTPUT_RAGGED_RANK=len(nested) + len(shape) - 1)


def _to_tensor(d: Draw) -> Call:
    nested, values = _ragged(d)
    sizes = [d.pick(-1, -1, d.number(1, 4)) for _ in range(len(nested) + 1)]
    shape = np.array(d.pick(-1, [*sizes, *values.shape[1:]]), np.int64)
    default = fed(np.full((), b"?" if values.array.dtype == object else 1, values.array.dtype))
    kinds = ["ROW_SPLITS"] * len(nested)
    if d.flag():
        splits = nested[0].array
        rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits)).astype(splits.dtype)
        nested[:1] = scalar(len(splits) - 1, splits.dtype), fed(rows)
        kinds[:1] = "FIRST_DIM_SIZE", "VALUE_ROWIDS"
    return call(shape, values, default, nested, row_partition_types=kinds)


def _range(d: Draw) -> Call:
    rows, dtype = d.size(), d.dtype("FI")
    starts, limits = (d.tensor(d.pick([rows], [rows], []), dtype) for _ in range(2))
    deltas = d.among(d.pick([rows], []), [1, 1, 2, -1], dtype)
    return call(starts, limits, deltas.holding(d.spoiled(deltas.array, 0)), Tsplits=d.index_type())


def _fill(d: Draw) -> Call:
    rows, entries, dtype = d.size(), d.size(), d.dtype()
    ids = d.ids([entries], rows, sort=d.one_of(True, False))
    return call(ids, d.tensor([entries], dtype), scalar(rows, "int64"), d.tensor([], dtype))


def _cross(d: Draw) -> Call:
    rows, hashed = d.size(1), d.flag()
    order = d.pick("RR", "RS", "DR", "SRD")
    ragged = [d.splits(rows) for _ in range(order.count("R"))]
    sparse = [d.coo([rows, 3], d.pick("string", "int64")) for _ in range(order.count("S"))]
    return call(
        [d.tensor([count], d.pick("string", "int64")) for _, count in ragged],
        [splits for splits, _ in ragged],
        *([x[part] for x in sparse] for part in range(3)),
        [d.tensor([rows, 2], d.pick("string", "int64")) for _ in range(order.count("D"))],
        input_order=order,
        hashed_output=hashed,
        num_buckets=d.pick(0, 11) * hashed,
        hash_key=956888297470,
        out_values_type="int64" if hashed else "string",
        out_row_splits_type="int64",
    )


def _through_a_variant(d: Draw) -> Call:
    by_row = d.flag()

    def function(nested: Any, values: Any) -> Any:
        packed = raw_op("RaggedTensorToVariant", nested, values, batched_input=by_row)
        ranks = {"input_ragged_rank": len(nested) - by_row, "output_ragged_rank": len(nested)}
        types = {"Tvalues": values.dtype, "Tsplits": nested[0].dtype}
        return raw_op("RaggedTensorFromVariant", packed, **ranks, **types)

    return through(function, *_ragged(d, "Tvalues"))


CASES: Table = {
    "RaggedGather": _gather,
    "RaggedTensorToSparse": lambda d: call(*_ragged(d)),
    "RaggedTensorToTensor": _to_tensor,
    "RaggedRange": _range,
    "RaggedFillEmptyRows": _fill,
    "RaggedCross": _cross,
    "RaggedTensorToVariant RaggedTensorFromVariant": _through_a_variant,
}
