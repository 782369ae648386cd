"""Set operations against TensorFlow."""

import numpy as np
import tensorflow as tf

from tests.tf.harness import array, assert_matches
from tests.tf.sparse_cases import coo_specs, i32, i64, random_coo, spec

raw = tf.raw_ops
OPERATIONS = "union", "intersection", "a-b", "b-a"


def named(prefix, parts):
    return dict(zip((f"{prefix}_{p}" for p in ("indices", "values", "shape")), parts, strict=True))


def sets(seed, shape, entries, shuffled=False):
    indices, values, shape = random_coo(seed, shape, entries, shuffled)
    return indices, i32(values) // 2, shape


def test_sparse_sets():
    def function(*x):
        operands = named("set1", x[:3]) | named("set2", x[3:])
        return [
            *(raw.SparseToSparseSetOperation(**operands, set_operation=op) for op in OPERATIONS),
            raw.SetSize(**named("set", x[:3])),
        ]

    outside = i64([[0, 4]]), i32([1]), i64([3, 4])
    repeated = i64([[0, 1], [0, 1]]), i32([1, 2]), i64([3, 4])
    assert_matches(
        function,
        *[sets(a, (3, 4), a) + sets(b, (3, 3), b) for a, b in ((8, 7), (2, 5), (0, 3), (0, 0))],
        sets(0, (3, 4), 8, shuffled=True) + sets(1, (3, 3), 2),
        sets(0, (3, 4), 2) + sets(1, (2, 3), 2),
        outside + sets(1, (3, 3), 2),
        repeated + sets(1, (3, 3), 2),
        specs=coo_specs(None, tf.int32) * 2,
    )


def test_dense_sets():
    def function(dense, *sparse):
        return [
            raw.DenseToDenseSetOperation(set1=dense, set2=-dense[..., :1], set_operation="a-b"),
            raw.DenseToSparseSetOperation(
                set1=dense, **named("set2", sparse), set_operation="intersection"
            ),
        ]

    dense = i32(np.random.default_rng(0).integers(-2, 3, (2, 2, 3)))
    assert_matches(
        function,
        (dense, *sets(0, (2, 2, 4), 8)),
        (dense[:1], *sets(0, (1, 2, 4), 0)),
        (dense[:1], *sets(0, (2, 2, 4), 1)),
        specs=[spec(tf.int32, None, 2, 3), *coo_specs(3, tf.int32)],
    )


def test_sets_of_strings_are_in_byte_order():
    a = array([[b"b", b"a\0", b"\xff"], [b"longer word", b"longer", b""]])
    b = array([[b"a", b"B", b"b"], [b"longer words", b"", b"longer"]])
    assert_matches(
        lambda a, b: [
            raw.DenseToDenseSetOperation(set1=a, set2=b, set_operation=op) for op in OPERATIONS[:2]
        ],
        (a, b),
        (a[:0], b[:0]),
    )
