"""ZipMap outputs: an array, and keys that go wherever the model does."""

import json
import pickle

import numpy as np
import onnx
import pytest

import sparsejit
from sparsejit.cli.description import Inspection
from sparsejit.conformance.suites import recorded_suite
from sparsejit.conformance.suites.table import Context
from tests.onnx_import.harness import floats, parse, session_of

LABELS = {
    "int64": ("classlabels_int64s=[7,-1,3]", (7, -1, 3)),
    "string": ('classlabels_strings=["é","b","a"]', ("é", "b", "a")),
}


def saved(folder, kind="string", labels=None):
    graph = f"""(float[n,3] x) => (seq(map({kind}, float)) chances) {{
        p = Softmax(x)
        chances = ai.onnx.ml.ZipMap<{labels or LABELS[kind][0]}>(p)
    }}"""
    onnx.save(parse(graph), path := folder / "model.onnx")
    return path


def as_dicts(model, x):
    keys = model.outputs["chances"].keys
    return [pytest.approx(dict(zip(keys, row, strict=True))) for row in model(x=x)["chances"]]


@pytest.mark.parametrize("kind", LABELS)
def test_the_keys_survive_every_way_of_saving(tmp_path, kind):
    path, x = saved(tmp_path, kind), floats(2, 3)
    [expected] = session_of(str(path)).run(None, {"x": x})
    model = sparsejit.load(path)
    model.save(tmp_path / "m.sjit")
    sparsejit.load(tmp_path / "m.sjit").save(tmp_path / "back.onnx")
    copies = [sparsejit.load(tmp_path / name) for name in ("m.sjit", "back.onnx")]
    for each in (model, *copies, pickle.loads(pickle.dumps(model))):
        assert each.outputs["chances"].keys == LABELS[kind][1]
    assert expected == as_dicts(copies[0], x)
    assert session_of(str(tmp_path / "back.onnx")).run(None, {"x": x})[0] == as_dicts(model, x)
    facts = Inspection(str(path), None, None).facts()
    assert facts["outputs"]["chances"]["keys"] == list(LABELS[kind][1])


def test_a_copy_of_the_maps_of_one_row(tmp_path):
    graph = """(float[m] x) => (seq(map(int64, float)) y) {
        zipped = ai.onnx.ml.ZipMap<classlabels_int64s=[4,5]>(x)
        y = Identity(zipped)
    }"""
    onnx.save(parse(graph), tmp_path / "m.onnx")
    model = sparsejit.load(tmp_path / "m.onnx")
    assert model.outputs["y"].keys == (4, 5)
    assert model(x=[1, 2])["y"].tolist() == [[1, 2]]
    with pytest.raises(sparsejit.InputError):
        model(x=[1, 2, 3])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("classlabels_int64s=[1,2,1]", "label 1 twice"),
        ("classlabels_int64s=3", "one list"),
    ],
)
def test_labels_that_do_not_name_the_columns(tmp_path, labels, message):
    with pytest.raises(sparsejit.ModelError, match=message):
        sparsejit.load(saved(tmp_path, "int64", labels))


def test_check_records_the_keys_and_a_replay_compares_them(tmp_path):
    requests = [{"x": floats(2, 3)}, {"x": np.zeros((0, 3), np.float32)}]
    report = sparsejit.check(saved(tmp_path), requests, record=tmp_path / "recorded")
    assert [result.status for result in report.results] == ["pass", "pass"]

    def replayed(folder):
        [case] = recorded_suite.cases(Context(models=folder))
        return next(iter(case.run()))

    assert [replayed(folder).status for folder in report.recordings] == ["pass", "pass"]
    path = report.recordings[0] / "expected.json"
    expected = json.loads(path.read_text())
    assert expected["map_keys"] == {"chances": ["a", "b", "é"]}
    path.write_text(json.dumps(expected | {"map_keys": {"chances": ["a", "b", "e"]}}))
    assert "its keys are" in replayed(path.parent).message
