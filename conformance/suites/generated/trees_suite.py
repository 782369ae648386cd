"""The `trees` suite: random tree ensembles against onnxruntime."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jax_kernels import native
from jax_kernels.runtime import Options
from sparsejit.conformance.compare.comparison import Rules, tolerances
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.oracles.subjects import OnnxModel
from sparsejit.conformance.suites.generated.forests import OPS, Ensemble
from sparsejit.conformance.suites.table import Case, Context

# The rows of each request, and whether it is too narrow. The last is enough for several threads.
_REQUESTS = ((8, False), (1, False), (0, False), (5, False), (3, True), (700, False))
_USUAL_MODELS = 45


def cases(context: Context) -> list[Case]:
    if reason := context.oracles.why_unavailable("onnxruntime"):
        return [Case("trees", lambda: [Result("skipped", reason, oracle="onnxruntime")])]
    models = _USUAL_MODELS if context.cases is None else -(-context.cases // len(_REQUESTS))
    return [
        Case(_title(number), functools.partial(_judge, number, context)) for number in range(models)
    ]


def _title(number: int) -> str:
    return f"{OPS[number % len(OPS)]}#{number // len(OPS)}"


def _judge(number: int, context: Context) -> Iterator[Result]:
    ensemble = Ensemble(OPS[number % len(OPS)], np.random.default_rng([context.seed, number]))
    subject = OnnxModel(data := ensemble.model.SerializeToString())
    kinds = dict.fromkeys([native.chosen(), "portable"])
    variants = [*(poisoned(context.device, kind) for kind in kinds), Options(context.device)]
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        (path := Path(scratch, "trees.onnx")).write_bytes(data)
        candidate = Candidate(read_model(path, None), variants)
    # onnxruntime transforms doubles in single precision.
    rules = Rules(tolerances({"float64": 1e-4}, {"float64": 1e-5}))
    again = "--seed", str(context.seed), "--cases", str((number + 1) * len(_REQUESTS))
    replay = context.command("--only", "trees", *again, "--match", _title(number))
    for place, (rows, too_narrow) in enumerate(_REQUESTS):
        feeds = ensemble.request(rows, too_narrow)
        want = context.oracles.run(subject, feeds, list(candidate.front_end.outputs))
        trial = Trial(candidate, feeds, rules)
        trial.run_evaluators()
        result = trial.against("onnxruntime", want, rules)
        case = f"{_title(number)}/{place}"
        yield replace(result, case=case, ops=(ensemble.op,), replay=replay * result.failed)
