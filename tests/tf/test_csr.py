"""CSR ops against TensorFlow, and against SciPy where TensorFlow has no CPU kernel."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import tensorflow as tf
from tensorflow.python.ops import handle_data_util

from sparsejit.converter import ir
from sparsejit.converter.errors import InputError, UnsupportedOpError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.tf.ops.csr import from_sparse
from tests.tf.harness import assert_matches, lower
from tests.tf.sparse_cases import Lowered, coo, coo_specs, f32, i32, random_coo, spec

raw = tf.raw_ops
FLOAT = {"type": tf.float32}


def csr(indices, values, shape):
    return raw.SparseTensorToCSRSparseMatrix(indices=indices, values=values, dense_shape=shape)


def entries(matrix):
    return raw.CSRSparseMatrixToSparseTensor(sparse_matrix=matrix, **FLOAT)


def dense(matrix):
    return raw.CSRSparseMatrixToDense(sparse_input=matrix, **FLOAT)


@pytest.mark.parametrize("rank", [2, 3])
def test_conversions_and_transpose(rank):
    def function(indices, values, shape, index):
        matrix = csr(indices, values, shape)
        transposed = raw.SparseMatrixTranspose(input=matrix, **FLOAT)
        return [
            [entries(m), raw.CSRSparseMatrixComponents(csr_sparse_matrix=m, index=index, **FLOAT)]
            for m in (matrix, transposed)
        ] + [
            dense(transposed),
            raw.SparseMatrixNNZ(sparse_matrix=matrix),
            entries(raw.DenseToCSRSparseMatrix(dense_input=dense(matrix) + 1, indices=indices)),
        ]

    matrices = [
        (*coo([[0, 0], [0, 2], [1, 1]], [1, 2, 3], [2, 3]), i32(0)),
        (*coo([[0, 2], [0, 0], [1, 1]], [1, 2, 0], [2, 3]), i32(0)),
        (*coo([[0, 2], [0, 2], [1, 2]], [1, 2, 3], [2, 3]), i32(0)),
        (*coo([], [], [2, 3]), i32(0)),
        (*coo([[0, 3]], [1], [2, 3]), i32(0)),
        (*coo([[0, 0]], [1], [2, 3]), i32(1)),
    ]
    batches = [(*random_coo(n, (3, 2, 4), n), i32(i)) for n, i in ((8, 0), (8, 2), (0, 1), (1, 3))]
    specs = [*coo_specs(rank), spec(tf.int32)]
    assert_matches(function, *(matrices if rank == 2 else batches), specs=specs)


def test_a_vector_is_no_csr_matrix():
    # TensorFlow will not even build this graph.
    with ir.Builder().active() as builder:
        parts = [builder.input(ir.TensorType(x.dtype, x.shape)) for x in coo([0], [1], [3])]
        graph = builder.finish(from_sparse(*parts).parts())
    with pytest.raises(InputError, match="rank 2 or 3"):
        Interpreter(graph)(coo([0], [1], [3]))


@pytest.mark.parametrize("batch", [(), (2,)])
def test_product_with_dense(batch):
    def function(indices, values, shape, b):
        a, flipped = csr(indices, values, shape), tf.linalg.matrix_transpose(b)
        transposed = raw.SparseMatrixTranspose(input=a, **FLOAT)
        return [
            raw.SparseMatrixMatMul(a=a, b=b),
            raw.SparseMatrixMatMul(
                a=transposed, b=flipped, adjoint_a=True, transpose_b=True, transpose_output=True
            ),
        ]

    b = f32(np.random.default_rng(0).normal(size=(*batch, 4, 2)))
    rank = len(batch) + 2
    assert_matches(
        function,
        *[(*random_coo(n, (*batch, 3, 4), n), b) for n in (8, 1, 0)],
        (*random_coo(0, (*batch, 3, 3), 2), b),
        specs=[*coo_specs(rank), spec(tf.float32, *[None] * (rank - 1), 2)],
    )


@pytest.mark.parametrize(("rank", "flipped"), [(2, True), (3, False)])
def test_product_with_sparse(rank, flipped):
    def function(*x):
        a, b = csr(*x[:3]), csr(*x[3:])
        if flipped:
            a, b = b, a
        options = {"transpose_a": flipped, "adjoint_b": flipped, **FLOAT}
        return entries(raw.SparseMatrixSparseMatMul(a=a, b=b, **options))

    def case(a, b, batches=(2, 2), inner=3):
        shapes = (batches[0], 2, 3)[-rank:], (batches[1], inner, 2)[-rank:]
        return random_coo(a, shapes[0], a) + random_coo(b, shapes[1], b)

    cases = [case(4, 4), case(0, 3), case(2, 0), case(2, 2, inner=2)]
    broadcasts = [case(3, 6, batches) for batches in ((1, 2), (2, 1), (2, 3))]
    assert_matches(function, *cases, *broadcasts[: 3 * (rank - 2)], specs=coo_specs(rank) * 2)


def as_scipy(indices, values, shape):
    return scipy.sparse.csr_array((values, tuple(indices.T)), tuple(shape))


def test_ops_without_a_cpu_kernel():
    def function(*x):
        a, b = csr(*x[:3]), csr(*x[3:])
        nothing = raw.SparseMatrixZeros(dense_shape=x[2], **FLOAT)
        return [
            dense(raw.SparseMatrixAdd(a=a, b=b, alpha=2.0, beta=-0.5)),
            dense(raw.SparseMatrixAdd(a=nothing, b=b, alpha=1.0, beta=1.0)),
            dense(raw.SparseMatrixMul(a=a, b=3.0)),
            entries(raw.SparseMatrixSoftmax(logits=a, **FLOAT))[1],
        ]

    lowered = Lowered(function, coo_specs(2) * 2)
    for sizes in (8, 6), (1, 7), (0, 0):
        parts = [random_coo(n, (3, 4), n) for n in sizes]
        a, b = (as_scipy(*x) for x in parts)
        rows = [scipy.special.softmax(row) for row in np.split(a.data, a.indptr) if row.size]
        sums = [x.toarray() for x in (2 * a - b / 2, b, 3 * a)]
        lowered.gives(parts[0] + parts[1], map(f32, [*sums, np.concatenate([[], *rows])]))
    lowered.raises(random_coo(0, (3, 4), 1) + random_coo(0, (3, 5), 1), "differ in size")


def test_a_batch_is_scaled_matrix_by_matrix():
    indices, values, shape = x = random_coo(0, (3, 2, 2), 7)
    scales = f32([2, 3, 4])
    lowered = Lowered(
        lambda *x: entries(raw.SparseMatrixMul(a=csr(*x), b=scales[:, None, None])), coo_specs(3)
    )
    lowered.gives(x, [indices, values * scales[indices[:, 0]], shape])


def test_a_matrix_passes_through_a_branch():
    def function(indices, values, shape):
        matrix = csr(indices, values, shape)
        other = csr(indices[1:], values[1:], shape)
        chosen = tf.cond(shape[0] > 2, lambda: matrix, lambda: other)
        handle_data_util.copy_handle_data(matrix, chosen)  # shape inference needs the rank
        return entries(chosen)

    cases = random_coo(0, (3, 2), 4), random_coo(0, (2, 3), 4)
    assert_matches(function, *cases, specs=coo_specs(2))


def test_factorisation_is_refused_by_name():
    def function(*x):
        order = raw.SparseMatrixOrderingAMD(input=csr(*x))
        return dense(raw.SparseMatrixSparseCholesky(input=csr(*x), permutation=order, **FLOAT))

    with pytest.raises(UnsupportedOpError, match=r"(?s)(?=.*OrderingAMD)(?=.*SparseCholesky)"):
        lower(function, coo_specs(2))
