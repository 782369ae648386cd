"""Inputs for the tests of sparse and ragged ops."""

import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.runtime import Options, Pipeline, bind_host_op
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.tf.harness import array, assert_same, lower


class Lowered:
    """A lowered function, for cases where TensorFlow's own answer is not the one wanted."""

    def __init__(self, function, specs):
        _, graph = lower(function, specs)
        jitted = Pipeline(graph, Options(poison=True, smallest_bucket=8))
        self.runners = [Interpreter(graph, bind_host_op), jitted]

    def gives(self, case, expected):
        expected = list(expected)
        for run in self.runners:
            for got, want in zip(run([array(x) for x in case]), expected, strict=True):
                assert_same(got, array(want.numpy() if tf.is_tensor(want) else want))

    def raises(self, case, message):
        for run in self.runners:
            with pytest.raises(InputError, match=message):
                run([array(x) for x in case])


def i64(x, width=None):
    array = np.array(x, np.int64)
    return array if width is None else array.reshape(len(array), width)


def i32(x):
    return np.array(x, np.int32)


def f32(x):
    return np.array(x, np.float32)


def words(numbers):
    """A string for each number, equal where the numbers are."""
    flat = [b"w%g" % number for number in np.ravel(numbers)]
    return np.array(flat, object).reshape(np.shape(numbers))


def coo(indices, values, shape):
    return i64(indices, len(shape)), f32(values), i64(shape)


def random_coo(seed, shape, entries, shuffled=False):
    """Distinct indices, with small whole values."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation(int(np.prod(shape)))[:entries]
    indices = np.stack(np.unravel_index(cells if shuffled else np.sort(cells), shape), 1)
    return i64(indices), f32(rng.integers(-4, 5, len(cells))), i64(shape)


def coo_specs(rank, dtype=tf.float32):
    """A rank of None is not known until the request."""
    return [spec(tf.int64, None, rank), spec(dtype, None), spec(tf.int64, rank)]


def spec(dtype, *shape):
    return tf.TensorSpec(shape, dtype)


def splits_of(lengths):
    return i64([0, *np.cumsum(lengths)])
