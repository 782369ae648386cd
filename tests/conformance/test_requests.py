"""Made-up requests must be accepted by TensorFlow, and reach what is worth reaching."""

import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.runtime import bind_host_op
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.live.functions import front_end_of
from sparsejit.made_up.requests import example_requests
from tests.conformance.models import onnx_model

IDS = tf.TensorSpec([None], tf.int64)
PAIRS = tf.TensorSpec([None, 2], tf.int64)
FLOATS = tf.TensorSpec([None], tf.float32)
STRINGS = tf.TensorSpec([None], tf.string)
TABLE = np.arange(3000, dtype=np.float32).reshape(1000, 3)


def requests_for(function, *specs, seed=0):
    """The requests, once TensorFlow has run each of them."""
    front_end = front_end_of(function, specs, bind=bind_host_op)
    requests = example_requests(front_end, seed)
    for request in requests:
        parts = [tf.constant(x) for x in request.values()]
        function(*tf.nest.pack_sequence_as(list(specs), parts, expand_composites=True))
    return requests


def test_ids_reach_both_ends_of_their_table():
    requests = requests_for(lambda ids: tf.gather(TABLE, tf.cast(ids, tf.int32)), IDS)
    assert [len(request["ids"]) for request in requests] == [8, 1, 37]
    assert (requests[2]["ids"].min(), requests[2]["ids"].max()) == (0, 999)


def test_a_seed_fixes_the_requests():
    first, again, other = (requests_for(lambda x: -x, FLOATS, seed=s)[0]["x"] for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_words_fall_in_and_out_of_the_vocabulary():
    known = {b"red", b"green"}
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([*known], [1, 2]), 0)
    requests = requests_for(lambda text: table.lookup(tf.strings.split(text, ",").values), STRINGS)
    words = {word for line in requests[2]["text"] for word in line.split(b",")}
    assert words > known
    assert any(b"," in line for line in requests[2]["text"])


def test_records_follow_the_parse_spec():
    spec = {
        "age": tf.io.FixedLenFeature([2], tf.float32),
        "digits": tf.io.FixedLenFeature([], tf.string, "0"),
        "lone": tf.io.VarLenFeature(tf.int64),
        "ids": tf.io.VarLenFeature(tf.int64),
        "weights": tf.io.VarLenFeature(tf.float32),
    }

    def serve(records):
        x = tf.io.parse_example(records, spec)
        lone = tf.SparseTensor(x["lone"].indices, x["lone"].values, [x["lone"].dense_shape[0], 1])
        bags = tf.nn.embedding_lookup_sparse(tf.constant(TABLE), x["ids"], x["weights"])
        return x["age"], tf.strings.to_number(x["digits"]), tf.sparse.to_dense(lone), bags

    parsed = tf.io.parse_example(requests_for(serve, STRINGS)[2]["records"], spec)
    lengths = np.bincount(parsed["ids"].indices[:, 0], minlength=37)
    assert (lengths.min(), lengths.max()) == (0, 4)
    assert np.max(parsed["ids"].values) == 999
    assert len(parsed["lone"].values) > 5


def test_three_dense_inputs_make_an_unsorted_sparse_tensor():
    def serve(a, b, c):
        x = tf.sparse.reorder(tf.SparseTensor(a, b, c))
        return tf.sparse.to_dense(x) @ TABLE[:7]

    request = requests_for(serve, PAIRS, FLOATS, tf.TensorSpec([2], tf.int64))[2]
    assert request["c"].tolist() == [37, 7]
    assert request["a"].tolist() != sorted(request["a"].tolist())


def test_unrelated_sparse_inputs_get_rows_of_their_own():
    spec = tf.SparseTensorSpec([None, None], tf.int64)
    request = requests_for(lambda x, y: [tf.sparse.to_dense(z) for z in (x, y)], spec, spec)[2]
    assert request["x/indices"].tolist() != request["y/indices"].tolist()


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (lambda x: tf.reduce_sum(x, 1), [tf.RaggedTensorSpec([None, None], tf.float32)]),
        (lambda x, ids: tf.math.segment_sum(x, ids), [FLOATS, IDS]),
        (lambda x: tf.matmul(x, TABLE[:11]), [tf.TensorSpec(None)]),
        (lambda x: tf.gather(TABLE[:5], tf.range(tf.size(x))), [FLOATS]),
        (lambda x: tf.debugging.check_numerics(tf.math.log(x), "log"), [FLOATS]),
    ],
    ids=["ragged", "sorted ids", "unknown rank", "few rows", "positive"],
)
def test_what_the_graph_only_shows_by_rejecting(function, specs):
    assert all(x.size for x in requests_for(function, *specs)[2].values())


def test_axes_with_one_label_change_together():
    model = onnx_model(
        """m (float[N, K] a, float[N, K] b) => (float[N] y) <float[3] w = {1, 2, 3}> {
            both = Add(a, b)
            y = MatMul(both, w)
        }"""
    )
    [request] = example_requests(OnnxFrontEnd(model), batch_sizes=[5])
    assert request["a"].shape == request["b"].shape == (5, 3)


def test_trying_widths_never_makes_a_vast_input():
    model = onnx_model(
        """m (float[N, C, H, W] x) => (float[N, 1, H, W] y) <float[1, 3, 1, 1] w = {1, 2, 3}> {
            y = Conv(x, w)
        }"""
    )
    [request] = example_requests(OnnxFrontEnd(model), batch_sizes=[37])
    assert request["x"].shape == (37, 3, 6, 6)
