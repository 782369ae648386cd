"""Tree ensembles: against onnxruntime, where that cannot judge, and when they are damaged."""

from unittest import mock

import jax
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sparsejit
from jax_kernels.runtime.routes import Route, noting_routes
from sparsejit.conformance.suites.generated.forests import OPS, Ensemble
from sparsejit.converter.ir.ops.trees import DEEPEST, tree_ensemble
from sparsejit.converter.sjit import read_sjit, write_sjit
from tests.onnx_import.harness import (
    assert_matches,
    assert_same,
    floats,
    model_of,
    results_of,
    runners,
    session_of,
)

# x0 <= 0 ? (x1 <= 0 ? 1 : 2) : 3
TREE = {
    "nodes_treeids": [0] * 5,
    "nodes_nodeids": [0, 1, 2, 3, 4],
    "nodes_featureids": [0, 1, 0, 0, 0],
    "nodes_values": [0.0] * 5,
    "nodes_modes": ["BRANCH_LEQ"] * 2 + ["LEAF"] * 3,
    "nodes_truenodeids": [1, 2, 0, 0, 0],
    "nodes_falsenodeids": [4, 3, 0, 0, 0],
    "target_treeids": [0] * 3,
    "target_nodeids": [2, 3, 4],
    "target_ids": [0] * 3,
    "target_weights": [1.0, 2.0, 3.0],
    "n_targets": 1,
}
# x0 in {-2.5, 0.1, 40, inf} ? 1 : 2
SET = {
    "n_targets": 1,
    "tree_roots": [0],
    "nodes_modes": numpy_helper.from_array(np.uint8([6])),
    "nodes_featureids": [0],
    "nodes_splits": numpy_helper.from_array(np.float32([0])),
    "membership_values": numpy_helper.from_array(np.float32([0.1, np.inf, 40, -2.5, np.nan])),
    "nodes_truenodeids": [0],
    "nodes_trueleafs": [1],
    "nodes_falsenodeids": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 0],
    "leaf_weights": numpy_helper.from_array(np.float32([1, 2])),
}


def node_of(attrs, x="x", y="y"):
    op = "TreeEnsemble" if "tree_roots" in attrs else "TreeEnsembleRegressor"
    return helper.make_node(op, [x], [y], "trees", domain="ai.onnx.ml", **attrs)


def model_with(attrs, x="float[n,2] x"):
    model = model_of(x, "y = Identity(x)")
    model.graph.node[0].CopyFrom(node_of(attrs))
    model.opset_import[1].version = 5 if "tree_roots" in attrs else 3
    return model


def loaded(model, folder):
    onnx.save(model, folder / "m.onnx")
    return sparsejit.load(folder / "m.onnx")


@pytest.mark.parametrize("op", OPS)
def test_random_ensembles(op):
    for seed in range(40):
        ensemble = Ensemble(op, np.random.default_rng(seed))
        requests = ([ensemble.request(rows)["x"]] for rows in (30, 0))
        assert_matches(ensemble.model, *requests, jit=False)


@pytest.mark.parametrize("op", OPS)
def test_saved_in_both_formats(op, tmp_path):
    ensemble = Ensemble(op, np.random.default_rng(3), trees=7)
    model, request = loaded(ensemble.model, tmp_path), ensemble.request(40)
    expected = session_of(ensemble.model).run(None, request)[-1]
    for name in ("saved.sjit", "saved.onnx"):
        model.save(tmp_path / name)
        assert_same(sparsejit.load(tmp_path / name)(request)["scores"], expected)
    assert_same(session_of(tmp_path / "saved.onnx").run(None, request)[-1], expected)


def test_one_row_needs_no_program_and_agrees_with_one(tmp_path):
    model, x = loaded(model_with(TREE), tmp_path), floats(9, 2)
    with noting_routes() as routes:
        singly = np.concatenate([model(x=row[None])["y"] for row in x])
    assert routes == {Route.SINGLE_ROW} and not model.compilations
    assert_same(singly, model(x=x)["y"])
    assert model.compilations == 1 and set(singly.flat) == {1, 2, 3}


@pytest.mark.parametrize(
    ("inputs", "body", "many", "one"),
    [
        ("float[1,2] a, float[n,2] b", "f = Add(a, b)", [(1, 2), (9, 2)], [(1, 2), (1, 2)]),
        ("float[n,k,2] a", "f = Flatten<axis=2>(a)", [(1, 9, 2)], None),
        ("float[1,k,2] a", "f = Flatten<axis=2>(a)", [(1, 9, 2)], [(1, 1, 2)]),
        ("float[1,2] a", "f = Abs(a)", None, [(1, 2)]),
    ],
)
def test_the_rows_that_count_are_those_of_the_trees(inputs, body, many, one, tmp_path):
    source = model_of(inputs, f"{body}\ny = Abs(f)")
    source.graph.node[-1].CopyFrom(node_of(TREE, "f"))
    model = loaded(source, tmp_path)
    for shapes in filter(None, (many, one)):
        request = {name: floats(*shape) for name, shape in zip("ab", shapes, strict=False)}
        with noting_routes() as routes:
            assert_same(model(request)["y"], session_of(source).run(None, request)[0])
        assert (Route.SINGLE_ROW in routes) == (shapes is one)


