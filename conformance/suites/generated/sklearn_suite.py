"""The `sklearn` suite: the ONNX ops of scikit-learn's pipelines against onnxruntime."""

import functools
import itertools
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jax_kernels import native
from jax_kernels.runtime import Options
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.oracles.subjects import OnnxModel
from sparsejit.conformance.suites.generated.sklearn_ops import RECIPES
from sparsejit.conformance.suites.table import Case, Context

_ROWS = (8, 7, 6, 5, 3, 1, 0, 8)  # of each request
_USUAL_MODELS = 6  # of each recipe


def cases(context: Context) -> list[Case]:
    if reason := context.oracles.why_unavailable("onnxruntime"):
        return [Case("sklearn", lambda: [Result("skipped", reason, oracle="onnxruntime")])]
    names = [name for name in RECIPES if context.match.partition("#")[0] in name]
    count = len(names) * _USUAL_MODELS if context.cases is None else -(-context.cases // len(_ROWS))
    models = itertools.islice(((name, n) for n in range(count) for name in names), count)
    return [Case(f"{name}#{n}", functools.partial(_judge, name, n, context)) for name, n in models]


def _judge(name: str, number: int, context: Context) -> Iterator[Result]:
    sample = RECIPES[name](np.random.default_rng([context.seed, zlib.crc32(name.encode()), number]))
    subject = OnnxModel(data := sample.model.SerializeToString())
    kinds = dict.fromkeys([native.chosen(), "portable"])
    variants = [*(poisoned(context.device, kind) for kind in kinds), Options(context.device)]
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        (path := Path(scratch, "model.onnx")).write_bytes(data)
        candidate = Candidate(read_model(path, None), variants)
    title, ops = f"{name}#{number}", tuple({node.op_type: 0 for node in sample.model.graph.node})
    again = "--seed", str(context.seed), "--cases", str((number + 1) * len(_ROWS))
    replay = context.command("--only", "sklearn", *again, "--match", title)
    for place, rows in enumerate(_ROWS):
        feeds = sample.request(rows)
        want = context.oracles.run(subject, feeds, list(candidate.front_end.outputs))
        trial = Trial(candidate, feeds, Rules())
        trial.run_evaluators()
        result = trial.against("onnxruntime", want, trial.rules)
        yield replace(result, case=f"{title}/{place}", ops=ops, replay=replay * result.failed)
