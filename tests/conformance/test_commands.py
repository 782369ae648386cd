"""`check`, recordings, `conformance` and its reports, as a user meets them."""

import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax.experimental import checkify
from typer.testing import CliRunner

import sparsejit
from jax_kernels.runtime import Session
from jax_kernels.runtime.staging.tensor import RULES
from sparsejit.cli import app
from sparsejit.conformance.checking import check_model
from sparsejit.conformance.compare.results import STATUSES, Difference, Divergence, Result
from sparsejit.conformance.reports import for_ci, page
from sparsejit.conformance.reports.summary import Run
from sparsejit.conformance.suites import table as suites
from sparsejit.testing import assert_function_conforms, assert_model_conforms
from tests.conformance.models import CHAIN_REQUEST, onnx_model, save_lookup

pytestmark = pytest.mark.usefixtures("shared_workers")


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def recorded(chain, oracles, tmp_path_factory):
    """An answer, a rejection, and an answer to an empty request."""
    folder = tmp_path_factory.mktemp("recorded")
    empty = {**CHAIN_REQUEST, "indices": [], "values": [], "ids": []}
    requests = [CHAIN_REQUEST, {**CHAIN_REQUEST, "ids": [10]}, empty]
    assert check_model(chain, requests, outputs=["found", "key"], oracles=oracles, record=folder).ok
    return folder


def test_true_recordings_pass(recorded, tmp_path):
    result = run("conformance", "--only", "models", "--models", recorded, "--json", tmp_path / "r")
    assert result.exit_code == 0, result.output
    found = json.loads((tmp_path / "r").read_text())["results"]
    assert [(r["case"], r["status"]) for r in found] == [(f"chain-{n}", "pass") for n in (1, 2, 3)]
    assert "again from a .sjit file" in result.stdout


def test_a_recording_that_cannot_be_converted_says_so(recorded, monkeypatch):
    monkeypatch.setattr(Session, "has_single_graph", False)
    result = run("conformance", "--replay", recorded / "chain-2")
    assert result.exit_code == 0, result.output
    assert "not from a .sjit file: lowered for each request" in result.stdout


def test_one_value_off_by_a_hundredth_fails(recorded, tmp_path):
    folder = shutil.copytree(recorded / "chain-1", tmp_path / "off")
    expected = json.loads((folder / "expected.json").read_text())
    expected["outputs"]["found"]["values"][1] *= 1.01
    (folder / "expected.json").write_text(json.dumps(expected))
    result = run("conformance", "--only", "models", "--models", tmp_path)
    assert result.exit_code == 1
    assert "the worst is at [1]: 1.0, expected 1.01" in result.stdout
    assert f"replay: sparsejit conformance --replay {folder}" in result.stdout
    (folder / "expected.json").write_text('{"outputs": {"found": {"dtype": "float32"}}}')
    result = run("conformance", "--replay", folder)
    assert result.exit_code == 1
    assert "expected.json is malformed" in result.stdout


def test_check_makes_up_requests_and_records_them(tmp_path):
    model = onnx.load(save_lookup(tmp_path / "lookup.onnx"))
    table = onnx.numpy_helper.to_array(model.graph.initializer[0])
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "lookup.onnx", save_as_external_data=True, size_threshold=0)
    result = run("check", tmp_path / "lookup.onnx", "--record", tmp_path / "saved")
    assert result.exit_code == 0, result.output
    assert "on 4 requests" in result.stdout
    assert "both reject" not in result.stdout
    assert run("conformance", "--replay", tmp_path / "saved" / "lookup-3").exit_code == 0


def test_check_takes_a_request_and_tolerances(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, "sqrt", lambda trace, x: x)
    (tmp_path / "request.json").write_text('{"instances": [1]}')
    command = ["check", save_lookup(tmp_path / "m.onnx"), "--inputs", tmp_path / "request.json"]
    assert run(*command, "--atol", "float32=0.6", "--atol", "0").exit_code == 0
    result = run(*command, "--atol", "0.5")
    assert result.exit_code == 1
    assert "0.59  MISMATCH" in result.stdout
    with pytest.raises(AssertionError, match="first diverges at Sqrt node 'root'"):
        assert_model_conforms(command[1], {"ids": [1]})


