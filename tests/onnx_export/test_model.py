"""Control flow, checks, names, refusals and files."""

import dataclasses

import numpy as np
import onnx
import pytest

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError, UnsupportedOpError
from sparsejit.converter.ir import Module, Source, Spec, TensorType
from sparsejit.converter.onnx.export import to_onnx, write_onnx
from sparsejit.converter.onnx.export.rules import RULES
from tests.onnx_export.harness import agree, both_fail, module_of, run, sample, session

F = ir.FLOAT32
VECTOR = TensorType(F, (None,))


def require(ok, message="too large: {0}"):
    ir.check(ok, 7, message=message)
    return []


@pytest.mark.parametrize("flag", [[True], [False]])
def test_branches(flag):
    def function(flag, x):
        def nested():
            return [*ir.branch(x[0] > 0.0, lambda: [x[1:]], lambda: [-x]), x, 3]

        return ir.branch(flag, nested, lambda: [ir.concat(x, x), x * 2.0, ir.dim(x, 0)])

    agree(function, flag, np.float32([1, 2, 3]))


@pytest.mark.parametrize("turns", [0, 3])
def test_loops(turns):
    def function(turns, x):
        def body(i, grown, kept):
            (total,) = ir.loop(lambda j: j < i, lambda j: [j + 2], [0])
            return [i + 1, ir.concat(grown, x * ir.cast(total, F)), kept]

        return ir.loop(lambda i, *_: i < turns, body, [0, x, ir.constant(b"text")])

    agree(function, turns, np.float32([1, 2]))


def checked(x):
    require(x < 10)
    return x + 1


def checked_in_a_branch(x):
    ir.branch(x[0] < 10, list, lambda: require(False))
    return x + 1


def checked_in_a_loop(x):
    def body(i):
        ir.branch(i > 10, lambda: require(False), list)
        return [i + 1]

    ir.loop(lambda i: i < x[0], body, [0])
    return ir.constant(1)


def checked_in_a_condition(x):
    return ir.loop(lambda i: checked(i) < x[0], lambda i: [i + 1], [0])


CHECKED = [checked, checked_in_a_branch, checked_in_a_loop, checked_in_a_condition]


@pytest.mark.parametrize("function", CHECKED)
def test_a_check_fails_only_when_it_should(function):
    agree(function, [3, 4])
    both_fail(function, [30, 4], match="too large")


@pytest.mark.parametrize("function", CHECKED)
def test_every_output_depends_on_the_checks(function):
    graph = to_onnx(module_of(function, [TensorType(ir.INT64, (2,))])).graph
    needed = {graph.output[0].name}
    for node in reversed(graph.node):
        if needed & set(node.output):
            needed.update(node.input)
    failing = [n for n in graph.node if n.op_type in ("If", "Loop") or "too large" in n.name]
    assert failing and all(node.output[0] in needed for node in failing[-1:])


def interface(values):
    return {
        value.name: [d.dim_param or d.dim_value or None for d in value.type.tensor_type.shape.dim]
        for value in values
    }


def test_names_and_dimensions_are_kept():
    inputs = {
        "x": Spec(F, (None, None, 3), dim_names=("batch", None, None)),
        "bag": Spec(F, (None, 9), sparse=True),
        "scale": Spec(F, (), default=np.array(2, F)),
    }
    with ir.Builder().active() as builder:
        x, *bag, scale = [builder.input(t) for spec in inputs.values() for t in spec.part_types()]
        y = x * ir.weight(np.float32([1, 2, 3]), "dense/kernel") * scale + ir.weight(
            np.ones((), F), "y"
        )
        graph = builder.finish([y, y, x, scale, ir.constant(4), *bag])
    outputs = {
        "y": inputs["x"],
        "again": Spec(F, None),
        "x": inputs["x"],
        "constant": Spec(F, ()),
        "four": Spec(ir.INT64, ()),
        "same": inputs["bag"],
    }
    model = to_onnx(Module(graph, inputs, outputs))

    assert interface(model.graph.input) == {
        "x": ["batch", None, 3],
        "bag/indices": [None, 2],
        "bag/values": [None],
        "bag/dense_shape": [2],
        "scale": [],
    }
    assert list(interface(model.graph.output)) == ir.part_names(outputs)
    assert interface(model.graph.output)["y"] == ["batch", None, 3]
    assert "dense/kernel" in {tensor.name for tensor in model.graph.initializer}
    parts = np.array([[0, 1]]), np.ones(1, F), np.array([1, 9])
    feeds = dict(zip(ir.part_names(inputs), [np.ones((1, 1, 3), F), *parts], strict=False))
    found = [result.tolist() for result in run(model, feeds)]
    assert found == [[[[3, 5, 7]]], [[[3, 5, 7]]], [[[1, 1, 1]]], 2, 4, [[0, 1]], [1], [1, 9]]
    assert run(model, {**feeds, "scale": np.array(0, F)})[0].tolist() == [[[1, 1, 1]]]


