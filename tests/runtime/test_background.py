"""Compiling in the background: no request waits, and none is lost when the compiler fails."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.compiling import compiler
from jax_kernels.runtime.compiling.background import background
from jax_kernels.runtime.routes import Route, noting_routes
from sparsejit.converter import ir
from sparsejit.converter.errors import Error, InputError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import (
    assert_same_runs,
    build,
    coo_batch,
    f32,
    floats,
    history_graph,
    i64,
    ints,
    lookup_graph,
)

GRAPH = lookup_graph(floats(100, 8))
BACKGROUND = Options(compile="background")
RNG = np.random.default_rng(0)
SMALL, LARGE = coo_batch(RNG, 2, 3, 100), coo_batch(RNG, 300, 3, 100)


def evaluated(run, case):
    """Whether NumPy stood in for a program. The answer must be right either way."""
    with noting_routes() as routes:
        assert_same_runs(run, Interpreter(run.graph), [case])
    return Route.EVALUATORS in routes


@pytest.fixture
def started():
    run = Pipeline(GRAPH, BACKGROUND)
    assert not evaluated(run, SMALL) and run.compilations == 1
    return run


@pytest.fixture
def stalled_compiler():
    """Nothing that is ordered arrives until the event is set."""
    resume = threading.Event()
    background().submit(resume.wait)
    yield resume
    resume.set()


def test_a_request_is_answered_before_its_program_arrives(started, stalled_compiler):
    assert evaluated(started, LARGE) and evaluated(started, LARGE)
    assert not evaluated(started, SMALL) and started.compilations == 1
    stalled_compiler.set()
    started.compiler.wait()
    assert not evaluated(started, LARGE) and started.compilations == 2
    with pytest.raises(InputError, match="TheOp node 'the_node': index 100 at position 0"):
        started([LARGE[0], np.full_like(LARGE[1], 100), LARGE[2]])


def test_a_bad_request_orders_nothing(started):
    with pytest.raises(InputError, match="index 100"):
        started([LARGE[0], np.full_like(LARGE[1], 100), LARGE[2]])
    with pytest.raises(InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        started([*SMALL[:2], ints([10**12, 9])])
    started.compiler.wait()
    assert started.compilations == 1


def test_outputs_from_the_evaluators_belong_to_the_caller(stalled_compiler):
    run = Pipeline(build(lambda x: ir.reshape(x, [-1, 1]), f32(None)), BACKGROUND)
    run([floats(1)])
    given = np.zeros(99, np.float32)
    run([given])[0][:] = 5
    assert not given.any() and run.compiler.tally.evaluated == 1


def test_numpy_answers_where_the_only_fit_is_vast_and_a_tight_program_follows():
    run = Pipeline(history_graph(), BACKGROUND)
    run([ints([5] * 255 + [3000])])
    assert evaluated(run, [np.full(130, 37)])
    for _ in range(30):
        run.compiler.wait()
        assert not evaluated(run, [np.full(130, 37)])
    assert run.stages[0].programs[0].plan.capacities[0] == 130


def test_a_killed_compiler_loses_no_request_and_is_reported(started, caplog, monkeypatch):
    monkeypatch.setattr(started.compiler, "_pause", 0)
    worker = background().worker().process
    worker.send_signal(signal.SIGSTOP)
    assert evaluated(started, LARGE)
    time.sleep(0.2)  # until the order has been handed to it
    worker.kill()
    started.compiler.wait()
    assert "could not compile" in caplog.text and "status -9" in caplog.text
    assert evaluated(started, LARGE)
    started.compiler.wait()
    assert not evaluated(started, LARGE)


def test_a_compiler_that_hangs_is_stopped(started, caplog, monkeypatch):
    monkeypatch.setattr("jax_kernels.runtime.compiling.worker._MOST_SECONDS", 0.1)
    worker = background().worker().process
    worker.send_signal(signal.SIGSTOP)
    assert evaluated(started, LARGE)
    started.compiler.wait()
    assert "took more than" in caplog.text and worker.poll() is not None


def test_a_failing_compilation_is_not_tried_for_every_request(started, caplog, monkeypatch):
    monkeypatch.setattr(started.compiler, "_pause", 1000)
    monkeypatch.setattr(compiler, "outline", lambda graph: None)
    for _ in range(3):
        assert evaluated(started, LARGE)
        started.compiler.wait()
    assert started.compiler.tally.failures == caplog.text.count("could not compile") == 1


def test_a_node_that_needs_the_host_is_found_in_the_background():
    # Only the data tells this squeeze's rank.
    def model(x):
        return ir.squeeze(ir.nonzero(x > 0.0), axes=None)

    run = Pipeline(build(model, f32(None)), BACKGROUND)
    run.compiler.start_background()
    for _ in range(3):
        evaluated(run, [floats(9)])
        run.compiler.wait()
    assert [node.op for node in run.demoted] == ["squeeze"] and not evaluated(run, [floats(9)])


def test_many_threads_get_right_answers_while_programs_arrive(started):
    rng = np.random.default_rng(1)
    cases = [coo_batch(rng, batch, rng.uniform(0, 6), 100) for batch in rng.integers(1, 200, 100)]
    with ThreadPoolExecutor(6) as threads:
        while any(list(threads.map(lambda case: evaluated(started, case), cases))):
            assert not started.compiler.tally.failures
    assert started.compilations > 1


def test_a_compilation_under_way_does_not_hold_up_exit():
    script = """
import atexit, signal, time
atexit.register(lambda: run.compiler.wait())
from tests.runtime.test_background import *
run = Pipeline(GRAPH, BACKGROUND)
run(SMALL)
worker = background().worker().process
worker.send_signal(signal.SIGSTOP)
run(LARGE)
time.sleep(0.2)
print(worker.pid)
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert not done.stderr
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.stdout), 0)


def test_a_worker_that_prints_as_it_starts_still_works(started, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    background().worker().stop()
    assert evaluated(started, LARGE)
    started.compiler.wait()
    assert not evaluated(started, LARGE)


def test_an_unknown_mode_is_refused():
    with pytest.raises(Error, match="'wait' or 'background', not 'later'"):
        Pipeline(build(ir.negative, i64(None)), Options(compile="later"))
