"""Every core op that a program can hold, in every dtype that it takes.

The cases are derived, so a new op needs none here. Its node is cut out of the graphs that test its
rule, and is given each other dtype and each other choice of an attribute that its types accept.
"""

import dataclasses
import functools
import itertools
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np

from jax_kernels.runtime import Options, Pipeline, bind_host_op
from jax_kernels.runtime.calling import pool
from jax_kernels.runtime.narrowing.inputs import wide_site
from jax_kernels.runtime.staging.tensor import RULES
from sparsejit.converter import ir
from sparsejit.converter.errors import Error, InputError, ModelError
from sparsejit.converter.ir import Array, Graph, Value
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.ir.op import EMITTER
from tests.accelerators.cases import Case
from tests.runtime import test_rules
from tests.runtime.graphs import build, floats

_DTYPES = [dtype for dtype in ir.DTYPES.values() if dtype != ir.STRING]
_USERS_OWN = {"custom"}
# Small int64 inputs travel in 32 bits. A case with this ending gets the program for large ones.
_WIDE = "/wide"


def _branch(x: Value) -> Any:
    return ir.branch(ir.dim(x, 0) > 2, lambda: [x[1:]], lambda: [x[::-1]])


def _loop(x: Value) -> Any:
    return ir.loop(lambda i, _: i < ir.dim(x, 0), lambda i, y: [i + 1, y[::-1]], [0, x])


_WITH_SUBGRAPHS = {"if": _branch, "while": _loop}


@dataclasses.dataclass(frozen=True)
class Operand:
    data: Array
    shape: ir.Shape
    is_constant: bool = False
    is_size: bool = False


@dataclasses.dataclass(frozen=True)
class Call:
    op: str
    operands: tuple[Operand, ...]
    attrs: Mapping[str, Any]

    @property
    def inputs(self) -> list[Operand]:
        return [x for x in self.operands if not x.is_constant]

    @property
    def name(self) -> str:
        dtypes = dict.fromkeys(x.data.dtype.name for x in self.operands if not x.is_size)
        choices = [f"{key}={self.attrs[key]}" for key in _choices(self.op)]
        return "/".join([self.op, ",".join(dtypes) or "sizes", *choices])

    def emit(self, inputs: Iterator[Value]) -> Sequence[Value]:
        operands = [ir.constant(x.data) if x.is_constant else next(inputs) for x in self.operands]
        EMITTER.get().source = ir.Source(self.name, self.op)
        results = _WITH_SUBGRAPHS.get(self.op, ir.OPS[self.op])(*operands, **self.attrs)
        return [results] if isinstance(results, Value) else results

    def with_data(self, change: Any, constants_only: bool = False) -> "Call":
        operands = (
            x
            if x.is_size or (constants_only and not x.is_constant)
            else dataclasses.replace(x, data=np.asarray(change(x.data)))
            for x in self.operands
        )
        return dataclasses.replace(self, operands=tuple(operands))


def graph_of(calls: Sequence[Call]) -> tuple[Graph, list[Array]]:
    """The calls side by side, and a request."""

    def model(*values: Value) -> list[Value]:
        left = iter(values)
        return [result for call in calls for result in call.emit(left)]

    inputs = [x for call in calls for x in call.inputs]
    types = (ir.TensorType(x.data.dtype, x.shape) for x in inputs)
    return build(model, *types), [x.data for x in inputs]


@functools.cache
def _choices(op: str) -> dict[str, Sequence[Any]]:
    """The attributes that have only a few values, and those values."""
    if op in _WITH_SUBGRAPHS:
        return {}
    choices: dict[str, Sequence[Any]] = {}
    for key, hint in typing.get_type_hints(ir.OPS[op].infer).items():
        if typing.get_origin(hint) is typing.Literal:
            choices[key] = typing.get_args(hint)
        elif hint is bool:
            choices[key] = (False, True)
        elif hint is np.dtype:
            choices[key] = _DTYPES
    return choices


