"""The `onnx` suite: ONNX's own node tests, jitted, with poisoned padding."""

import functools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase

from jax_kernels import native
from jax_kernels.runtime import Options, Session
from sparsejit.conformance.compare.results import Result, Status
from sparsejit.conformance.compare.running import poisoned
from sparsejit.conformance.suites.onnx_nodes import node_cases, run_node_cases
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import as_text


def cases(context: Context) -> list[Case]:
    chosen = [case for case in node_cases() if context.match in case.name]
    if context.cases is not None and context.cases < len(chosen):
        chosen = random.Random(context.seed).sample(chosen, context.cases)
    return [Case(case.name, functools.partial(_judge, case, context)) for case in chosen]


def _judge(case: TestCase, context: Context) -> Iterator[Result]:
    run = functools.partial(_run, poisoned(context.device, native.chosen()))
    for found in run_node_cases(run, [case]):
        status: Status
        if found.ok:
            status = "pass" if found.status == "pass" else "known"
        else:
            status = "mismatch" if found.status == "mismatch" else "error"
        message = found.message or ("" if found.ok else "it passes, but is listed as refused")
        replay = "" if found.ok else context.command("--only", "onnx", "--match", case.name)
        yield Result(status, message, oracle="onnx", ops=found.ops, replay=replay)


def _run(options: Options, model: onnx.ModelProto, inputs: Sequence[Any]) -> list[Any]:
    session = Session(OnnxFrontEnd(model), options)
    outputs = session(dict(zip(session.inputs, inputs, strict=False))).values()
    return [as_text(x) if isinstance(x, np.ndarray) else x for x in outputs]
