"""tensorflow-text's ops against its recorded answers."""

import numpy as np
import pytest

import sparsejit
from jax_kernels.runtime import bind_host_op
from sparsejit.conformance.compare.answers import answer_of
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.compare.running import read_model
from sparsejit.conformance.suites.table import Context, cases_of
from sparsejit.conformance.suites.text.suite import ARCHIVES, case_names, unpack
from sparsejit.converter import ir, passes, protos
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.tf.files.op_defs import output_args, standard_outputs
from sparsejit.converter.tf.registry import TEXT_OPS
from tests.plans.differential import WatchedPlan

CASES = [(archive, name) for archive in ARCHIVES for name in case_names(archive)]


@pytest.mark.parametrize(("archive", "name"), CASES, ids=lambda x: getattr(x, "stem", x))
def test_evaluators_and_native_steps(archive, name, tmp_path):
    model, requests = unpack(archive, name, tmp_path)
    module = read_model(model, None).lower({})
    graph = passes.optimize(module.graph)
    plan, evaluators = WatchedPlan(graph), Interpreter(graph, bind_host_op)

    def ask(run, inputs):
        arrays = [inputs[part] for part in ir.part_names(module.inputs)]
        return answer_of(lambda: dict(zip(ir.part_names(module.outputs), run(arrays), strict=True)))

    assert sum(want.status == "answered" for _, want in requests) > len(requests) / 2
    for inputs, want in requests:
        plan.in_python.clear()
        for run in (plan.run, evaluators):
            verdict = judge(ask(run, inputs), want, Rules())
            assert verdict.status == "pass", (inputs, verdict.message)
        assert want.status == "rejected" or not plan.in_python


def test_every_op_has_a_case_and_its_outputs_are_declared(tmp_path):
    definitions = {}
    for name in case_names(ARCHIVES[0]):
        data = (unpack(ARCHIVES[0], name, tmp_path)[0] / "saved_model.pb").read_bytes()
        [meta] = protos.message_class("SavedModel").FromString(data).meta_graphs
        definitions |= {op.name: output_args(op) for op in meta.meta_info_def.stripped_op_list.op}
    for op in TEXT_OPS:
        declared = standard_outputs().get(op)
        assert declared == definitions[op] or (declared is None and len(definitions[op]) == 1), op


def test_the_suite_runs_a_case_as_a_server_would():
    [case] = cases_of("text", Context(match="WordpieceTokenizeWithOffsets#words"))
    assert {result.status for result in case.run()} == {"pass"}


@pytest.mark.parametrize(
    "name",
    [
        "FastBertNormalize",
        "NormalizeUTF8",
        "RegexSplitWithOffsets",
        "TokenizerFromLogits",
        "WhitespaceTokenizeWithOffsetsV2",
        "WordpieceTokenizeWithOffsets",
    ],
)
def test_a_stored_model_gives_the_same_answer(name, tmp_path):
    model, requests = unpack(ARCHIVES[0], name, tmp_path)
    sparsejit.load(model).save(tmp_path / "model.sjit")
    inputs, want = max(requests, key=lambda each: (len(each[1].outputs), each[0]["x"].size))
    np.testing.assert_equal(dict(sparsejit.load(tmp_path / "model.sjit")(inputs)), want.outputs)
