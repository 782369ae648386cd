"""Comparing a host routine with a TensorFlow op, bit for bit."""

import numpy as np
import tensorflow as tf

from sparsejit.converter.errors import InputError

raw = tf.raw_ops
REJECTED = "rejected"


def strings(values):
    return np.array(values, object)


def random_strings(rng, alphabet, count, longest):
    def one():
        picks = rng.integers(len(alphabet), size=rng.integers(longest + 1))
        return b"".join(alphabet[i] for i in picks)

    return strings([one() for _ in range(count)])


def _exact(array):
    """A comparable form that tells -0.0 from 0.0, and bytes from anything else."""
    assert isinstance(array, np.ndarray)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def ours(function, *operands, **attrs):
    try:
        results = function(*operands, **attrs)
    except InputError:
        return REJECTED
    return [_exact(array) for array in (results if isinstance(results, tuple) else [results])]


def theirs(op, *operands, **attrs):
    try:
        results = tf.nest.flatten(op(*operands, **attrs))
    # TensorFlow fails to decode its own message when that quotes bytes which are not UTF-8.
    except (tf.errors.InvalidArgumentError, UnicodeDecodeError):
        return REJECTED
    return [_exact(np.asarray(x.numpy(), x.dtype.as_numpy_dtype)) for x in results]
