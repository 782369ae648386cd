"""Writes the files that are mutated. Only this module needs TensorFlow."""

import json
import pickle

import numpy as np
import onnx
import tensorflow as tf

import sparsejit
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.recordings import save_recording
from sparsejit.conformance.suites.generated import forests, messages
from sparsejit.converter.protos.examples import encode_example, encode_sequence_example
from sparsejit.converter.sjit import write_sjit
from tests.cli import models
from tests.models.harness import save_function, save_session, v1
from tests.onnx_import.harness import floats, parse
from tests.sjit.samples import sample_module

WORDS = ["red", "unseen", "blue"]


def write_samples(folder):
    """Models under their names, and a request that each accepts in requests.pickle."""
    vocabulary = folder / "words.txt"
    vocabulary.write_text("red\t2\ngreen\t0\nblue\t1\n")
    requests = {
        **_tf1(folder, vocabulary),
        **_tf2(folder, vocabulary),
        **_graph_def(folder),
        **_messages(folder),
        **_onnx(folder),
        **_sjit(folder),
        **_trees(folder),
    }
    (folder / "requests.pickle").write_bytes(pickle.dumps(requests))
    models.echo(folder)
    models.shop(folder)
    fields = {"examples": np.array([models.shop_record(3)], object)}
    answer = Answer("answered", {"price": np.float32([0.75]), "city": np.array([b"?"], object)})
    recording = save_recording(folder, "recording", b"", fields, answer, versions={})
    expected = json.loads((recording / "expected.json").read_text())
    expected |= {"rtol": {"float32": 0.1}, "unordered": {}, "empty_inputs": {"examples": [0, 2]}}
    (recording / "expected.json").write_text(json.dumps(expected))


def _table(vocabulary):
    lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, 0, tf.int64, 1)
    return tf.lookup.StaticHashTable(lines, 3)


def _tf1(folder, vocabulary):
    """Parses tf.Example, and has a partitioned variable, a table and a dataflow conditional."""
    features = {
        "words": tf.io.VarLenFeature(tf.string),
        "ids": tf.io.RaggedFeature(tf.int64),
        "age": tf.io.FixedLenFeature([1], tf.float32, [0.0]),
    }
    was_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            records = v1.placeholder(tf.string, [None])
            parsed = tf.io.parse_example(records, features)
            shards = v1.fixed_size_partitioner(2)
            start = v1.random_normal_initializer(seed=0)
            w = v1.get_variable("w", [4, 2], None, start, partitioner=shards, use_resource=False)
            label = v1.get_variable("label", initializer=WORDS, use_resource=False)
            ids = _table(vocabulary).lookup(parsed["words"])
            y = tf.nn.embedding_lookup_sparse(tf.convert_to_tensor(w), ids, None, "mean")
            y = tf.cond(tf.size(records) > 1, lambda: y * parsed["age"], lambda: -y)
            outputs = {"y": y, "ids": parsed["ids"].values, "label": tf.identity(label)}
            session.run(v1.global_variables_initializer())
            assets = graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
            options = {"main_op": v1.tables_initializer(), "assets_collection": assets}
            save_session(folder / "tf1", session, {"records": records}, outputs, **options)
    finally:
        if was_v2:
            v1.enable_control_flow_v2()
    rows = [{"words": WORDS, "ids": [1, -5], "age": 2.5}, {"words": "red"}]
    return {"tf1": {"records": [encode_example(row) for row in rows]}}


def _tf2(folder, vocabulary):
    """Parses tf.SequenceExample and serialized tensors, and has functions and a loop."""
    table, w = _table(vocabulary), tf.Variable(floats(4, 2))
    context = {"query": tf.io.FixedLenFeature([], tf.string, "")}
    lists = {
        "clicks": tf.io.FixedLenSequenceFeature([], tf.float32, True),
        "tags": tf.io.VarLenFeature(tf.int64),
    }

    def serve(records, sparse):
        found, steps, _ = tf.io.parse_sequence_example(records, context, lists)
        words = tf.strings.split(found["query"])
        bag = tf.sparse.to_dense(tf.io.deserialize_many_sparse(sparse, tf.float32))
        return {
            "y": tf.gather(w, table.lookup(words.values)),
            "sums": tf.map_fn(tf.reduce_sum, steps["clicks"]),
            "tags": steps["tags"].values,
            "bag": bag,
        }

    specs = {
        "records": tf.TensorSpec([None], tf.string),
        "sparse": tf.TensorSpec([None, 3], tf.string),
    }
    save_function(folder / "tf2", serve, specs, table=table, w=w)
    steps = {"clicks": [1.0, 2.0], "tags": [[1, 2], [3]]}
    record = encode_sequence_example({"query": "red car"}, steps)
    sparse = tf.io.serialize_many_sparse(tf.sparse.from_dense([[0, 1.5, 0], [2, 0, 3]]))
    return {"tf2": {"records": [record] * 2, "sparse": sparse.numpy().tolist()}}


