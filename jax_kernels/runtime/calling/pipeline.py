"""A graph, ready to run: NumPy arrays in, NumPy arrays out."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from jax.sharding import Mesh

from jax_kernels import native
from jax_kernels.runtime import forks
from jax_kernels.runtime.calling.partition import partition
from jax_kernels.runtime.calling.pool import Pool
from jax_kernels.runtime.calling.single_rows import SCORING_OPS, single_row_plan
from jax_kernels.runtime.compiling.compiler import Compiler
from jax_kernels.runtime.custom_ops.step import CustomStep
from jax_kernels.runtime.devices.float64 import kept_on_host
from jax_kernels.runtime.devices.mesh import MeshWeights
from jax_kernels.runtime.devices.placement import Weights, find_device
from jax_kernels.runtime.host.rules import bind_host_op
from jax_kernels.runtime.host.runner import HostRunner, Known
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.routes import note
from jax_kernels.runtime.sizes.batch import BatchAxis
from jax_kernels.runtime.sizes.kinds import SizeReader
from jax_kernels.runtime.staging.context import NeedsHost, TooLarge
from sparsejit.converter.errors import InputError, UnsupportedOpError
from sparsejit.converter.ir import Array, Graph, Node
from sparsejit.converter.ir.interpreter import Step
from sparsejit.converter.ir.sizes import Symbols


class Pipeline:
    """Safe to call from many threads.

    `dense_shapes` are the positions of the inputs that are the shape of a sparse tensor. The
    pipelines of one model share a `compiler`.
    """

    def __init__(
        self,
        graph: Graph,
        options: Options | None = None,
        dense_shapes: Sequence[int] = (),
        compiler: Compiler | None = None,
    ) -> None:
        options = options or Options()
        device = find_device(options.device)
        self.weights = MeshWeights(device, graph) if isinstance(device, Mesh) else Weights(device)
        smallest = max(options.smallest_bucket, self.weights.smallest_bucket)
        options = self.weights.suited(options)
        self.graph, self.options = graph, dataclasses.replace(options, smallest_bucket=smallest)
        self.compiler = compiler or Compiler(options)
        self.symbols = Symbols()
        for node in graph.nodes:
            self.symbols.visit(node.outputs)
        self.batch_axis = BatchAxis(graph, self.symbols, dense_shapes)
        self._lock = threading.Lock()
        self._stages = _Stages(self, [])

    @property
    def stages(self) -> list[HostRunner | Pool]:
        return [stage for stage, _, _ in self._stages.steps]

    @property
    def demoted(self) -> list[Node]:
        """The numeric nodes that run on the host, for want of a padded rule."""
        return self._stages.demoted

    @property
    def compilations(self) -> int:
        return self.compiler.tally.compilations

    def __call__(self, inputs: Sequence[Array], known: Known | None = None) -> list[Array]:
        """The inputs must have the graph's dtypes and fit its shapes. `known` are host nodes."""
        while True:
            stages = self._stages
            try:
                results = stages.run(inputs, functools.partial(self.batch_axis, inputs), known)
            except _SETBACKS as setback:
                self._recover(setback, stages)
            else:
                self.compiler.start_background()
                return results

    def warm_up(self, examples: Sequence[Sequence[Array]], max_batch: int) -> None:
        """Compile for every batch size up to `max_batch`, for requests otherwise like these."""
        if forks.forked:
            return forks.warn_once()
        while True:
            stages = self._stages
            try:
                stages.warm_up(examples, [*map(self.batch_axis, examples)], max_batch)
            except _SETBACKS as setback:
                self._recover(setback, stages)
            else:
                return self.compiler.start_background()

    def _recover(self, setback: Exception, stages: "_Stages") -> None:
        """Prepare for another try, or raise."""
        if isinstance(setback, _Demotion):
            self._demote_one(setback.node, stages)
        elif isinstance(setback, MemoryError):
            raise InputError(f"there is not enough memory for this request: {setback}") from None
        else:
            raise InputError(str(setback)) from None

    def snapshot(self) -> tuple[list[int], list[Pool]]:
        """The numbers of the demoted nodes, and the pools that go with them."""
        stages = self._stages
        return [self.graph.nodes.index(node) for node in stages.demoted], stages.pools

    def demote(self, numbers: Sequence[int]) -> list[Pool]:
        """Before any call: cut the graph as it was cut in a snapshot."""
        if numbers:
            self._stages = _Stages(self, [self.graph.nodes[number] for number in numbers])
        return self._stages.pools

    def _demote_one(self, node: Node, stages: "_Stages") -> None:
        with self._lock:
            if stages is self._stages:
                if node in stages.demoted:
                    raise UnsupportedOpError({node.source.op: [node.source.name]}) from None
                self._stages = _Stages(self, [*stages.demoted, node])


