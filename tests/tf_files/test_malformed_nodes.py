"""A node that does not fit its op is refused by name. A fault of our own is not put on the file."""

import pytest

import sparsejit
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.tf.registry import LOWERINGS

INPUT = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "table" op: "HashTableV2" attr { key: "key_dtype" value { type: DT_INT64 } }
       attr { key: "value_dtype" value { type: DT_INT64 } } }"""


def load(folder, op, inputs, **attrs):
    fields = [f'input: "{name}"' for name in inputs.split()]
    fields += [f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attrs.items()]
    (folder / "m.pbtxt").write_text(f'{INPUT} node {{ name: "y" op: "{op}" {" ".join(fields)} }}')
    return sparsejit.load(folder / "m.pbtxt", outputs=["y"])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "reason"),
    [
        ("Fill", "x", {}, "it has 1 inputs, and needs 2"),
        ("Softmax", "x x", {}, "it has 2 inputs, and takes 1"),
        ("SparseAdd", "x x", {}, "it has 2 inputs, and needs 7"),
        ("If", "", {"Tout": "list { type: DT_FLOAT }"}, "no input to decide by"),
        ("Const", "", {}, "attribute 'value' is missing"),
        ("Softmax", "table", {}, "input 0 .* cannot be a Table"),
        ("LookupTableSizeV2", "x", {}, "input 0 .* cannot be a tensor"),
        ("LeakyRelu", "x", {"alpha": 's: "much"'}, "attribute 'alpha' cannot be"),
        ("Squeeze", "x", {"squeeze_dims": "list { f: 1 }"}, "attribute 'squeeze_dims' cannot be"),
        ("Shape", "x", {"out_type": "type: DT_VARIANT"}, "'out_type' cannot be variant"),
    ],
)
def test_a_node_that_does_not_fit(tmp_path, op, inputs, attrs, reason):
    with pytest.raises(UnsupportedOpError, match=f"malformed node: .*{reason}"):
        load(tmp_path, op, inputs, **attrs)


def test_our_own_fault_fails_under_test_and_is_owned_up_to_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Tanh", Lowering(lambda x: x.no_such_field))
    with pytest.raises(AttributeError, match="no_such_field"):
        load(tmp_path, "Tanh", "x")
    monkeypatch.delenv("SPARSEJIT_STRICT")
    with pytest.raises(UnsupportedOpError, match="sparsejit failed on it: AttributeError"):
        load(tmp_path, "Tanh", "x")