def _samples() -> dict[str, Call]:
    """For each op, the node with the most data in the tests of the rules."""
    found = [Call(op, (Operand(floats(5, 3), (None, 3)),), {}) for op in _WITH_SUBGRAPHS]
    for graph in map(test_rules.graph_of, test_rules.FAMILIES):
        values = list(dict.fromkeys(x for node in graph.nodes for x in node.inputs))
        run = Interpreter(Graph(graph.inputs, graph.nodes, values), bind_host_op)
        data = dict(zip(values, map(np.asarray, run(test_rules.CASES[0])), strict=True))
        for node in graph.nodes:
            if node.op in RULES and not node.subgraphs:
                sizes = ir.OPS[node.op].size_operands(range(len(node.inputs)), node.attrs)
                operands = tuple(
                    Operand(data[x], x.shape, x.data is not None, place in sizes)
                    for place, x in enumerate(node.inputs)
                )
                found.append(Call(node.op, operands, node.attrs))
    found.sort(key=lambda call: (len(call.inputs), sum(x.data.size for x in call.inputs)))
    return {call.op: call for call in found}


def _retyped(call: Call, old: np.dtype) -> Iterator[Call]:
    """All operands of that dtype together, or only the tables among them."""
    for constants_only, new in itertools.product((True, False), _DTYPES):
        yield call.with_data(lambda x, t=new: x.astype(t) if x.dtype == old else x, constants_only)


def _variants(sample: Call) -> Iterator[Call]:
    """Each choice in each dtype of the data. Indices vary apart from both, and so do flags."""
    yield sample
    dtypes = list(dict.fromkeys(x.data.dtype for x in sample.operands if not x.is_size))
    dtypes.sort(key=lambda dtype: not ir.is_float(dtype))
    # An op that no file holds only gets what a pass gives it, so its types check nothing.
    dtypes = dtypes if ir.OPS[sample.op].stored else []
    for dtype in dtypes:
        yield from _retyped(sample, dtype)
    for key, values in _choices(sample.op).items():
        for value in values:
            yield (call := dataclasses.replace(sample, attrs={**sample.attrs, key: value}))
            if dtypes and key != "out_of_range" and not isinstance(value, bool):
                yield from _retyped(call, dtypes[0])


def _accepted(call: Call) -> Call | None:
    """With operands that raise no error, or None if the op does not take such a call."""
    if call.op == "bitcast":  # a wider type takes up the last axis
        pieces = max(call.attrs["dtype"].itemsize // call.operands[0].data.itemsize, 1)
        call = call.with_data(lambda x: np.resize(x, (len(x), pieces)))
    for own in (call, call.with_data(np.ones_like), call.with_data(np.zeros_like)):
        try:
            graph, request = graph_of([own])
            Interpreter(graph, bind_host_op)(request)
        except InputError:
            continue
        except ModelError:
            return None
        return own
    return None


@functools.cache
def calls() -> dict[str, Call]:
    with np.errstate(all="ignore"):
        variants = {call.name: call for sample in _samples().values() for call in _variants(sample)}
        return {name: own for name, call in variants.items() if (own := _accepted(call))}


def _may_be_wide(call: Call) -> bool:
    dtypes = {x.data.dtype for x in call.inputs if not x.is_size}
    return ir.INT64 in dtypes and dtypes <= {ir.INT64, ir.FLOAT32, ir.BOOL}


def cases() -> Iterator[Case]:
    """An op for which none could be derived has a case that fails."""
    missing = RULES.keys() - _USERS_OWN - {call.op for call in calls().values()}
    wide = [name + _WIDE for name, call in calls().items() if _may_be_wide(call)]
    return (Case("ops", name) for name in [*sorted([*calls(), *missing]), *sorted(wide)])


def run(group: Sequence[Case], device: Any) -> None:
    names = [case.name for case in group]
    _run([name for name in names if not name.endswith(_WIDE)], device)
    with mock.patch.object(pool, "wide_sites", lambda xs, _: set(map(wide_site, range(len(xs))))):
        _run([name.removesuffix(_WIDE) for name in names if name.endswith(_WIDE)], device)


def _run(names: Sequence[str], device: Any) -> None:
    if missing := [name for name in names if name not in calls()]:
        raise Error(f"{', '.join(missing)} has no node in the FAMILIES of {test_rules.__name__}")
    graph, request = graph_of([calls()[name] for name in names])
    pipeline = Pipeline(graph, Options(device))
    pipeline(request)
    if pipeline.demoted:
        raise Error(f"no program holds {pipeline.demoted[0].op}")
