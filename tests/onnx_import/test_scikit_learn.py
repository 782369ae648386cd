"""The ops of scikit-learn's pipelines, against onnxruntime."""

import numpy as np
import onnx
import pytest

import sparsejit
from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.conformance.compare.answers import answer_of
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.compare.maps import in_columns_of
from sparsejit.conformance.oracles import OnnxModel, Oracles
from sparsejit.conformance.suites.generated.sklearn_ops import RECIPES
from sparsejit.conformance.suites.generated.sklearn_ops.samples import floats, model_of, node
from sparsejit.conformance.suites.table import Context, cases_of, run_cases
from sparsejit.converter import passes
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.onnx.importer import OnnxFrontEnd

COUNTING = {
    "min_gram_length": 1,
    "max_gram_length": 1,
    "max_skip_count": 0,
    "mode": "TFIDF",
    "ngram_counts": [0],
    "ngram_indexes": [0, 1],
    "pool_strings": ["a", "b"],
}
TOKENIZING = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.fixture(scope="module")
def oracles():
    with Oracles() as workers:
        yield workers


def graph_of(model):
    module = OnnxFrontEnd(model).lower({})
    return module, passes.keep_sparse(passes.fold_weights(passes.optimize(module.graph)))


def assert_agrees(oracles, model, requests):
    (module, graph), subject = graph_of(model), OnnxModel(model.SerializeToString())
    run = Interpreter(graph, bind_host_op)
    for feeds in requests:
        want, wrong_keys = in_columns_of(
            module.outputs, oracles.run(subject, feeds, [*module.outputs])
        )
        arrays = [feeds[name] for name in module.inputs]
        got = answer_of(lambda: dict(zip(module.outputs, run(arrays), strict=True)))  # noqa: B023
        verdict = judge(got, want, Rules())
        assert (verdict.status, wrong_keys) == ("pass", ""), verdict.message


def loaded(folder, inputs, *nodes, **stored):
    onnx.save(model_of(inputs, nodes, **stored), folder / "model.onnx")
    return sparsejit.load(folder / "model.onnx")


@pytest.mark.parametrize("name", RECIPES)
def test_random_models_in_numpy(oracles, name):
    for seed in range(15):
        sample = RECIPES[name](np.random.default_rng(seed))
        assert_agrees(oracles, sample.model, map(sample.request, (8, 3, 0)))


@pytest.mark.parametrize("name", ["SVMClassifier", "text_pipeline"])
def test_the_suite(oracles, name):
    cases = cases_of("sklearn", Context(oracles, cases=1, match=name, seed=1))
    [results] = run_cases("sklearn", cases)
    assert {(result.status, result.message * result.failed) for result in results} == {("pass", "")}


@pytest.mark.parametrize("case", ["LOWER", "UPPER"])
def test_the_case_of_every_older_letter(oracles, case):
    """Past these, the answer depends on the host's version of Unicode."""
    letters = "".join(map(chr, [*range(1, 0x19B), *range(0x370, 0x530), *range(0x1E00, 0x2000)]))
    step = node("StringNormalizer", "x", "y", case_change_action=case)
    request = {"x": np.array([letters.encode()], object)}
    assert_agrees(oracles, model_of("string[n] x", [step]), [request])


@pytest.mark.parametrize("weight", [2.0, np.inf])
def test_a_wide_matrix_is_not_made_unless_a_zero_would_matter(oracles, weight):
    width = 2000
    wide = {"ngram_indexes": np.arange(width), "pool_strings": [*map(str, range(width))]}
    steps = [
        node("TfIdfVectorizer", "x", "counts", **COUNTING | wide),
        node("ai.onnx.ml::Normalizer", "counts", "scaled", norm="L2"),
        node("MatMul", "scaled matrix", "y"),
    ]
    model = model_of("string[n,m] x", steps, matrix=np.full((width, 2), weight, np.float32))
    assert_agrees(oracles, model, [{"x": np.array([[b"7", b"7", b"x"], [b""] * 3], object)}])
    widths = {x.shape[1:] for each in graph_of(model)[1].nodes for x in each.outputs}
    assert ((width,) in widths) == np.isinf(weight)


