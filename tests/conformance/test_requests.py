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


def ragged(name, dtype, *partitions):
    return tf.io.RaggedFeature(dtype, name, partitions, validate=True)


def test_records_hold_valid_graphs():
    sets = {name: f"left/{name}." for name in ("nodes/user", "nodes/item", "edges/buys")}
    user, item, buys = sets.values()
    uniform, lengths = tf.io.RaggedFeature.UniformRowLength, tf.io.RaggedFeature.RowLengths
    spec = {
        **{name: tf.io.FixedLenFeature([1], tf.int64, [0]) for name in (user, item, buys)},
        "source": ragged(buys + "#source", tf.int64),
        "target": ragged(buys + "#target", tf.int64),
        "state": ragged(user + "state", tf.float32, uniform(2), uniform(3)),
        "tags": ragged(item + "tags", tf.string, uniform(2), lengths(item + "tags.d2")),
        "query": ragged("left/context/query", tf.int64, lengths("left/context/query.d1")),
    }
    spec = {name + "#size" * name.endswith("."): feature for name, feature in spec.items()}

    def serve(records):
        x = tf.io.parse_example(records, spec)
        ends = []
        for end, nodes in (("source", user), ("target", item)):
            before = tf.cumsum(x[nodes + "#size"][:, 0], exclusive=True)
            ends.append(x[end].values + tf.gather(before, x[end].value_rowids()))
        return x["state"].flat_values, tf.gather(x["tags"].values, ends[1]), ends[0], x["query"]

    x = tf.io.parse_example(requests_for(serve, STRINGS)[2]["records"], spec)
    users, items, edges = (x[name + "#size"].numpy()[:, 0] for name in sets.values())
    for name, sizes in {"state": users, "tags": items, "source": edges, "query": [1] * 37}.items():
        np.testing.assert_array_equal(x[name].row_lengths(), sizes)
    for end, own, other in (("source", users, items), ("target", items, users)):
        last = tf.reduce_max(x[end], 1).numpy()
        assert (last < own).all() and (last >= other).any()
    assert (edges.min(), edges.max()) == (0, 9) and len({*users}) > 3


def test_a_feature_may_count_others_or_point_among_them():
    lists = {"x": ragged("x", tf.float32), "from": ragged("from", tf.int64)}
    spec = {"n": tf.io.FixedLenFeature([], tf.int64), **lists}

    def serve(records):
        x = tf.io.parse_example(records, spec)
        nodes = tf.RaggedTensor.from_row_lengths(tf.reshape(x["x"].values, [-1, 3]), x["n"])
        starts = tf.gather(nodes.row_starts(), x["from"].value_rowids())
        return tf.gather(nodes.values, x["from"].values + starts)

    x = tf.io.parse_example(requests_for(serve, STRINGS)[2]["records"], spec)
    assert len({*x["n"].numpy()}) > 3 and np.max(x["from"].values) > 1


def test_messages_hold_records_that_hold_tensors():
    spec = {"id": tf.io.FixedLenFeature([], tf.int64), "x": tf.io.FixedLenFeature([], tf.string)}

    def parsed(messages):
        sizes, [lists] = tf.io.decode_proto(
            messages, "tensorflow.BytesList", ["value"], [tf.string]
        )
        present = tf.boolean_mask(lists, tf.sequence_mask(sizes[:, 0], tf.shape(lists)[1]))
        return sizes, tf.io.parse_example(present, spec)

    def serve(messages):
        x = parsed(messages)[1]
        first = tf.ensure_shape(tf.io.parse_tensor(x["x"][0], tf.float32), [2, 3])
        return tf.gather(TABLE, x["id"])[:, None] + first

    sizes, x = parsed(requests_for(serve, STRINGS)[2]["messages"])
    assert (np.min(sizes), np.max(sizes), np.max(x["id"])) == (0, 4, 999)


def test_edges_grow_with_their_nodes():
    model = onnx_model(
        """m (float[N, 3] x, int64[2, E] edges) => (float[2, E, 3] y) {
            y = Gather<axis = -2>(x, edges)
        }"""
    )
    [request] = example_requests(OnnxFrontEnd(model), batch_sizes=[100])
    assert len(request["x"]) == request["edges"].max() + 1 == 100 < request["edges"].shape[1]


def test_offsets_cut_their_own_list_into_rows():
    def serve(a, b, c, d):
        def bags(values, starts):
            ends = tf.concat([starts, tf.shape(values, tf.int64)], 0)
            rows = tf.range(tf.size(starts))
            return tf.map_fn(
                lambda i: tf.reduce_sum(values[ends[i] : ends[i + 1]]), rows, tf.float32
            )

        return bags(a, b) + bags(c, d)

    request = requests_for(serve, FLOATS, IDS, FLOATS, IDS)[2]
    for values, starts in ("ab", "cd"):
        lengths = np.diff(request[starts], append=len(request[values]))
        assert (request[starts][0], len(lengths), lengths.min(), lengths.max()) == (0, 37, 0, 4)
    assert request["b"].tolist() != request["d"].tolist()