def test_programs_warmed_with_one_row_are_stored_for_the_rest(tmp_path):
    model = loaded(model_with(TREE), tmp_path)
    model.warm_up({"x": floats(1, 2)}, max_batch=2)
    model.save(tmp_path / "m.sjit", programs=True)
    again = sparsejit.load(tmp_path / "m.sjit", programs=True)
    for x in (floats(1, 2), floats(2, 2)):
        assert_same(again(x=x)["y"], model(x=x)["y"])
    assert not again.compilations


def test_the_only_string_label_always_wins(tmp_path):
    attrs = {k.replace("target_", "class_"): v for k, v in TREE.items() if k != "n_targets"}
    attrs |= {"class_weights": [-1.0, 2.0, 3.0], "classlabels_strings": ["only"]}
    model = model_of("float[n,2] x", "y0, y1 = ai.onnx.ml.TreeEnsembleClassifier(x)")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attrs.items())
    assert loaded(model, tmp_path)(x=np.float32([[0, 0], [1, 1]]))["y0"].tolist() == [b"only"] * 2


def test_the_leaves_of_one_row_are_held_to_the_limit(monkeypatch):
    """Trees that share a wide leaf take far more room in NumPy than in their file."""
    roots, leaves = np.zeros((1, 1000), np.uint32), np.ones((1, 1000), np.float32)
    operands = floats(1, 1), np.empty((0, 5), np.uint32), roots, leaves
    monkeypatch.setenv("SPARSEJIT_MAX_TENSOR_BYTES", "1000000")
    with pytest.raises(sparsejit.InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        tree_ensemble.evaluate(*operands, features=1, depth=0, aggregate="sum")


def test_under_jit_vmap_and_grad(tmp_path):
    model, x = loaded(model_with(TREE), tmp_path), floats(3, 4, 2)
    function, params = model.as_jax({"x": x[0]})
    scores = jax.jit(jax.vmap(lambda x: function(params, {"x": x})["y"]))
    assert_same(np.asarray(scores(x)).reshape(-1, 1), model(x=x.reshape(-1, 2))["y"])
    assert not jax.grad(lambda x: scores(x).sum())(x).any()


def test_a_loop_over_lists_is_batched():
    scan = "y = Scan<num_scan_inputs=1, body=b (float[4,2] e) => (float[4,1] s) {s=Abs(e)}>(x)"
    model = model_of("float[n,4,2] x", scan)
    model.graph.node[0].attribute[1].g.node[0].CopyFrom(node_of(TREE, "e", "s"))
    assert_matches(model, [floats(3, 4, 2)])
    assert "while" not in {node.op for node in runners(model)[1]["jitted"].graph.walk()}


def test_a_set_may_hold_any_numbers():
    x = np.float32([[0.1, -2.5, 40, np.inf, 0, 8, 40.5, np.nan]]).T
    assert results_of(model_with(SET, "float[n,1] x"), x) == [[[1]] * 4 + [[2]] * 4]


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
@pytest.mark.parametrize("missing", [0, 1])
def test_a_threshold_that_is_nan(mode, missing):
    changes = {
        "nodes_values": [0.0, np.nan, 0, 0, 0],
        "nodes_modes": [f"BRANCH_{mode}"] * 2 + ["LEAF"] * 3,
        "nodes_missing_value_tracks_true": [missing] * 5,
    }
    x = np.float32([[a, b] for a in (-1, 0, 1) for b in (np.nan, -np.inf, 0, np.inf)])
    assert_matches(model_with(TREE | changes), [x], jit=False)


def test_thresholds_in_doubles_are_not_rounded_for_floats():
    attrs = {key: value for key, value in TREE.items() if key != "nodes_values"}
    attrs["nodes_values_as_tensor"] = numpy_helper.from_array(np.full(5, 0.1))
    assert results_of(model_with(attrs), np.float32([[0.1, 0], [0.09, 0]])) == [[[3], [1]]]


def test_a_vector_is_one_row_and_a_narrow_request_is_rejected():
    assert results_of(model_with(TREE, "float[?] x"), np.float32([0, 1])) == [[[2]]]
    assert_matches(model_with(TREE, "float[n,m] x"), [floats(4, 3)], rejected=[[floats(4, 1)]])


def test_trees_that_are_all_leaves():
    leaves = TREE | {"nodes_modes": ["LEAF"] * 5, "target_nodeids": [0, 1, 2]}
    assert_matches(model_with(leaves), [floats(3, 2)])


def test_tied_votes_round_as_in_onnxruntime():
    """Fifty times 0.01 is just under a half when added in order, and not when added in pairs."""
    attrs = {k.replace("target_", "class_"): v * 100 for k, v in TREE.items() if k != "n_targets"}
    attrs |= {"nodes_treeids": np.arange(500) // 5, "class_treeids": np.arange(300) // 3}
    attrs |= {"class_weights": [0.01, 0.0, 0.0, 0.0, 0.01, 0.0] * 50, "classlabels_int64s": [5, 9]}
    model = model_of("float[n,2] x", "y0, y1 = ai.onnx.ml.TreeEnsembleClassifier(x)")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attrs.items())
    assert_matches(model, [floats(9, 2)], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        (TREE | {"nodes_truenodeids": [1, 0, 0, 0, 0]}, "a cycle through node 0 of tree 0"),
        (TREE | {"nodes_falsenodeids": [4, 1, 0, 0, 0]}, "a cycle through node 1 of tree 0"),
        (TREE | {"nodes_truenodeids": [1, 7, 0, 0, 0]}, "tree 0 has no node 7.* a child"),
        (TREE | {"target_treeids": [0, 0, 1]}, "tree 1 has no node 4.* a leaf"),
        (TREE | {"nodes_nodeids": [0, 1, 2, 3, 3]}, "node 3 of tree 0 is defined twice"),
        (TREE | {"nodes_featureids": [0, 2, 0, 0, 0]}, "node 1 of tree 0 reads feature 2.* has 2"),
        (TREE | {"nodes_featureids": [-1, 0, 0, 0, 0]}, "reads feature -1"),
        (TREE | {"target_ids": [0, 0, 1]}, "target 1, but there are 1"),
        (TREE | {"nodes_values": [0.0]}, "nodes_values has 1 elements, where 5"),
        (TREE | {"base_values": [1.0, 2.0]}, "2 base values for 1"),
        (TREE | {"n_targets": 2**40}, "SPARSEJIT_MAX_TENSOR_BYTES"),
        (TREE | {"nodes_modes": ["BRANCH_NEAR"] * 5}, "BRANCH_NEAR"),
        (TREE | {"aggregate_function": "MEDIAN"}, "MEDIAN"),
        (TREE | {"target_nodeids": [2, 2, 4]}, "several weights"),
        (SET | {"nodes_trueleafs": [0]}, "a cycle through node 0"),
        (SET | {"nodes_falsenodeids": [2]}, "no leaf 2"),
        (SET | {"tree_roots": [1]}, "no node 1.* a root"),
        (SET | {"membership_values": SET["nodes_modes"]}, "cannot be of type uint8"),
        (SET | {"post_transform": 5}, "post_transform 5"),
    ],
)
def test_a_bad_tree_is_refused_on_loading(attrs, message, tmp_path):
    with pytest.raises(sparsejit.ModelError, match=message):
        loaded(model_with(attrs), tmp_path)


