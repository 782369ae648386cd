"""NaN and empty tensors, where XLA's algebra or TensorFlow's kernels take liberties."""

import numpy as np
import tensorflow as tf

from jax_kernels.runtime import Options, Pipeline
from tests.tf.harness import assert_matches, assert_same, lower

NAN, INF = np.nan, np.inf


def test_nan_fails_a_comparison_that_holds_for_every_number():
    def function(x):
        return [(y >= 0, y < 0, tf.less_equal(0.0, y), y <= y) for y in (tf.abs(x), x * x)]

    assert_matches(function, [[NAN, -1.0, 0.0, INF]])


def test_sparse_add_drops_a_sum_that_is_nan():
    def function(values):
        x = tf.SparseTensor(tf.constant([[0], [1]], tf.int64), values, [2])
        return tf.sparse.add(x, x.with_values(-values))

    assert_matches(function, [[1.0, INF]])


def test_a_size_inferred_beside_zeros():
    def function(x):
        return tf.reshape(x, [tf.shape(x)[0], -1]) + 1

    assert_matches(function, *([np.zeros((rows, 0, 3), "f4")] for rows in (0, 2)))


def test_the_listed_differences_over_nan():
    def function(x):
        return tf.math.cumulative_logsumexp(x), tf.math.top_k(x, 2)[1], tf.nn.softmax(x)

    run = Pipeline(lower(function, [tf.TensorSpec([None])])[1], Options())
    running, top, softmax = run([np.float32([1, NAN, 2])])
    assert_same(running, np.float32([1, NAN, NAN]))
    assert top.tolist() == [1, 2]
    assert np.isnan(softmax).all()
