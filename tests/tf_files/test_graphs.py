import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files import FunctionRef, OpaqueType, parse_graph_def, read_model

tf1 = tf.compat.v1
NUMBERS = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"),
]


def attributes(**values):
    attrs = " ".join(f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in values.items())
    return parse_graph_def(f'node {{ name: "n" op: "Op" {attrs} }}'.encode()).graph.nodes["n"].attrs


def tensor_text(dtype, shape, rest=""):
    dims = " ".join(f"dim {{ size: {dim} }}" for dim in shape)
    return f"dtype: {dtype} tensor_shape {{ {dims} }} {rest}"


def assert_decoded_as_tensorflow_does(proto):
    graph_def = tf1.GraphDef()
    graph_def.node.add(name="n", op="Const").attr["value"].tensor.CopyFrom(proto)
    expected = np.asarray(tf.io.parse_tensor(proto.SerializeToString(), proto.dtype).numpy())
    for data in (graph_def.SerializeToString(), text_format.MessageToBytes(graph_def)):
        found = parse_graph_def(data).graph.nodes["n"].attrs["value"]
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_numeric_tensors(dtype):
    values = np.array([-3, 0, 100, 2**40 + 5 if np.dtype(dtype).itemsize > 4 else 7]).astype(dtype)
    values = values + values.dtype.type(2j) if values.dtype.kind == "c" else values
    for given, shape in [(4, [2, 2]), (1, []), (1, [2, 3]), (3, [2, 3]), (0, [0, 2])]:
        value = values[0] if given == 1 else values[:given]
        assert_decoded_as_tensorflow_does(tf.make_tensor_proto(value, dtype, shape))
    zeros = tf.make_tensor_proto([], dtype, [0])
    zeros.tensor_shape.dim[0].size = 3
    assert_decoded_as_tensorflow_does(zeros)


@pytest.mark.parametrize(
    "rest",
    [
        r'string_val: "a\000" string_val: "" string_val: "\377"',
        'string_val: "a" string_val: "b"',
        'string_val: "a"',
        "",
        r'tensor_content: "\002\000\201\001a\000' + "x" * 129 + '"',
    ],
)
def test_string_tensors(rest):
    text = tensor_text("DT_STRING", [3], rest)
    assert_decoded_as_tensorflow_does(text_format.Parse(text, type(tf.make_tensor_proto(0))()))


def test_every_kind_of_attribute():
    attrs = attributes(
        i="i: -9000000000",
        f="f: 0.5",
        b="b: false",
        s=r's: "\377"',
        ref="type: DT_FLOAT_REF",
        types="list { type: [DT_STRING, DT_RESOURCE, DT_QINT8] }",
        shapes="list { shape { dim { size: -1 } dim { size: 0 } } shape { unknown_rank: true } }",
        empty="list { }",
        unset="",
        func='func { name: "f" attr { key: "n" value { i: 1 } } }',
    )
    assert dict(attrs) == {
        "i": -9_000_000_000,
        "f": 0.5,
        "b": False,
        "s": b"\xff",
        "ref": np.dtype("float32"),
        "types": (np.dtype(object), OpaqueType("resource"), OpaqueType("qint8")),
        "shapes": ((None, 0), None),
        "empty": (),
        "unset": (),
        "func": FunctionRef("f", {"n": 1}),
    }
    assert attrs.get("absent") is None
    assert "absent" not in attrs


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (tensor_text("DT_FLOAT", [10**12], "float_val: 1"), "over the limit"),
        (tensor_text("DT_FLOAT", [0, 2**62, 2**62]), "over the limit"),
        (tensor_text("DT_FLOAT", [10**12], 'tensor_content: "abcd"'), "holds 4 bytes"),
        (tensor_text("DT_STRING", [2**62, 2**62], 'tensor_content: "a"'), "lengths"),
        (tensor_text("DT_STRING", [1], 'tensor_content: "a"'), "do not add up"),
        (tensor_text("DT_FLOAT", [-1]), "incomplete shape"),
        (tensor_text("DT_FLOAT", [-2]), "negative"),
        (tensor_text("DT_FLOAT", [1] * 65), "65 dimensions"),
        (tensor_text("DT_COMPLEX64", [1], "scomplex_val: 1"), "odd number"),
        (tensor_text("DT_VARIANT", []), "variant"),
    ],
)
def test_a_bad_tensor_fails_only_when_it_is_read(tensor, cause):
    attrs = attributes(value=f"tensor {{ {tensor} }}", fine="i: 1")
    assert "value" in attrs
    assert attrs["fine"] == 1
    with pytest.raises(ModelError, match=f"'value' of node 'n'.*{cause}"):
        attrs["value"]


def test_a_splat_takes_no_memory():
    tensor = tensor_text("DT_FLOAT", [2**28], "float_val: 3")
    value = attributes(value=f"tensor {{ {tensor} }}")["value"]
    assert (value.shape, value.strides, value[-1]) == ((2**28,), (0,), 3)


def test_stripped_defaults_are_filled_in(tf2_model):
    model = read_model(tf2_model)
    nodes = [node for body in model.functions.values() for node in body.nodes.values()]
    matmul = next(node for node in nodes if node.op == "SparseTensorDenseMatMul")
    assert (matmul.attrs["adjoint_a"], matmul.attrs["Tindices"]) == (False, np.int64)


