"""From 4,096 elements on, XLA gives reductions to a library with its own idea of NaN and casts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import sparsejit
from sparsejit.converter import ir
from tests.runtime.graphs import assert_jit_agrees, build, f32, floats
from tests.tf.harness import assert_matches, assert_same


def spoilt(rows=128, width=64):
    """Row i of the first `width` has NaN in column i, and some later ones have infinities."""
    x = floats(rows, width)
    x[range(width), range(width)] = np.nan
    x[-1, 3], x[-2, 5], x[-3, :2], x[-4] = np.inf, -np.inf, (np.inf, -np.inf), -np.inf
    return x


def extremes(x):
    weights = tf.ones([64, 1], x.dtype)
    pieces = tf.nn.relu(x), tf.nn.relu6(x), tf.maximum(x[::-1], x), tf.minimum(x, x[:, :1])
    return [
        *(reduce(x, axis) for reduce in (tf.reduce_max, tf.reduce_min) for axis in (0, 1, None)),
        *(tf.reduce_sum(piece, 1) for piece in pieces),
        tf.reduce_max(tf.clip_by_value(x, -1, 1), 1),
        tf.nn.relu(x) @ weights,
    ]


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.float16, tf.bfloat16], ids=repr)
def test_maxima_and_minima_keep_nan(dtype):
    # Small whole numbers, whose sums are exact in every type.
    assert_matches(extremes, [np.rint(spoilt()).astype(dtype.as_numpy_dtype)])


def test_softmax_and_its_kin_keep_nan():
    # TensorFlow's own softmax of such rows depends on whether it uses oneDNN.
    graph = build(lambda x: [ir.softmax(x), ir.softmax(x, log=True)], f32(None, 64))
    assert_jit_agrees(graph, [[spoilt()]])
    assert_matches(lambda x: tf.reduce_logsumexp(x, 1), [spoilt()])


@pytest.mark.parametrize(
    ("window", "strides"), [((2, 2), (2, 2)), ((3, 3), (2, 2)), ((8, 8), (1, 1)), ((2, 1), (3, 1))]
)
def test_a_pool_keeps_nan(window, strides):
    def pooled(x):
        sliding = {"strides": strides, "dilations": (1, 1), "padding": ((0, 0), (0, 0))}
        y = ir.pool(x, kind="max", window=window, **sliding)
        return y, ir.reduce_sum(y, 3)

    assert_jit_agrees(build(pooled, f32(None, 8, 8, 32)), [[spoilt(512).reshape(16, 8, 8, 32)]])


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_running_and_scattered_extremes_keep_nan(kernels):
    def function(x):
        ids = ir.iota(ir.dim(x, 0))
        found = [ir.cumulative(x, kind=kind, axis=1) for kind in ("max", "min")]
        found += [ir.segment_reduce(x, ids // 2, 64, kind, 0) for kind in ("max", "min")]
        found.append(ir.segment_reduce(x, ids * 0, 1, "max", 0))
        return [*found, *(ir.reduce_sum(y, 1) for y in found), ir.arg_reduce(x, kind="max", axis=1)]

    assert_jit_agrees(build(function, f32(None, 64)), [[spoilt()]], kernels)


@pytest.mark.parametrize(
    "types",
    [
        (tf.float64, tf.float32, tf.float64),
        (tf.float64, tf.bfloat16, tf.float64),
        (tf.float32, tf.bfloat16, tf.float32),
        (tf.float32, tf.float16, tf.float32),
        (tf.int8, tf.uint8, tf.float32),
        (tf.uint8, tf.int8, tf.float32),
    ],
    ids=lambda types: types[1].name,
)
def test_a_cast_that_is_undone_still_rounds_or_wraps(types):
    source, through, result = types
    x = np.zeros((64, 128))
    x[:4, 0] = (1.0001, 100_003, 2**24 + 1, 3.4e38) if source.is_floating else (-3, 129, 5, 255)
    x = (x if source.is_floating else x.astype(int)).astype(source.as_numpy_dtype)
    assert_matches(
        lambda x: tf.reduce_sum(tf.cast(tf.cast(x, through), result), 1), [x], rtol=0, atol=0
    )


def test_a_model_keeps_nan_under_its_callers_jit():
    @tf.function(input_signature=[tf.TensorSpec([None, 64])], autograph=False)
    def function(x):
        return {"top": tf.reduce_max(x, 1), "relu": tf.nn.relu(x)}

    x = spoilt()
    apply, weights = sparsejit.from_function(function).as_jax({"x": x})

    @jax.jit
    def caller(x):
        outputs = apply(weights, {"x": x})
        return outputs["top"], jnp.sum(outputs["relu"], 1)

    top, total = map(np.asarray, caller(x))
    assert_same(top, x.max(1))
    assert_same(total, np.maximum(x, 0).sum(1))