def test_text_is_saved_and_refused_if_it_is_not_utf8(tmp_path):
    lower = node("StringNormalizer", "x", "lower", case_change_action="LOWER")
    split = node("com.microsoft::Tokenizer", "lower", "y", tokenexp=r"\pL|\pL+", **TOKENIZING)
    loaded(tmp_path, "string[n] x", lower, split).save(tmp_path / "m.sjit")
    model = sparsejit.load(tmp_path / "m.sjit")
    assert model(x=["Él, NO", ""])["y"].tolist() == [["él".encode(), b"no"], [b"#", b"#"]]
    assert model(x=["..."])["y"].shape == (1, 0)
    with pytest.raises(sparsejit.InputError, match="not UTF-8 at byte 1"):
        model(x=[b"a\xff"])


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("TfIdfVectorizer", COUNTING | {"pool_strings": ["a", "a"]}, "in its pool twice"),
        ("TfIdfVectorizer", COUNTING | {"ngram_counts": [3]}, "whole 1-grams"),
        ("TfIdfVectorizer", COUNTING | {"ngram_indexes": [0]}, "more n-grams than"),
        ("TfIdfVectorizer", COUNTING | {"ngram_indexes": [0, 2**40]}, "over the limit"),
        ("TfIdfVectorizer", COUNTING | {"ngram_indexes": [0, 0], "weights": [1.0, 2.0]}, "share"),
        ("com.microsoft::Tokenizer", TOKENIZING, "separators or a tokenexp"),
        ("com.microsoft::Tokenizer", TOKENIZING | {"tokenexp": "("}, "not a regular expression"),
        ("com.microsoft::Tokenizer", TOKENIZING | {"tokenexp": ".", "mincharnum": 2}, "shortest"),
        ("ai.onnx.ml::SVMRegressor", {"coefficients": [1.0], "n_supports": 2}, "each support"),
        ("ai.onnx.ml::SVMClassifier", {"classlabels_ints": [1]}, "two classes"),
    ],
)
def test_a_malformed_node_is_refused(tmp_path, op, attrs, message):
    step = node(op, "x", "y z" if "Classifier" in op else "y", **attrs)
    with pytest.raises(sparsejit.ModelError, match=message):
        loaded(tmp_path, f"{'float' if 'SVM' in op else 'string'}[n,1] x", step)


def test_a_map_is_given_as_a_dict(tmp_path):
    step = node("ai.onnx.ml::DictVectorizer", "x", "y", string_vocabulary=["b", "a=é"])
    loaded(tmp_path, "map(string, float) x", step).save(tmp_path / "m.sjit")
    model = sparsejit.load(tmp_path / "m.sjit")
    assert model(x={"a=é": 2, "unknown": 3})["y"].tolist() == [[0, 2]]
    assert model(x={})["y"].tolist() == [[0, 0]]
    with pytest.raises(sparsejit.InputError, match="is a map"):
        model(x=[1.0])
    with pytest.raises(sparsejit.InputError, match="differ in length"):
        model({"x/keys": ["b"], "x/values": [1, 2]})


@pytest.mark.parametrize("large", [1, 4])
def test_an_rbf_kernel_on_features_far_from_zero(oracles, large):
    rng = np.random.default_rng(0)
    vectors = floats(rng, 20, 4)
    vectors[:, :large] = 1.7e9 + 128 * rng.integers(2, size=(20, large))
    kernel = {"kernel_type": "RBF", "kernel_params": [0.25, 0.0, 0.0], "support_vectors": vectors}
    sums = {"coefficients": floats(rng, 20), "n_supports": 20, "rho": [0.5]}
    model = model_of("float[n,4] x", [node("ai.onnx.ml::SVMRegressor", "x", "y", **kernel, **sums)])
    assert_agrees(oracles, model, [{"x": vectors[:5] + np.float32(0.1)}])
