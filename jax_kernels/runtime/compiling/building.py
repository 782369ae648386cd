"""From a graph and a plan to a program."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

import jax_kernels.runtime.staging.rules  # noqa: F401  (fills RULES)
from jax_kernels.padded import dispatch, platforms
from jax_kernels.runtime.calling.packing import Layout
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.devices import workspaces
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.devices.xla_options import compile_for
from jax_kernels.runtime.narrowing.inputs import LARGEST_NARROW, wide_site
from jax_kernels.runtime.narrowing.intervals import hull
from jax_kernels.runtime.narrowing.rewriting import narrowed, within
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.formulas import Place
from jax_kernels.runtime.sizes.plan import Plan
from jax_kernels.runtime.sizes.polynomials import Extent, Size, Unknown
from jax_kernels.runtime.sizes.work import Key, Work
from jax_kernels.runtime.staging.context import NeedsExact, TooLarge
from jax_kernels.runtime.staging.reports import Report
from jax_kernels.runtime.staging.settings import staging_settings
from jax_kernels.runtime.staging.tensor import Tensor
from jax_kernels.runtime.staging.walker import Walker
from sparsejit.converter import ir, limits
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Graph
from sparsejit.converter.ir.interpreter import located
from sparsejit.converter.passes.rewriting import holds


def build(
    graph: Graph, plans: Sequence[Plan], weights: Weights, options: Options, name: str = "sparsejit"
) -> Program:
    """For the first of the plans that stays within the limits on memory.

    Raises NeedsHost, or InputError if no request that fits the plan can succeed.
    """
    plan, *others = plans
    needing_exact: set[int] = set()
    while True:
        try:
            return _Function(graph, plan, weights, options).compile(name, frozenset(needing_exact))
        except NeedsExact as needs:
            needing_exact.add(needs.node)
            plan = plan.with_exact(needs.places)
        except TooLarge:
            if not others:
                raise
            plan = others.pop(0).with_exact(plan.exact)


def lowered_for(
    targets: Sequence[str], graph: Graph, plan: Plan, weights: Weights, options: Options
) -> dict[str, str]:
    """The program as StableHLO for each platform, which need not be present."""
    function = _Function(graph, plan, weights, dataclasses.replace(options, narrow=True))
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in function.types]

    def module(target: str) -> str:
        known = _known_platform("gpu" if target in platforms.GPUS else target, graph)
        with staging_settings(options.kernels), platforms.tracing_for(known):
            # A function of its own, or JAX would reuse the trace of another target.
            jitted = jax.jit(lambda *arguments: function(*arguments))
            return jax.export.export(jitted, platforms=[target])(*types).mlir_module()

    return {target: module(target) for target in targets}


def _known_platform(platform: str, graph: Graph) -> str | None:
    """A custom op may differentiate, or leave a trace in a cache that outlives this program."""
    return None if holds(graph, "custom") else platform


@dataclasses.dataclass(frozen=True, eq=False)
class _Findings:
    """What a trace gives beside its arrays."""

    outputs: Layout
    lengths: tuple[tuple[int, ...], ...]
    reports: tuple[Report, ...]
    work: Work
    largest_tensor: int  # bytes


class _Function:
    """The graph on packed buffers and weights."""

    _findings: _Findings  # of the last trace

    def __init__(self, graph: Graph, plan: Plan, weights: Weights, options: Options) -> None:
        self._graph, self._plan, self._weights, self._options = graph, plan, weights, options
        self._bounds = plan.bounds()
        self._shipped = [i for i in range(len(graph.inputs)) if i not in dict(plan.kind.shapes)]
        capacities = self._per_input([most for _, most in self._bounds])
        dtypes = {i: graph.inputs[i].dtype for i in self._shipped}
        self._narrow_inputs = tuple(
            i
            for i, dtype in dtypes.items()
            if options.narrow and dtype == ir.INT64 and wide_site(i) not in plan.general
        )
        dtypes |= dict.fromkeys(self._narrow_inputs, ir.INT32)
        self._inputs = Layout.of(
            [(ir.INT64, (len(self._bounds) + 1,))]
            + [(dtypes[i], capacities[i]) for i in self._shipped]
        )
        self._stored = weights.arguments_for(graph)
        buffers = [weights.request_type(dtype, size) for dtype, size in self._inputs.buffers]
        self.types = [*buffers, *map(weights.argument_type, self._stored)]

    def compile(self, name: str, needing_exact: frozenset[int]) -> Program:
        platform = self._weights.device.platform
        forms = (self._options.forms or platform) if platform == "cpu" else platform
        with (
            staging_settings(self._options.kernels),
            self._weights.placing(),
            platforms.tracing_for(_known_platform(forms, self._graph)),
        ):
            traced = self._traced(name)
            findings = self._findings
            lowered, workspace = self._lower(traced, findings.largest_tensor)
            guesses = {report.site: report.guess for report in findings.reports if report.guess}
            rooms: dict[Key, int] = {
                key: room for key, room in self._plan.capacities.items() if type(key) is int
            }
            rooms.update((site, guess.capacity) for site, guess in guesses.items())
            cost = findings.work.time(findings.work.vector(rooms))
            executable = compile_for(platform, lowered, cost)
        self._check_memory(executable, findings.outputs)
        most = [most for _, most in self._bounds]
        for guess in guesses.values():  # so that the packer turns away what would overflow
            if isinstance(guess.formula, Place) and guess.formula.number < len(most):
                most[guess.formula.number] = min(most[guess.formula.number], guess.capacity)
        return Program(
            executable,
            dataclasses.replace(self._plan, capacities=rooms),
            tuple(least for least, _ in self._bounds),
            tuple(most),
            self._inputs,
            self._narrow_inputs,
            findings.outputs,
            findings.lengths,
            findings.reports,
            findings.work,
            needing_exact,
            workspace,
        )

    def _traced(self, name: str) -> Any:
        """Of a new function: a trace that JAX had cached would leave no `_findings`."""

        def on_buffers(*arguments: Any) -> list[Any]:
            return self(*arguments)

        on_buffers.__name__ = name
        return jax.jit(on_buffers, keep_unused=True).trace(*self.types)

    def _lower(self, traced: Any, largest_tensor: int) -> tuple[Any, int]:
        size = workspaces.size_for(largest_tensor, limits.max_program_bytes(self._inputs.bytes))
        if size and self._weights.is_plain_cpu and dispatch.is_native():
            return workspaces.lower_with(size, traced, self.types), size
        return traced.lower(), 0

    def _check_memory(self, executable: Any, outputs: Layout) -> None:
        analysis = executable.memory_analysis()
        needed = outputs.bytes + (analysis.temp_size_in_bytes if analysis else 0)
        if needed > (limit := limits.max_program_bytes(self._inputs.bytes)):
            raise TooLarge(
                f"the request needs {needed:,} bytes of memory, over the limit of {limit:,} "
                "(set SPARSEJIT_MAX_PROGRAM_BYTES to raise it)"
            )

    def __call__(self, *arguments: Any) -> list[Any]:
        if self._options.narrow:
            return narrowed(self._trace, *arguments)
        return self._trace(*arguments)

    def _trace(self, *arguments: Any) -> list[Any]:
        buffers = len(self._inputs.buffers)
        sizes, *shipped = self._inputs.split(arguments[:buffers])
        data = dict(zip(self._shipped, shipped, strict=True))
        for i in self._narrow_inputs:
            data[i] = within(data[i].astype(ir.INT64), -LARGEST_NARROW, LARGEST_NARROW)
        stored = self._weights.tensors(self._stored, arguments[buffers:])
        walker = Walker(self._graph, self._plan, stored, lambda: sizes[-1], self._options.poison)
        inputs = self._input_tensors(walker, sizes, data)
        try:
            outputs = walker.run(self._graph, inputs)
        except InputError as error:
            # After a guess, only running the program tells whether the error is real.
            guessed = any(signal.report.kind == "broadcast" for signal in walker.signals)
            if isinstance(error, TooLarge) or not guessed:
                raise located(error, walker.node) from None
            walker.fail(error)
            outputs = []
        lengths = list(dict.fromkeys(d for x in outputs for d in x.dims if isinstance(d, Size)))
        status, reports = walker.finish(lengths)
        results = [status, *(x.data for x in outputs)]
        layout = Layout.of([(np.dtype(x.dtype), x.shape) for x in results])
        words = tuple(
            tuple(lengths.index(d) if d in lengths else -1 for d in x.dims) for x in outputs
        )
        work, largest = walker.meter.total(), walker.meter.largest_result
        self._findings = _Findings(layout, words, reports, work, largest)
        return layout.join(results)

    def _per_input(self, per_place: Sequence[Any]) -> list[Sequence[Any]]:
        ends = itertools.accumulate(self._plan.kind.ranks, initial=0)
        return [per_place[start:stop] for start, stop in itertools.pairwise(ends)]

    def _input_tensors(self, walker: Walker, sizes: Any, data: Mapping[int, Any]) -> list[Tensor]:
        if self._options.narrow:  # one conversion for them all, which leaves out the seed
            sizes = within(sizes[:-1], *hull((0, 0), *self._bounds))

        def read(place: int) -> Any:
            size = lax.index_in_dim(sizes, place, keepdims=False)
            return within(size, *self._bounds[place]) if self._options.narrow else size

        @functools.cache
        def extent(place: int) -> Extent:
            least, most = self._bounds[place]
            if least == most:
                return most
            size = Size.of(Unknown(least, most, functools.partial(read, place), place))
            if place in self._plan.capacities:
                walker.meter.follow(size, place, most)
            return size

        extents = [extent(twin) for twin in self._plan.kind.twins[: len(self._bounds)]]
        elements = iter(extents[sum(self._plan.kind.ranks) :])
        tensors = []
        for i, dims in enumerate(self._per_input(extents)):
            if i in data:
                tensors.append(walker.tensor(self._weights.spread(data[i], dims), dims))
                walker.meter.charge_input(walker.facts, tensors[-1])
            else:
                own = np.array(list(itertools.islice(elements, math.prod(dims))), object)
                tensors.append(walker.tracked(own.reshape(dims), self._graph.inputs[i].dtype))
        return tensors
