"""`sparsejit inspect`."""

import re
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparsejit.converter import ir
from tests.cli import models


def onnx_model(nodes, shape, **weights):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("acme", 1)]
    graph = helper.make_graph(nodes, "g", [x], [y], stored)
    onnx.save(helper.make_model(graph, opset_imports=opsets), "m.onnx")
    return "m.onnx"


def test_the_facts(sparsejit, shop):
    facts = sparsejit("inspect", shop, "--json").json()
    examples = {"dtype": "string", "shape": [None], "sparse": False, "optional": False}
    assert facts["inputs"] == {"examples": examples}
    assert facts["outputs"]["tags"]["sparse"]
    features = [(f["name"], f["required"], f["default"]) for f in facts["features"]["examples"]]
    assert features == [
        ("age", False, -1),
        ("home_city", False, "?"),
        ("item", True, None),
        ("tags", False, None),
    ]
    assert facts["weights"] == {"prices": {"dtype": "float32", "shape": [100], "bytes": 400}}
    host, program = facts["stages"][:2]
    assert (host["place"], host["ops"]["parse_records"]) == ("host", 1)
    assert (program["place"], program["specialised"]) == ("program", False)
    assert "gather" in program["ops"]
    assert (facts["demoted"], facts["unsupported"], facts["error"]) == ([], {}, None)


def test_the_report(sparsejit, shop):
    report = re.sub(" +", " ", sparsejit("inspect", shop).out)
    for line in ("examples string[?]", "item int64[] required", "400 bytes float32[100] prices"):
        assert f"\n {line}\n" in report
    assert "Stage 2, a jitted program" in report and "Every op is supported" in report


def test_the_ir_the_drawing_and_the_example(sparsejit, shop):
    outcome = sparsejit("inspect", shop, "--ir", "--dot", "m.dot", "--example", "r.json")
    assert "gather(@prices" in outcome.out
    drawing = Path("m.dot").read_text()
    drawn = set(re.findall(r"^ +(\w+) \[", drawing, re.MULTILINE))
    edges = re.findall(r"(\w+) -> (\w+)", drawing)
    assert edges and {end for edge in edges for end in edge} <= drawn
    assert 'label="host"' in drawing and 'label="parse_records"' in drawing
    assert len(sparsejit("run", shop, "r.json").json()["outputs"]["price"]) == 8


def test_a_model_with_no_default_signature(sparsejit, tmp_path):
    model = models.saved_model(tmp_path / "model", minus="Neg", square="Square")
    assert "minus (shown), square" in sparsejit("inspect", model).out
    assert sparsejit("inspect", model, "--signature", "square", "--example", "r.json").status == 0
    outputs = sparsejit("run", model, "r.json").json()["outputs"]
    np.testing.assert_allclose(outputs["y"], np.square(outputs["same"]), rtol=1e-6)


def test_a_tensorflow_model_that_does_not_run(sparsejit, tmp_path):
    model = models.saved_model(tmp_path / "model", serving_default="PyFunc")
    facts = sparsejit("inspect", model, "--json").json()
    assert facts["unsupported"] == {
        "PyFunc": {"reason": "it runs Python", "nodes": ["serving_default"]}
    }
    assert facts["source_ops"] == {"Placeholder": 1, "PyFunc": 1}
    assert list(facts["inputs"]) == ["x"] and facts["stages"] is None
    assert "PyFunc" in sparsejit("inspect", model, "--ir").error()


def test_an_onnx_model_that_does_not_run(sparsejit):
    node = helper.make_node("Blend", ["x", "w"], ["y"], "mixer", domain="acme")
    outcome = sparsejit("inspect", onnx_model([node], ["n"], w=np.ones(3, np.float32)))
    assert outcome.status == 0 and "float32[3]  w" in outcome.out
    assert re.search("does not run.*\n  acme::Blend.* at mixer", outcome.out)


def test_a_model_with_an_output_that_is_no_tensor(sparsejit):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])
    y = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("SequenceConstruct", ["x"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph), "m.onnx")
    facts = sparsejit("inspect", "m.onnx", "--json").json()
    assert (facts["inputs"]["x"]["shape"], facts["outputs"]["y"]["dtype"]) == ([None], "sequence")
    assert facts["source_ops"] == {"SequenceConstruct": 1} and "not supported" in facts["error"]
    assert "'z'" in sparsejit("inspect", "m.onnx", "--outputs", "z").error()


def test_a_model_that_is_lowered_per_request(sparsejit):
    model = onnx_model([helper.make_node("Transpose", ["x"], ["y"], "turn")], None)
    facts = sparsejit("inspect", model, "--json").json()
    assert "the rank of 'x'" in facts["lowered_per_request"] and facts["error"] is None


def test_a_node_with_no_padded_rule_is_named(sparsejit, tmp_path):
    def function(x):
        ir.current().source = ir.Source("drop_ones", "Squeeze")
        return {"y": ir.squeeze(x, axes=None)}  # its rank depends on the batch size

    model = models.save(tmp_path / "m.sjit", function, x=ir.Spec(ir.FLOAT32, (None, 3)))
    report = sparsejit("inspect", model).out
    assert re.search("each batch size.*padded rule\n  Squeeze +drop_ones", report)
