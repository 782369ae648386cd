"""The `trees` suite: random tree ensembles against onnxruntime."""

import functools
from collections.abc import Iterator

import numpy as np

from sparsejit.conformance.compare.comparison import Rules, tolerances
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.suites.generated.forests import OPS, Ensemble
from sparsejit.conformance.suites.generated.onnx_models import judge_model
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
    # onnxruntime transforms doubles in single precision.
    rules = Rules(tolerances({"float64": 1e-4}, {"float64": 1e-5}))
    again = "--seed", str(context.seed), "--cases", str((number + 1) * len(_REQUESTS))
    replay = context.command("--only", "trees", *again, "--match", _title(number))
    requests = (ensemble.request(rows, too_narrow) for rows, too_narrow in _REQUESTS)
    return judge_model(
        ensemble.model, requests, rules, context, title=_title(number), replay=replay
    )
