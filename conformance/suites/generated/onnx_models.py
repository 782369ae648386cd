"""Running a generated ONNX model against onnxruntime."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx

from jax_kernels.runtime import Options
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned_variants, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.oracles.subjects import OnnxModel
from sparsejit.conformance.suites.table import Context
from sparsejit.converter.ir import Array


def judge_model(
    model: onnx.ModelProto,
    requests: Iterable[Mapping[str, Array]],
    rules: Rules,
    context: Context,
    *,
    title: str,
    replay: str,
) -> Iterator[Result]:
    """A result for each request, which runs poisoned, as loaded and in NumPy."""
    subject = OnnxModel(data := model.SerializeToString())
    variants = [*poisoned_variants(context.device, title), Options(context.device)]
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        (path := Path(scratch, "model.onnx")).write_bytes(data)
        candidate = Candidate(read_model(path, None), variants)
    ops = tuple(dict.fromkeys(node.op_type for node in model.graph.node))
    for place, feeds in enumerate(requests):
        want = context.oracles.run(subject, feeds, list(candidate.front_end.outputs))
        trial = Trial(candidate, feeds, rules)
        trial.run_evaluators()
        result = trial.against("onnxruntime", want, rules)
        yield replace(result, case=f"{title}/{place}", ops=ops, replay=replay * result.failed)
