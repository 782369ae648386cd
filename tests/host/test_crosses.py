import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.host import crosses
from sparsejit.converter.errors import InputError
from tests.host.oracle import ours, random_strings, raw, strings, theirs

ROWS = 9


def words(rng, count):
    return random_strings(rng, [b"a", b"b", b"\0"], count, 4)


def integers(rng, count):
    return rng.integers(-(2**63), 2**63, count)


def ragged(rng, values):
    lengths = rng.integers(0, 4, ROWS)
    return tf.RaggedTensor.from_row_lengths(values(rng, lengths.sum()), lengths)


def parts(column):
    if isinstance(column, tf.RaggedTensor):
        return column.values, column.row_splits
    if isinstance(column, tf.SparseTensor):
        return column.indices, column.values, column.dense_shape
    return (tf.constant(column),)


def arrays(columns):
    return [part.numpy() for column in columns for part in parts(column)]


@pytest.mark.parametrize(("buckets", "seed"), [(0, 5), (1000, -7), (2**63 - 1, 0xDECAFCAFFE)])
def test_hashed_sparse_cross(buckets, seed):
    rng = np.random.default_rng(1)
    columns = [ragged(rng, words).to_sparse(), ragged(rng, integers).to_sparse()]
    columns += map(tf.constant, [words(rng, (2 * ROWS)).reshape(-1, 2), integers(rng, (ROWS, 1))])
    cross = crosses.hashed_cross(["sparse", "sparse", "dense", "dense"], buckets, seed)
    expected = theirs(lambda: parts(tf.sparse.cross_hashed(columns, buckets, seed)))
    assert ours(cross, *arrays(columns)) == expected


def test_unseeded_cross_starts_at_the_first_column():
    rng = np.random.default_rng(2)
    dense = [words(rng, 6).reshape(3, 2), integers(rng, 9).reshape(3, 3)]
    no_sparse = {"indices": [], "values": [], "shapes": []}
    options = {"num_buckets": 0, "strong_hash": False, "salt": [1, 2]}
    expected = theirs(raw.SparseCrossHashed, dense_inputs=dense, **no_sparse, **options)
    assert ours(crosses.hashed_cross(["dense"] * 2, 0, None), *dense) == expected


def test_ragged_and_joined_crosses():
    rng = np.random.default_rng(3)
    columns = [words(rng, 2 * ROWS).reshape(ROWS, 2), ragged(rng, words)]
    columns.append(ragged(rng, words).to_sparse())
    layouts = ["dense", "ragged", "sparse"]
    joined = crosses.joined_cross(layouts, b"_X_", ragged=True)
    assert ours(joined, *arrays(columns)) == theirs(lambda: parts(tf.ragged.cross(columns)))
    hashed = crosses.hashed_cross(layouts, 77, 3, ragged=True)
    expected = theirs(lambda: parts(tf.ragged.cross_hashed(columns, 77, 3)))
    assert ours(hashed, *arrays(columns)) == expected


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_empty_cross(shape):
    column = np.zeros(shape, np.int64)
    expected = theirs(lambda: parts(tf.sparse.cross_hashed([tf.constant(column)], 5, 1)))
    assert ours(crosses.hashed_cross(["dense"], 5, 1), column) == expected


def sparse(rows, shape):
    return np.array([[row, 0] for row in rows]), np.ones(len(rows), np.int64), np.array(shape)


@pytest.mark.parametrize(
    ("layouts", "operands", "message"),
    [
        (["sparse"], sparse([1, 0], [2, 1]), "row 0 out of order or range at entry 1"),
        (["sparse"], sparse([-1], [2, 1]), "row -1 out of order or range at entry 0"),
        (["sparse"], sparse([2], [2, 1]), "row 2 out of order or range"),
        (["sparse"], sparse([0], [-1, 1]), "has -1 rows"),
        (["sparse"], sparse([0], [2**40, 1]), "over the limit"),
        (["sparse"], sparse([0], [1, 1, 1]), "column 0 of the cross is not a matrix"),
        (["dense"], [strings([b"a"])], "is not a matrix"),
        (["dense"] * 2, [np.ones((2, 1), int), np.ones((3, 1), int)], "3 rows, but column 0 has 2"),
        (["ragged"], [np.ones(2, int), np.array([0, 3, 2])], "row splits must rise"),
        (["dense"] * 4, [np.ones((1, 1000), int)] * 4, "over the limit"),
        (["dense"] * 8, [np.ones((1, 256), int)] * 8, "too many entries"),
    ],
)
def test_bad_columns_are_rejected(layouts, operands, message):
    with pytest.raises(InputError, match=message):
        crosses.hashed_cross(layouts, 5, 1)(*operands)
