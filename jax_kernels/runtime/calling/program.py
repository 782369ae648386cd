"""A compiled program as plain data, which can be made in another process and stored."""

import functools
from dataclasses import dataclass
from typing import Any

from jax_kernels.runtime.calling.packing import Layout
from jax_kernels.runtime.sizes.plan import Demand, Plan
from jax_kernels.runtime.sizes.policy import Guess, Precedent
from jax_kernels.runtime.sizes.work import Site, Work
from jax_kernels.runtime.staging.reports import Report
from sparsejit.converter.ir import Array


@dataclass(frozen=True, eq=False)
class Program:
    """It takes the buffers of `inputs` and then the weights, and gives the buffers of `outputs`."""

    executable: Any  # a jax.stages.Compiled, or None while the program travels
    plan: Plan  # with a capacity for every site
    # A request fits if each of its axes and shape elements lies between these.
    least: tuple[int, ...]
    most: tuple[int, ...]
    inputs: Layout  # the sizes and a seed, then each input that is not a shape
    narrow_inputs: tuple[int, ...]  # the positions of the int64 inputs that it takes as int32
    outputs: Layout  # the status, then each output
    lengths: tuple[tuple[int, ...], ...]  # for each axis of each output, its word of status, or -1
    reports: tuple[Report, ...]
    work: Work
    needing_exact: frozenset[int]  # the numbers of the nodes that made sizes exact
    workspace: int  # the bytes of each that it also takes and gives, or 0: see devices/workspaces
    # The executable, serialised. One that was loaded from this cannot be serialised again.
    code: Any = None

    @functools.cached_property
    def cost(self) -> float:
        """Estimated nanoseconds for a call."""
        return float(self.work.time(self.work.vector(self.plan.capacities)))

    @functools.cached_property
    def guesses(self) -> dict[Site, Guess]:
        return {report.site: report.guess for report in self.reports if report.guess}

    @property
    def precedent(self) -> Precedent:
        return Precedent(self.plan.bucket, self.guesses, self.work)

    def has_room(self, demand: Demand) -> bool:
        """As far as is known, for a request whose inputs fit."""
        return demand.general <= self.plan.general and all(
            (guess.length(site, demand) or 0) <= guess.capacity
            for site, guess in self.guesses.items()
        )

    def lengths_of(self, demand: Demand) -> Array:
        """What the request needs of each capacity that `work` knows, or else that capacity."""
        lengths = {}
        for key in self.work.keys:
            length = (
                demand.sizes[key] if isinstance(key, int) else self.guesses[key].length(key, demand)
            )
            lengths[key] = self.plan.capacities[key] if length is None else length
        return self.work.vector(lengths)
