import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter.ir.interpreter import Interpreter
from tests.tf.dense_cases import batches, floats, ints, spec
from tests.tf.harness import assert_matches, assert_same, lower

raw = tf.raw_ops
MATRICES = [(floats(*shape),) for shape in ((3, 4), (1, 6), (0, 3))]
UNUSUAL = np.float32([[1, np.nan, 3, 0], [np.inf, 2, -np.inf, 0], [-np.inf] * 4])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions(dtype):
    reducers = tf.reduce_sum, tf.reduce_prod, tf.reduce_max, tf.reduce_min, tf.reduce_mean

    def function(x):
        return [
            *(reduce(x, axis) for reduce in reducers for axis in (None, 0)),
            *(reduce(x, -1, keepdims=True) for reduce in reducers),
            tf.reduce_sum(x, []),
            tf.reduce_any(x > 0, 0),
            tf.reduce_all(x > -2),
            tf.math.reduce_euclidean_norm(x, 1),
            tf.cumsum(x),
            tf.cumsum(x, 0, exclusive=True, reverse=True),
            tf.math.cumprod(x, -1, exclusive=True),
        ]

    cases = [((x * 3).astype(dtype),) for (x,) in MATRICES]
    cases += [(UNUSUAL,)] * (dtype == np.float32)
    assert_matches(function, *cases, specs=[spec(None, None, dtype=dtype)])


def test_softmax_family():
    def function(x):
        labels = tf.nn.softmax(x * x)
        return [
            labels,
            tf.nn.log_softmax(x),
            tf.nn.softmax(x, 0),
            tf.nn.l2_loss(x),
            tf.reduce_logsumexp(x, 1),
            *raw.SoftmaxCrossEntropyWithLogits(features=x, labels=labels),
            tf.math.cumulative_logsumexp(x * 200, 1),
            tf.math.cumulative_logsumexp(x, 0, exclusive=True, reverse=True),
        ]

    assert_matches(function, *MATRICES, specs=[spec(None, None)])


def test_ranking():
    def function(x, k):
        targets = tf.range(tf.shape(x)[0]) * 2 - 1
        return [
            tf.argmax(x, 1),
            tf.argmin(x, -1, tf.int32),
            *tf.math.top_k(x, k),
            *tf.math.top_k(x, 2, index_type=tf.int64),
            tf.sort(x, 0),
            raw.NthElement(input=x, n=k),
            raw.NthElement(input=x, n=1, reverse=True),
            tf.math.in_top_k(targets, x, k),
            raw.InTopK(predictions=x, targets=targets, k=1),
        ]

    ties = np.float32([[1, 1, 0, 1], [2, 3, 3, 2], [0, np.inf, 0, -np.inf], [5, 4, 3, 2]])
    cases = [(x, np.int32(2)) for (x,) in [*MATRICES[:2], (ties,)]]
    assert_matches(function, *cases, specs=[spec(None, None), spec(dtype=tf.int32)])


def test_approximate_top_k():
    @tf.function(jit_compile=True)
    def function(x):
        return [*tf.math.approx_max_k(x, 2), *tf.math.approx_min_k(x, 1, reduction_dimension=0)]

    assert_matches(function, (floats(3, 6),))


def test_searching():
    def function(x):
        rows = tf.cumsum(tf.ones_like(x), 1) - 2
        return [
            tf.searchsorted(rows, x, "left"),
            tf.searchsorted(rows, x, "right", tf.int64),
            tf.searchsorted([[0.0, 1, 1, 3]], tf.reshape(x, [1, -1]), "right"),
            raw.Bucketize(input=x, boundaries=[-1, 0, 0, 1.0]),
            raw.Bucketize(input=tf.cast(x, tf.float64) + 0.1, boundaries=[0.1, 2]),
            raw.Bucketize(input=tf.cast(x > 0, tf.int64) * 16777219, boundaries=[0.5, 16777220]),
            raw.Bucketize(input=x, boundaries=[]),
        ]

    assert_matches(function, *batches(4), (UNUSUAL,))


def test_boosted_trees_buckets():
    """TensorFlow still reads this op, but no longer has a kernel to compare with."""

    def function(x):
        return raw.BoostedTreesBucketize(float_values=[x, x], bucket_boundaries=[[1.0, 2, 3], []])

    _, graph = lower(function, [spec(None)])
    buckets, unbounded = Interpreter(graph, bind_host_op)([np.float32([0, 1, 1.5, 3, 9, np.nan])])
    assert_same(buckets, ints(0, 0, 1, 2, 2, 0))
    assert_same(unbounded, ints(0, 0, 0, 0, 0, 0))


def test_products():
    w, stack = floats(4, 5), floats(2, 1, 4, 2)

    def function(x):
        flat, whole = x[:, 0], tf.cast(x * 9, tf.int8)
        return [
            flat @ w,
            tf.matmul(flat, flat, transpose_a=True),
            raw.MatMul(a=flat, b=flat, transpose_b=True, grad_a=True),
            x @ stack,
            tf.matmul(x, x, adjoint_b=True),
            raw.BatchMatMul(x=x, y=x, adj_x=True),
            tf.matmul(whole, whole, adjoint_b=True, output_type=tf.int32),
            tf.tensordot(x, w, 1),
            tf.einsum("abc,cd->abd", x, w),
            tf.einsum("...c,...c->...", x, x),
            tf.einsum("abc,dbc->da", x, x),
            tf.linalg.cross(x[:, 0, :3], x[:, 1, 1:]),
            tf.einsum("aii->a", x[:, :, :3]),
        ]

    assert_matches(function, *batches(3, 4))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: tf.argmax(x[:i]), 1, 0),
        (tf.math.top_k, 4, 5),
        (lambda x, i: tf.einsum("a,a->", x, x[:i]), 4, 1),
        (lambda x, i: raw.NthElement(input=x, n=i), 3, -1),
        (lambda x, i: x[None] @ x[:i, None], 4, 3),
    ],
)
def test_errors(function, good, bad):
    assert_matches(function, *[(floats(4), np.int32(i)) for i in (good, bad)])