def test_references_in_a_function_become_flat_indices(function_graph):
    outer, inner = function_graph
    model = parse_graph_def(outer.graph.as_graph_def().SerializeToString())
    body = model.functions[inner.name.decode()]

    def refs(tensors):
        return [(tensor.op.name, tensor.value_index) for tensor in tensors]

    ops = [op for op in inner.graph.get_operations() if op.type != "Placeholder"]
    assert {op.name for op in ops} == set(body.nodes)
    for op in ops:
        assert body.nodes[op.name].inputs == refs(op.inputs)
        assert set(body.nodes[op.name].controls) == {other.name for other in op.control_inputs}
    assert body.arguments == [("x", np.float32), ("records", object)]
    assert body.results == refs(inner.graph.outputs)
    assert body.control_results == [op.name for op in inner.graph.control_outputs] != []


def function(nodes, result):
    text = f"""node {{ name: "n" op: "f" }} library {{ function {{
        signature {{ name: "f" input_arg {{ name: "x" type: DT_FLOAT }}
            output_arg {{ name: "y" }} }}
        {" ".join(f"node_def {{ {node} }}" for node in nodes)}
        ret {{ key: "y" value: "{result}" }} }} }}"""
    return parse_graph_def(text.encode()).functions["f"]


def test_an_argument_gives_way_to_a_node_of_its_name():
    body = function(['name: "x" op: "Neg" input: "x"'], "x:y:0")
    ((argument, _),) = body.arguments
    assert argument not in body.nodes
    assert (body.nodes["x"].inputs, body.results) == ([(argument, 0)], [("x", 0)])


def test_a_reference_may_stand_for_a_whole_list():
    unpack = 'name: "u" op: "Unpack" input: ["x", "^x"] attr { key: "num" value { i: 2 } }'
    body = function([unpack, 'name: "s" op: "AddN" input: "u:output"'], "s:sum")
    assert (body.nodes["s"].inputs, body.results) == ([("u", 0), ("u", 1)], [("s", 0)])


def test_the_order_of_an_unknown_ops_outputs_is_not_guessed():
    custom = 'name: "c" op: "Custom" input: "x"'
    assert function([custom], "c:out:0").nodes["c"].op == "Custom"
    both = function([custom, 'name: "s" op: "Add" input: ["c:b:0", "c:a:0"]'], "s:z:0")
    assert both.nodes["c"].op == "Custom (the file does not define its outputs)"


@pytest.mark.parametrize("result", ["gone", "gone:y:0", "u", "u:idx:1", "u:nope:0", "u:y:-1"])
def test_a_bad_reference_in_a_function(result):
    with pytest.raises(ModelError, match=f"in function 'f': '{result}' refers to"):
        function(['name: "u" op: "Unique" input: "x"'], result)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('node { name: "a" op: "Neg" input: "b:1" }', "'a' refers to 'b:1'"),
        ('node { name: "a" op: "Neg" input: "^b" }', "'a' refers to 'b'"),
        ('node { name: "a" op: "Neg" } node { name: "a" op: "Abs" }', "two nodes are named 'a'"),
        ('node { name: "a" }', "has no op"),
        ('node { name: "a"', "not a GraphDef in text format"),
        ("other: 1", "no TensorFlow graph"),
        pytest.param("deep {" * 5000, "text format", id="nesting"),
    ],
)
def test_a_bad_graph(text, cause):
    with pytest.raises(ModelError, match=cause):
        parse_graph_def(text.encode())


def test_the_limit_on_nodes(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_NODES", "1")
    with pytest.raises(ModelError, match="SPARSEJIT_MAX_NODES"):
        parse_graph_def(b'node { name: "a" op: "A" } node { name: "b" op: "B" }')


@pytest.fixture(scope="module")
def bare_graph():
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 3], name="x")
        keep = tf1.placeholder_with_default(1.0, [], name="keep")
        word = tf1.placeholder(tf.string, name="word")
        tf1.placeholder(tf.int32, name="unused")
        w = tf1.Variable(1.0, use_resource=False)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
        tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        tf.identity(table.lookup(word), name="id")
        tf.math.top_k(x * keep * w, name="top")
        tf.raw_ops.Assert(condition=keep > 0, data=[x])
        tf1.summary.scalar("keep_summary", keep)
        tf1.train.Saver()
    return parse_graph_def(graph.as_graph_def().SerializeToString())


def test_a_bare_graph_ends_in_its_outputs(bare_graph):
    _, signature = bare_graph.signature(None)
    assert list(signature.outputs) == ["id:0", "top:0", "top:1"]
    assert signature.outputs["id:0"].dtype == np.int32
    assert {name: (t.ref, t.dtype, t.shape) for name, t in signature.inputs.items()} == {
        "x:0": (("x", 0), np.float32, (None, 3)),
        "keep:0": (("keep", 0), np.float32, ()),
        "word:0": (("word", 0), object, None),
    }


def test_a_bare_graph_needs_only_the_inputs_of_the_named_outputs(bare_graph):
    _, signature = bare_graph.signature(None, ["id"])
    assert (list(signature.inputs), list(signature.outputs)) == (["word:0"], ["id:0"])
    with pytest.raises(ModelError, match=r"did you mean 'top'.*'id:0'"):
        bare_graph.signature(None, ["topp"])
    with pytest.raises(ModelError, match="has 2 outputs"):
        bare_graph.signature(None, ["top:2"])


def test_a_bare_graph_fills_its_constant_tables_only(bare_graph):
    (name,) = bare_graph.initializers
    assert bare_graph.graph.nodes[name].op == "LookupTableImportV2"
    assert not name.startswith("save/")


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_old_placeholder_without_dimensions_takes_any_shape(producer, shape):
    text = f"""versions {{ producer: {producer} }} node {{ name: "x" op: "Placeholder"
        attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
        attr {{ key: "shape" value {{ shape {{ }} }} }} }}"""
    assert parse_graph_def(text.encode()).signature(None, ["x"])[1].inputs["x:0"].shape == shape
