"""ONNX's own node tests, run whole. What may be refused is listed in `onnx_refusals.txt`."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import Error, InputError
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.lowering import lower_for
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import as_stored, as_text

# A model and its inputs in order, to its outputs in order, with strings as `str`.
# `sparsejit.onnx_backend.run_model` is one, and `interpret` another.
Run = Callable[[onnx.ModelProto, Sequence[Any]], Sequence[Any]]
Status = Literal["pass", "refused", "mismatch", "crash"]


@dataclass(frozen=True)
class NodeResult:
    name: str
    ops: tuple[str, ...]
    status: Status
    message: str = ""

    @property
    def ok(self) -> bool:
        """A listed case that passes fails too, so that the list stays true."""
        return self.status == ("refused" if self.name in expected_refusals() else "pass")


@functools.cache
def expected_refusals() -> frozenset[str]:
    text = resources.files(__package__).joinpath("onnx_refusals.txt").read_text()
    return frozenset(line for line in text.splitlines() if line and not line.startswith("#"))


@functools.cache
def node_cases() -> tuple[TestCase, ...]:
    """The onnx package computes them on first use, which takes several seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some overflow on purpose
        return tuple(load_model_tests(kind="node"))


def ops_of(case: TestCase) -> tuple[str, ...]:
    assert case.model is not None
    return tuple(sorted({node.op_type for node in case.model.graph.node}))


def run_node_cases(run: Run, cases: Iterable[TestCase] | None = None) -> Iterator[NodeResult]:
    """One result for each case, at the case's own tolerances."""
    for case in node_cases() if cases is None else cases:
        yield NodeResult(case.name, ops_of(case), *_judge(run, case))


def _judge(run: Run, case: TestCase) -> tuple[Status, str]:
    assert case.model is not None and case.data_sets
    for inputs, expected in case.data_sets:
        try:
            outputs = run(case.model, [_plain(x) for x in inputs])
        except InputError as error:
            return "mismatch", f"its valid inputs were rejected: {error}"
        except Error as error:
            return "refused", " ".join(str(error).split())
        except Exception as error:
            return "crash", f"{type(error).__name__}: {error}"
        try:
            Runner.assert_similar_outputs([*map(_plain, expected)], outputs, case.rtol, case.atol)
        except AssertionError as error:
            return "mismatch", " ".join(str(error).split())
    return "pass", ""


def _plain(x: Any) -> Any:
    if isinstance(x, onnx.TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def interpret(model: onnx.ModelProto, inputs: Sequence[Any]) -> list[Array]:
    """Run in NumPy, which needs no compilation and is the reference for the jitted program."""
    front_end = OnnxFrontEnd(model)
    arrays = dict(zip(ir.part_names(front_end.inputs), map(as_stored, inputs), strict=True))
    graph = passes.optimize(lower_for(front_end, arrays).graph)
    ir.validate(graph)
    return [as_text(x) for x in Interpreter(graph, bind_host_op)(list(arrays.values()))]