def test_random_outputs_compare_by_shape(tmp_path):
    model = onnx_model("noise (float[N] x) => (float[N] y) { y = RandomUniformLike(x) }")
    onnx.save(model, tmp_path / "m.onnx")
    report = sparsejit.check(tmp_path / "m.onnx", {"x": [1.0, 2.0]})
    assert report.ok
    assert "random: shape only" in str(report)


def test_made_up_requests_that_are_all_rejected_prove_nothing(tmp_path):
    model = onnx_model(
        """never (int64[N] x) => (float[N] y) <float[1] table = {1}, int64 one = {1}> {
            size = Abs(x)
            beyond = Add(size, one)
            y = Gather(table, beyond)
        }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    result = run("check", tmp_path / "m.onnx")
    assert result.exit_code == 2
    assert "NOT CHECKED" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("conformance --only nothing", "there is no suite 'nothing'"),
        ("conformance --only models", "give --models DIR"),
        ("conformance --only models --models {empty}", "has no folder with an expected.json"),
        ("conformance --only onnx --models {recorded}", "leaves out the suite"),
        ("conformance --replay {recorded} --match absent", "has 'absent' in its name"),
        ("conformance --replay {recorded} --html {empty}/no/r.html", "cannot write"),
        ("conformance --replay {recorded} --device abacus", "not 'abacus'"),
        ("check {chain} --rtol much", "not a number"),
        ("check {chain} --rtol int8=1", "not for 'int8'"),
        ("check {chain} --inputs {empty}/absent.json", "cannot read"),
    ],
)
def test_bad_usage(arguments, message, chain, recorded, tmp_path):
    result = run(
        *(x.format(chain=chain, recorded=recorded, empty=tmp_path) for x in arguments.split())
    )
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_onnx_suite(monkeypatch):
    command = ["conformance", "--only", "onnx", "--match", "test_sqrt_example"]
    assert run(*command).exit_code == 0
    monkeypatch.setitem(RULES, "sqrt", lambda trace, x: x)
    result = run(*command)
    assert result.exit_code == 1
    assert f"replay: sparsejit {' '.join(command)}" in result.stdout


def test_a_case_that_raises_fails_alone():
    cases = [suites.Case("bad", lambda: [1 / 0]), suites.Case("good", lambda: [Result("pass")])]
    [bad], [good] = suites.run_cases("suite", cases)
    assert (bad.case, bad.status, good.status) == ("bad", "error", "pass")


def test_names_stay_text_in_every_report():
    name = '<script>alert(1)</script>\x1b[2J"&\ud800'
    where = Divergence(name, name, name, (name,), name)
    found = (Difference(name, np.inf, name),)
    results = [
        Result(s, name, found, name, "tensorflow", (name,), name, where, name, "ops")
        for s in STATUSES
    ]
    report = Run(results, 0, "cpu", {}, 1.0)
    assert "\x1b" not in str(report)
    assert json.loads(for_ci.as_json(report))["counts"] == dict.fromkeys(STATUSES, 1)
    totals = ElementTree.fromstring(for_ci.as_junit(report).encode()).attrib
    assert [totals[key] for key in ("tests", "failures", "errors", "skipped")] == [
        "6",
        "1",
        "1",
        "3",
    ]
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = text.append
    parser.feed(page.as_html(report).encode().decode())
    assert "table" in tags
    assert not tags & {"script", "link", "img"}
    assert any("<script>alert(1)</script>" in piece for piece in text)


def test_a_function_against_its_reference():
    def take(table, ids):
        checkify.check((ids < len(table)).all(), "an id is out of range")
        return table[ids]

    table = np.array([2**40, 5])
    good, bad = (table, np.array([1, 0])), (table, np.array([1, 2]))
    assert_function_conforms(take, np.take, good, bad)
    with pytest.raises(AssertionError, match="case 2: sparsejit answers what the oracle rejects"):
        assert_function_conforms(lambda table, ids: table[ids], np.take, good, bad)
    with pytest.raises(AssertionError, match=r"case 1: .* int32\[2\], expected int64\[2\]"):
        assert_function_conforms(lambda *x: take(*x).astype(jnp.int32), np.take, good)
    with pytest.raises(AssertionError, match="raises on every case"):
        assert_function_conforms(take, np.take, bad)
