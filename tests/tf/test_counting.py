"""Bincounts against TensorFlow."""

import numpy as np
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import coo_specs, f32, i32, i64, spec, splits_of

raw = tf.raw_ops
LENGTHS = [{"minlength": 9}, {"minlength": 5, "maxlength": 3}]
NO_ROWS = np.zeros((0, 3), np.int32)


def sparse_counts(op, weights, **operands):
    none = tf.zeros([0], tf.int64)
    return [
        op(weights=weights, binary_output=False, **operands),
        op(weights=none, binary_output=True, **operands),
        *(op(weights=none, binary_output=False, **operands, **lengths) for lengths in LENGTHS),
    ]


def test_dense_bincounts():
    def function(x, size, weights):
        flat, none = tf.reshape(x, [-1]), tf.zeros([0], tf.int64)
        return [
            raw.Bincount(arr=x, size=size, weights=weights),
            raw.DenseBincount(input=x, size=size, weights=weights),
            raw.DenseBincount(input=flat, size=size, weights=none),
            raw.DenseBincount(input=x, size=size, weights=none, binary_output=True),
        ]

    x = i32([[1, 1, 4], [0, 9, 2]])
    assert_matches(
        function,
        (x, i32(5), f32(x) - 0.5),
        (x, i32(3), f32(NO_ROWS)),
        (x, i32(0), f32(NO_ROWS)),
        (NO_ROWS, i32(2), f32(NO_ROWS)),
        (-x, i32(5), f32(x)),
        (x, i32(-1), f32(x)),
        (x, i32(5), f32(x[:1])),
    )


def test_dense_counts_to_sparse():
    def function(x, weights):
        return [
            sparse_counts(raw.DenseCountSparseOutput, weights, values=x),
            raw.DenseCountSparseOutput(values=x[:, 0], weights=weights[:, 0], binary_output=False),
        ]

    x = i32([[4, 1, 4], [0, 6, 2], [5, 5, 5]])
    assert_matches(function, (x, f32(x)), (x[:1], f32(NO_ROWS)), (-x, f32(x)), (x, f32(x[:2])))


def test_counts_of_sparse_tensors():
    def function(indices, values, shape, weights):
        x = {"indices": indices, "values": values, "dense_shape": shape}
        vector = {"indices": indices[:, 1:], "values": values, "dense_shape": shape[1:]}
        return [
            raw.SparseBincount(**x, size=4, weights=weights),
            raw.SparseBincount(**vector, size=4, weights=weights, binary_output=True),
            sparse_counts(raw.SparseCountSparseOutput, weights, **x),
            raw.SparseCountSparseOutput(**vector, weights=weights, binary_output=False),
        ]

    indices, values, shape = i64([[2, 0], [0, 1], [2, 3], [0, 0]]), i32([3, 1, 3, 5]), i64([4, 4])
    assert_matches(
        function,
        (indices, values, shape, f32([1, 2, 3, 4])),
        (indices, values, shape, f32([])),
        (indices[:0], values[:0], shape, f32([])),
        (indices, -values, shape, f32([])),
        (indices, values, i64([2, 4]), f32([])),
        specs=[*coo_specs(2, tf.int32), spec(tf.float32, None)],
    )


def test_counts_of_ragged_tensors():
    def function(splits, values, weights):
        x = {"splits": splits, "values": values}
        return [
            raw.RaggedBincount(**x, size=i64(4), weights=weights),
            raw.RaggedBincount(**x, size=i64(6), weights=weights, binary_output=True),
            sparse_counts(raw.RaggedCountSparseOutput, weights, **x),
        ]

    values = i64([3, 3, 0, 5, 1])
    assert_matches(
        function,
        (splits_of([0, 3, 0, 2, 0]), values, f32([1, 2, 3, 4, 5])),
        (splits_of([5]), values, f32([])),
        (splits_of([0, 0]), i64([]), f32([])),
        (splits_of([5]), -values, f32([])),
        (splits_of([4]), values, f32([])),
        (i64([1, 5]), values, f32([])),
    )
