import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.tf.dense_cases import ints, spec
from tests.tf.harness import assert_matches, lower

raw = tf.raw_ops
UNLIKELY = 1e-9  # the numbers are fresh on every run, so a sound generator must all but never fail


def test_distributions():
    def function(x):
        shape = tf.shape(x)
        return [
            tf.random.uniform(shape),
            tf.random.normal(shape, dtype=tf.float64),
            tf.random.truncated_normal(shape),
            tf.random.uniform(shape, -(2**62), 2**62, tf.int64),
            tf.random.uniform(shape, -1, 3, tf.int32),
            tf.random.categorical([[0.0, -np.inf, np.log(3)]], shape[0])[0],
            tf.random.shuffle(x),
        ]

    _, graph = lower(function, [spec(None)])
    x = np.arange(3000, dtype=np.float32)
    for run in (Interpreter(graph, bind_host_op), Pipeline(graph, Options(poison=True))):
        results = uniform, normal, truncated, wide, narrow, classes, shuffled = run([x])
        assert stats.kstest(uniform, "uniform").pvalue > UNLIKELY
        assert stats.kstest(normal, "norm").pvalue > UNLIKELY
        assert stats.kstest(truncated, "truncnorm", (-2, 2)).pvalue > UNLIKELY
        assert np.abs(truncated).max() <= 2
        assert stats.kstest(wide / 2**62, "uniform", (-1, 2)).pvalue > UNLIKELY
        assert set(narrow) == {-1, 0, 1, 2}
        assert stats.chisquare(np.bincount(narrow + 1)).pvalue > UNLIKELY
        assert set(classes) == {0, 2}
        assert stats.binomtest(int((classes == 2).sum()), len(x), 0.75).pvalue > UNLIKELY
        np.testing.assert_array_equal(np.sort(shuffled), x)
        assert stats.pearsonr(shuffled, x).pvalue > UNLIKELY
        for first, second in zip(results, run([x]), strict=True):
            assert first.shape == x.shape
            assert (first != second).any()


def test_stateless_uniform_numbers_are_tensorflows():
    def function(seed, n):
        uniform = tf.random.stateless_uniform
        return [
            uniform([n, 3], seed),
            uniform([n], seed, dtype=tf.float64),
            uniform([n], seed, dtype=tf.float16),
            uniform([n], seed, -5, 1000, tf.int32),
            uniform([n], seed, -(2**62), 2**62 + 9, tf.int64),
            tf.random.split(seed),
            raw.StatelessRandomUniform(shape=[], seed=seed),
        ]

    cases = (ints(1, 2), np.int32(5)), (ints(-7, 2**31 - 1), np.int32(2)), (ints(0, 0), np.int32(0))
    specs = [spec(2, dtype=tf.int32), spec(dtype=tf.int32)]
    assert_matches(function, *cases, specs=specs, rtol=0, atol=0)


def test_stateless_normal_numbers_are_tensorflows():
    def function(x):
        dtypes = tf.float32, tf.float64
        return [tf.random.stateless_normal(tf.shape(x), [3, 2**40], dtype=t) for t in dtypes]

    assert_matches(function, (np.zeros(7),))


def test_other_stateless_streams_are_refused():
    def function(seed):
        other = tf.random.stateless_uniform([2], seed, alg="threefry")
        return [tf.random.stateless_truncated_normal([2], seed), other]

    with pytest.raises(UnsupportedOpError, match="StatelessTruncatedNormalV2") as error:
        lower(function, [spec(2, dtype=tf.int32)])
    assert "Philox" in str(error.value)
