"""Seeded random chains of `tf.sparse` calls, with dynamic shapes, against TensorFlow."""

import random

import pytest
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import coo_specs, random_coo

sparse = tf.sparse


def ramp(size):
    return tf.cast(tf.range(size), tf.float32) - 1


# Each takes a matrix with sorted, distinct indices and at least one cell, and gives another.
STEPS = {
    "transpose": sparse.transpose,
    "reshape": lambda x: sparse.reshape(x, [x.dense_shape[1], -1]),
    "concat": lambda x: sparse.concat(1, [x, x * 2.0]),
    "slice": lambda x: sparse.slice(x, x.dense_shape // 3, [4, 3]),
    "split": lambda x: sparse.split(sparse.concat(0, [x, x]), num_split=2, axis=0)[1],
    "retain": lambda x: sparse.retain(x, x.values < 0.1),
    "fill": lambda x: sparse.fill_empty_rows(x, 2.0)[0],
    "add": lambda x: sparse.add(x, sparse.fill_empty_rows(x, -1.0)[0], threshold=0.01),
    "maximum": lambda x: sparse.maximum(x, sparse.retain(x * -1.0, x.indices[:, 0] > 0)),
    "scale": lambda x: x * ramp(x.dense_shape[1]),
    "softmax": sparse.softmax,
    "reduce": lambda x: sparse.reduce_max(x, 0, keepdims=True, output_is_sparse=True),
    "expand": lambda x: sparse.reduce_sum(sparse.expand_dims(x, 1), 1, output_is_sparse=True),
    "dense": lambda x: sparse.from_dense(sparse.to_dense(x)),
    "ragged": lambda x: tf.RaggedTensor.from_value_rowids(
        x.values, x.indices[:, 0], x.dense_shape[0]
    ).to_sparse(),
}


@pytest.mark.parametrize("seed", range(3))
def test_chain(seed):
    # Each three seeds share out one shuffle, so that every step is taken.
    names = random.Random(seed // 3).sample(sorted(STEPS), len(STEPS))[seed % 3 :: 3]

    def function(*parts):
        x = tf.SparseTensor(*parts)
        for name in names:
            x = STEPS[name](x)
        table = ramp(x.dense_shape[1])[:, None] * [1.0, 0.5]
        return x, sparse.reduce_sum(x, 1), sparse.sparse_dense_matmul(x, table)

    sizes = ((3, 4), 8), ((5, 2), 3), ((1, 1), 1), ((2, 3), 0)
    cases = [random_coo(seed, shape, entries) for shape, entries in sizes]
    assert_matches(function, *cases, specs=coo_specs(2))
