"""Gathers and scatters against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter.errors import UnsupportedOpError
from tests.tf.harness import assert_matches, lower
from tests.tf.sparse_cases import f32, i32, i64, spec

raw = tf.raw_ops
P = f32([[1, 2, 3], [4, 5, 6]])
ANY = [tf.TensorSpec(None, tf.float32), tf.TensorSpec(None, tf.int64)]


def zeros(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


def test_gather_nd_of_any_rank():
    assert_matches(
        lambda params, indices: raw.GatherNd(params=params, indices=indices),
        *[(P, zeros(*shape)) for shape in ((2, 0), (0,), (0, 2), (0, 1), (), (1, 3))],
        (f32(1), zeros(1, 0)),
        *[(np.ones((1,) * depth, np.float32), zeros(1, depth)) for depth in (7, 8)],
        specs=ANY,
    )


@pytest.mark.parametrize("policy", ["", "DEFAULT", "ERROR", "IGNORE"])
def test_gather_nd_with_bad_indices(policy):
    def function(params, indices):
        def gather(params, indices):
            return raw.GatherNd(params=params, indices=indices, bad_indices_policy=policy)

        return [
            gather(params, indices),
            gather(params, indices[:, :1]),
            gather(params, indices[:, :0]),
            gather(tf.as_string(params), indices),
        ]

    lists = [[1, 2], [0, 0]], [[2, 0]], [[0, 3]], [[-1, 0]], [[0, 3], [-1, 0], [1, 1]]
    assert_matches(
        function,
        *[(P, i64(indices)) for indices in lists],
        (P[:0], zeros(0, 2)),
        (P[:0], zeros(1, 2)),
        (P[:, :0], zeros(1, 2)),
        specs=[spec(tf.float32, None, None), spec(tf.int64, None, 2)],
    )


@pytest.mark.parametrize("depth", [0, 1])
def test_gather_nd_from_nothing(depth):
    assert_matches(
        lambda params, indices: raw.GatherNd(params=params, indices=indices),
        (P[:0], zeros(0, depth)),
        (P[:0], zeros(1, depth)),
        (P[:, :0], zeros(1, depth)),
        specs=[spec(tf.float32, None, None), spec(tf.int64, None, depth)],
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: raw.GatherNd(params=x, indices=at, bad_indices_policy="CLAMP"),
        lambda x, at: raw.GatherV2(params=x, indices=at, axis=tf.rank(P) - 2, batch_dims=1),
    ],
    ids=["unknown policy", "batch_dims above axis"],
)
def test_impossible_gathers_are_refused(function):
    with pytest.raises(UnsupportedOpError, match=r"bad_indices_policy|batch_dims"):
        lower(function, [spec(tf.float32, None, 3), spec(tf.int64, None, 2)])


def test_batched_gather():
    def function(params, indices):
        cube = tf.stack([params, params + 6], 1)
        return [
            raw.GatherV2(params=params, indices=indices, axis=1, batch_dims=1),
            raw.GatherV2(params=params, indices=indices, axis=1, batch_dims=-1),
            raw.GatherV2(params=params, indices=indices[:, 0], axis=1, batch_dims=1),
            raw.GatherV2(params=cube, indices=indices[:, :1], axis=2, batch_dims=1),
        ]

    assert_matches(
        function,
        (P, i32([[2, 0], [1, 1]])),
        (P, i32([[2, 0], [0, 1]])),
        (P[:0], zeros(0, 2, dtype=np.int32)),
        (P, i32([[2, 0]] * 3)),
        (P, i32([[2, 3], [0, 1]])),
    )


def test_gather():
    assert_matches(
        lambda params, indices: [
            raw.GatherV2(params=params, indices=indices, axis=0),
            raw.Gather(params=tf.as_string(params), indices=indices[None]),
        ],
        *[(P, i64(indices)) for indices in ([1, 1, 0], [], [-1], [2])],
        specs=[spec(tf.float32, None, None), spec(tf.int64, None)],
    )


def test_gather_of_nothing_checks_no_index():
    assert_matches(
        lambda params, indices: raw.GatherV2(params=params, indices=indices, axis=0),
        (P[:, :0], i64([7])),
        specs=[spec(tf.float32, None, None), spec(tf.int64, None)],
    )


@pytest.mark.parametrize("policy", ["", "IGNORE"])
def test_scatters(policy):
    def function(base, indices, updates):
        common = {"indices": indices, "bad_indices_policy": policy}
        ops = [getattr(raw, f"TensorScatter{k}") for k in ("Update", "Add", "Sub", "Max", "Min")]
        strings, shape = tf.as_string(updates), tf.shape(base, tf.int64)
        return [
            *(op(tensor=base, updates=updates, **common) for op in ops),
            *(raw.ScatterNd(updates=x, shape=shape, **common) for x in (updates, updates > 0)),
            raw.ScatterNdNonAliasingAdd(input=base, updates=updates, **common),
            raw.ScatterNd(updates=strings, shape=shape, **common),
            raw.TensorScatterUpdate(tensor=tf.as_string(base), updates=strings, **common),
            raw.ScatterNd(updates=updates[:, None] * [1, 2], shape=[2, 3, 2], **common),
        ]

    assert_matches(
        function,
        (P, i64([[1, 2], [1, 2]]), f32([9, -1])),
        (P, i64([[0, 0], [1, 1]]), f32([np.nan, 2])),
        (P, zeros(0, 2), f32([])),
        (P, i64([[0, 3], [1, 1]]), f32([7, 8])),
        (P, i64([[-1, 0], [1, 1]]), f32([7, 8])),
        (P, i64([[0, 0], [1, 1]]), f32([7])),
    )


def test_dense_ops_named_sparse():
    def function(x, labels):
        half = tf.cast(x, tf.bfloat16)
        return [
            raw.SparseMatMul(a=x, b=half, transpose_a=True, a_is_sparse=True),
            raw.SparseMatMul(a=half, b=x, transpose_b=True, b_is_sparse=True),
            raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels),
        ]

    lists = [2, 0], [3, 0], [0, -1], [0]
    assert_matches(function, *[(P - 2, i32(labels)) for labels in lists], (P[:0], i32([])))