class _Demotion(Exception):
    def __init__(self, pool: Pool, needs: NeedsHost) -> None:
        self.node = list(pool.graph.walk())[needs.node]


_SETBACKS = (_Demotion, TooLarge, MemoryError)


class _Stages:
    def __init__(self, owner: Pipeline, demoted: list[Node]) -> None:
        graph, self.demoted = owner.graph, demoted
        slots = {value: i for i, value in enumerate(graph.inputs)}
        self.steps: list[tuple[Any, list[int], bool]] = []
        bind = functools.partial(_bind, owner.weights, owner.options, owner.compiler)
        with native.using(owner.options.kernels):
            plans = native.module("text")
        inexact = kept_on_host(graph, owner.weights.device.platform)
        quick_ops = set(plans.OPS) - SCORING_OPS if plans else set()
        for stage in partition(graph, [*demoted, *inexact], quick_ops):
            if stage.on_host:
                runner: Any = HostRunner(stage.graph, bind, owner.options.kernels)
            else:
                with native.using(owner.options.kernels):
                    sizes = SizeReader(stage.graph, bind, owner.symbols, owner.batch_axis.tokens)
                setting = bind, owner.weights, owner.options
                single_row = single_row_plan(stage.graph, owner.symbols, *setting)
                runner = Pool(stage.graph, sizes, *setting, owner.compiler, single_row)
            self.steps.append((runner, [slots[x] for x in stage.graph.inputs], stage.on_host))
            slots.update({x: len(slots) + i for i, x in enumerate(stage.graph.outputs)})
        self.pools: list[Pool] = [stage for stage, _, on_host in self.steps if not on_host]
        from_program = {x for pool in self.pools for x in pool.graph.outputs}
        # Any other output may be a view of an input or of a constant, and the caller may change it.
        self._outputs = [
            (slots.get(x), x.data, x in from_program and graph.outputs.index(x) == i)
            for i, x in enumerate(graph.outputs)
        ]

    def run(
        self, inputs: Sequence[Array], batch: Callable[[], int], known: Known | None = None
    ) -> list[Array]:
        values = list(inputs)
        for stage, slots, on_host in self.steps:
            operands = [*map(values.__getitem__, slots)]
            if on_host:
                note(stage.route)
                values += stage.past(known, operands) if known else stage(operands)
                continue
            try:
                values += stage(operands, batch)
            except NeedsHost as needs:
                raise _Demotion(stage, needs) from None
        return [
            values[slot] if owned else (data if slot is None else values[slot]).copy()  # type: ignore[index, union-attr]
            for slot, data, owned in self._outputs
        ]

    def warm_up(
        self, examples: Sequence[Sequence[Array]], batches: Sequence[int], max_batch: int
    ) -> None:
        values = [list(example) for example in examples]
        for stage, slots, on_host in self.steps:
            operands = [[own[slot] for slot in slots] for own in values]
            try:
                results = (
                    map(stage, operands) if on_host else stage.warm_up(operands, batches, max_batch)
                )
            except NeedsHost as needs:
                raise _Demotion(stage, needs) from None
            for own, more in zip(values, results, strict=True):
                own += more


def _bind(weights: Weights, options: Options, compiler: Compiler, node: Node) -> Step | None:
    if node.op == "custom":
        return CustomStep(node, weights, options, compiler)
    return bind_host_op(node)
