"""Names, attributes, saving, and what a user hears about each mistake."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import sparsejit
from sparsejit import CSRMatrix, Error, InputError, ModelError, SparseTensor, UnsupportedOpError
from tests.custom_ops.harness import COO, CSR, CSR_TO_CSR, DENSE, load, op, run


def same(x):
    return {"y": x}


def doubled(x):
    return {"y": 2 * x}


def test_outputs_go_by_name_and_inputs_too():
    @sparsejit.register_op("Op", inputs={"a": DENSE, "b": DENSE}, outputs={"d": DENSE, "s": DENSE})
    def both(b, a):
        return {"s": (a + b).sum().astype(np.int32), "d": a - b}

    model = load("(float[?] a, float[?] b) => (float[?] d, int32 s) { d, s = my.Op(a, b) }")
    assert [y.tolist() for y in run(model, [5, 7], [1, 2])] == [[4, 5], 15]
    with pytest.raises(InputError, match=r"'Op' raised TypeError: add got .*test_registering.py"):
        run(model, [5, 7], [1, 2, 3])


def test_attributes_arrive_as_keywords():
    seen = []

    def record(x, mode, raw: bytes, axes, table, scale=1.0, unset=3):
        seen.append((mode, raw, axes, table.tolist(), scale, unset))
        return {"y": x}

    op(record)
    attrs = 'mode = "sum", raw = "r", axes = [1, 2], table = int64[1] {4}, scale = 0.5'
    load(f"(float[?] x) => (float[?] y) {{ y = my.Op<{attrs}>(x) }}")
    assert seen[0] == ("sum", b"r", (1, 2), [4], 0.5, 3)


def test_a_domain_narrows_a_name():
    op(doubled, name="my::Op")
    op(lambda x, **attrs: {"y": x + attrs["by"]})
    model = load("(float[1] x) => (float[1] y) { t = my.Op(x) y = other.Op<by = 1>(t) }")
    assert run(model, [3])[0].tolist() == [7]


def test_replacing_an_op_is_explicit_and_spares_loaded_models():
    for name in ("Relu", "SparseReorder", "Normalizer", "ai.onnx.ml::Normalizer"):
        with pytest.raises(Error, match="built in: pass override=True"):
            op(same, name=name)
    op(doubled, name="Relu", override=True)
    with pytest.raises(Error, match="registered already"):
        op(same, name="Relu")
    relu = "(float[1] x) => (float[1] y) { y = Relu(x) }"
    first = load(relu)
    op(same, name="Relu", override=True)
    second = load(relu)
    sparsejit.unregister_op("Relu")
    assert [run(model, [-1])[0].item() for model in (first, second, load(relu))] == [-2, -1, 0]
    with pytest.raises(Error, match="no op is registered as 'Relu'"):
        sparsejit.unregister_op("Relu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "While", "override": True}, "cannot be replaced"),
        ({"name": "my::"}, "'Type' or 'domain::Type'"),
        ({"name": "ai.onnx::Relu"}, "default domain"),
        ({"x": "csr"}, "inputs of 'Op' must map names to a Storage"),
        ({"function": lambda other: 0}, r"'Op' must take the inputs \['x'\] by name"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises(Error, match=message):
        op(**{"function": same, **arguments})


@pytest.mark.parametrize(
    ("function", "storage", "message"),
    [
        (lambda x: x, DENSE, r"dict of the outputs \['y'\], not an array"),
        (lambda x: {"z": x}, DENSE, r"\['y'\], not of \['z'\]"),
        (lambda x: {"y": x, "y_cuont": 1}, DENSE, r"not of \['y', 'y_cuont'\]"),
        (lambda x: {"y": x}, CSR, "output 'y' .* must be a CSRMatrix, not an array"),
        (lambda x: {"y": SparseTensor([[0]], [1], [1])}, DENSE, "an array, not a SparseTensor"),
        (lambda x: {"y": CSRMatrix([0], [0], [1], (1, 1))}, CSR, r"do not fit .*indptr \[1\]"),
        (lambda x: {"y": SparseTensor([[0.5]], [1], [1])}, COO, "must be integers"),
        (lambda x: {"y": x * 1j}, DENSE, "holds complex64"),
        (lambda x: {"y": x, "y_count": x[0]}, DENSE, "not one integer"),
        (lambda x: {"y": x, "y_shape": (1, 1)}, DENSE, "has rank 1"),
        (lambda x: {}["key"], DENSE, r"raised KeyError: 'key' \(.*test_registering.py, line"),
        (lambda x, x_count: {"y": x}, DENSE, "grows with the padding.*'y_count'"),
        (lambda x, x_count: {"y": x[None]}, DENSE, "grows with the padding.*'y_shape'"),
        (lambda x, capacity: {"y": x}, DENSE, "takes a capacity, so it must return a count"),
        (lambda x, scale: {"y": x}, DENSE, "needs the attribute 'scale'"),
    ],
)
def test_a_mistake_in_the_function_is_refused_at_load(function, storage, message):
    op(function, y=storage)
    with pytest.raises(UnsupportedOpError, match=f"my::Op .*{message}"):
        load()


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[?] x) => (float[?] y) { y = my.Op<scale = 2.0>(x) }", "attribute 'scale'"),
        ("(float[?] x) => (float[?] y) { y = my.Op(x, x) }", r"operands \['x'\], but has 2"),
        ("(float[?] x) => (float[?] y) { z, y = my.Op(x) }", "output 1"),
        ("(float[?] x) => (float[?] y) { s = SequenceEmpty() y = my.Op(s) }", "a sequence"),
    ],
)
def test_a_node_that_does_not_fit_is_refused(graph, message):
    op(same)
    with pytest.raises(UnsupportedOpError, match=f"my::Op .*{message}"):
        load(graph)


def test_a_rank_that_changes_with_the_request_is_an_error():
    op(lambda x: {"y": jnp.squeeze(x)})
    with pytest.raises(ModelError, match=r"'Op' gives float32\[\] .* but gave float32\[\?\]"):
        run(load(), [1])


def test_a_saved_model_needs_the_same_op_registered(tmp_path):
    def scaled(x, by, dtype=np.float32):
        return {"y": CSRMatrix(x.indptr, x.indices, (by * x.values).astype(dtype), x.shape)}

    op(scaled, CSR, CSR)
    model, path = load(CSR_TO_CSR.replace("Op(", "Op<by = 3.0>(")), tmp_path / "model.sjit"
    model.save(path)
    with pytest.raises(UnsupportedOpError, match="my::Op"):
        model.save(tmp_path / "model.onnx")
    assert run(sparsejit.load(path), [0, 1], [1], [2], [1, 2])[2].tolist() == [6]

    for function, storage, message in [
        (scaled, COO, r"saved as \(CSR\) -> \(CSR\), but is registered as \(COO\)"),
        (same, CSR, "attribute 'by'"),
        (lambda x, by: scaled(x, by, np.int32), CSR, "saved with results"),
    ]:
        op(function, storage, CSR, override=True)
        with pytest.raises(UnsupportedOpError, match=message):
            sparsejit.load(path)
    sparsejit.unregister_op("Op")
    with pytest.raises(UnsupportedOpError, match=r"Op \(a custom op: call sparsejit.register_op"):
        sparsejit.load(path)


def test_the_ops_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "custom-ops.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    model = load("""(float[?, 2] x) => (int64[?, 2] i, float[?] v, int64[2] s) {
        i, v, s = my.Sparsify(x)
    }""")
    assert [y.tolist() for y in run(model, [[0, 0], [0, 7], [0, 0]])] == [[[1, 1]], [7], [3, 2]]
    model = load("(string[?] x) => (string[?] w, int64[?] n) { w, n = my.MyTokenize(x) }")
    assert [y.tolist() for y in run(model, ["a b", "c"])] == [[b"a", b"b", b"c"], [2, 1]]
    for name in ("MyTranspose", "Flip"):
        assert load(CSR_TO_CSR.replace("Op", name)).outputs["V"].dtype == np.float32
