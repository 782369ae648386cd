import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import sparsejit
from sparsejit.conformance.checking import check_model
from sparsejit.conformance.oracles import OnnxModel, Oracles, TfGraph
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.tf.registry import LOWERINGS
from tests.conformance.models import CHAIN_REQUEST, onnx_model, save_lookup

v1 = tf.compat.v1

ENDLESS = """endless (bool go) => (bool last) {
    last = Loop("", go, go) <body = turn (int64 i, bool c, bool x) => (bool d, bool y) {
        d = Identity(c)
        y = Identity(x)
    }>
}"""


def test_a_worker_that_hangs_or_dies_is_reported_and_replaced():
    model = OnnxModel(onnx_model(ENDLESS).SerializeToString())

    def ask(go):
        return workers.run(model, {"go": np.array(go)}, ["last"])

    with Oracles() as workers:
        assert ask(False).status == "answered"
        process = workers._workers["onnxruntime"].process
        assert ask(False).status == "answered"
        assert workers._workers["onnxruntime"].process is process
        os.kill(process.pid, signal.SIGSEGV)
        died = ask(False)
        assert (died.status, died.message) == ("crashed", "onnxruntime died (Segmentation fault)")
        assert ask(False).status == "answered"
        workers.timeout = 0.2
        assert ask(True).message == "onnxruntime gave no answer in 0.2 s"
        assert not workers._workers


def test_an_error_that_quotes_binary_is_a_rejection(oracles):
    with tf.Graph().as_default() as graph:
        tf.strings.to_number(v1.placeholder(tf.string, name="x"), name="y")
    subject = TfGraph(graph.as_graph_def().SerializeToString())
    good, bad = (
        oracles.run(subject, {"x:0": np.array(x, object)}, ["y:0"]) for x in (b"2", b"\xff")
    )
    assert (good.outputs["y:0"], bad.status) == (2, "rejected")


def test_with_no_oracle_a_check_does_not_pass(chain, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    report = sparsejit.check(chain, CHAIN_REQUEST, outputs=["key"])
    assert not report.ok
    assert not report.failures
    assert "skipped: tensorflow is not installed" in str(report)


def writes_a_file(folder):
    return tf.io.write_file(str(folder / "written"), "by the model")


def reads_a_file_elsewhere(folder):
    (folder / "words").write_text("a\n")
    table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    return tf.raw_ops.InitializeTableFromTextFileV2(
        table_handle=table, filename=str(folder / "words"), key_index=-2, value_index=-1
    )


@pytest.mark.parametrize(
    ("initialiser", "reason"),
    [(writes_a_file, "it would run WriteFile"), (reads_a_file_elsewhere, "outside the model's")],
)
def test_tensorflow_never_runs_a_refused_initialiser(tmp_path, oracles, initialiser, reason):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        signatures = {"s": v1.saved_model.predict_signature_def({"x": x}, {"y": x + 1})}
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        main = initialiser(tmp_path)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=main)
        builder.save()
    report = check_model(tmp_path / "model", {"x": [1.0]}, oracles=oracles)
    assert [result.status for result in report.results] == ["skipped", "pass"]
    assert reason in str(report)
    assert "no independent witness" in str(report)
    assert not (tmp_path / "written").exists()


def test_a_graph_def_with_a_table(tmp_path, oracles):
    with tf.Graph().as_default() as graph:
        table = v1.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["a", "b"], [5, 7]), 0
        )
        tf.identity(table.lookup(v1.placeholder(tf.string, [None], "word")), "id")
    path = tf.io.write_graph(graph, str(tmp_path), "graph.pbtxt")
    report = check_model(path, {"word": ["b", "?"]}, outputs=["id"], oracles=oracles)
    assert [result.status for result in report.results] == ["pass", "pass"]


def test_a_call_with_sparse_arguments_is_run_and_traced(tmp_path, oracles, monkeypatch):
    class Scale(tf.Module):
        factor = None

        @tf.function(autograph=False)
        def __call__(self, x, training=False):
            return x.with_values(tf.tanh(x.values, name="squash") * self.factor + float(training))

    model = Scale()
    model.factor = tf.Variable(3.0)
    for training in (True, False):
        model.__call__.get_concrete_function(tf.SparseTensorSpec([None, 4]), training)
    tf.saved_model.save(model, str(tmp_path), signatures={})
    request = {"x": {"indices": [[0, 1]], "values": [0.5], "dense_shape": [2, 4]}}
    report = check_model(tmp_path, request, oracles=oracles)
    assert [result.status for result in report.results] == ["pass", "pass"], report
    monkeypatch.setitem(LOWERINGS, "Tanh", Lowering(lambda x: x))
    [failure] = check_model(tmp_path, request, oracles=oracles).failures
    assert failure.divergence.node == "__call__/squash"


def test_a_sjit_file_is_compared_with_its_export(tmp_path, oracles):
    sparsejit.load(save_lookup(tmp_path / "m.onnx")).save(tmp_path / "m.sjit")
    report = check_model(tmp_path / "m.sjit", {"ids": [1]}, oracles=oracles)
    assert report.ok
    assert "no independent witness" in str(report)
    with pytest.raises(sparsejit.InputError, match=r"no oracle reads a \.sjit"):
        check_model(tmp_path / "m.sjit", {"ids": [1]}, oracles=oracles, record=tmp_path)


def test_recordings_replay_with_neither_oracle_installed(chain, tmp_path, oracles):
    check_model(chain, CHAIN_REQUEST, outputs=["key"], oracles=oracles, record=tmp_path)
    script = (
        "import sys; sys.modules.update(tensorflow=None, onnxruntime=None);"
        "import sparsejit.testing, sparsejit.cli; sparsejit.cli.main(sys.argv[1:])"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "conformance",
        "--only",
        "models",
        "--models",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "OK" in done.stdout
