"""Seeded operands for the tests of dense ops."""

import numpy as np
import tensorflow as tf


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def batches(*shape, sizes=(3, 1, 0), dtype=np.float32):
    """One case for each batch size."""
    return [(floats(size, *shape, dtype=dtype),) for size in sizes]


def spec(*shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype)
