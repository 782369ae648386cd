"""Reading a model: its interface, its stored tensors, and files that are damaged or hostile."""

import os

import numpy as np
import onnx
import pytest
import scipy.sparse
from onnx import TensorProto, helper, numpy_helper

import sparsejit
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError, ModelError, UnsupportedOpError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.lowering import Lowering, NeedsInputs
from sparsejit.converter.onnx.importer import OnnxFrontEnd, supported_ops
from sparsejit.model import Model
from tests.onnx_import.harness import (
    POISONED,
    assert_matches,
    floats,
    ints,
    model_of,
    parse,
    results_of,
    runners,
)


def adder(**initializers):
    return parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }", **initializers)


def test_symbolic_dimensions_and_weights():
    text = "(float[batch,?,3] x) => (float[batch,?,3] y) { a = Mul(x, w) y = Pow(a, p) }"
    module = OnnxFrontEnd(parse(text, w=floats(3), p=np.float32(3))).lower({})
    assert module.inputs["x"] == ir.Spec(
        ir.FLOAT32, (None, None, 3), dim_names=("batch", None, None)
    )
    stored = {value.weight_name: value.data for value in module.graph.stored_values()}
    assert stored.keys() == {"w", None} and stored["w"].ctypes.data % 64 == 0


def test_an_initializer_that_is_an_input_is_its_default():
    text = "(float[n] w, float[n] x) => (float[n] y) { y = Add(x, w) }"
    model = parse(text, w=np.float32([1, 2]))
    loaded = Model(OnnxFrontEnd(model))
    assert loaded(x=[1, 1])["y"].tolist() == [2, 3]
    assert loaded(x=[1, 1], w=[5, 5])["y"].tolist() == [6, 6]
    model.ir_version = 3  # where every initializer had to be listed
    assert list(OnnxFrontEnd(model).inputs) == ["x"]
    assert list(OnnxFrontEnd(parse(text, w=floats(20_000))).inputs) == ["x"]


def test_inner_tensors_as_outputs_leave_the_rest_unlowered():
    model = parse("(float[n] x, float z) => (float y) { a = Neg(x) y = local.Unknown(a, z) }")
    front_end = OnnxFrontEnd(model, ["a"])
    assert (list(front_end.inputs), front_end.outputs) == (
        ["x"],
        {"a": ir.Spec(ir.FLOAT32, (None,))},
    )
    with pytest.raises(ModelError, match="no tensor named 'b'"):
        OnnxFrontEnd(model, ["b"])


def test_an_input_that_must_be_static_is_asked_for():
    model = parse("(float[2,2] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }")
    with pytest.raises(NeedsInputs, match="the value of 'axes'"):
        OnnxFrontEnd(model).lower({})
    loaded = Model(OnnxFrontEnd(model))
    sums = [loaded(x=[[1, 2], [3, 4]], axes=[axis])["y"].tolist() for axis in (0, 1)]
    assert sums == [[[4, 6]], [[3], [7]]]


@pytest.mark.parametrize("key", ["Multiples", "local::Multiples"])
def test_custom_lowerings(key):
    def multiples(site, x, *, step: int):
        assert site.node.attrs == {"step": step}
        return [x * (step * (i + 1)) for i in range(len(site.node.outputs))]

    model = model_of("int64[n] x", "y0, y1 = local.Multiples<step=3>(x)")
    graph = OnnxFrontEnd(model, custom={key: Lowering(multiples)}).lower({}).graph
    assert [y.tolist() for y in Interpreter(graph)([ints([2])])] == [[6], [12]]


def test_supported_ops():
    ops = supported_ops()
    assert {"Gather", "Attention", "ai.onnx.ml::LabelEncoder"} <= set(ops)
    assert not {"Bernoulli", "ImageDecoder"} & set(ops)


def sparse(values, indices, dims=(2, 3)):
    parts = numpy_helper.from_array(np.float32(values), "w"), numpy_helper.from_array(ints(indices))
    return helper.make_sparse_tensor(*parts, dims)


@pytest.mark.parametrize(
    ("values", "indices"),
    [([1, 2], [1, 5]), ([1, 2], [[0, 1], [1, 2]]), ([], []), ([1, 2, 3], [4, 0, 4])],
    ids=["flat", "coordinates", "empty", "unsorted and repeated"],
)
def test_stored_sparse_tensors_are_dense_to_their_users(values, indices):
    initialized, constant = adder(), adder()
    initialized.graph.sparse_initializer.append(sparse(values, indices))
    node = helper.make_node("Constant", [], ["w"], sparse_value=sparse(values, indices))
    constant.graph.node.insert(0, node)
    for model in (initialized, constant):
        assert_matches(model, [floats(2, 3)], jit=False)


@pytest.mark.parametrize("indices", [[6], [-1], [[0, 3]], [[-1, 0]], [[0, 0, 0]], [0, 1]])
def test_bad_sparse_indices(indices):
    model = adder()
    model.graph.sparse_initializer.append(sparse([1], indices))
    with pytest.raises(ModelError, match="sparse tensor 'w'"):
        OnnxFrontEnd(model)


