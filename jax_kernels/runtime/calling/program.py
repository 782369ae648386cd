"""One jitted program: a graph traced for one set of capacities, and the calling of it."""

import contextlib
import copy
import functools
import operator
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

import jax_kernels.runtime.staging.rules  # noqa: F401  (fills RULES)
from jax_kernels import native
from jax_kernels.padded import dispatch
from jax_kernels.runtime.calling.packing import Layout
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.devices.xla_options import compile_for
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.routes import Route, note
from jax_kernels.runtime.sizes.buckets import LARGEST_TAME_ELEMENT, BucketPlan
from jax_kernels.runtime.sizes.polynomials import Extent, Size, Unknown
from jax_kernels.runtime.staging.context import Report, TooLarge
from jax_kernels.runtime.staging.tensor import Tensor
from jax_kernels.runtime.staging.walker import Walker
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array, Graph
from sparsejit.converter.ir.interpreter import located
from sparsejit.converter.passes.rewriting import holds


@contextlib.contextmanager
def staging_settings(kernels: native.Kernels) -> Iterator[None]:
    """The settings that the rules are written for, whatever the caller's are."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        native.using(kernels),
    ):
        yield


class Program:
    """`sizes` lists the axes of all inputs, then the elements of the inputs at `size_inputs`.

    Tracing raises NeedsExact, NeedsHost, or InputError if no request of this kind can succeed.
    """

    def __init__(
        self,
        graph: Graph,
        example: Sequence[Array],
        size_inputs: Sequence[int],
        plan: BucketPlan,
        weights: Weights,
        options: Options,
    ) -> None:
        self.graph, self.plan, self.options = graph, plan, options
        self._size_inputs, self._weights = size_inputs, weights
        self._ranks = [x.ndim for x in example]
        axes = plan.buckets.twins[: sum(self._ranks)]
        # A request fits if each of its axes lies between these.
        self.most = [plan.capacities.get(i, plan.sizes[i]) for i in axes]
        self.least = [0 if i in plan.capacities else plan.sizes[i] for i in axes]
        # Sizes that are not the program's concern: the elements of a shape reach it as sizes.
        self._shipped = [i for i in range(len(example)) if i not in size_inputs]
        capacities = self._per_input(self.most)
        self._inputs = Layout(
            [(ir.INT64, (len(plan.sizes) + 1,))]
            + [(example[i].dtype, capacities[i]) for i in self._shipped]
        )
        self._stored = weights.arguments_for(graph)
        self.arguments = [weights.on_device(value) for value in self._stored]
        self._random = holds(graph, "random")
        buffers = [weights.request_type(dtype, size) for dtype, size in self._inputs.buffers]
        self._types = [*buffers, *self.arguments]
        # A custom op may differentiate, or leave a trace in a cache that outlives this program.
        plain = weights.device.platform == "cpu" and not holds(graph, "custom")
        with staging_settings(options.kernels), weights.placing(), dispatch.cpu_only(plain):
            lowered = jax.jit(self._function).lower(*self._types)
            self.compiled = compile_for(weights.device.platform, lowered)
        self._packer, self._unpacker = self._native_packing(example)
        self.has_lane = self._packer is not None

    def _native_packing(self, example: Sequence[Array]) -> tuple[Any, Any]:
        with native.using(self.options.kernels):
            routines = native.module("text")
        if routines is None or self.options.poison or self.plan.outsized:
            return None, None
        least, most = self.plan.buckets.window(self.plan.sizes, self.plan.bucket)
        least[: len(self.least)] = map(max, least, self.least)
        most[: len(self.most)] = self.most
        places = {i: place for place, i in enumerate(self._shipped, 1)}
        inputs = [(x.dtype, x.ndim, places.get(i, 0)) for i, x in enumerate(example)]
        return (
            routines.Packer(self._inputs.buffers, self._inputs.places, inputs, least, most),
            routines.Unpacker(
                self._outputs.buffers, self._outputs.places, self._flags.tolist(), self._lengths
            ),
        )

    def fits(self, sizes: Sequence[int]) -> bool:
        return all(map(operator.le, self.least, sizes)) and all(map(operator.le, sizes, self.most))

    def lowered_for(self, platforms: Sequence[str]) -> dict[str, str]:
        """The program as StableHLO for each platform, which need not be present."""
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._types]
        with staging_settings(self.options.kernels):
            function = jax.jit(copy.copy(self)._function)
            return {
                platform: jax.export.export(function, platforms=[platform])(*types).mlir_module()
                for platform in platforms
            }

    def _per_input(self, per_axis: Sequence[Any]) -> list[Sequence[Any]]:
        ends = np.cumsum(self._ranks, dtype=int).tolist()
        return [per_axis[end - rank : end] for rank, end in zip(self._ranks, ends, strict=True)]

    def _function(self, *arguments: Any) -> list[Any]:
        buffers = len(self._inputs.buffers)
        sizes, *data = self._inputs.split(arguments[:buffers])
        stored = self._weights.tensors(self._stored, arguments[buffers:])
        context = Walker(self.graph, self.plan, stored, lambda: sizes[-1], self.options.poison)
        inputs = self._input_tensors(context, sizes, dict(zip(self._shipped, data, strict=True)))
        try:
            outputs = context.run(self.graph, inputs)
        except InputError as error:
            # After a guess, only running the program tells whether the error is real.
            if isinstance(error, TooLarge) or all(r.kind != "broadcast" for r in context.reports):
                raise located(error, context.node) from None
            context.fail(error)
            outputs = []
        return self._pack_results(context, outputs)

    def _input_tensors(self, context: Walker, sizes: Any, data: Mapping[int, Any]) -> list[Tensor]:
        def extent(place: int) -> Extent:
            given, is_axis = self.plan.sizes[place], place < len(self.most)
            if place in self.plan.buckets.exact or (is_axis and place not in self.plan.capacities):
                return given
            low, high = 0, self.most[place] if is_axis else LARGEST_TAME_ELEMENT
            if not low <= given <= high:
                low, high = ir.finite_range(ir.INT64)
            read = lambda: lax.index_in_dim(sizes, place, keepdims=False)  # noqa: E731
            return Size.of(Unknown(low, high, read, place, given))

        extents = list(map(functools.cache(extent), self.plan.buckets.twins))
        elements = iter(extents[len(self.most) :])
        tensors = []
        for i, (value, dims) in enumerate(
            zip(self.graph.inputs, self._per_input(extents), strict=True)
        ):
            if i in data:
                tensors.append(context.tensor(self._weights.spread(data[i], dims), dims))
            else:
                own = [next(elements) for _ in range(int(np.prod(dims)))]
                tensors.append(context.tracked(np.array(own, object).reshape(dims), value.dtype))
        return tensors

    def _pack_results(self, context: Walker, outputs: Sequence[Tensor]) -> list[Any]:
        lengths = list(
            dict.fromkeys(dim for x in outputs for dim in x.dims if isinstance(dim, Size))
        )
        words = [lax.reshape(context.facts.value(length), (1,)) for length in lengths]
        self._reports: list[tuple[Report, slice]] = []
        start = len(words)
        for report in context.reports:
            words.append(report.words)
            self._reports.append((report, slice(start, start + len(report.words))))
            start, report.words = start + len(report.words), None
        self._flags = np.array([place.start for _, place in self._reports], np.intp)
        # For each axis of each output, the word that holds its length, or -1.
        self._lengths = [
            [lengths.index(d) if d in lengths else -1 for d in x.dims] for x in outputs
        ]
        status = lax.concatenate(words, 0) if words else np.zeros(0, np.int64)
        results = [status, *(x.data for x in outputs)]
        self._outputs = Layout([(np.dtype(x.dtype), x.shape) for x in results])
        return self._outputs.join(results)

    def __call__(self, inputs: Sequence[Array], sizes: Sequence[int]) -> "Outcome":
        note(Route.PORTABLE_PACKER)
        header = np.array([*sizes, self._seed()], np.int64)
        shipped = [header, *[inputs[i] for i in self._shipped]]
        return Outcome(self, self._run(self._inputs.pack(shipped, self.options.poison)))

    def offer(self, inputs: list[Array]) -> "list[Array] | Outcome | None":
        """The quick way: the outputs, an Outcome if a report is set, None if it does not fit."""
        buffers = self._packer(inputs, self._seed())
        if buffers is None:
            return None
        note(Route.NATIVE_PACKER)
        results = self._run(buffers)
        outputs: list[Array] | None = self._unpacker(results)
        return Outcome(self, results) if outputs is None else outputs

    def _seed(self) -> int:
        return random.getrandbits(62) if self._random else 0

    def _run(self, buffers: Sequence[Array]) -> list[Array]:
        with jax.enable_x64(True):
            results = self.compiled(*buffers, *self.arguments)
        return self._weights.fetch(results)


class Outcome:
    """What one call of a program gave."""

    def __init__(self, program: Program, buffers: list[Array]) -> None:
        self.program, self._buffers = program, buffers
        self._status = program._outputs.view(buffers, 0)

    def failure(self) -> Report | None:
        """The earliest report that is not clear. Those after it may come from junk."""
        flags = self._status[self.program._flags]
        return self.program._reports[int((flags != 0).argmax())][0] if flags.any() else None

    def error(self, report: Report) -> Exception:
        place = next(place for other, place in self.program._reports if other is report)
        return located(InputError(report.describe(self._status[place].tolist())), report.node)

    def guessed_lengths(self) -> dict[Any, int]:
        """The true length at each site whose capacity was a guess."""
        reports = self.program._reports
        return {r.site: int(self._status[place][1]) for r, place in reports if r.kind == "overflow"}

    def outputs(self) -> list[Array]:
        layout, status, outputs = self.program._outputs, self._status, []
        for index, words in enumerate(self.program._lengths, 1):
            valid = [slice(None if word < 0 else status[word]) for word in words]
            outputs.append(np.array(layout.view(self._buffers, index)[tuple(valid)], order="C"))
        return outputs
