"""The generated suites: every op has a case, a slice passes, and a planted fault is shrunk."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import pytest

from jax_kernels.padded import ranking, two_forms
from sparsejit.conformance.compare.recordings import read_recording
from sparsejit.conformance.oracles import Oracles
from sparsejit.conformance.suites import recorded_suite
from sparsejit.conformance.suites.generated import known, ops_suite, programs_suite, running
from sparsejit.conformance.suites.generated.recipes import Recipe, generate
from sparsejit.conformance.suites.table import Context, cases_of, run_cases
from sparsejit.converter import ir
from sparsejit.converter.errors import Error
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.tf.registry import LOWERINGS


@pytest.fixture(scope="module")
def oracles():
    with Oracles() as shared:
        yield shared


@pytest.fixture
def context(oracles, tmp_path):
    return Context(oracles, failures=tmp_path / "failures")


def results_of(suite, context):
    return [result for step in run_cases(suite, cases_of(suite, context)) for result in step]


def assert_all_well(results):
    assert not [
        f"{r.case}: {r.explanation()}" for r in results if r.status not in ("pass", "known")
    ]


def test_every_registered_op_is_in_the_graph_of_its_case(oracles, tmp_path):
    def contents(op):
        return generate(oracles, Recipe("ops", op, 0, 0, requests=1), tmp_path).ops

    assert not [op for op in ops_suite.registered_ops() if op not in contents(op)]


def test_an_op_with_no_case_fails(oracles, tmp_path):
    with pytest.raises(Error, match="Cholesky has no conformance case"):
        generate(oracles, Recipe("ops", "Cholesky", 0, 0, requests=1), tmp_path)


@pytest.mark.parametrize(("suite", "count"), [("ops", 124), ("programs", 20)])
def test_a_seeded_slice(suite, count, context):
    results = results_of(suite, dataclasses.replace(context, cases=count, seed=7))
    assert len(results) == count
    assert_all_well(results)


def test_a_usual_run_has_twenty_thousand_cases(context):
    graphs = [*ops_suite.cases(context), *programs_suite.cases(context)]
    assert len(graphs) * running.REQUESTS >= 20_000
    assert len({case.name for case in graphs}) == len(graphs)


def test_requests_follow_from_the_seed_and_are_varied(oracles, tmp_path):
    def indices(seed):
        batch = generate(oracles, Recipe("ops", "SparseReorder", seed, 0, 200), tmp_path)
        return [request.feeds["x0:0"].tolist() for request in batch.requests]

    drawn = indices(0)
    assert drawn == indices(0) != indices(1)
    assert [] in drawn
    assert any(rows != sorted(rows) for rows in drawn)
    assert any(len(set(map(tuple, rows))) < len(rows) for rows in drawn)
    assert any(-1 in row for rows in drawn for row in rows)


def test_a_fault_is_shrunk_located_saved_and_replayed(context, monkeypatch):
    def swapped(x):
        return ir.select(x > 0, 0, x)

    with monkeypatch.context() as planted:
        planted.setitem(LOWERINGS, "Relu", Lowering(swapped, ()))
        results = list(running.run(Recipe("ops", "Relu", 0, 0, 4), context))
        [failure] = [result for result in results if result.replay]
        assert (failure.status, failure.divergence.op) == ("mismatch", "Relu")
        folder = Path(shlex.split(failure.replay)[-1])
        replay = dataclasses.replace(context, models=folder)
        assert [r.status for r in recorded_suite.cases(replay)[0].run()] == ["mismatch"]
    assert np.size(read_recording(folder).answer.outputs["y0:0"]) <= 4
    assert [r.status for r in recorded_suite.cases(replay)[0].run()] == ["pass"]


def test_a_fault_in_ranking_block_by_block_is_found(context, monkeypatch):
    def ties_to_the_last(keys, k, sound=ranking._largest_by_blocks):
        if keys.shape[1] < k * ranking._SHORTEST_BLOCK**2:
            return sound(keys, k)
        return keys.shape[1] - 1 - sound(keys[:, ::-1], k)

    cases = programs_suite.cases(dataclasses.replace(context, match="long_ranking"))
    monkeypatch.setattr(ranking, "_largest_by_blocks", ties_to_the_last)
    monkeypatch.setattr(running, "_shrunk", lambda failure, *_: failure)
    two_forms.apply.clear_cache()
    try:
        assert any(result.status == "mismatch" for case in cases for result in case.run())
    finally:
        two_forms.apply.clear_cache()


def test_a_known_difference_excuses_nothing_else(context, monkeypatch):
    recipe = Recipe("ops", "SparseSparseMaximum", 0, 0, requests=12, largest=5)
    assert {result.status for result in running.run(recipe, context)} == {"pass", "known"}
    monkeypatch.setitem(LOWERINGS, recipe.name, LOWERINGS["SparseSparseMinimum"])
    monkeypatch.setattr(running, "_shrunk", lambda failure, *_: failure)
    assert "known" not in {result.status for result in running.run(recipe, context)}


def test_every_known_difference_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "differences.md").read_text()
    assert not [op for rule in known.KNOWN for op in rule.ops.split() if op not in page]
