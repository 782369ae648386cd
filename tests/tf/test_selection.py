"""Where, Unique, ListDiff, partitions and stitches against TensorFlow."""

import numpy as np
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import f32, i32, i64, spec, words

raw = tf.raw_ops


def test_where():
    assert_matches(
        lambda x: [tf.where(x), tf.where(x[:, 0] > 0)],
        (f32([[0, 1, np.nan], [2, -0.0, 0]]),),
        (np.ones((7, 3), np.float32),),
        (np.zeros((1, 3), np.float32),),
        (np.zeros((0, 3), np.float32),),
    )


def test_unique():
    def function(numbers, floats, strings):
        return [
            tf.unique_with_counts(numbers),
            tf.unique(floats, tf.int64),
            tf.unique_with_counts(strings),
            raw.UniqueV2(x=numbers, axis=i32([])),
        ]

    assert_matches(
        function,
        (i64([7, 3, 7, -1, 3]), f32([np.nan, 0, -0.0, np.nan]), words([2, 1, 2])),
        (i64([2**40, 0, 2**40]), f32([1] * 8), words([5])),
        (i64([]), f32([]), words([])),
    )


def test_unique_slices():
    def function(x):
        return [
            raw.UniqueWithCountsV2(x=x, axis=[0]),
            raw.UniqueV2(x=tf.as_string(x[0]), axis=[-1]),
        ]

    cubes = [i64(np.random.default_rng(n).integers(0, 2, (n, 2, 2))) for n in (7, 1)]
    assert_matches(function, *[(cube,) for cube in cubes], (np.ones((3, 2, 2), np.int64),))


def test_list_diff():
    def function(x, y):
        return raw.ListDiff(x=x, y=y), raw.ListDiff(x=tf.as_string(x), y=tf.as_string(y))

    assert_matches(
        function,
        (f32([1, 2, 3, 2, np.nan, 5]), f32([3, 9, np.nan, 1])),
        (f32([1, 1]), f32([])),
        (f32([]), f32([1])),
        (f32([4]), f32([4, 4])),
    )


def test_partition_and_stitch_back():
    def function(data, partitions):
        pieces = tf.dynamic_partition(data, partitions, 3)
        places = tf.dynamic_partition(tf.range(tf.size(partitions)), partitions, 3)
        return [
            pieces,
            raw.ParallelDynamicStitch(indices=places, data=pieces),
            tf.dynamic_stitch(places, [tf.as_string(piece) for piece in pieces]),
            tf.dynamic_partition(data, tf.stack([partitions, partitions // 2], 1), 3),
        ]

    data = f32(np.arange(10).reshape(5, 2))
    assert_matches(
        function,
        (data, i32([2, 0, 0, 2, 1])),
        (data[:2], i32([1, 1])),
        (data[:0], i32([])),
        (data[:2], i32([0, 3])),
        (data[:2], i32([-1, 0])),
        (data, i32([0, 1])),
    )


def test_stitch_with_repeats_and_mixed_ranks():
    assert_matches(
        lambda *x: tf.dynamic_stitch(x[:2], x[2:]),
        (i32(1), i32([[0, 1], [2, 0]]), f32(9), f32([[1, 2], [3, 4]])),
        (i32(0), np.zeros((0, 2), np.int32), f32(9), np.zeros((0, 2), np.float32)),
        (i32(4), i32([[0, 1]]), f32(9), f32([[1, 2]])),
        (i32(-1), i32([[0, 1]]), f32(9), f32([[1, 2]])),
        (i32(0), i32([[0, 1]]), f32(9), f32([[1, 2], [3, 4]])),
        specs=[
            spec(tf.int32),
            spec(tf.int32, None, 2),
            spec(tf.float32),
            spec(tf.float32, None, 2),
        ],
    )
