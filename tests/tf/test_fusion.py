"""Fused embedding lookups give TensorFlow's results and errors, with none of its copies."""

import numpy as np
import pytest
import tensorflow as tf

from tests.runtime.graphs import coo_batch, floats, ints
from tests.tf.harness import assert_matches, lower

TABLE = floats(12, 3)
SPECS = [
    tf.TensorSpec([None, 2], tf.int64),
    tf.TensorSpec([None], tf.int64),
    tf.TensorSpec([2], tf.int64),
    tf.TensorSpec([None], tf.float32),
]
COPIES = {"nonzero", "unique", "sparse_fill_empty_rows", "scatter_nd"}


def cases():
    rng = np.random.default_rng(0)
    found = [
        coo_batch(rng, batch, per_row, 12) for batch, per_row in [(6, 2), (6, 0), (1, 3), (0, 1)]
    ]
    pruned, shuffled, bad_id, bad_row, pruned_bad_row = (coo_batch(rng, 6, 2, 12) for _ in range(5))
    pruned[1][::2] = -1
    shuffled[0] = shuffled[0][::-1]
    bad_id[1][-1] = 12
    bad_row[0][-1, 0] = pruned_bad_row[0][-1, 0] = 6
    pruned_bad_row[1][-1] = -1
    found += [pruned, shuffled, bad_id, bad_row, pruned_bad_row]
    return [[*case, floats(len(case[1]))] for case in found]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("default_id", [None, 5])
def test_safe_lookups_become_bags(weighted, default_id):
    def model(indices, ids, shape, weights):
        ids, weights = (tf.SparseTensor(indices, values, shape) for values in (ids, weights))
        return [
            tf.nn.safe_embedding_lookup_sparse(
                tf.constant(TABLE), ids, weights if weighted else None, combiner, default_id
            )
            for combiner in ("sum", "mean", "sqrtn")
        ]

    assert not COPIES & {node.op for node in lower(model, SPECS)[1].nodes}
    assert_matches(model, *cases(), specs=SPECS)


def test_partitions_become_one_table():
    def model(indices, ids, shape, _):
        parts = [tf.constant(part) for part in np.array_split(TABLE, 5)]
        return tf.nn.safe_embedding_lookup_sparse(parts, tf.SparseTensor(indices, ids, shape))

    assert not {"scatter_nd", "unique"} & {node.op for node in lower(model, SPECS)[1].nodes}
    assert_matches(model, *cases(), specs=SPECS)


def test_a_segment_sum_of_gathered_rows_still_checks_the_ids_that_it_drops():
    def model(ids, rows):
        return tf.math.unsorted_segment_sum(tf.gather(TABLE, ids), rows, 3)

    pairs = [([1, 2, 3], [2, -1, 2]), ([1, 12], [0, -1]), ([1], [3]), ([], []), ([1, 2], [0])]
    specs = [tf.TensorSpec([None], tf.int64)] * 2
    assert "embedding_bag" in {node.op for node in lower(model, specs)[1].nodes}
    assert_matches(model, *[[ints(x) for x in pair] for pair in pairs], specs=specs)


def test_a_default_id_outside_the_table_raises_only_for_an_empty_row():
    def model(indices, ids, shape, _):
        sparse = tf.SparseTensor(indices, ids, shape)
        return tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), sparse, default_id=99)

    full, gappy = ([ints([[0, 0]]), ints([3]), ints([rows, 1]), floats(1)] for rows in (1, 2))
    assert_matches(model, full, gappy, specs=SPECS)
