"""`check` and the suites see what serves traffic: the C++ packer, large tensors, and no noise."""

import dataclasses
import json

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import sparsejit
from jax_kernels import native
from jax_kernels.padded import dispatch, platforms
from jax_kernels.runtime.calling.session import Session
from jax_kernels.runtime.routes import Route
from jax_kernels.runtime.staging.tensor import RULES
from sparsejit.cli import app
from sparsejit.conformance.compare.running import poisoned_portable, poisoned_variants, read_model
from sparsejit.conformance.suites import recorded_suite
from sparsejit.conformance.suites.generated import running
from sparsejit.conformance.suites.generated.recipes import Recipe, generate
from sparsejit.conformance.suites.table import Context
from sparsejit.converter import ir
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.passes.rewriting import holds
from sparsejit.converter.tf.registry import LOWERINGS
from tests.conformance.models import onnx_model, save_function
from tests.tf_files.test_defaults import FROZEN

pytestmark = pytest.mark.usefixtures("shared_workers")
ROW = {"x": [0.25, 0.5, 0.75]}


@pytest.fixture(autouse=True)
def native_kernels(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_KERNELS", "native")


@pytest.fixture
def context(oracles, tmp_path):
    return Context(oracles, failures=tmp_path / "failures")


@pytest.fixture
def unshrunk(monkeypatch):
    monkeypatch.setattr(running, "_shrunk", lambda failure, *_: failure)


@pytest.fixture
def negation(tmp_path):
    model = onnx_model("negation (float[N] x) => (float[N] y) { y = Neg(x) }")
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture(scope="module")
def squashing(tmp_path_factory):
    def serve(x):
        # With a seed, and so the same in every new session.
        return {"y": tf.tanh(x, name="squash"), "dropped": tf.nn.dropout(x, 0.5, seed=1)}

    folder = tmp_path_factory.mktemp("models") / "squashing"
    return save_function(folder, serve, [tf.TensorSpec([None], tf.float32)])


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def corrupting(real, dtype=np.float32):
    """A class like this one of the C++ module, but for one element in each buffer of `dtype`."""

    def corrupt(result):
        if isinstance(result, list | tuple):
            return type(result)(map(corrupt, result))
        if isinstance(result, np.ndarray) and result.dtype == dtype:
            result.flat[:1] += 1
        return result

    class Faulty:
        def __init__(self, *args, **kwargs):
            self._real = real(*args, **kwargs)

        def __call__(self, *args, **kwargs):
            if (result := self._real(*args, **kwargs)) is None:
                corrupt(args[-1])  # the buffers that it has filled
            return corrupt(result)

        def __getattr__(self, name):
            found = getattr(self._real, name)
            return (lambda *a, **k: corrupt(found(*a, **k))) if callable(found) else found

    return Faulty


def plant_in_large_tensors(monkeypatch, op):
    """One element is wrong, from the size at which XLA would call a library."""
    rule = RULES[op]

    def faulty(trace, x, **attrs):
        y = rule(trace, x, **attrs)
        if y.data.size < 4096:
            return y
        wrong = jnp.ravel(y.data).at[100].add(1).reshape(y.data.shape)
        return dataclasses.replace(y, source=wrong, elements=None, constant=None)

    monkeypatch.setitem(RULES, op, faulty)


def noisy_tanh(x):
    return x + 100 * ir.random(ir.shape(x), dtype=x.dtype, distribution="uniform")


@pytest.mark.parametrize("name", ["Packer", "Unpacker"])
def test_check_catches_a_fault_in_the_packer(name, negation, monkeypatch):
    module = native.module("text")
    monkeypatch.setattr(module, name, corrupting(getattr(module, name)))
    report = sparsejit.check(negation, ROW)
    assert [result.status for result in report.results] == ["mismatch"]
    assert report.failures[0].divergence.stage.startswith("the C++ packer")


def test_a_replay_catches_a_fault_in_the_packers_narrowing(context, tmp_path, monkeypatch):
    onnx.save(onnx_model("m (int64[N] x) => (int64[N] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    [folder] = sparsejit.check(tmp_path / "m.onnx", {"x": [1, 2]}, record=tmp_path).recordings
    [case] = recorded_suite.cases(dataclasses.replace(context, models=folder))
    assert [result.status for result in case.run()] == ["pass"]
    module = native.module("text")
    monkeypatch.setattr(module, "Packer", corrupting(module.Packer, np.int32))
    [result] = case.run()
    assert result.status == "mismatch"
    assert result.divergence.stage.startswith("the C++ packer")


def test_check_catches_a_fault_in_large_tensors_alone(negation, monkeypatch):
    plant_in_large_tensors(monkeypatch, "negative")
    report = sparsejit.check(negation)
    assert [result.status for result in report.results] == ["pass"] * 3 + ["mismatch"]
    assert report.failures[0].divergence.op == "Neg"


def test_check_catches_added_noise(squashing, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Tanh", Lowering(noisy_tanh))
    [failure] = sparsejit.check(squashing, ROW).failures
    assert failure.oracle == "tensorflow"
    assert [each.output for each in failure.differences if each.fault] == ["y"]
    assert (failure.divergence.op, failure.divergence.stage) == ("Tanh", "its lowering")


def test_what_the_oracle_draws_is_waived_and_recorded_so(squashing, tmp_path):
    report = sparsejit.check(squashing, ROW, record=tmp_path)
    assert report.ok, report
    [folder] = report.recordings
    assert json.loads((folder / "expected.json").read_text())["random"] == ["dropped"]
    files = {kind: tmp_path / f"report.{kind}" for kind in ("json", "junit", "html")}
    flags = [x for kind, path in files.items() for x in (f"--{kind}", path)]
    replay = run("conformance", "--replay", folder, *flags)
    assert replay.exit_code == 0, replay.output
    for text in (str(report), replay.stdout, *(path.read_text() for path in files.values())):
        assert f"{Route.NATIVE_PACKER} (native kernels and defaults)" in text


def test_check_leaves_a_default_to_tensorflow(tmp_path, monkeypatch):
    text = FROZEN.replace("ORIGIN", "off").replace("shape {}", "shape { unknown_rank: true }", 1)
    (tmp_path / "m.pbtxt").write_text(text)
    assert sparsejit.check(tmp_path / "m.pbtxt", ROW).ok
    misread = lambda graph, node: np.array(True)  # noqa: E731
    monkeypatch.setattr("sparsejit.converter.tf.importer.constant_default", misread)
    assert [r.oracle for r in sparsejit.check(tmp_path / "m.pbtxt", ROW).failures] == ["tensorflow"]


def test_a_generated_graph_takes_every_route(context):
    results = list(running.run(Recipe("ops", "SparseReorder", 0, 0, requests=1), context))
    assert [result.status for result in results] == ["pass"]
    assert {route.split(" kernels")[0] for route in results[0].routes} >= {
        f"{Route.NATIVE_PACKER} (native",
        f"{Route.PORTABLE_PACKER} (portable",
        Route.EVALUATORS,
    }


def number_with_forms(op, forms):
    return next(n for n in range(50) if poisoned_portable(None, f"{op}#{n} 0")[0].forms == forms)


def test_a_generated_graph_with_no_native_kernel_still_runs_as_on_a_gpu(context):
    recipe = Recipe("ops", "Tanh", 0, number_with_forms("Tanh", "gpu"), requests=1)
    [result] = running.run(recipe, context)
    assert result.status == "pass"
    assert any(
        route.startswith(f"{Route.NATIVE_PACKER} (portable kernels of a GPU")
        for route in result.routes
    )


def test_only_the_cpus_native_kernels_get_fused_layers(tmp_path):
    model = onnx_model(
        "m (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}>"
        "{ h = MatMul(x, w) y = Relu(h) }"
    )
    onnx.save(model, tmp_path / "m.onnx")
    front_end = read_model(tmp_path / "m.onnx", None)
    fused = [
        (options.kernels, options.forms)
        for options in poisoned_variants("cpu", None)
        if holds(Session(front_end, options).pipeline_for([]).graph, "dense")
    ]
    assert fused == [("native", None)]


@pytest.mark.usefixtures("unshrunk")
@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_a_fault_in_one_platforms_forms_is_caught_and_replayed(context, monkeypatch, platform):
    rule = RULES["arg_reduce"]

    def faulty(*operands, **attrs):
        y = rule(*operands, **attrs)
        wrong = platforms.known() == platform and not dispatch.is_native()
        return dataclasses.replace(y, source=y.data + wrong)

    monkeypatch.setitem(RULES, "arg_reduce", faulty)
    number = number_with_forms("ArgMax", None if platform == "cpu" else platform)
    results = running.run(Recipe("ops", "ArgMax", 0, number, requests=3), context)
    assert "mismatch" in [result.status for result in results]
    [case] = recorded_suite.cases(dataclasses.replace(context, models=context.failures))
    assert [result.status for result in case.run()] == ["mismatch"]


@pytest.mark.usefixtures("unshrunk")
def test_generated_cases_hold_the_evaluators_to_the_oracle(context, monkeypatch):
    monkeypatch.setattr(ir.OPS["tanh"], "evaluate", np.sin)
    [result] = running.run(Recipe("ops", "Tanh", 0, 0, requests=1), context)
    assert (result.status, result.variant) == ("mismatch", Route.EVALUATORS)


@pytest.mark.usefixtures("unshrunk")
def test_generated_cases_catch_added_noise(context, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "Tanh", Lowering(noisy_tanh))
    [result] = running.run(Recipe("ops", "Tanh", 0, 0, requests=1), context)
    assert result.status == "mismatch"


def test_a_large_graph_has_its_size_and_a_few_nans(oracles, tmp_path):
    recipe = Recipe("ops", "Softplus", 0, 0, requests=2, elements=1 << 20)
    plain, rough = (r.feeds["x0:0"] for r in generate(oracles, recipe, tmp_path).requests)
    assert 1 << 19 <= plain.size == rough.size < 1 << 21
    assert np.isfinite(plain).all()
    assert (np.isnan(rough).sum(), np.isinf(rough).sum()) == (2, 2)


def test_a_large_failure_is_shrunk_while_it_still_fails(context, monkeypatch):
    plant_in_large_tensors(monkeypatch, "negative")
    [result] = running.run(Recipe("ops", "Neg", 0, 0, requests=1, elements=1 << 17), context)
    assert (result.case, result.status) == ("Neg#0-large/0", "mismatch")
    [expected] = context.failures.glob("*/expected.json")
    assert np.prod(json.loads(expected.read_text())["outputs"]["y0:0"]["shape"]) < 1 << 15
