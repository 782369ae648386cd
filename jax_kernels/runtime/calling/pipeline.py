"""A graph, ready to run: NumPy arrays in, NumPy arrays out."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

from jax.sharding import Mesh

from jax_kernels import native
from jax_kernels.runtime.calling.partition import partition
from jax_kernels.runtime.calling.pool import DeviceStage
from jax_kernels.runtime.custom_ops.step import CustomStep
from jax_kernels.runtime.devices.mesh import MeshWeights
from jax_kernels.runtime.devices.placement import Weights, find_device
from jax_kernels.runtime.host.shortcuts import bind_host_step
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.routes import Route, note
from jax_kernels.runtime.staging.context import NeedsHost
from sparsejit.converter import ir
from sparsejit.converter.errors import UnsupportedOpError
from sparsejit.converter.ir import Array, Graph, Node, Value
from sparsejit.converter.ir.interpreter import Interpreter, Step
from sparsejit.converter.ir.sizes import Symbols

_PLAUSIBLE_BATCH = 4096


class Pipeline:
    """Safe to call from many threads."""

    def __init__(self, graph: Graph, options: Options | None = None) -> None:
        options = options or Options()
        device = find_device(options.device)
        self.weights = MeshWeights(device, graph) if isinstance(device, Mesh) else Weights(device)
        smallest = max(options.smallest_bucket, self.weights.smallest_bucket)
        self.graph, self.options = graph, dataclasses.replace(options, smallest_bucket=smallest)
        self.demoted: list[Node] = []  # numeric nodes that run on the host, lacking a padded rule
        self._batch_size = batch_reader(graph.inputs)
        self._retired_compilations = 0
        self._lock = threading.Lock()
        self._stages = _Stages(self)

    @property
    def stages(self) -> list[Interpreter | DeviceStage]:
        return [stage for stage, _, _ in self._stages.steps]

    @property
    def compilations(self) -> int:
        stages = [*self.stages, *(step.stage for step in self._stages.custom_steps)]
        current = (stage.compilations for stage in stages if isinstance(stage, DeviceStage))
        return self._retired_compilations + sum(current)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs must have the graph's dtypes and fit its shapes."""
        while True:
            stages = self._stages
            try:
                return stages(inputs, self._batch_size(inputs))
            except NeedsHost as needs:
                self._demote(needs.node, stages)

    def warm_up(self, example: Sequence[Array], max_batch: int) -> None:
        """Compile for every batch size up to `max_batch`, for requests otherwise like this one."""
        self(example)
        values, batch = list(example), self._batch_size(example)
        for stage, slots, on_host in self._stages.steps:
            operands = [values[slot] for slot in slots]
            if not on_host:
                stage.warm_up(operands, batch, max_batch)
            values += stage(operands) if on_host else stage(operands, batch)

    def _demote(self, node: Node, stages: "_Stages") -> None:
        with self._lock:
            if stages is not self._stages:
                return
            if node in self.demoted:
                raise UnsupportedOpError({node.source.op: [node.source.name]})
            self.demoted.append(node)
            self._retired_compilations = self.compilations
            self._stages = _Stages(self)


class _Stages:
    def __init__(self, owner: Pipeline) -> None:
        graph = owner.graph
        slots = {value: i for i, value in enumerate(graph.inputs)}
        self.steps: list[tuple[Any, list[int], bool]] = []
        self.custom_steps: list[CustomStep] = []

        def bind(node: Node) -> Step | None:
            if node.op != "custom":
                return bind_host_step(node)
            self.custom_steps.append(CustomStep(node, owner.weights, owner.options))
            return self.custom_steps[-1]

        symbols = Symbols()
        for node in graph.nodes:
            symbols.visit(node.outputs)
        for stage in partition(graph, owner.demoted):
            if stage.on_host:
                with native.using(owner.options.kernels):
                    runner: Any = Interpreter(stage.graph, bind)
            else:
                direct = all(slots[x] < len(graph.inputs) for x in stage.graph.inputs)
                runner = DeviceStage(stage.graph, owner.weights, owner.options, symbols, direct)
            self.steps.append((runner, [slots[x] for x in stage.graph.inputs], stage.on_host))
            slots.update({x: len(slots) + i for i, x in enumerate(stage.graph.outputs)})
        from_program = {
            x for stage, _, on_host in self.steps if not on_host for x in stage.graph.outputs
        }
        # Any other output may be a view of an input or of a constant, and the caller may change it.
        self._outputs = [
            (slots.get(x), x.data, x in from_program and graph.outputs.index(x) == i)
            for i, x in enumerate(graph.outputs)
        ]

    def __call__(self, inputs: Sequence[Array], batch: int) -> list[Array]:
        values = list(inputs)
        for stage, slots, on_host in self.steps:
            operands = [values[slot] for slot in slots]
            if on_host:
                note(Route.HOST)
            values += stage(operands) if on_host else stage(operands, batch)
        return [
            values[slot] if owned else (data if slot is None else values[slot]).copy()  # type: ignore[index, union-attr]
            for slot, data, owned in self._outputs
        ]


def batch_reader(inputs: Sequence[Value]) -> Callable[[Sequence[Array]], int]:
    """How to tell a request's batch size. A wrong guess costs padding or programs, no more."""

    def could_be(value: Value, rank: int) -> bool:
        return value.dtype == ir.INT64 and value.shape is not None and len(value.shape) == rank

    padded = [i for i, x in enumerate(inputs) if x.shape is None or x.shape[:1] == (None,)]
    widths = {x.dim(1) for x in inputs if could_be(x, 2) and x.dim(0) is None}
    # Beside COO indices, a short static vector is their dense shape, and so is the third of three.
    shapes = [
        i
        for i, x in enumerate(inputs)
        if could_be(x, 1)
        and (
            x.dim(0) in widths
            if x.dim(0)
            else i >= 2 and could_be(inputs[i - 2], 2) and None in widths
        )
    ]

    def batch_size(arrays: Sequence[Array]) -> int:
        rows = max(int(arrays[shapes[0]][0]), 1) if shapes and len(arrays[shapes[0]]) else 0
        if 0 < rows <= _PLAUSIBLE_BATCH:
            return rows
        lengths = [arrays[i].shape[0] for i in padded if arrays[i].ndim and arrays[i].shape[0]]
        # A dense shape may be vast with nothing of that size ever made.
        return min(rows, _PLAUSIBLE_BATCH + 64 * max(lengths, default=0)) or min(lengths, default=1)

    return batch_size
