"""The six spellings of record parsing. tests/host covers the wire format."""

import numpy as np
import pytest
import tensorflow as tf

from sparsejit.converter import ir
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.protos.examples import encode_example, encode_sequence_example
from tests.tf.harness import assert_matches, lower

raw = tf.raw_ops
FULL = {"ids": [3, -1], "words": ["a", "b\0"], "age": 2.5, "tag": "x", "pairs": [1, 2, 3, 4]}
EXAMPLES = [encode_example(x) for x in (FULL, {"age": 1.0}, {"age": 0.0, "ids": [7]}, {})]
LISTS = {"clicks": [[1, 2], [3, 4]], "titles": [["a"], [], ["b", "c"]], "scores": [0.5]}
SEQUENCES = [
    encode_sequence_example(FULL, LISTS),
    encode_sequence_example({"age": 1.0}, {"clicks": []}),
    encode_sequence_example({"age": 1.0}, {"clicks": [[5, 6]], "titles": [["d"]]}),
    encode_sequence_example(FULL, {}),
]
CONTEXT = {
    "ids": tf.io.VarLenFeature(tf.int64),
    "words": tf.io.VarLenFeature(tf.string),
    "age": tf.io.FixedLenFeature([], tf.float32),
    "tag": tf.io.FixedLenFeature([1], tf.string, ["none"]),
}
FEATURE_LISTS = {
    "clicks": tf.io.FixedLenSequenceFeature([2], tf.int64),
    "scores": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
    "titles": tf.io.VarLenFeature(tf.string),
}


def batches(records):
    """The last record lacks a required feature."""
    records = np.array(records, object)
    return [(records[:3],), (records[1:2],), (records[:0],), (records,)]


def singles(records):
    return [(np.array(record, object),) for record in records]


def dense_and_sparse():
    return {
        "sparse_keys": ["ids", "words"],
        "sparse_types": [tf.int64, tf.string],
        "dense_keys": ["age", "pairs", "tag"],
        "dense_defaults": [np.float32([]), np.int64(-1), tf.constant(["none"])],
        "dense_shapes": [[], [None, 2], [1]],
    }


def sequence_features():
    return {
        "context_sparse_keys": ["ids", "words"],
        "context_sparse_types": [tf.int64, tf.string],
        "context_dense_keys": ["age", "tag"],
        "context_dense_defaults": [np.float32([]), tf.constant(["none"])],
        "context_dense_shapes": [[], [1]],
        "feature_list_sparse_keys": ["titles"],
        "feature_list_sparse_types": [tf.string],
        "feature_list_dense_keys": ["clicks", "scores"],
        "feature_list_dense_types": [tf.int64, tf.float32],
        "feature_list_dense_shapes": [[2], []],
        "feature_list_dense_missing_assumed_empty": ["scores"],
    }


def test_batches_of_examples():
    ragged = {
        "r": tf.io.RaggedFeature(tf.string, value_key="words"),
        "s": tf.io.RaggedFeature(tf.int64, value_key="ids", row_splits_dtype=tf.int64),
    }

    def parse(records):
        old = raw.ParseExample(serialized=records, names=[], **dense_and_sparse())
        return old, tf.io.parse_example(records, CONTEXT), tf.io.parse_example(records, ragged)

    assert_matches(parse, *batches(EXAMPLES))


def test_single_examples():
    def parse(record):
        old = raw.ParseSingleExample(serialized=record, num_sparse=2, **dense_and_sparse())
        return old, tf.io.parse_single_example(record, CONTEXT)

    assert_matches(parse, *singles(EXAMPLES))


def test_batches_of_sequence_examples():
    ragged = [
        {"words": tf.io.RaggedFeature(tf.string, row_splits_dtype=tf.int64)},
        {"titles": tf.io.RaggedFeature(tf.string), "clicks": tf.io.RaggedFeature(tf.int64)},
    ]
    counts = {"Ncontext_sparse": 2, "Ncontext_dense": 2}
    counts |= {"Nfeature_list_sparse": 1, "Nfeature_list_dense": 2}

    def parse(records):
        return (
            raw.ParseSequenceExample(
                serialized=records, debug_name=[], **counts, **sequence_features()
            ),
            tf.io.parse_sequence_example(records, CONTEXT, FEATURE_LISTS),
            tf.io.parse_sequence_example(records, *ragged),
        )

    # TensorFlow fails on an empty batch if a context feature is required. We give empty tensors.
    assert_matches(parse, *(case for case in batches(SEQUENCES) if case[0].size))


def test_single_sequence_examples():
    def parse(record):
        features = sequence_features()
        old = raw.ParseSingleSequenceExample(serialized=record, debug_name="", **features)
        return old, tf.io.parse_single_sequence_example(record, CONTEXT, FEATURE_LISTS)

    assert_matches(parse, *singles(SEQUENCES))


def test_a_node_describes_its_features():
    _, graph = lower(lambda x: tf.io.parse_example(x, CONTEXT), [tf.TensorSpec([4], tf.string)])
    (node,) = (node for node in graph.nodes if node.op == "parse_records")
    ids, _, age, tag = ir.records.features_of(node)
    assert ids == (b"ids", ir.INT64, "sparse", (), False, None)
    assert age == (b"age", ir.FLOAT32, "fixed", (), False, None)
    assert tag.default.tolist() == [b"none"]
    assert [x.shape for x in node.outputs[3:]] == [(None, 2), (None,), (2,), (4,), (4, 1)]


def test_a_default_of_the_wrong_size_is_refused():
    def parse(records):
        features = dense_and_sparse() | {"dense_shapes": [[], [None, 2], [2]]}
        return raw.ParseExample(serialized=records, names=[], **features)

    with pytest.raises(UnsupportedOpError, match="default of feature b'tag'"):
        lower(parse, [tf.TensorSpec([None], tf.string)])
