"""Segment reductions against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.tf.harness import assert_matches, batch_specs
from tests.tf.sparse_cases import Lowered, f32, i32, i64, spec

raw = tf.raw_ops
DATA = f32([[1, 10], [2, 20], [4, 40]])
NO_ROWS = np.zeros((0, 2), np.float32)


def test_sparse_segments():
    def function(data, indices, ids):
        ops = raw.SparseSegmentSum, raw.SparseSegmentMean, raw.SparseSegmentSqrtN
        return [op(data=data, indices=indices, segment_ids=ids) for op in ops]

    assert_matches(
        function,
        (DATA, i32([0, 1, 2]), i32([1, 1, 3])),
        (DATA, i32([2, 2, 0, 1, 0, 2, 1]), i32([0, 0, 0, 2, 5, 5, 6])),
        (DATA, i32([]), i32([])),
        (DATA, i32([0, 1, 2]), i32([1, 0, 3])),
        (DATA, i32([0, 1, 2]), i32([-1, 0, 3])),
        (DATA, i32([0, -1, 2]), i32([1, 1, 3])),
        (DATA, i32([0, 3, 2]), i32([1, 1, 3])),
        (DATA, i32([0, 1, 2]), i32([1, 1])),
    )


def test_sparse_segments_with_a_count():
    def function(data, indices, ids, count):
        ops = [getattr(raw, f"SparseSegment{k}WithNumSegments") for k in ("Sum", "Mean", "SqrtN")]
        return [op(data=data, indices=indices, segment_ids=ids, num_segments=count) for op in ops]

    assert_matches(
        function,
        (DATA, i64([0, 1, 2]), i64([1, 1, 3]), i32(6)),
        (DATA, i64([]), i64([]), i32(2)),
        (DATA, i64([]), i64([]), i32(0)),
        (DATA, i64([0, 1, 2]), i64([1, 1, 3]), i32(3)),
        (DATA, i64([0, 1, 2]), i64([1, 0, 2]), i32(3)),
        (DATA, i64([]), i64([]), i32(-1)),
    )


def test_sorted_segments():
    def function(data, ids):
        ops = [getattr(raw, f"Segment{k}") for k in ("Sum", "Prod", "Max", "Min", "Mean")]
        whole = tf.cast(tf.clip_by_value(data[:, 0], -99, 99), tf.int32)
        return [op(data=x, segment_ids=ids) for op in ops for x in (data, whole)]

    assert_matches(
        function,
        (DATA, i32([1, 1, 3])),
        (-DATA, i32([0, 0, 2])),
        (f32([[-np.inf, np.inf], [1, 2]]), i32([0, 1])),
        (NO_ROWS, i32([])),
        (DATA, i32([1, 0, 3])),
        (DATA, i32([-1, 0, 3])),
        (DATA, i32([0, 0])),
    )


def test_sorted_segments_with_a_count():
    """TensorFlow runs these only through XLA."""

    def function(data, ids, count):
        ops = [getattr(raw, f"Segment{k}V2") for k in ("Sum", "Prod", "Max", "Min")]
        return [op(data=data, segment_ids=ids, num_segments=count) for op in ops]

    case = DATA, i32([1, 1, 3]), i32(5)
    lowered = Lowered(function, batch_specs(case))
    lowered.gives(case, unsorted_ops(*case))
    lowered.raises((DATA, i32([1, 0, 3]), i32(5)), "sorted")
    lowered.raises((DATA, i32([1, 1, 3]), i32(3)), "segment id 3")


def unsorted_ops(data, ids, count):
    ops = [getattr(raw, f"UnsortedSegment{k}") for k in ("Sum", "Prod", "Max", "Min")]
    return [op(data=data, segment_ids=ids, num_segments=count) for op in ops]


def test_unsorted_segments():
    assert_matches(
        lambda data, ids, count: [
            *unsorted_ops(data, ids, count),
            *unsorted_ops(tf.cast(data, tf.int64), tf.stack([ids, ids // 2], 1), count),
        ],
        (DATA, i32([3, 1, 3]), i32(5)),
        (DATA, i32([0, -1, 0]), i32(2)),
        (NO_ROWS, i32([]), i32(2)),
        (NO_ROWS, i32([]), i32(0)),
        (DATA, i32([0, 2, 0]), i32(2)),
        (DATA, i32([0, 1]), i32(2)),
        (NO_ROWS, i32([]), i32(-1)),
    )


@pytest.mark.parametrize("data", [DATA[:, 0], np.stack([DATA, DATA], 1)], ids=["vector", "cube"])
def test_segments_of_unknown_rank(data):
    assert_matches(
        lambda data, ids: [tf.math.segment_mean(data, ids), *unsorted_ops(data, ids, 4)[:1]],
        (data, i32([0, 2, 2])),
        specs=[tf.TensorSpec(None), spec(tf.int32, None)],
    )