def test_everything_unsupported_is_named_at_once(tmp_path):
    def function(text, x):
        def at(name, op, build):
            ir.current().source = Source(name, op)
            return build()

        def hashed():
            return [ir.text.string_hash(text, function="farmhash", buckets=9)]

        return [
            *at("a", "HashBucket", hashed),
            *at("b", "HashBucket", lambda: ir.branch(x[0] > 0.0, hashed, hashed)),
            at("c", "Find", lambda: ir.text.string_index(np.array([b"\xff"], object), text)),
            *at("d", "Mine", lambda: ir.custom(x, name="Mine", attrs=(), results=[VECTOR])),
            at("e", "MatMul", lambda: ir.matmul(x, x, transpose_a=True)),
        ]

    module = module_of(function, [TensorType(ir.STRING, (None,)), TensorType(F, None)])
    with pytest.raises(UnsupportedOpError) as raised:
        write_onnx(module, tmp_path / "m.onnx")
    assert raised.value.ops == {
        "HashBucket": ["a", "b"],
        "Find": ["c"],
        "Mine": ["d"],
        "MatMul": ["e"],
    }
    assert "not UTF-8" in raised.value.reasons["Find"]
    assert "rank" in raised.value.reasons["MatMul"]
    assert not list(tmp_path.iterdir())


def test_inputs_and_outputs_of_unknown_rank():
    model = to_onnx(module_of(lambda x: [-x, ir.size(x)], [TensorType(F, None)]))
    for x in (np.array(2, F), np.ones((2, 3), F)):
        assert [y.tolist() for y in run(model, {"x0": x})] == [(-x).tolist(), x.size]


def test_what_an_onnx_interface_cannot_say_is_refused():
    module = module_of(ir.exp, [VECTOR])
    with pytest.raises(ModelError, match="both named 'x0'"):
        to_onnx(dataclasses.replace(module, outputs=module.inputs))
    with pytest.raises(ModelError, match="not UTF-8"):
        to_onnx(module_of(lambda: ir.constant(b"\xff"), []))


def test_an_invalid_model_does_not_replace_the_file(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    path.write_bytes(b"before")
    monkeypatch.setitem(RULES, "exp", ir.is_nan)
    with pytest.raises(ModelError, match="would not be valid"):
        write_onnx(module_of(ir.exp, [VECTOR]), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"before"


@pytest.mark.parametrize(
    ("threshold", "files"), [(10**6, ["m.onnx"]), (10**4, ["m.onnx", "m.onnx.data"])]
)
def test_large_weights_go_to_external_data(tmp_path, threshold, files):
    table, kernel = sample(F, 300, 50), sample(F, 7, 50).T
    module = module_of(
        lambda ids: ir.matmul(
            ir.gather(ir.weight(table, "table"), ids), ir.weight(kernel, "kernel")
        ),
        [TensorType(ir.INT64, (None,))],
    )
    write_onnx(module, tmp_path / "m.onnx", external_threshold=threshold)
    assert sorted(path.name for path in tmp_path.iterdir()) == files
    assert (tmp_path / "m.onnx").stat().st_size < threshold
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    (found,) = session(tmp_path / "m.onnx").run(None, {"x0": np.array([299, 0])})
    np.testing.assert_allclose(found, table[[299, 0]] @ kernel, atol=1e-5)
