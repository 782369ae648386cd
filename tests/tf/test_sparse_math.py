"""Arithmetic on COO tensors against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.tf.harness import assert_matches
from tests.tf.sparse_cases import coo, coo_specs, f32, i32, random_coo, spec

raw = tf.raw_ops
NAN, INF = np.nan, np.inf
HUGE = [2**40, 2**40]


def pair(*operands):
    names = [f"{side}_{part}" for side in "ab" for part in ("indices", "values", "shape")]
    return dict(zip(names, operands, strict=True))


def test_add():
    def case(a, a_values, b, b_values, threshold=0, sizes=(3, 3)):
        return *coo(a, a_values, sizes[:1]), *coo(b, b_values, sizes[1:]), f32(threshold)

    assert_matches(
        lambda *x: raw.SparseAdd(**pair(*x[:6]), thresh=x[6]),
        case([1], [1], [1], [-1]),
        case([0, 1, 2], [0.25, 0.125, 0.125], [0, 1], [0.25, 0.125], threshold=0.5),
        case([0, 1], [NAN, NAN], [0], [1]),
        case([1, 1], [1, 2], [1], [10]),
        case([0, 1, 1, 2], [5, 1, 2, 6], [1, 1, 1, 2], [10, 20, 30, 40]),
        case([-1, 7], [1, 2], [7], [3]),
        case([], [], [2], [1]),
        case([], [], [], []),
        case([1], [1], [1], [1], sizes=(3, 4)),
        specs=[*coo_specs(1), *coo_specs(1), spec(tf.float32)],
    )


def test_sparse_with_sparse():
    def function(*x):
        return [
            raw.SparseAdd(**pair(*x), thresh=0.0),
            raw.SparseSparseMaximum(**pair(*x)),
            raw.SparseSparseMinimum(**pair(*x)),
        ]

    sizes = [(7, 6), (0, 3), (8, 0), (0, 0)]
    cases = [random_coo(a, (3, 4), a) + random_coo(b, (3, 4), b) for a, b in sizes]
    far = coo([[1, 2**39], [2**39, 1]], [1, -2], HUGE) + coo([[2**39, 1]], [-3], HUGE)
    assert_matches(function, *cases, far, specs=coo_specs(None) * 2)


def test_sparse_with_dense():
    def function(indices, values, shape, dense):
        x = {"sp_indices": indices, "sp_values": values, "sp_shape": shape}
        return [
            raw.SparseDenseCwiseMul(**x, dense=dense),
            raw.SparseDenseCwiseAdd(**x, dense=dense[0]),
            raw.SparseDenseCwiseDiv(**x, dense=dense),
            raw.SparseDenseCwiseMul(**x, dense=2.0),
        ]

    x, dense = coo([[1, 2], [0, 0], [1, 2]], [1, 2, 3], [2, 3]), f32([[1, 0, 3], [4, 5, 6]])
    assert_matches(
        function,
        (*x, dense),
        (*x, dense[1:]),
        (*x, dense[:, :1]),
        (*coo([], [], [2, 3]), dense),
        (*coo([[0, 1]], [1], [2, 3]), dense),
        (*coo([[0, 0]], [1], [1, 3]), dense),
        (*coo([[2, 0]], [1], [2, 3]), dense[:1]),
        (*x, dense[:, :2]),
        specs=[*coo_specs(None), spec(tf.float32, None, None)],
    )


def test_add_to_dense():
    dense = f32([[1, 2, 3], [4, 5, 6]])
    assert_matches(
        lambda i, v, s, b: raw.SparseTensorDenseAdd(a_indices=i, a_values=v, a_shape=s, b=b),
        (*coo([[1, 2], [0, 0], [1, 2]], [1, 2, 3], [2, 3]), dense),
        (*coo([], [], [2, 3]), dense),
        (*coo([[0, 3]], [1], [2, 3]), dense),
        (*coo([[0, 0]], [1], [1, 3]), dense),
        specs=[*coo_specs(2), spec(tf.float32, None, 3)],
    )


def test_matmul():
    def function(indices, values, shape, b):
        a = {"a_indices": indices, "a_values": values, "a_shape": shape}
        sizes = tf.reverse(shape, [0])
        flipped = {"a_indices": tf.reverse(indices, [1]), "a_values": values, "a_shape": sizes}
        return [
            raw.SparseTensorDenseMatMul(**a, b=b),
            raw.SparseTensorDenseMatMul(
                **flipped, b=tf.transpose(b), adjoint_a=True, adjoint_b=True
            ),
        ]

    b = f32([[1, 2], [3, 4], [INF, 6]])
    assert_matches(
        function,
        (*coo([[1, 1], [0, 0], [1, 1]], [1, 2, 3], [2, 3]), b),
        (*coo([[0, 2]], [0], [2, 3]), b),
        (*coo([], [], [2, 3]), b),
        (*coo([], [], [0, 3]), b),
        (*random_coo(0, (7, 2), 8, shuffled=True), b[:2]),
        (*coo([[2, 0]], [1], [2, 3]), b),
        (*coo([[0, 3]], [1], [2, 3]), b),
        (*coo([[-1, 0]], [1], [2, 3]), b),
        (*coo([[0, 0]], [1], [2, 2]), b),
        specs=[*coo_specs(2), spec(tf.float32, None, 2)],
    )


def test_softmax():
    assert_matches(
        lambda i, v, s: raw.SparseSoftmax(sp_indices=i, sp_values=v, sp_shape=s),
        coo([[2, 1], [0, 2], [0, 0]], [5, np.log(3), 0], [3, 3]),
        coo([[0, 1], [0, 1], [1, 0]], [1, 2, -INF], [3, 3]),
        coo([[1, 0], [1, 2]], [1000, 1001], [3, 3]),
        coo([], [], [3, 3]),
        random_coo(0, (2, 2, 3), 8, shuffled=True),
        coo([[0]], [1], [3]),
        specs=coo_specs(None),
    )


def reductions(indices, values, shape, axes, keep_dims):
    x = {"input_indices": indices, "input_values": values, "input_shape": shape}
    ops = [
        getattr(raw, f"SparseReduce{k}{form}") for k in ("Sum", "Max") for form in ("", "Sparse")
    ]
    return [op(**x, reduction_axes=axes, keep_dims=keep_dims) for op in ops]


REDUCED = [
    coo([[2, 1], [0, 0], [0, 2], [0, 2]], [-5, -1, -2, -3], [3, 3]),
    random_coo(1, (5, 4), 8, shuffled=True),
    coo([], [], [2, 3]),
]


@pytest.mark.parametrize(
    ("axes", "keep_dims", "rank"),
    [
        ([1, 1], False, 2),
        ([-2], True, None),
        ([], False, 2),
        ([0, 1], False, 2),
        ([-1, -2], False, None),
    ],
)
def test_reductions(axes, keep_dims, rank):
    assert_matches(lambda *x: reductions(*x, i32(axes), keep_dims), *REDUCED, specs=coo_specs(rank))


def test_reductions_over_axes_from_the_request():
    assert_matches(
        lambda *x: reductions(*x, keep_dims=True),
        *[(*REDUCED[0], i32([axis])) for axis in (1, -2, 2, -3)],
        specs=[*coo_specs(2), spec(tf.int32, 1)],
    )
