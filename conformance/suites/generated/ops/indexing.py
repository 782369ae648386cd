"""Gathers, scatters, segments, selections and counts of dense tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Size,
    Table,
    call,
    fed,
    scalar,
    through,
    vector,
)
from sparsejit.conformance.suites.generated.graphs import raw_op, stand_in


def _gather(d: Draw) -> Call:
    shape = d.shape(1, 4)
    x = d.tensor(shape, d.dtype(attr="Tparams"), wild=True)
    if d.op == "Gather":
        return call(x, d.ids(d.shape(0, 2), shape[0], d.index_type()))
    axis = d.number(0, len(shape) - 1)
    batch = d.pick(0, d.number(0, axis))
    ids = d.ids([*shape[:batch], *d.shape(0, 2)], shape[axis], d.index_type())
    return call(x, ids, axis - len(shape) * d.flag(), batch_dims=batch)


def _policy(d: Draw) -> dict[str, str]:
    return {"bad_indices_policy": d.pick("", "", "ERROR", "IGNORE")}


def _gather_nd(d: Draw) -> Call:
    shape = d.shape(1, 4)
    indices = d.coordinates(d.shape(0, 2), shape[: d.number(0, len(shape))], d.index_type())
    return call(d.tensor(shape, d.dtype(attr="Tparams"), wild=True), indices, **_policy(d))


def _scatter(d: Draw) -> Call:
    shape, outer, index_type = d.shape(1), d.shape(1, 2), d.index_type()
    depth, dtype = d.number(1, len(shape)), d.dtype("fiubs" if "Update" in d.op else "fiu")
    indices = d.coordinates(outer, shape[:depth], index_type)
    updates = d.tensor([*outer, *shape[depth:]], dtype)
    if d.op == "ScatterNd":
        return call(indices, updates, vector(shape, index_type), **_policy(d))
    return call(d.tensor(shape, dtype), indices, updates, **_policy(d))


def _segments(d: Draw) -> Call:
    shape, count, unsorted = d.shape(1), d.size(1), d.op.startswith("Unsorted")
    data = d.tensor(shape, d.dtype("Fiu" if "Prod" in d.op or "Mean" in d.op else "fiu"))
    depth = d.number(1, len(shape)) if unsorted else 1
    # TensorFlow would allocate 2**32 rows for an id of that size.
    ids = d.ids(shape[:depth], count, "int64" if unsorted and d.flag() else "int32", not unsorted)
    if unsorted:
        return call(data, ids, scalar(count, d.index_type()))
    return call(data, fed(ids.array, dtype=d.index_type()))


def _counted_segments(d: Draw) -> Call:
    def function(*operands: Any) -> Any:
        return stand_in(raw_op(f"Unsorted{d.op[:-2]}", *operands), d.op, operands)

    shape, count = d.shape(1), d.size(1)
    ids = d.ids(shape[:1], count, d.index_type(), sort=True, valid=True)
    return through(function, d.tensor(shape, d.dtype("FI")), ids, scalar(count))


def _sparse_segments(d: Draw) -> Call:
    shape, entries, count = d.shape(1), d.size(), d.size(1)
    ids = d.ids([entries], shape[0], d.index_type())
    rows = fed(d.ids([entries], count, "int32", sort=True).array, dtype=d.index_type())
    counted = [scalar(count + d.integer(0, 1), d.index_type())] * d.op.endswith("Segments")
    return call(d.tensor(shape, d.dtype("fiu")), ids, rows, *counted)


def _unique(d: Draw) -> Call:
    if not d.op.endswith("V2"):
        return call(d.any_tensor(1, 1), out_idx=d.index_type())
    shape = d.shape(1, 2)
    x = d.among(shape, [0, 0, 0, 1], d.dtype("FI"))
    return call(x, [d.axis(len(shape))], out_idx=d.index_type())


def _partition(d: Draw) -> Call:
    shape, count = d.shape(1), d.number(1, 3)
    partitions = d.ids(shape[: d.number(0, len(shape))], count, "int32")
    return call(d.tensor(shape, d.dtype()), partitions, num_partitions=count)


def _stitch(d: Draw) -> Call:
    """Every row is given, since one that is not is left uninitialised."""
    count, inner, dtype = d.size(), d.shape(0, 1), d.dtype()
    repeats = d.integer(0, 2) * (d.op == "DynamicStitch" and count > 0)
    places = d.random.permutation([*range(count), *d.ids([repeats], count, valid=True).array])
    parts = np.split(places, sorted(d.integer(0, count) for _ in range(d.number(0, 2))))
    data = [d.tensor([Size(len(part)), *inner], dtype) for part in parts]
    return call([fed(part, dtype="int32") for part in parts], data)


def _bincount(d: Draw) -> Call:
    """Every form of input, for the ops that count into a dense result and into a sparse one."""
    index_type, to_sparse = "int32" if d.op == "Bincount" else d.index_type(), "Count" in d.op
    shape = d.shape(1, 1 if d.op == "Bincount" else 2, least=int(to_sparse))
    before, after = list[Any](), list[Any]()
    if d.op.startswith("Sparse"):
        indices, _, dense_shape = d.coo(shape)
        before, after, shape = [indices], [dense_shape], [Size(len(indices.array))]
    elif d.op.startswith("Ragged"):
        splits, count = d.splits(shape[0])
        before, shape = [splits], [count]
    values = fed(d.spoiled(d.ids(shape, 7, valid=True).array, -1), shape, index_type)
    weighted, dtype = d.flag(), d.dtype("FI", "output_type" if to_sparse else "T")
    weights = d.tensor(shape, dtype) if weighted else np.zeros(0, dtype)
    attrs: dict[str, Any] = {"binary_output": not weighted and d.flag()}
    if to_sparse:
        attrs |= {"minlength": d.pick(-1, 5), "maxlength": d.pick(-1, 5)}
    size = [scalar(d.mostly(int(d.size()), -1), index_type)] * (not to_sparse)
    return call(*before, values, *after, *size, weights, **({} if d.op == "Bincount" else attrs))


def _resource_gather(d: Draw) -> Call:
    shape, dtype = [d.number(1, 5) for _ in range(d.number(1, 3))], d.dtype("FI")
    table, index_type = d.fixed.values(shape, dtype), d.index_type()
    ids = d.ids(d.shape(0, 2), shape[0], index_type)
    if d.op.endswith("Nd"):
        ids = d.coordinates(d.shape(0, 2), shape[: d.number(1, len(shape))], index_type)
    return through(lambda ids: raw_op(d.op, tf.Variable(table).handle, ids, dtype=dtype), ids)


CASES: Table = {
    "Gather GatherV2": _gather,
    "GatherNd": _gather_nd,
    "ResourceGather ResourceGatherNd": _resource_gather,
    """ScatterNd ScatterNdNonAliasingAdd TensorScatterUpdate TensorScatterAdd TensorScatterSub
    TensorScatterMax TensorScatterMin""": _scatter,
    """SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean UnsortedSegmentSum
    UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin""": _segments,
    "SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2": _counted_segments,
    """SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments
    SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments""": _sparse_segments,
    "Where": lambda d: call(d.any_tensor(1, 4, "bbbFiu")),
    "Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2": _unique,
    "ListDiff": lambda d: call(
        d.tensor([d.size()], t := d.dtype()), d.tensor([d.size()], t), out_idx=d.index_type()
    ),
    "DynamicPartition": _partition,
    "DynamicStitch ParallelDynamicStitch": _stitch,
    """Bincount DenseBincount SparseBincount RaggedBincount DenseCountSparseOutput
    SparseCountSparseOutput RaggedCountSparseOutput""": _bincount,
}
