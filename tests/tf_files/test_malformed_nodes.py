"""A node that does not fit its op is refused by name. A fault of our own is not put on the file."""

import pytest

import sparsejit
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.tf.registry import LOWERINGS

INPUT = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "table" op: "HashTableV2" attr { key: "key_dtype" value { type: DT_INT64 } }
       attr { key: "value_dtype" value { type: DT_INT64 } } }"""

FLOATS = dict.fromkeys(["T", "Tout"], "list { type: DT_FLOAT }")
TYPES = dict.fromkeys(["key_dtype", "value_dtype"], "type: DT_INT64")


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
        ("If", "", FLOATS, "no input to decide by"),
        ("Const", "", {}, "attribute 'value' is missing"),
        ("Softmax", "table", {}, "input 0 .* cannot be a Table"),
        ("LookupTableSizeV2", "x", {}, "input 0 .* cannot be a tensor"),
        ("LeakyRelu", "x", {"alpha": 's: "much"'}, "attribute 'alpha' cannot be"),
        ("Squeeze", "x", {"squeeze_dims": "list { f: 1 }"}, "attribute 'squeeze_dims' cannot be"),
        ("Shape", "x", {"out_type": "type: DT_VARIANT"}, "'out_type' cannot be variant"),
        ("PartitionedCall", "x", {**FLOATS, "f": "i: 3"}, "3 in place of a function"),
        ("If", "x", {**FLOATS, "then_branch": "i: 3"}, "3 in place of a function"),
        ("While", "x", {**FLOATS, "cond": "i: 3"}, "3 in place of a function"),
        ("If", "table", FLOATS, "a resource or a variant in place of a tensor"),
        ("Case", "x", {**FLOATS, "branches": "i: 3"}, "no list of branches"),
        ("MutableHashTableV2", "", {**TYPES, "key_dtype": "type: DT_QINT8"}, "cannot be qint8"),
        ("MutableDenseHashTableV2", "table table", TYPES, "in place of a tensor"),
    ],
)
def test_a_node_that_does_not_fit(tmp_path, op, inputs, attrs, reason):
    with pytest.raises(UnsupportedOpError, match=f"malformed node: .*{reason}"):
        load(tmp_path, op, inputs, **attrs)


@pytest.mark.parametrize(
    ("initialiser", "reason"),
    [
        ('op: "InitializeTableV2" input: ["table", "table", "one"]', "in place of a tensor"),
        (
            'op: "InitializeTableFromTextFileV2" input: ["table", "one"] '
            'attr { key: "key_index" value { i: 0 } } attr { key: "value_index" value { i: 1 } }',
            "int64 in place of names",
        ),
    ],
)
def test_an_initialiser_that_does_not_fit(tmp_path, initialiser, reason):
    (tmp_path / "m.pbtxt").write_text(
        f"""{INPUT} node {{ name: "y" op: "LookupTableSizeV2" input: "table" }}
        node {{ name: "one" op: "Const"
                attr {{ key: "value" value {{ tensor {{ dtype: DT_INT64 int64_val: 1 }} }} }} }}
        node {{ name: "init" {initialiser} }}"""
    )
    with pytest.raises(UnsupportedOpError, match=f"malformed node: .*{reason}"):
        sparsejit.load(tmp_path / "m.pbtxt", outputs=["y"])


def test_our_own_fault_fails_under_test_and_is_owned_up_to_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Tanh", Lowering(lambda x: x.no_such_field))
    with pytest.raises(AttributeError, match="no_such_field"):
        load(tmp_path, "Tanh", "x")
    monkeypatch.delenv("SPARSEJIT_STRICT")
    with pytest.raises(UnsupportedOpError, match="sparsejit failed on it: AttributeError"):
        load(tmp_path, "Tanh", "x")


def test_a_feature_whose_key_is_no_string(tmp_path):
    (tmp_path / "m.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "key" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1.5 } } } }
        node { name: "y" op: "ParseExample" input: ["x", "x", "key"]
               attr { key: "Nsparse" value { i: 1 } } attr { key: "Ndense" value { i: 0 } }
               attr { key: "sparse_types" value { list { type: DT_INT64 } } }
               attr { key: "Tdense" value { list {} } }
               attr { key: "dense_shapes" value { list {} } } }""")
    with pytest.raises(sparsejit.ModelError, match=r"key must be a string, not 1\.5"):
        sparsejit.load(tmp_path / "m.pbtxt", outputs=["y"])