def test_a_tree_past_the_limit_of_depth(tmp_path):
    count = DEEPEST + 1
    chain = {key: value * count for key, value in SET.items() if isinstance(value, list)}
    chain |= {"nodes_falsenodeids": [*range(1, count), 1], "leaf_targetids": [0, 0]}
    chain |= {"nodes_falseleafs": [0] * DEEPEST + [1], "tree_roots": [0], "n_targets": 1}
    chain |= {"nodes_modes": numpy_helper.from_array(np.zeros(count, np.uint8))}
    chain |= {"nodes_splits": numpy_helper.from_array(np.zeros(count, np.float32))}
    with pytest.raises(sparsejit.ModelError, match="over 10,000 splits deep"):
        loaded(model_with(chain | {"leaf_weights": SET["leaf_weights"]}), tmp_path)


@pytest.mark.parametrize(
    ("table", "cell", "value", "message"),
    [
        (1, (1, 3), 0, "split 1 .* a cycle"),
        (1, (0, 4), 99, "split 0 .* a child that does not exist"),
        (1, (1, 0), 2, "split 1 .* reads feature 2, but there are 2"),
        (1, (0, 3), 2, "1 splits deep, not 2"),
        (2, (0, 0), 99, "root at node 99"),
    ],
)
def test_a_damaged_stored_tree_is_refused_on_loading(table, cell, value, message, tmp_path):
    loaded(model_with(TREE), tmp_path).save(path := tmp_path / "m.sjit")
    module = read_sjit(path)
    (node,) = module.graph.nodes
    node.inputs[table].data = node.inputs[table].data.copy()
    node.inputs[table].data[cell] = value
    with mock.patch("sparsejit.converter.ir.validate"):
        write_sjit(module, path)
    with pytest.raises(sparsejit.ModelError, match=message):
        sparsejit.load(path)