def _messages(folder):
    """Decodes messages in all three ways, by descriptors that it carries, and parses a tensor."""
    names = [*messages.FIELDS][::2]
    dtypes = [messages.DTYPES[messages.FIELDS[name][0]][-1] for name in names]
    source = messages.descriptor_source("proto2")

    def serve(binary, sanitized, text, tensor):
        def recoded(x, **options):
            found = tf.io.decode_proto(x, messages.NAME, names, dtypes, source, **options)
            return tf.io.encode_proto(*found, names, messages.NAME, source)

        return {
            "binary": recoded(binary),
            "sanitized": recoded(sanitized, sanitize=True),
            "text": recoded(text, message_format="text"),
            "tensor": tf.io.parse_tensor(tensor[0], tf.float32),
        }

    rng = np.random.default_rng(0)
    drawn = [messages.random_message(rng, names) + b"\x28\1" for _ in range(3)]
    text = b"double: 1e3 message { bytes_list: ['a', '\\377'] enum: TWO } [cases.extra]: -4"
    tensor = tf.io.serialize_tensor(floats(2, 3)).numpy()
    request = {"binary": drawn, "sanitized": drawn, "text": [text], "tensor": [tensor]}
    specs = dict.fromkeys(request, tf.TensorSpec([None], tf.string))
    save_function(folder / "messages", serve, specs)
    return {"messages": request}


def _graph_def(folder):
    with tf.Graph().as_default() as graph:
        x, ids = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.int64, [None], "ids")
        image = tf.nn.conv2d(tf.reshape(x, [-1, 2, 2, 1]), floats(2, 2, 1, 2), 1, "SAME")
        h = tf.reshape(tf.nn.max_pool2d(image, 2, 1, "VALID"), [-1, 2])
        h = tf.pad(tf.tile(h, [1, 2]), [[0, 0], [1, 0]])[:, 1:] @ floats(4, 3)
        h = tf.math.unsorted_segment_sum(h + tf.one_hot(ids, 3), tf.unique(ids).idx, 3)
        sparse = tf.sparse.reshape(tf.sparse.from_dense(tf.math.top_k(h, 2).values), [2, -1])
        filled, _ = tf.sparse.fill_empty_rows(tf.sparse.transpose(sparse), 1.0)
        tf.cumsum(tf.sparse.to_dense(filled) + tf.fill([2], 1.0), name="y")
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return {"graph.pb": {"x": floats(3, 4), "ids": [2, 0, 2]}}


def _onnx(folder):
    body = """
        a = Conv<pads=[1,1], strides=[2]>(x, w)
        b = Reshape(a, s)
        c = HardSwish(b)
        d = local.F<k=1>(c)
        k = Constant<value_ints=[2]>()
        top, at = TopK(d, k)
        e = GatherElements<axis=1>(d, at)
        f = Tile(e, repeats)
        g = Pad(f, pads)
        y = Loop<body = turn (int64 i, bool go, float[?,?] p) => (bool on, float[?,?] q) {
            on = Identity(go)
            q = Add(p, g)
        }>(n, , g)
    """
    function = """<domain: "local", opset_import: ["" : 21]>
        F <k> (a) => (b) { b = Softmax<axis: int = @k>(a) }"""
    stored = {"w": floats(2, 1, 2), "s": [0, -1], "n": 2, "repeats": [1, 2], "pads": [0, 1, 0, 1]}
    model = parse(f"(float[n,1,4] x) => (float[?,?] y) {{ {body} }}", 21, function, **stored)
    onnx.save(model, folder / "model.onnx")
    return {"model.onnx": {"x": floats(3, 1, 4)}}


def _trees(folder):
    """Each kind of tree ensemble, as ONNX and as .sjit."""
    requests = {}
    for number, op in enumerate(forests.OPS):
        ensemble = forests.Ensemble(op, np.random.default_rng(number), trees=3)
        onnx.save(ensemble.model, path := folder / f"{op}.onnx")
        sparsejit.load(path).save(path.with_suffix(".sjit"))
        requests |= dict.fromkeys([path.name, f"{op}.sjit"], ensemble.request(1 + number))
    return requests


def _sjit(folder):
    write_sjit(sample_module(), folder / "model.sjit")
    bag = {"bag/indices": [[0, 1], [1, 3]], "bag/values": [1.0, 2.0], "bag/dense_shape": [2, 4]}
    return {"model.sjit": {"words": WORDS, **bag}}
