"""PlaceholderWithDefault in a bare GraphDef."""

import pytest

import sparsejit

# As Keras freezes a model: with no `versions`, so that its producer is 0.
FROZEN = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape {} } } }
node { name: "off" op: "Const" attr { key: "dtype" value { type: DT_BOOL } }
       attr { key: "value" value { tensor { dtype: DT_BOOL tensor_shape {} bool_val: false } } } }
node { name: "off/read" op: "Identity" input: "off" attr { key: "T" value { type: DT_BOOL } } }
node { name: "keras_learning_phase" op: "PlaceholderWithDefault" input: "ORIGIN"
       attr { key: "dtype" value { type: DT_BOOL } } attr { key: "shape" value { shape {} } } }
node { name: "minus" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "SelectV2" input: "keras_learning_phase" input: "minus" input: "x"
       attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.mark.parametrize("origin", ["off", "off/read"])
def test_a_graph_of_version_0_keeps_its_defaults(tmp_path, origin):
    (tmp_path / "m.pbtxt").write_text(FROZEN.replace("ORIGIN", origin))
    model = sparsejit.load(tmp_path / "m.pbtxt")
    assert [spec.shape for spec in model.inputs.values()] == [None, ()]
    assert model(x=[1.0, 2.0])["y"].tolist() == [1, 2]
    assert model(x=[1.0, 2.0], keras_learning_phase=True)["y"].tolist() == [-1, -2]
