"""The benchmark harness."""

import json

import numpy as np
import pytest

from benchmarks import timing
from benchmarks.timing import Contender, Result, Timing


@pytest.mark.parametrize("wrong", [np.ones(3) * 1.01, np.ones((3, 1)), [np.ones(3), np.ones(3)]])
def test_contenders_that_disagree_are_not_timed(wrong):
    contenders = [Contender("ours", lambda: np.ones(3), "subject"), Contender("x", lambda: wrong)]
    with pytest.raises(timing.DisagreementError, match="x and ours differ"):
        timing.measure("work", contenders)


def test_a_measurement_is_printed_and_saved(tmp_path, capsys):
    contenders = [
        Contender("ours", lambda: 1, "subject"),
        Contender("peer", lambda: "1", outputs=int),
        Contender("copy", lambda: None, "floor"),
    ]
    result = timing.measure("work", contenders, rounds=2)
    timing.print_table([result])
    timing.write_json([result], tmp_path / "out.json")
    [record] = json.loads((tmp_path / "out.json").read_text())
    assert [entry["name"] for entry in record["timings"]] == ["ours", "peer", "copy"]
    assert "copy" in capsys.readouterr().out


def test_the_target_is_against_the_fastest_peer():
    medians = [("subject", 2), ("peer", 9), ("peer", 5), ("floor", 1), ("variant", 1)]
    timings = tuple(Timing("", role, median, 0, 0, 0, 1) for role, median in medians)
    assert Result("work", timings).speedup == 2.5
    assert [Result("work", timings, target).missed for target in (2, 3)] == [False, True]


def test_every_request_of_a_rotation_is_checked():
    contenders = [
        Contender(name, timing.rotation(answer.copy for answer in np.array(answers)[:, None]))
        for name, answers in (("ours", [1, 2, 3]), ("x", [1, 2, 4]))
    ]
    with pytest.raises(timing.DisagreementError):
        timing.measure("work", contenders, period=3)
