"""A child's method as the signature, and files that a model reads from its own assets."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import sparsejit
from sparsejit.cli import app
from sparsejit.conformance.checking import check_model
from sparsejit.conformance.oracles import Oracles, TfSavedModel
from tests.models.harness import save_function, save_session, v1

WORDS = tf.TensorSpec([None], tf.string)
TEXTS = {"text": np.array([b"dos uno", b"tres nada dos"], object)}


class Tokenizer(tf.Module):
    def __init__(self, path):
        self.file, self.scale = tf.saved_model.Asset(str(path)), tf.Variable(np.int64(3))
        initializer = tf.lookup.TextFileInitializer(self.file, tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(initializer, -1)
        self.frozen = tf.function(lambda ids: ids * self.scale).get_concrete_function(
            tf.TensorSpec([None], tf.int64)
        )

    @tf.function(input_signature=[WORDS])
    def tokenize(self, text):
        return self.table.lookup(tf.strings.split(text)) * self.scale

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def __call__(self, ids):
        return tf.gather(tf.strings.split(tf.io.read_file(self.file)), ids)


@pytest.fixture(scope="module")
def oracles():
    with Oracles() as workers:
        yield workers


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("tokenizers (é+)"), tf.Module()
    (folder / "es.txt").write_text("uno\ndos\ntres\n")
    (folder / "en.txt").write_text("one\ntwo\n")
    root.es = Tokenizer(folder / "es.txt")
    root.others = {"en.gb": [Tokenizer(folder / "en.txt")]}
    tf.saved_model.save(root, str(folder / "model"))
    return folder / "model"


def assert_checks(oracles, path, inputs, signature=None):
    results = check_model(path, inputs, signature=signature, oracles=oracles).results
    assert [(x.status, x.message) for x in results if x.oracle == "tensorflow"] == [("pass", "")]


@pytest.mark.parametrize(
    ("method", "inputs"),
    [
        ("es.tokenize", TEXTS),
        ("es", {"ids": [2, 0]}),
        ("es.frozen", {"ids": [2, 0]}),
        ("others.en.gb.0.__call__", {"ids": [1]}),
    ],
)
def test_a_method_answers_as_in_tensorflow(oracles, tokenizers, method, inputs):
    assert_checks(oracles, tokenizers, inputs, method)


def test_methods_are_listed(tokenizers):
    for wrong in None, "es.tokenise", "es.table", "es.":
        with pytest.raises(sparsejit.ModelError, match=r"methods 'es', 'es.frozen', 'es.tokenize'"):
            sparsejit.load(tokenizers, wrong)
    facts = json.loads(CliRunner().invoke(app, ["inspect", str(tokenizers), "--json"]).stdout)
    assert (facts["signature"], facts["error"]) == ("es", None)
    assert facts["methods"][2:4] == ["es.tokenize", "others.en.gb.0"]


def test_an_asset_is_stored_with_the_model(tokenizers, tmp_path):
    copy = shutil.copytree(tokenizers, tmp_path / "copy")
    sparsejit.load(copy, "es").save(tmp_path / "es.sjit")
    shutil.rmtree(copy)
    assert sparsejit.load(tmp_path / "es.sjit", "es")(ids=[2])["output_0"].tolist() == [b"tres"]
    assert bytes(copy) not in (tmp_path / "es.sjit").read_bytes()


def test_an_asset_that_links_out_of_the_folder_is_refused(tokenizers, tmp_path):
    asset = shutil.copytree(tokenizers, tmp_path / "copy") / "assets" / "es.txt"
    asset.symlink_to(asset.rename(tmp_path / "outside"))
    with pytest.raises(sparsejit.ModelError, match=r"es\.txt' lies outside"):
        sparsejit.load(tmp_path / "copy", "es")


def test_tensorflow_1_reads_an_asset_in_a_signature_and_an_initialiser(oracles, tmp_path):
    (tmp_path / "words").write_bytes(b"a b \xff\0")
    with tf.Graph().as_default(), v1.Session() as session:
        path, x = tf.constant(str(tmp_path / "words")), v1.placeholder(tf.string, [None])
        words = tf.strings.split(tf.io.read_file(path))
        table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(words, tf.range(tf.size(words))), -1
        )
        outputs = {"ids": table.lookup(x), "joined": x + tf.io.read_file(path)}
        options = {"assets_collection": [path], "main_op": v1.tables_initializer()}
        save_session(tmp_path / "model", session, {"x": x}, outputs, **options)
    (tmp_path / "words").unlink()
    assert_checks(oracles, tmp_path / "model", {"x": ["b", "c"]})


@pytest.mark.parametrize("which", ["constant", "request", "beside"])
def test_no_other_file_is_read(oracles, tmp_path, which):
    (other := tmp_path / "other").write_text("private")
    (tmp_path / "own").write_text("public")
    asset = tf.saved_model.Asset(str(tmp_path / "own"))

    def serve(x):
        paths = {"constant": str(other), "request": x, "beside": asset.asset_path + ".more"}
        return {"text": tf.io.read_file(paths[which]), "own": tf.io.read_file(asset)}

    path = save_function(tmp_path / "m", serve, {"x": tf.TensorSpec([], tf.string)}, asset=asset)
    (path / "assets" / "own.more").write_text("private")
    with pytest.raises(sparsejit.UnsupportedOpError, match=r"(?s)ReadFile.*own assets.*Asset"):
        sparsejit.load(path)
    request = {"x": np.array(bytes(other), object)}
    subject = TfSavedModel(path, "serving_default")
    assert oracles.run(subject, request, ["text"]).status == "unavailable"
