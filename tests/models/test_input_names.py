"""Keras 2 numbers sparse and ragged inputs `args_0`, ... They also go by their own names."""

import json

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import tensorflow as tf
import tf_keras
from typer.testing import CliRunner

import sparsejit
from jax_kernels.runtime import Options
from sparsejit.cli import app
from sparsejit.conformance.compare.references import original_of
from sparsejit.conformance.compare.running import read_model
from sparsejit.converter import ir, serving
from sparsejit.server.signatures import Signature

CLICKS, VIEWS = (tf.sparse.from_dense(x) for x in ([[0.0, 1], [2, 0]], [[3.0, 0], [0, 0]]))
GIVEN = {
    "views": VIEWS,
    "history": tf.ragged.constant([[1, 2], [0]], tf.int64),
    "age": tf.constant([[1.0], [2.0]]),
    "clicks": CLICKS,
}


def keras_model(arrange, names=tuple(GIVEN)):
    layers = tf_keras.layers
    views, clicks = (tf_keras.Input([2], sparse=True, name=names[i]) for i in (0, 3))
    history = tf_keras.Input([None], ragged=True, dtype="int64", name=names[1])
    age = tf_keras.Input([1], name=names[2])
    terms = [layers.Dense(1)(x) for x in (views, clicks, age)]
    y = layers.Add(name="y")([*terms, tf.reduce_sum(layers.Embedding(3, 1)(history), 1)])
    return tf_keras.Model(arrange(dict(zip(names, [views, history, age, clicks], strict=True))), y)


@pytest.fixture(scope="module", params=["dict", "list"])
def saved(request, tmp_path_factory):
    """The folder, the answer, and the request under the file's own flat names."""
    arrange = dict if request.param == "dict" else lambda named: list(named.values())
    model, path = keras_model(arrange), tmp_path_factory.mktemp("named") / "model"
    model.save(path)
    parts = tf.nest.flatten(arrange(GIVEN), expand_composites=True)
    flat = {"args_0" + f"_{i}" * (i > 0): part.numpy() for i, part in enumerate(parts)}
    return path, model(arrange(GIVEN)).numpy(), flat


def earlier_names(model):
    """Each input's name when only the file's were known."""
    inputs = model.inputs
    return {name: inputs.get(name, inputs["history/values"]).aliases[0] for name in GIVEN}


def test_both_kinds_of_name_work_before_and_after_converting(saved, tmp_path):
    path, want, flat = saved
    model = sparsejit.load(path)
    assert {name.partition("/")[0] for name in model.inputs} == set(GIVEN)
    earlier = {name: GIVEN[key] for key, name in earlier_names(model).items()}
    model.save(tmp_path / "m.sjit")
    for each in model, sparsejit.load(tmp_path / "m.sjit"):
        for request in GIVEN, flat, earlier:
            np.testing.assert_allclose(each(request)["y"], want, atol=1e-6)
    with pytest.raises(sparsejit.InputError, match="given twice"):
        model({**GIVEN, **flat})
    with pytest.raises(sparsejit.InputError, match="'history' is ragged"):
        model({**GIVEN, "history": [[1], [2]]})
    with pytest.raises(sparsejit.InputError, match="2 ragged axes"):
        model({**GIVEN, "history": tf.ragged.constant([[[1]], [[2]]])})


def test_columns_and_requests_in_files_go_by_either_name(saved, tmp_path):
    path, _, flat = saved
    model = sparsejit.load(path)
    row = {"views": [3.0, 0.5], "history": [1, 2], "age": 1.0, "clicks": [1.0]}
    earlier = {name: row[key] for key, name in earlier_names(model).items()}
    want = model(pa.Table.from_pylist([row]))["y"]
    assert model(pa.Table.from_pylist([earlier]))["y"] == want
    bodies = {"instances": [row]}, {"instances": [earlier]}, serving.json_request(flat)
    for body, answer in zip(bodies, [want, want, saved[1]], strict=True):
        (tmp_path / "in.json").write_text(json.dumps(body))
        arguments = ["run", path, tmp_path / "in.json", "-o", tmp_path / "out.npz"]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], answer, atol=1e-6)


def test_the_server_and_the_oracle_know_the_files_names(saved):
    path, want, flat = saved
    front_end = read_model(path, None)
    signature = Signature("serving_default", front_end, Options())
    assert {*flat, "clicks/values", "history/row_splits_0", "age"} <= signature.dtypes.keys()
    np.testing.assert_allclose(signature(flat)["y"], want, atol=1e-6)
    parts = {part: None for part, _ in signature.session.read.parts().values()}
    assert original_of(path, front_end, None).feeds(parts).keys() == flat.keys()


def test_the_numbered_names_are_keys_of_the_inputs(saved, tmp_path):
    sparsejit.load(saved[0]).save(tmp_path / "m.sjit")
    for path in saved[0], tmp_path / "m.sjit":
        inputs = sparsejit.load(path).inputs
        numbered = [name for name in saved[2] if name in inputs]
        assert [inputs[name] for name in numbered] == [*map(inputs.get, numbered)]
        assert {inputs[name] for name in numbered} == set(inputs.values())
        assert len(numbered) == len(inputs) == 5
        assert "args_0_99" not in inputs and inputs.get("args_0_99") is None
        with pytest.raises(KeyError, match="args_0_99"):
            inputs["args_0_99"]


@pytest.mark.parametrize("saved", ["list"], indirect=True)
def test_the_numbered_names_warm_up_and_trace(saved):
    path, want, flat = saved
    model = sparsejit.load(path)
    model.warm_up(flat, 1)
    fn, params = model.as_jax(flat)
    np.testing.assert_allclose(fn(params, flat)["y"], want, atol=1e-6)


@pytest.mark.parametrize("saved", ["list"], indirect=True)
def test_an_export_keeps_the_numbered_names(saved, tmp_path):
    path, want, flat = saved
    model = sparsejit.load(path)
    model.save(exported := tmp_path / "m.onnx")
    feeds = {}
    for name in filter(model.inputs.__contains__, flat):
        spec = model.inputs[name]
        parts = spec.aliases if spec.sparse else [name]
        feeds |= zip(ir.part_names({name: spec}), map(flat.get, parts), strict=True)
    [got] = onnxruntime.InferenceSession(exported).run(["y"], feeds)
    np.testing.assert_allclose(got, want, atol=1e-6)
    again = sparsejit.load(exported)
    assert again.inputs == model.inputs
    for request in GIVEN, flat, feeds:
        np.testing.assert_allclose(again(request)["y"], want, atol=1e-6)
    front_end = read_model(exported, None)
    parts = dict.fromkeys(ir.part_names(front_end.inputs))
    assert original_of(exported, front_end, None).feeds(parts).keys() == feeds.keys()


def test_a_name_that_the_file_gives_to_another_input_is_not_taken(tmp_path):
    keras_model(dict, ["a", "b", "args_0_4", "c"]).save(tmp_path)
    assert all(name.startswith("args_0") for name in sparsejit.load(tmp_path).inputs)


def test_the_keys_of_a_functions_dict_name_its_inputs(tmp_path):
    root = tf.Module()
    specs = {"age": tf.TensorSpec([None]), "clicks": tf.SparseTensorSpec([None, 2])}
    root.f = tf.function(lambda d: tf.sparse.reduce_sum(d["clicks"], 1) + d["age"], [specs])
    tf.saved_model.save(root, str(tmp_path), root.f)
    model = sparsejit.load(tmp_path)
    assert list(model.inputs) == ["age", "clicks"]
    assert model(d=[1.0, 2.0], d_1=CLICKS)["output_0"].tolist() == [2, 4]
