"""ONNX's own node tests."""

import dataclasses
import random
import re
import unittest
from collections import Counter

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import sparsejit
from sparsejit import onnx_backend
from sparsejit.conformance.suites.onnx_nodes import (
    expected_refusals,
    interpret,
    node_cases,
    ops_of,
    run_node_cases,
)
from tests.onnx_import.harness import runners

INDEXING = re.compile("Gather.*|Scatter.*|Reshape|NonZero|Unique|Compress")


def is_indexing(case):
    return all(INDEXING.fullmatch(op) for op in ops_of(case))


def faults(results):
    return [(r.name, r.status, r.message[:200]) for r in results if not r.ok]


def test_every_case_passes_or_is_a_listed_refusal():
    results = list(run_node_cases(interpret))
    assert faults(results) == []
    assert expected_refusals() <= {result.name for result in results}
    assert Counter(result.status for result in results)["pass"] >= 1900


def wholly_jitted(model, inputs):
    run = runners(model)[1]["jitted"]
    outputs = run(inputs)
    assert run.demoted == []
    return outputs


def test_indexing_cases_all_pass_inside_the_jitted_program():
    cases = [case for case in node_cases() if is_indexing(case)]
    assert len(cases) >= 58
    results = run_node_cases(wholly_jitted, cases)
    assert [(r.name, r.message) for r in results if r.status != "pass"] == []


def test_jitted_sample_of_the_rest():
    rest = sorted((case for case in node_cases() if not is_indexing(case)), key=lambda c: c.name)
    assert faults(run_node_cases(onnx_backend.run_model, random.Random(0).sample(rest, 25))) == []


def test_the_runner_tells_each_kind_of_fault():
    case = next(case for case in node_cases() if case.name == "test_abs")

    def raising(error):
        def run(model, inputs):
            raise error

        return run

    ways = {
        "pass": interpret,
        "mismatch": lambda model, inputs: inputs,
        "refused": raising(sparsejit.ModelError("no")),
        "crash": raising(KeyError("x")),
    }
    for status, run in ways.items():
        (result,) = run_node_cases(run, [case])
        assert (result.status, result.ops, result.ok) == (status, ("Abs",), status == "pass")
    listed = dataclasses.replace(case, name=min(expected_refusals()))
    assert not next(run_node_cases(interpret, [listed])).ok


def test_onnx_own_runner_drives_the_backend():
    node_cases()  # so that its warnings are not ours
    runner = onnx.backend.test.BackendTest(onnx_backend, __name__)
    wanted = (
        "test_(add|if|loop11|string_concat|reduce_sum_keepdims_example|cast_FLOAT_to_DOUBLE)_cpu"
    )
    tests = runner.test_cases["OnnxBackendNodeModelTest"]
    suite = unittest.TestSuite(tests(name) for name in dir(tests) if re.fullmatch(wanted, name))
    outcome = suite.run(unittest.TestResult())
    assert (outcome.testsRun, outcome.errors, outcome.failures, outcome.skipped) == (6, [], [], [])


def test_run_node():
    node = helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    results = onnx_backend.run_node(node, [np.ones((2, 3), np.float32), np.array([1])])
    assert results["y"].tolist() == results[0].tolist() == [3, 3]
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert onnx_backend.run_node(old, [np.array(["é"])], opset_version=11)[0].tolist() == [["é"]]
    with pytest.raises(sparsejit.InputError, match="takes 2 inputs"):
        onnx_backend.run_node(node, [np.ones(2)])


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not any(map(onnx_backend.supports_device, ["CPU:99", "CPU:x", "abacus"]))
    with pytest.raises(sparsejit.ModelError, match="no device"):
        onnx_backend.prepare(node_cases()[0].model, "abacus")
