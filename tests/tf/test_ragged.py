"""Ragged ops against TensorFlow."""

import numpy as np
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import f32, i32, i64, splits_of, words

raw = tf.raw_ops


def nested(outer, inner):
    """Two levels of splits, and values that are pairs."""
    return splits_of(outer), splits_of(inner), f32(np.arange(2 * sum(inner)).reshape(-1, 2))


NESTED = [nested([2, 0, 3], [1, 0, 3, 2, 0]), nested([1], [4]), nested([0, 0], []), nested([], [])]


def test_gather():
    def function(outer, inner, values, indices):
        def gather(splits, values, indices):
            return raw.RaggedGather(
                params_nested_splits=splits,
                params_dense_values=values,
                indices=indices,
                OUTPUT_RAGGED_RANK=len(splits) + indices.shape.rank - 1,
            )

        pairs = tf.stack([indices, indices // 2], 1)
        return [
            gather([outer, inner], values, indices),
            gather([tf.cast(outer, tf.int32)], tf.as_string(inner[1:]), pairs),
        ]

    assert_matches(
        function,
        (*NESTED[0], i32([2, 1, 0])),
        (*NESTED[0], i32([])),
        (*NESTED[2], i32([1])),
        (*NESTED[0], i32([3])),
        (*NESTED[0], i32([-1])),
        (i64([0, 3, 2]), *NESTED[0][1:], i32([0])),
        (i64([0, 9]), *NESTED[0][1:], i32([0])),
    )


def test_to_sparse():
    def function(outer, inner, values):
        return [
            raw.RaggedTensorToSparse(rt_nested_splits=[outer, inner], rt_dense_values=values),
            raw.RaggedTensorToSparse(
                rt_nested_splits=[tf.cast(inner, tf.int32)],
                rt_dense_values=tf.as_string(values[:, 0]),
            ),
        ]

    outer, inner, values = NESTED[0]
    assert_matches(function, *NESTED, (outer + 1, inner, values), (outer[:-1], inner, values))


def test_to_tensor():
    def function(outer, inner, values):
        x = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
        by_ids = tf.RaggedTensor.from_nested_value_rowids(
            values, x.nested_value_rowids(), [x.nrows(), x.values.nrows()], validate=False
        )
        return [
            x.to_tensor([-1, -2], shape=[2, None, 4, 2]),
            x.values.to_tensor(7, shape=tf.stack([tf.size(outer, tf.int64), 2, -1])),
            by_ids.to_tensor(-1),
            by_ids.with_values(x.values).to_tensor(-1),  # each level in another form
            x.with_values(by_ids.values).to_tensor(-1),
            x.values.with_values(tf.as_string(values[:, 0])).to_tensor("none"),
        ]

    assert_matches(function, *NESTED)


def test_range():
    def function(starts, limits, deltas):
        whole = [tf.cast(x * 4, tf.int32) for x in (starts, limits, deltas)]
        return [
            raw.RaggedRange(starts=starts, limits=limits, deltas=deltas),
            raw.RaggedRange(starts=whole[0], limits=whole[1], deltas=whole[2], Tsplits=tf.int32),
            raw.RaggedRange(starts=0, limits=whole[1], deltas=5),
        ]

    assert_matches(
        function,
        (f32([0, 2, 1, 3, 1]), f32([1, 0, 1, 0, 2.25]), f32([0.75, -1, 1, 1, 0.5])),
        (f32([]), f32([]), f32([])),
        (f32([0]), f32([1]), f32([0])),
        (f32([0]), f32([1, 2]), f32([1])),
    )


def test_fill_empty_rows():
    def function(ids, values, rows):
        x = {"value_rowids": ids, "nrows": rows}
        return [
            raw.RaggedFillEmptyRows(**x, values=values, default_value="none"),
            raw.RaggedFillEmptyRows(**x, values=ids * 3, default_value=i64(-1)),
        ]

    assert_matches(
        function,
        (i64([1, 1, 3]), words([1, 2, 3]), i64(5)),
        (i64([]), words([]), i64(2)),
        (i64([2]), words([1]), i64(2)),
    )
