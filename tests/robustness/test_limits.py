"""A small file or request that claims a lot is refused, and the model stays usable."""

import tracemalloc

import numpy as np
import pytest

import sparsejit
from jax_kernels import runtime  # noqa: F401  (imported before memory is traced)
from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT32, INT64, Spec
from tests.cli.models import save

X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def load(folder, text):
    (folder / "m.pbtxt").write_text(text)
    return sparsejit.load(folder / "m.pbtxt", outputs=["y"])


def calls(depth, last="Neg", twice=False):
    """A graph in which function 0 calls function 1, and so on."""

    def function(number):
        op = f"f{number + 1}" if number + 1 < depth else last
        return f"""function {{
            signature {{
                name: "f{number}"
                input_arg {{ name: "a" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }}
            }}
            node_def {{ name: "b" op: "{op}" input: "a" }}
            node_def {{ name: "c" op: "{op if twice else "Neg"}" input: "b:y:0" }}
            ret {{ key: "y" value: "c:y:0" }}
        }}"""

    library = " ".join(map(function, range(depth)))
    return f'{X} node {{ name: "y" op: "f0" input: "x" }} library {{ {library} }}'


def test_nesting(tmp_path, monkeypatch):
    with pytest.raises(sparsejit.ModelError, match="SPARSEJIT_MAX_NESTING"):
        load(tmp_path, calls(66))
    monkeypatch.setenv("SPARSEJIT_MAX_NESTING", "66")
    assert load(tmp_path, calls(66))(x=2.0)["y"] == -2.0


def test_calls_that_double_at_each_level(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_NODES", "500")
    with pytest.raises(sparsejit.ModelError, match="SPARSEJIT_MAX_NODES"):
        load(tmp_path, calls(60, twice=True))


def test_recursion(tmp_path):
    with pytest.raises(sparsejit.ModelError, match="recursive"):
        load(tmp_path, calls(3, last="f0"))


def test_a_cycle(tmp_path):
    nodes = 'node { name: "y" op: "Neg" input: "z" } node { name: "z" op: "Neg" input: "y" }'
    with pytest.raises(sparsejit.ModelError, match="cycle"):
        load(tmp_path, nodes)


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000_000


@pytest.mark.usefixtures("little_memory")
def test_a_constant_that_claims_to_be_huge(tmp_path):
    tensor = "dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } float_val: 1"
    node = f'name: "y" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
    with pytest.raises(sparsejit.ModelError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        load(tmp_path, f"node {{ {node} }}")


@pytest.mark.parametrize("default", [np.float32(0), b""], ids=["in the program", "on the host"])
def test_a_request_that_claims_a_huge_tensor(tmp_path, default):
    dtype = ir.STRING if default == b"" else FLOAT32

    def dense(x):
        return {"y": ir.sparse_to_dense(x[0], x[1], ir.constant(default), x[2])}

    model = sparsejit.load(save(tmp_path / "m.sjit", dense, x=Spec(dtype, (None,), sparse=True)))
    entries = {"x/indices": [[1]], "x/values": [b"a" if default == b"" else 5.0]}
    with pytest.raises(sparsejit.InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        model({**entries, "x/dense_shape": [10**12]})
    want = [default, *entries["x/values"]]
    assert model({**entries, "x/dense_shape": [2]})["y"].tolist() == want


@pytest.mark.parametrize("on_host", [False, True])
def test_a_loop_that_never_ends(tmp_path, monkeypatch, on_host):
    def count_to(n):
        def step(i):
            found = ir.text.string_index(np.array([b"0"], object), ir.select(i > 0, b"1", b"0"))
            return [i + 1 + (ir.minimum(ir.maximum(found, 0), 0) if on_host else 0)]

        return {"y": ir.loop(lambda i: ~ir.equal(i, n), step, [np.int64(0)])[0]}

    monkeypatch.setenv("SPARSEJIT_MAX_LOOP_TURNS", "50")
    model = sparsejit.load(save(tmp_path / "m.sjit", count_to, n=Spec(INT64, ())))
    for endless in (-1, 51):
        with pytest.raises(sparsejit.InputError, match="SPARSEJIT_MAX_LOOP_TURNS"):
            model(n=endless)
    assert model(n=50)["y"] == 50
    assert on_host or model.compilations
