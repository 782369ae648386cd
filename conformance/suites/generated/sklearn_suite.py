"""The `sklearn` suite: the ONNX ops of scikit-learn's pipelines against onnxruntime."""

import functools
import itertools
import zlib
from collections.abc import Iterator

import numpy as np

from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.suites.generated.onnx_models import judge_model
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
    title = f"{name}#{number}"
    again = "--seed", str(context.seed), "--cases", str((number + 1) * len(_ROWS))
    replay = context.command("--only", "sklearn", *again, "--match", title)
    requests = map(sample.request, _ROWS)
    return judge_model(sample.model, requests, Rules(), context, title=title, replay=replay)
