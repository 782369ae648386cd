"""One message names all that stops a model from loading, with the remedies."""

import json
import pickle

import onnx
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import sparsejit
from sparsejit.cli import app
from tests.models.harness import save_function

ONNX_MODEL = """
<ir_version: 9, opset_import: ["": {opset}, "shop": 1]>
g (float[N, 1, 4] x, seq(float[N]) items, complex64[N] z)
  => (seq(float[N]) list, float[N, 1, 4] far, int64 count, complex64[N] same,
      float[N, 1, 4] fine) {{
    a = shop.First(x)
    list = SequenceConstruct(a)
    b = Relu<colour = 1, flavour = 2>(a)
    c = Einsum<equation = 1>(b)
    far = shop.Second(c)
    count = SequenceLength(items)
    same = Identity(z)
    fine = Neg(x)
}}"""


def onnx_file(folder, text):
    onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
    return folder / "m.onnx"


def refusal(path):
    with pytest.raises(sparsejit.ModelError) as raised:
        sparsejit.load(path)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    for command in "inspect", "ops":
        assert str(raised.value) in CliRunner().invoke(app, [command, str(path)]).stdout
    return raised.value


def test_onnx(tmp_path):
    path = onnx_file(tmp_path, ONNX_MODEL.format(opset=18))
    error = refusal(path)
    assert set(error.ops) == {"shop::First", "shop::Second", "Relu", "Einsum"}
    for phrase in (
        "attribute 'colour', attribute 'flavour'",
        "input 'items' has sequence type",
        "input 'z' has type",
        "output 'list' has sequence type",
        "output 'same' has type",
        "shop::First, shop::Second: define the op with sparsejit.register_op",
        "--plugin MODULE",
        "ask only for 'fine',",
    ):
        assert phrase in str(error)
    assert list(sparsejit.load(path, outputs=["fine"]).inputs) == ["x"]
    listed = json.loads(CliRunner().invoke(app, ["ops", str(path), "--json"]).stdout)
    assert listed["unsupported"].keys() == error.ops.keys()
    assert "Neg" in listed["supported"]


def test_an_opset_hides_no_missing_op(tmp_path):
    error = refusal(onnx_file(tmp_path, ONNX_MODEL.format(opset=999)))
    assert set(error.ops) == {"shop::First", "shop::Second"}
    assert "opset 999" in str(error)


def test_tensorflow(tmp_path):
    total = tf.Variable(tf.eye(2))

    def serve(x, z):
        root = tf.linalg.sqrtm(x)
        total.assign(root)
        spectrum = tf.signal.fft(z)
        return {"spectrum": spectrum, "wide": tf.cast(root, tf.qint8)}

    specs = {"x": tf.TensorSpec([2, 2]), "z": tf.TensorSpec([2], tf.complex64)}
    error = refusal(save_function(tmp_path, serve, specs, total=total))
    assert set(error.ops) == {"MatrixSquareRoot", "FFT", "AssignVariableOp", "Cast"}
    for phrase in "input 'z' has type", "output 'spectrum' has type", "returns any state":
        assert phrase in str(error)


def test_a_node_is_not_blamed_for_an_operand_that_is_unknown(tmp_path):
    def serve(x):
        rows = tf.RaggedTensor.from_tensor(tf.linalg.sqrtm(x))
        return tf.map_fn(tf.reduce_sum, rows, fn_output_signature=tf.float32)

    assert list(refusal(save_function(tmp_path, serve, {"x": tf.TensorSpec([2, 2])})).ops) == [
        "MatrixSquareRoot"
    ]
