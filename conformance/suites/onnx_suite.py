"""The `onnx` suite: ONNX's own node tests, jitted with poisoned padding and as `load` would."""

import functools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase

from jax_kernels import native
from jax_kernels.runtime import Options, Session
from jax_kernels.runtime.routes import noting_routes
from sparsejit.conformance.compare.results import Result, Status
from sparsejit.conformance.compare.running import CALLS, Way, describe, describe_routes, poisoned
from sparsejit.conformance.suites.onnx_nodes import Run, node_cases, run_node_cases
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import as_text


def cases(context: Context) -> list[Case]:
    chosen = [case for case in node_cases() if context.match in case.name]
    if context.cases is not None and context.cases < len(chosen):
        chosen = random.Random(context.seed).sample(chosen, context.cases)
    return [Case(case.name, functools.partial(_judge, case, context)) for case in chosen]


def _judge(case: TestCase, context: Context) -> Iterator[Result]:
    routes: set[str] = set()
    for way, run in _runs(case, context):
        with noting_routes() as taken:
            [found] = run_node_cases(run, [case])
        routes |= describe_routes(taken, way.options)
        if found.status != "pass":
            break
    status: Status
    if found.ok:
        status = "pass" if found.status == "pass" else "known"
    else:
        status = "mismatch" if found.status == "mismatch" else "error"
    yield Result(
        status,
        found.message or ("" if found.ok else "it passes, but is listed as refused"),
        oracle="onnx",
        ops=found.ops,
        variant=f"{describe(way.options)}, on call {way.call}" * (status == "mismatch"),
        replay="" if found.ok else context.command("--only", "onnx", "--match", case.name),
        routes=tuple(sorted(routes)),
    )


def _runs(case: TestCase, context: Context) -> Iterator[tuple[Way, Run]]:
    @functools.cache
    def loaded(options: Options) -> Session:
        assert case.model is not None
        return Session(OnnxFrontEnd(case.model), options)

    def run(options: Options, model: onnx.ModelProto, inputs: Sequence[Any]) -> list[Any]:
        session = loaded(options)
        outputs = session(dict(zip(session.inputs, inputs, strict=False))).values()
        return [as_text(x) if isinstance(x, np.ndarray) else x for x in outputs]

    for options in (poisoned(context.device, native.chosen()), Options(context.device)):
        for call in CALLS:
            yield Way(options, call), functools.partial(run, options)
