"""CSR matrices, which are variants: each case packs COO operands and unpacks the result."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, scalar, through, vector
from sparsejit.conformance.suites.generated.graphs import raw_op


def _packed(parts: Any) -> Any:
    return raw_op("SparseTensorToCSRSparseMatrix", *parts)


def _dense(matrix: Any, dtype: str) -> Any:
    return raw_op("CSRSparseMatrixToDense", matrix, type=dtype)


def _unary(d: Draw) -> Call:
    shape, dtype = d.shape(2, 3, least=1), d.pick("float32", "float64")

    def function(parts: Any, batch: Any) -> Any:
        matrix = _packed(parts)
        if d.op == "CSRSparseMatrixComponents":
            return raw_op(d.op, matrix, batch, type=dtype)
        if d.op == "SparseMatrixNNZ":
            return raw_op(d.op, matrix)
        if d.op == "DenseToCSRSparseMatrix":
            matrix = raw_op(d.op, _dense(matrix, dtype) + 1, parts[0])
        if d.op == "SparseMatrixTranspose":
            matrix = raw_op(d.op, matrix, type=dtype)
        return raw_op("CSRSparseMatrixToSparseTensor", matrix, type=dtype), _dense(matrix, dtype)

    batch = d.integer(0, shape[0] - 1) if len(shape) == 3 else 0
    return through(function, d.coo(shape, dtype), scalar(d.mostly(batch, 99)))


def _product(d: Draw) -> Call:
    batch, dtype = d.shape(0, 1, least=1), d.pick("float32", "float64")
    rows, inner, columns, left, right = d.size(1), d.dim(1), d.dim(1), d.flag(), d.flag()
    a = d.coo([*batch, *([inner, rows] if left else [rows, inner])], dtype)
    shape = [*batch, *([columns, inner] if right else [inner, columns])]
    kind = d.pick("transpose", "adjoint")
    attrs = {f"{kind}_a": left, f"{kind}_b": right}
    if d.op == "SparseMatrixMatMul":
        attrs["transpose_output"] = d.flag()
        return through(lambda a, b: raw_op(d.op, _packed(a), b, **attrs), a, d.tensor(shape, dtype))

    def function(a: Any, b: Any) -> Any:
        product = raw_op(d.op, _packed(a), _packed(b), type=dtype, **attrs)
        return raw_op("CSRSparseMatrixToSparseTensor", product, type=dtype)

    return through(function, a, d.coo(shape, dtype))


def _scipy(indices: Any, values: Any, shape: Any) -> Any:
    return scipy.sparse.csr_array((values, tuple(indices.T)), tuple(shape))


def _softmax(*parts: Any) -> Any:
    matrix = _scipy(*parts)
    for row in np.split(matrix.data, matrix.indptr[1:-1]):
        if row.size:
            row[:] = scipy.special.softmax(row)
    return matrix


def _without_a_kernel(d: Draw) -> Call:
    """TensorFlow runs these on GPUs alone, so SciPy is the oracle."""
    shape, dtype = d.shape(2, 2, least=1), d.pick("float32", "float64")
    a, b = d.coo(shape, dtype), d.coo(shape, dtype)
    factors = d.tensor([], dtype), d.tensor([], dtype)
    forms: dict[str, tuple[Any, Any, Any]] = {
        "SparseMatrixAdd": (
            (a, b, *factors),
            lambda a, b, *factors: raw_op(d.op, _packed(a), _packed(b), *factors),
            lambda *x: _scipy(*x[:3]) * x[6] + _scipy(*x[3:6]) * x[7],
        ),
        "SparseMatrixMul": (
            (a, factors[0]),
            lambda a, factor: raw_op(d.op, _packed(a), factor),
            lambda *x: _scipy(*x[:3]) * x[3],
        ),
        "SparseMatrixSoftmax": ((a,), lambda a: raw_op(d.op, _packed(a), type=dtype), _softmax),
        "SparseMatrixZeros": (
            (vector(shape),),
            lambda shape: raw_op(d.op, shape, type=tf.as_dtype(dtype)),
            lambda shape: scipy.sparse.csr_array(tuple(shape), dtype=dtype),
        ),
    }
    operands, function, reference = forms[d.op]
    case = through(lambda *xs: _dense(function(*xs), dtype), *operands)
    return replace(case, reference=lambda *arrays: [reference(*arrays).toarray()])


CASES: Table = {
    """SparseTensorToCSRSparseMatrix DenseToCSRSparseMatrix CSRSparseMatrixToSparseTensor
    CSRSparseMatrixToDense CSRSparseMatrixComponents SparseMatrixNNZ
    SparseMatrixTranspose""": _unary,
    "SparseMatrixMatMul SparseMatrixSparseMatMul": _product,
    "SparseMatrixAdd SparseMatrixMul SparseMatrixSoftmax SparseMatrixZeros": _without_a_kernel,
}
