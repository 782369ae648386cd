"""Each answer that docs/differences.md promises in place of TensorFlow's."""

import numpy as np
import tensorflow as tf

from tests.tf.sparse_cases import Lowered, coo, coo_specs, f32, i32, i64, spec

raw = tf.raw_ops


def test_duplicates_keep_their_order():
    def function(indices, values, shape):
        x = tf.SparseTensor(indices, values, shape)
        return tf.sparse.reorder(x).values, tf.sparse.concat(0, [x, x]).values

    lowered = Lowered(function, coo_specs(1))
    for indices in [1] * 17, [0] * 10 + [1] * 20, np.random.default_rng(0).integers(0, 3, 30):
        order = f32(np.argsort(indices, kind="stable"))
        lowered.gives(coo(indices, range(len(indices)), [3]), [order, np.tile(order, 2)])


def test_unsorted_operands_are_sorted_before_they_are_merged():
    def function(*x):
        a, b = tf.SparseTensor(*x[:3]), tf.SparseTensor(*x[3:])
        return tf.sparse.add(a, b), tf.sparse.maximum(a, b).values

    case = coo([2, 0], [1, 20], [3]) + coo([0, 2], [10, 2], [3])
    Lowered(function, coo_specs(1) * 2).gives(case, [*coo([0, 2], [30, 3], [3]), f32([20, 2])])


def test_unsorted_rows_make_the_right_csr_matrix():
    def function(indices, values, shape):
        matrix = raw.SparseTensorToCSRSparseMatrix(
            indices=indices, values=values, dense_shape=shape
        )
        return raw.CSRSparseMatrixToSparseTensor(sparse_matrix=matrix, type=tf.float32)

    lowered = Lowered(function, coo_specs(2))
    lowered.gives(coo([[1, 1], [0, 2]], [1, 2], [2, 3]), coo([[0, 2], [1, 1]], [2, 1], [2, 3]))
    lowered.raises(coo([], [], [2, 2**31]), "cannot have size")


def test_unsorted_sets_without_validation():
    def function(*x):
        return tf.sets.union(tf.SparseTensor(*x[:3]), tf.SparseTensor(*x[3:]), False)

    case = i64([[2, 0], [0, 0]]), i32([5, 1]), i64([3, 2]), i64([[0, 0]]), i32([2]), i64([3, 2])
    expected = i64([[0, 0], [0, 1], [2, 0]]), i32([1, 2, 5]), i64([3, 2])
    Lowered(function, coo_specs(2, tf.int32) * 2).gives(case, expected)


def test_shapes_of_2_to_the_63_cells_and_more():
    def function(indices, values, shape):
        x = tf.SparseTensor(indices, values, shape)
        return [
            tf.sparse.softmax(x).values,
            tf.sparse.reduce_max(x, 0, output_is_sparse=True),
            tf.sparse.slice(x, [0, 1], [2**63 - 1] * 2).values,
        ]

    far = 2**39
    case = coo([[1, far], [far, 0], [far, far]], [3, 1, 1], [2 * far] * 2)
    expected = f32([1, 0.5, 0.5]), *coo([0, far], [1, 3], [2 * far]), f32([3, 1])
    Lowered(function, coo_specs(2)).gives(case, expected)


def test_dense_reductions():
    lowered = Lowered(lambda *x: tf.sparse.reduce_max(tf.SparseTensor(*x), 2), coo_specs(3))
    indices = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1]]
    lowered.gives(coo(indices, [np.nan, 1, 1, np.nan], [1, 2, 2]), [f32([[np.nan, np.nan]])])
    lowered.raises(coo([[0, 2, 0]], [1], [2, 2, 2]), "index 2")


def test_bad_indices_raise_inside_a_compiled_function():
    gather = tf.function(tf.gather_nd, jit_compile=True)
    lowered = Lowered(gather, [spec(tf.float32, None, 3), spec(tf.int64, None, 2)])
    lowered.raises([f32([[1, 2, 3], [4, 5, 6]]), i64([[0, 3], [-1, 0], [1, 1]])], "index 3")


def test_degenerate_inputs_are_answered():
    def function(no_rows, flag):
        nothing = no_rows[:, 0]
        return [
            tf.where(flag),
            raw.DenseCountSparseOutput(values=no_rows, weights=no_rows, binary_output=True)[2],
            raw.RaggedCountSparseOutput(
                splits=i64([0]), values=nothing, weights=nothing, binary_output=True
            )[2],
            raw.RaggedFillEmptyRows(
                value_rowids=nothing, values=nothing, nrows=0, default_value=i64(0)
            )[0],
        ]

    lowered = Lowered(function, [spec(tf.int64, None, 2), spec(tf.bool)])
    lowered.gives([i64([], 2), True], [i64([[]]), i64([0, 1]), i64([0, 1]), i64([])])


def test_a_sparseness_hint_changes_no_result():
    specs = [spec(tf.float32, 1, 2), spec(tf.float32, 2, 1)]
    lowered = Lowered(lambda a, b: raw.SparseMatMul(a=a, b=b, a_is_sparse=True), specs)
    lowered.gives([f32([[0, 1]]), f32([[np.inf], [2]])], [f32([[np.nan]])])
