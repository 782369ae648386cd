"""The ops that rearrange COO entries, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import coo, coo_specs, f32, i64, random_coo, spec

raw = tf.raw_ops
SIDE = 3037000499  # of the largest square with fewer than 2**63 cells


def reshape(indices, shape, new_shape):
    return raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=new_shape)


def reshaping(indices, shape, new_shape):
    return i64(indices, len(shape)), i64(shape), i64(new_shape)


def test_reshape_of_matrices():
    outside = [[0, 5], [-1, 0], [9, 9]]
    cases = [
        ([[0, 1], [1, 2]], [2, 3], [-1, 2]),
        *[([[0, 1]], [2, 3], bad) for bad in ([-1, -1], [-2, 3], [4, 2], [4, -1], [0, 3])],
        ([[0, 1]], [-2, -3], [2, 3]),
        ([], [2, 3], [3, -1]),
        ([], [0, 3], [-1, 3]),
        ([], [3, 0], [3, -1]),
        ([], [0, 3], [5, 0]),
        ([], [0, 3], [0, -1]),
        ([[0, 0]], [0, 3], [3, 0]),
        ([[0, 0]], [0, 3], [0, 3]),
        (outside, [2, 3], [2, 3]),
        (outside, [2, 3], [-1, 3]),
        ([[0, 5], [2, 0], [9, 9]], [2, 3], [3, 2]),
        ([[0, -1], [-1, 0], [1, -1], [-3, -2]], [2, 3], [3, 2]),
        ([[0, 0]], [2**32, 2**31], [2**32, 2**31]),
        ([[0, 0]], [2, 3], [2**32, 2**31]),
        ([[2**62, 1]], [2, 4], [4, 2]),
    ]
    specs = [spec(tf.int64, None, 2), spec(tf.int64, 2), spec(tf.int64, 2)]
    assert_matches(reshape, *[reshaping(*case) for case in cases], specs=specs)


def test_reshape_between_ranks():
    cube = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 2, 3]]
    cases = [
        ([[1, 2], [0, 1], [0, 1]], [2, 3], [6]),
        ([], [0, 3], [-1]),
        ([[99999, 99999]], [10**5, 10**5], [-1]),
        ([[SIDE - 1, SIDE - 1]], [SIDE, SIDE], [-1]),
        *[([[]], [], new_shape) for new_shape in ([1, 1], [-1], [])],
        ([[0, 0]], [1, 1], []),
        ([[4]], [6], [2, 3]),
        ([[2**63 - 2]], [2**63 - 1], [7, -1]),
        (cube, [2, 3, 6], [9, -1]),
        (cube, [2, 3, 4], [9, -1]),
    ]
    assert_matches(
        reshape,
        *[reshaping(*case) for case in cases],
        (i64([[0, 1]]), i64([6]), i64([2, 3])),
        specs=[spec(tf.int64, None, None), spec(tf.int64, None), spec(tf.int64, None)],
    )


def test_reorder():
    def function(indices, values, shape):
        kinds = values, values > 0, tf.as_string(values)
        return [
            raw.SparseReorder(input_indices=indices, input_values=x, input_shape=shape)
            for x in kinds
        ]

    mixed = [[1, 0], [0, 2], [0, 1]]
    assert_matches(
        function,
        random_coo(0, (3, 4), 8, shuffled=True),
        coo([[1, 0], [0, 2], [1, 0], [0, 2]] * 2, range(8), [2, 3]),
        coo([[5, 0], [0, 9], [1, 0]], [1, 2, 3], [2, 3]),
        coo([[1, 0], [-1, 2], [0, -4], [0, 0]], [1, 2, 3, 4], [2, 3]),
        coo([[2**39, 1], [1, 2**39], [1, 3]], [1, 2, 3], [2**40, 2**40]),
        *[coo(mixed, [1, -2, 3], shape) for shape in ([0, 0], [-1, 3])],
        coo([], [], [2, 3]),
        coo([[4095] * 6, [0] * 6], [1, 2], [4096] * 6),
        random_coo(0, (2,) * 7, 8, shuffled=True),
        coo([[]], [1], []),
        (i64(mixed), f32([1, 2]), i64([2, 3])),
        (i64(mixed), f32([1, 2, 3]), i64([6])),
        specs=coo_specs(None),
    )


def test_fill_empty_rows():
    def function(indices, values, shape):
        x = {"indices": indices, "dense_shape": shape}
        return [
            raw.SparseFillEmptyRows(**x, values=values, default_value=-1.0),
            raw.SparseFillEmptyRows(**x, values=tf.as_string(values), default_value="none"),
        ]

    assert_matches(
        function,
        coo([[2, 3], [0, 2], [2, 1], [0, 0]], [1, 2, 3, 4], [4, 4]),
        coo([[1, 0], [0, 1]], [1, 2], [2, 2]),
        coo([[0, 9], [0, -1], [0, 9]], [1, 2, 3], [2, 2]),
        *[coo([[row, 0]], [1], [2, 2]) for row in (-1, 2)],
        coo([[0, 0]], [1], [0, 2]),
        *[coo([], [], shape) for shape in ([2, 3], [2, 0], [0, 3])],
        coo([[1]], [1], [3]),
        coo([[1, 1, 1]], [1], [3, 2, 2]),
        specs=coo_specs(None),
    )


def to_dense(indices, values, shape, default=0.0, **attrs):
    return raw.SparseToDense(
        sparse_indices=indices,
        output_shape=shape,
        sparse_values=values,
        default_value=default,
        **attrs,
    )


@pytest.mark.parametrize("validate", [True, False])
def test_to_dense(validate):
    def function(indices, values, shape):
        return [
            to_dense(indices, values, shape, validate_indices=validate),
            to_dense(indices[:, 0], 7.0, shape, -1.0, validate_indices=validate),
            to_dense(indices, tf.as_string(values), shape, "none", validate_indices=validate),
            to_dense(1, 5.0, tf.cast(shape, tf.int32), validate_indices=validate),
        ]

    lists = [0, 2], [], [2, 0], [1, 1, 1], [3], [-1]
    cases = [coo(indices, np.arange(len(indices)) + 1, [3]) for indices in lists]
    assert_matches(function, *cases, specs=coo_specs(1))


def test_concat():
    def function(*x):
        def concat(axis, values=x[1::3]):
            return raw.SparseConcat(indices=x[::3], values=values, shapes=x[2::3], concat_dim=axis)

        return concat(-1), concat(1, [tf.as_string(values) for values in x[1::3]])

    def pieces(*layouts):
        return [part for n, shape in layouts for part in random_coo(n, shape, n, shuffled=True)]

    assert_matches(
        function,
        pieces((3, (2, 3)), (2, (2, 1)), (3, (2, 4))),
        pieces((0, (2, 3)), (2, (2, 1)), (0, (2, 4))),
        pieces((0, (2, 3)), (0, (2, 1)), (0, (2, 4))),
        pieces((1, (2, 3)), (1, (2, 1)), (1, (3, 4))),
        specs=coo_specs(None) * 3,
    )


def test_concat_of_rows():
    assert_matches(
        lambda *x: raw.SparseConcat(indices=x[::3], values=x[1::3], shapes=x[2::3], concat_dim=0),
        random_coo(0, (2, 3), 4, shuffled=True) + random_coo(1, (4, 3), 4, shuffled=True),
        specs=coo_specs(2) * 2,
    )


def test_slice():
    indices, shape = i64([[2, 2], [0, 1], [1, 1], [1, 1]]), i64([3, 3])
    windows = ([1, 1], [9, 9]), ([5, 0], [1, 3]), ([0, 0], [-1, 3]), ([-1, 0], [2, 3])
    assert_matches(
        lambda i, v, s, start, size: [
            raw.SparseSlice(indices=i, values=values, shape=s, start=start, size=size)
            for values in (v, tf.as_string(v))
        ],
        *[(indices, f32([1, 2, 3, 4]), shape, i64(start), i64(size)) for start, size in windows],
        (*coo([], [], [3, 3]), i64([0, 1]), i64([2, 0])),
        specs=[*coo_specs(None), spec(tf.int64, None), spec(tf.int64, None)],
    )


@pytest.mark.parametrize(("count", "rank"), [(2, None), (3, 2)])
def test_split(count, rank):
    x = random_coo(0, (2, 5), 8, shuffled=True)
    assert_matches(
        lambda i, v, s, axis: raw.SparseSplit(
            split_dim=axis, indices=i, values=v, shape=s, num_split=count
        ),
        *[(*x, i64(axis)) for axis in (1, -1, 0, 2)],
        (*coo([], [], [6, 1]), i64(0)),
        (*coo([], [], [6, 1]), i64(1)),
        (*coo([[0, 5]], [1], [2, 5]), i64(1)),
        specs=[*coo_specs(rank), spec(tf.int64)],
    )
