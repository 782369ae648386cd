"""The ways in which TensorFlow stores a model."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import sparsejit
from tests.models.harness import (
    assert_same_outputs,
    assert_serves_alike,
    save_function,
    save_session,
    v1,
)

RANDOM = np.random.default_rng(0)
REQUESTS = [
    {"words": ["b"], "x": [[1.0, 2.0]]},
    {"words": ["c", "?", "a"], "x": np.eye(3, 2, dtype="f")},
]


def old_model():
    """Its inputs, outputs and initialiser: ref variables, one of them set only after restoring."""
    inputs = {
        "words": v1.placeholder(tf.string, [None]),
        "x": v1.placeholder(tf.float32, [None, 2]),
    }
    table = v1.lookup.StaticHashTable(
        v1.lookup.KeyValueTensorInitializer(list("abc"), [1, 2, 3]), 0
    )
    kernel = v1.Variable(RANDOM.normal(size=(2, 2)).astype("f"), use_resource=False)
    embeddings = v1.Variable(RANDOM.normal(size=(4, 2)).astype("f"), use_resource=False)
    local = [v1.GraphKeys.LOCAL_VARIABLES]
    offset = v1.Variable(kernel[0] * 2, collections=local, use_resource=False)
    y = inputs["x"] @ kernel + tf.gather(embeddings, table.lookup(inputs["words"])) + offset
    return inputs, {"y": y}, tf.group(v1.tables_initializer(), v1.local_variables_initializer())


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_ref_variables_and_a_legacy_init_op(tmp_path, control_flow_v2, request):
    if not control_flow_v2:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs, initialize = old_model()
        session.run(v1.global_variables_initializer())
        session.run(initialize)
        v1.add_to_collection("legacy_init_op", initialize)
        model = sparsejit.load(save_session(tmp_path, session, inputs, outputs))
        for each in REQUESTS:
            want = session.run(outputs, {inputs[name]: x for name, x in each.items()})
            assert_same_outputs(model(each), want)


def test_text_format_under_another_tag(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs, initialize = old_model()
        session.run(v1.global_variables_initializer())
        save_session(tmp_path, session, inputs, outputs, "scoring", True, main_op=initialize)
        session.run(initialize)
        want = session.run(outputs, {inputs[name]: x for name, x in REQUESTS[1].items()})
    assert (tmp_path / "saved_model.pbtxt").exists()
    assert_same_outputs(sparsejit.load(tmp_path)(REQUESTS[1]), want)


@pytest.mark.parametrize("use_resource", [False, True])
def test_partitioned_variables(tmp_path, use_resource):
    def variable(name, shape, shards, axis):
        partitioner = v1.fixed_size_partitioner(shards, axis)
        start = v1.random_normal_initializer(seed=0)
        return v1.get_variable(
            name, shape, None, start, partitioner=partitioner, use_resource=use_resource
        )

    with tf.Graph().as_default(), v1.Session() as session:
        ids = v1.placeholder(tf.int64, [None])
        table, kernel = variable("table", [11, 4], 3, 0), variable("kernel", [4, 5], 2, 1)
        outputs = {
            strategy: v1.nn.embedding_lookup(table, ids, strategy) @ tf.convert_to_tensor(kernel)
            for strategy in ("mod", "div")
        }
        session.run(v1.global_variables_initializer())
        model = sparsejit.load(save_session(tmp_path, session, {"ids": ids}, outputs))
        for some in ([0, 3, 3, 7, 10, 4, 1, 8, 8], list(range(11))):
            assert_same_outputs(model({"ids": some}), session.run(outputs, {ids: some}))


def test_vocabulary_files_travel_with_the_model(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "lines").write_text("red\nlight green\nblü\n")
    (source / "columns").write_text("red,7,0.5\nblü,-2,1e3\n")
    lookup, line, number = tf.lookup, tf.lookup.TextFileIndex.WHOLE_LINE, -1

    def entries(name, *columns):
        return lookup.TextFileInitializer(str(source / name), *columns, delimiter=",")

    index = lookup.StaticVocabularyTable(entries("lines", tf.string, line, tf.int64, number), 4)
    names = lookup.StaticHashTable(entries("lines", tf.int64, number, tf.string, line), "other")
    codes = lookup.StaticHashTable(entries("columns", tf.string, 0, tf.int64, 1), 0)
    prices = lookup.StaticHashTable(entries("columns", tf.int64, 1, tf.float32, 2), -1.0)

    def serve(words):
        return {"id": index[words], "name": names[index[words]], "price": prices[codes[words]]}

    specs = {"words": tf.TensorSpec([None], tf.string)}
    save_function(tmp_path / "saved", serve, specs, tables=[index, names, codes, prices])
    shutil.rmtree(source)
    moved = (tmp_path / "saved").rename(tmp_path / "moved")
    assert_serves_alike(moved, [{"words": ["blü", "light green", "", "red", "mauve", "light"]}])


def test_tables_restored_from_the_checkpoint(tmp_path):
    lookup, keys = tf.lookup, tf.constant([3, 2**40, -7], tf.int64)
    static = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, [1.0, 2.0, 3.0]), -1.0)
    vectors = lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0, 9.0])
    vectors.insert(keys, RANDOM.normal(size=(3, 2)).astype("f"))
    dense = lookup.experimental.DenseHashTable(tf.int64, tf.int64, -5, 0, -1, 8)
    dense.insert(keys, keys + 1)
    dense.remove(keys[:1])
    words = lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    words.insert(["3", "-7"], keys[:2])
    tables = {"static": static, "vectors": vectors, "dense": dense}

    def serve(ids):
        found = {name: table.lookup(ids) for name, table in tables.items()}
        return found | {"words": words.lookup(tf.as_string(ids)), "size": dense.size()}

    save_function(tmp_path, serve, {"ids": tf.TensorSpec([None], tf.int64)}, words=words, **tables)
    assert_serves_alike(tmp_path, [{"ids": [2**40]}, {"ids": [-7, 3, 4, 2**40 + 3, 2**40]}])


def test_the_highest_numbered_version_is_loaded(tmp_path):
    version = tf.Variable(0.0)
    for number in (9, 10):
        version.assign(number)
        specs = {"x": tf.TensorSpec([])}
        save_function(tmp_path / str(number), lambda x: {"y": x + version}, specs, version=version)
    assert sparsejit.load(tmp_path)({"x": 0.5}) == {"y": 10.5}


def test_a_model_with_only_a_call(tmp_path):
    class Scaler(tf.Module):
        def __init__(self):
            self.scale, self.shift = tf.Variable([2.0, 3.0]), tf.constant([0.5, 0.25])

        @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.bool)])
        def __call__(self, values, shifted):
            return values * self.scale + tf.cond(shifted, lambda: self.shift, lambda: tf.zeros(2))

    scaler = Scaler()
    tf.saved_model.save(scaler, str(tmp_path), signatures={})
    model = sparsejit.load(tmp_path, signature="__call__")
    for shifted in (True, False):
        request = {"values": np.eye(2, dtype="f"), "shifted": shifted}
        assert_same_outputs(model(request), {"output_0": scaler(**request)})


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_a_frozen_graph(tmp_path, name):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        gain = v1.placeholder_with_default(2.0, [], "gain")
        y = tf.nn.softmax(x @ v1.Variable(RANDOM.normal(size=(2, 3)).astype("f")) * gain, name="y")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        tf.io.write_graph(frozen, str(tmp_path), name, as_text=name.endswith("txt"))
        model = sparsejit.load(tmp_path / name)
        for request in ({"x:0": REQUESTS[1]["x"]}, {"x:0": [[1.0, 2.0]], "gain:0": 0.5}):
            assert_same_outputs(model(request), {"y:0": session.run(y, request)})
