"""Calling one program: into its buffers, through the device, and out again."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_kernels import native
from jax_kernels.runtime.calling import packing
from jax_kernels.runtime.calling.lanes import Lane, LendingLane, ResidentLane, is_out_of_memory
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.calling.retry import Outcome
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.narrowing.inputs import LARGEST_NARROW
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.routes import Route, note
from jax_kernels.runtime.staging.settings import apart
from jax_kernels.runtime.staging.tensor import poison_of
from sparsejit.converter.ir import Array, Graph
from sparsejit.converter.passes.rewriting import holds

_LARGEST_RESIDENT = 1 << 18  # bytes of inputs, which a program then keeps for each of its callers


class Runner:
    def __init__(self, program: Program, graph: Graph, weights: Weights, options: Options) -> None:
        self.program, self._weights = program, weights
        self.arguments = [weights.on_device(value) for value in weights.arguments_for(graph)]
        self._random = holds(graph, "random")
        self._idle: list[Lane] = []
        # A custom op may have effects, which only JAX's own dispatch knows of.
        plain = weights.is_plain_cpu and not holds(graph, "custom") and not program.workspace
        self._resident = plain and program.inputs.bytes <= _LARGEST_RESIDENT
        with native.using(options.kernels):
            routines: Any = native.module("text") or packing
        self._route = Route.PORTABLE_PACKER if routines is packing else Route.NATIVE_PACKER
        self._pack = _packer(routines, program, graph, options.poison)
        self.fits = self._pack.fits
        flags, layout = [report.start for report in program.reports], program.outputs
        self._unpack = routines.Unpacker(layout.buffers, layout.places, flags, program.lengths)

    def __call__(self, inputs: Sequence[Array]) -> Outcome:
        """For inputs that fit. The outputs are None if a report is set."""
        note(self._route)
        if self.program.narrow_inputs:
            note(Route.NARROW)
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = self._new_lane()
        self._pack(inputs, random.getrandbits(62) if self._random else 0, lane.buffers)
        try:
            results = lane.run()
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error).partition("\n")[0]) from None
            raise
        if self._resident:
            self._idle.append(lane)
        # The status comes first in the first buffer.
        return Outcome(self._unpack(results), self.program.reports, results[0])

    def _new_lane(self) -> Lane:
        parts = self.program, self._weights, self.arguments
        if self._resident:
            try:
                return apart(lambda: ResidentLane(*parts))
            except (AttributeError, BufferError):
                self._resident = False
        return LendingLane(*parts) if self.program.workspace else Lane(*parts)


def _packer(routines: Any, program: Program, graph: Graph, poison: bool) -> Any:
    kind, layout = program.plan.kind, program.inputs
    shapes = dict(kind.shapes)
    shipped = [i for i in range(len(graph.inputs)) if i not in shapes]
    places = {i: place for place, i in enumerate(shipped, 1)}
    inputs = [
        (x.dtype, rank, places.get(i, 0))
        for i, (x, rank) in enumerate(zip(graph.inputs, kind.ranks, strict=True))
    ]
    paddings = [
        np.array(poison_of(dtype) if poison else 0, dtype).tobytes() for dtype, _ in layout.buffers
    ]
    bounds = program.least, program.most
    return routines.Packer(layout.buffers, layout.places, inputs, *bounds, paddings, LARGEST_NARROW)
