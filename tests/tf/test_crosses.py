import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter.errors import UnsupportedOpError
from tests.tf.harness import assert_matches, lower

raw = tf.raw_ops


def case(lengths, dense_rows=None):
    """A sparse column of words, one of integers, and a dense column of each."""
    rng = np.random.default_rng(sum(lengths))
    rows, count = len(lengths) if dense_rows is None else dense_rows, sum(lengths)
    indices = [[row, place] for row, length in enumerate(lengths) for place in range(length)]
    return (
        np.array(indices, np.int64).reshape(-1, 2),
        np.array([b"w%d" % i for i in range(count)], object),
        rng.integers(-(2**63), 2**63, count),
        np.array([len(lengths), 3]),
        np.array([b"d%d" % i for i in range(2 * rows)], object).reshape(rows, 2),
        rng.integers(-9, 9, (rows, 1)),
    )


CASES = case([2, 0, 1, 3]), case([0]), case([]), case([1, 1], dense_rows=3)


def test_sparse_crosses():
    def crosses(indices, words, ids, shape, dense_words, dense_ids):
        columns = [tf.SparseTensor(indices, x, shape) for x in (words, ids)]
        columns += [dense_words, dense_ids]
        sparse = {"indices": [indices] * 2, "values": [words, ids], "shapes": [shape] * 2}
        joined = {"hashed_output": False, "num_buckets": 0, "hash_key": 0}
        joined |= {"out_type": tf.string, "internal_type": tf.int64}
        salted = {"num_buckets": 1000, "salt": np.array([-1, 2]), **sparse}
        return (
            tf.sparse.cross_hashed(columns),
            tf.sparse.cross_hashed([dense_ids], 100, hash_key=-5),
            tf.sparse.cross(columns, separator="+"),
            raw.SparseCross(dense_inputs=[dense_ids], **sparse, **joined),
            raw.SparseCrossHashed(dense_inputs=columns[2:], strong_hash=False, **salted),
            raw.SparseCrossHashed(dense_inputs=[dense_words], strong_hash=True, **salted),
        )

    assert_matches(crosses, *CASES)


def test_ragged_crosses():
    def crosses(indices, words, ids, shape, dense_words, dense_ids):
        splits = tf.range(tf.shape(dense_ids)[0] + 1) * 2
        ragged = tf.RaggedTensor.from_row_splits(
            tf.reshape(dense_words, [-1]), splits, validate=False
        )
        columns = [dense_ids, tf.SparseTensor(indices, ids, shape), ragged, dense_words]
        return tf.ragged.cross(columns), tf.ragged.cross_hashed(columns, 50, 7)

    assert_matches(crosses, *CASES)


def test_the_cross_that_crashes_tensorflow_is_refused():
    def cross(ids):
        options = {"num_buckets": 5, "strong_hash": True, "salt": [1, 2]}
        return raw.SparseCrossHashed(
            indices=[], values=[], shapes=[], dense_inputs=[ids], **options
        )

    with pytest.raises(UnsupportedOpError, match="strong hash of dense integers"):
        lower(cross, [tf.TensorSpec([None, 1], tf.int64)])
