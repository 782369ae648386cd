"""COO tensors: layout, arithmetic, sets, crosses and serialisation."""

from typing import Any

import numpy as np

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Size,
    Table,
    call,
    through,
    vector,
)
from sparsejit.conformance.suites.generated.graphs import raw_op
from sparsejit.conformance.suites.generated.ops.layout import regrouped


def _reshape(d: Draw) -> Call:
    shape = d.vast_shape(1, 4)
    indices, _, dense_shape = d.coo(shape, mess="udo")
    return call(indices, dense_shape, vector(regrouped(d, shape)))


def _fill(d: Draw) -> Call:
    dtype = d.dtype()
    return call(*d.coo([d.size(), *d.vast_shape()[1:]], dtype, "udo"), d.tensor([], dtype))


def _to_dense(d: Draw) -> Call:
    dtype, index_type = d.dtype(), d.index_type()
    shape = d.shape(1)
    indices, values, _ = d.coo(shape, dtype, "udo")
    narrowed = type(indices)(indices.array.astype(index_type), indices.shape)
    values = d.pick(values, values, d.tensor([], dtype))
    operands = narrowed, vector(shape, index_type), values, d.tensor([], dtype)
    return call(*operands, validate_indices=d.flag())


def _concat(d: Draw) -> Call:
    shape, dtype = d.vast_shape(), d.dtype()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.number(2, 3)):
        own = [d.mostly(int(n), n, n, n + 1) for n in shape]
        own[axis] = d.size()
        parts.append(d.coo(own, dtype, "u"))
    return call(*zip(*parts, strict=True), concat_dim=axis)


def _slice(d: Draw) -> Call:
    shape = d.vast_shape()
    start = [d.mostly(d.integer(0, n // 2), -1, n + 2) for n in shape]
    size = [d.mostly(d.integer(n // 2, n + 1), 0, -1) for n in shape]
    return call(*d.coo(shape, d.dtype(), "ud"), vector(start), vector(size))


def _split(d: Draw) -> Call:
    shape = d.shape(1)
    axis = np.int64(d.axis(len(shape)))
    return call(axis, *d.coo(shape, d.dtype(), "ud"), num_split=d.number(1, 3))


def _pair(d: Draw) -> Call:
    shape, dtype = d.vast_shape(), d.dtype("fi")
    other = d.mostly(shape, [n + 1 for n in shape])
    operands: list[Any] = [*d.coo(shape, dtype, "u"), *d.coo(other, dtype, "u")]
    return call(*operands, *[d.among([], [0, 0, 1], dtype)] * (d.op == "SparseAdd"))


def _with_dense(d: Draw) -> Call:
    shape, dtype = d.shape(1), d.dtype("fi")
    dense = d.tensor(shape if "Tensor" in d.op else d.broadcastable(shape) or [1], dtype)
    if d.op.endswith("Div"):
        dense = dense.holding(d.spoiled(np.where(dense.array == 0, 2, dense.array), 0))
    return call(*d.coo(shape, dtype, "udo"), dense)


def _product(d: Draw) -> Call:
    rows, inner, columns, dtype = d.size(), d.size(), d.dim(), d.dtype("fI")
    left, right = d.flag(), d.flag()
    a = d.coo([inner, rows] if left else [rows, inner], dtype, "udo")
    inner = Size(d.mostly(inner, inner + 1))
    b = d.tensor([columns, inner] if right else [inner, columns], dtype)
    return call(*a, b, adjoint_a=left, adjoint_b=right)


def _reduce(d: Draw) -> Call:
    shape = d.vast_shape() if d.op.endswith("Sparse") else d.shape(1)
    axes = np.array(d.axes(len(shape)), "int32")
    return call(*d.coo(shape, d.dtype("fiu"), "ud"), axes, keep_dims=d.flag())


def _sets(d: Draw) -> Call:
    outer, dtype = d.shape(1, 2, least=1), d.dtype("ius")

    def operand(kind: str) -> list[Any]:
        shape = [*outer, d.size(1)]
        return [d.tensor(shape, dtype)] if kind == "Dense" else [*d.coo(shape, dtype, "o")]

    if d.op == "SetSize":
        return call(*operand("Sparse"))
    first, second = d.op.removesuffix("SetOperation").split("To")
    operation = d.pick("a-b", "b-a", "intersection", "union")
    return call(*operand(first), *operand(second), set_operation=operation)


def _cross(d: Draw) -> Call:
    rows, hashed = d.size(1), d.op == "SparseCrossHashed" or d.flag()
    sparse = [d.coo([rows, 3], d.pick("string", "int64")) for _ in range(d.number(1, 2))]
    dense = [d.tensor([rows, d.number(1, 2)], "string") for _ in range(d.number(0, 1))]
    operands, buckets = [*zip(*sparse, strict=True), dense], d.pick(0, 7, 1 << 40)
    if d.op == "SparseCrossV2":
        return call(*operands, d.pick("_X_", ""))
    if d.op == "SparseCrossHashed":
        return call(*operands, np.int64(buckets), d.flag(), np.array([137, 173]))
    dtype = "int64" if hashed else "string"
    attrs = {"num_buckets": buckets, "hash_key": 956888297470, "hashed_output": hashed}
    internal = "string" if all(x[1].array.dtype == object for x in sparse) else "int64"
    return call(*operands, **attrs, out_type=dtype, internal_type=internal)


def _serialize(d: Draw) -> Call:
    many, dtype = "Many" in d.op, d.dtype("FIb")
    packing = "string" if d.op == "DeserializeManySparse" else d.pick("string", "variant")

    def function(*parts: Any) -> Any:
        packed = raw_op(f"Serialize{'Many' * many}Sparse", *parts, out_type=packing)
        unpacked = raw_op(d.op if d.op[0] == "D" else "DeserializeSparse", packed, dtype=dtype)
        return unpacked, [packed] * (packing == "string")

    return through(function, *d.coo(d.shape(1 + many), dtype))


CASES: Table = {
    "SparseReshape": _reshape,
    "SparseReorder": lambda d: call(*d.coo(d.vast_shape(1, 4), d.dtype(), "udo")),
    "SparseFillEmptyRows": _fill,
    "SparseToDense": _to_dense,
    "SparseConcat": _concat,
    "SparseSlice": _slice,
    "SparseSplit": _split,
    "SparseAdd SparseSparseMaximum SparseSparseMinimum": _pair,
    "SparseTensorDenseAdd SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv": _with_dense,
    "SparseTensorDenseMatMul": _product,
    "SparseSoftmax": lambda d: call(*d.coo(d.vast_shape(2), d.dtype(), "u")),
    "SparseReduceSum SparseReduceMax SparseReduceSumSparse SparseReduceMaxSparse": _reduce,
    "DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation SetSize": _sets,
    "SparseCross SparseCrossV2 SparseCrossHashed": _cross,
    "SerializeSparse SerializeManySparse DeserializeSparse DeserializeManySparse": _serialize,
}