def test_sparse_to_dense_matmul():
    body = """
        y0 = com.microsoft.SparseToDenseMatMul<alpha=2.0>(a, b)
        y1 = com.microsoft.SparseToDenseMatMul<transA=1, transB=1>(a, c)
        y2 = com.microsoft.SparseToDenseMatMul(w, b)
    """
    model = model_of("sparse_tensor(float[n,3]) a, float[3,2] b, float[2,n] c", body)
    model.graph.sparse_initializer.append(sparse([1, 2], [1, 5], (2**20, 3)))
    loaded = Model(OnnxFrontEnd(model, ["y0", "y1"]), POISONED)
    assert loaded.inputs["a"].sparse
    b = floats(3, 2)
    for rows in (1, 4):
        a, c = np.maximum(floats(rows, 3), 0), floats(2, rows)
        results = loaded(a=scipy.sparse.coo_array(a), b=b, c=c)
        np.testing.assert_allclose(results["y0"], 2 * a @ b, atol=1e-5)
        np.testing.assert_allclose(results["y1"], a.T @ c.T, atol=1e-5)
    with pytest.raises(InputError, match="inner sizes differ"):
        loaded(a=scipy.sparse.coo_array(a), b=b, c=floats(2, 5))
    stored = OnnxFrontEnd(model, ["y2"]).lower({}).graph
    assert "sparse_to_dense" not in {node.op for node in stored.nodes}
    np.testing.assert_allclose(Interpreter(stored)([b])[0][:3], [b[1], 2 * b[2], [0, 0]])


def with_external_data(folder, **entries):
    model = adder()
    tensor = model.graph.initializer.add(name="w", dims=[2, 3], data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "data").write_bytes(b"abc" + floats(2, 3).tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    path = with_external_data(tmp_path, location="data", offset=3, length=24)
    module, ways = runners(path, jit=False)
    np.testing.assert_array_equal(ways["NumPy"]([np.zeros((2, 3), np.float32)])[0], floats(2, 3))
    assert module.graph.stored_values()[0].data.ctypes.data % 64 == 0
    with pytest.raises(ModelError, match="load the model from its path"):
        OnnxFrontEnd(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "{tmp}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "symbolic link"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "absent"}, "missing"),
        ({}, "not a regular file"),
        ({"location": "data", "offset": 4}, "are not in data"),
        ({"location": "data", "offset": -1}, "are not in data"),
        ({"location": "data", "offset": "x"}, "cannot read tensor 'w'"),
        ({"location": "data", "length": 2**60}, "takes 24 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    entries = {key: str(value).format(tmp=tmp_path) for key, value in entries.items()}
    path = with_external_data(tmp_path / "model", **entries)
    (tmp_path / "outside").write_bytes(bytes(24))
    (path.parent / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(path.parent / "pipe")
    with pytest.raises(ModelError, match=message):
        OnnxFrontEnd(path)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float x) => (float y) { y = Neg(x) }", 6, "older than 7"),
        ("(float x) => (float y) { y = Neg(x) }", 999, "newer than"),
        ("(float x) => (float y) { y = Unheard(x) }", 1 << 40, "newer than"),
        ("(float x) => (float y) { y = Gelu(x) }", 19, "not part of opset 19"),
        ("(float x) => (float y) { y = Add(x, z) }", 21, "'z' is used but never defined"),
        ("(float x) => (float y) { y = Add(x, z) z = Neg(y) }", 21, "cycle"),
        ("(float x) => (float y) { y = Neg(x) y = Abs(x) }", 21, "defined twice"),
        ("(float x) => (float y) { y = Add(x) }", 21, "1 inputs"),
        ("(float x) => (float y) { y = Elu<alpha=[1]>(x) }", 21, "'alpha' must be FLOAT"),
        ("(float x) => (int64 y) { y = Neg(x) }", 21, "declared as int64"),
        ("(complex64 x) => (float y) { y = Abs(x) }", 21, "type complex64"),
        ("(float x) => (float y) { a = Cast<to=17>(x) y = Cast<to=1>(a) }", 21, "float8e4m3fn"),
        ("(seq(float) x) => (int64 y) { y = SequenceLength(x) }", 21, "sequence type"),
        ("(map(int64, float) x) => (float y) { y = Identity(x) }", 21, "map type"),
        (
            "() => (float y) <int64[2] s = {99999, 99999999}> { y = ConstantOfShape(s) }",
            21,
            "limit",
        ),
    ],
)
def test_refusals_name_their_cause(text, opset, message):
    with pytest.raises(ModelError, match=message):
        OnnxFrontEnd(parse(text, opset)).lower({})


def test_nodes_may_come_in_any_order():
    model = parse("(int64 x) => (int64 y) { y = Mul(a, a) a = Neg(x) }")
    assert results_of(model, ints(3)) == [9]


@pytest.mark.parametrize("dims", [[2**40, 2**40], [-1, 6], [5], [1] * 40])
@pytest.mark.parametrize("raw", [False, True])
def test_a_shape_that_the_data_does_not_fill(dims, raw):
    model = adder()
    data = floats(6).tobytes() if raw else floats(6)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [6], data, raw))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match="tensor 'w'"):
        OnnxFrontEnd(model)


def test_a_vast_sparse_tensor_is_not_made_dense():
    model = adder()
    model.graph.sparse_initializer.append(sparse([1], [0], (2**25, 2**25)))
    with pytest.raises(UnsupportedOpError, match="over the limit"):
        OnnxFrontEnd(model).lower({})


@pytest.mark.parametrize("data", [b"", b"\x08\x07", b"not a model", b"PK\x03\x04"])
def test_other_files(tmp_path, data):
    (tmp_path / "m.onnx").write_bytes(data)
    for path in (tmp_path / "m.onnx", tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(ModelError):
            OnnxFrontEnd(path)


@pytest.mark.parametrize("use", ["Softmax(b)", "Concat<axis=0>(a, b)"])
def test_a_function_input_that_is_left_out_but_needed(use, tmp_path):
    text = f"""
        <ir_version: 9, opset_import: ["": 18, "own": 1]>
        main (float[n] x) => (float[m] y) {{ y = own.F(x) }}
        <domain: "own", opset_import: ["": 18]>
        F (a, b) => (c) {{ c = {use} }}
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    with pytest.raises(sparsejit.UnsupportedOpError, match="is missing"):
        sparsejit.load(tmp_path / "m.onnx")
