"""A slice of `make fuzz`, and proof that the harness sees each kind of failure."""

import pytest

from tests.robustness.mutations import trials
from tests.robustness.samples import write_samples
from tests.robustness.targets import TARGETS

PLANTED = """
import os, pathlib, sys, time
import sparsejit.model
from tests.robustness import targets, worker

targets.TARGETS.clear()
targets.TARGETS.update(
    foreign=lambda *_: 1 / 0,
    greedy=lambda *_: bytearray(worker.MEMORY_BYTES),
    hang=lambda *_: time.sleep(60),
    fine=lambda *_: None,
    crash=lambda *_: os._exit(9),
)
worker.SECONDS = 2
worker.main(pathlib.Path(sys.argv[1]), *map(int, sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


def test_mutants_run_or_are_refused(samples):
    found = list(trials(samples, range(1, 201)))
    assert [trial for trial in found if trial.outcome == "failed"] == []
    assert {trial.target for trial in found if trial.outcome == "refused"} == set(TARGETS)
    assert sum(trial.outcome == "ran" for trial in found) > 20


def test_the_harness_sees_planted_failures(samples):
    found = {trial.target: trial for trial in trials(samples, range(5), ("-c", PLANTED))}
    assert found.pop("fine").outcome == "ran"
    signs = {"foreign": "ZeroDiv", "greedy": "MemoryError", "hang": "Timeout", "crash": "status 9"}
    for name, sign in signs.items():
        assert found[name].outcome == "failed" and sign in found[name].details
