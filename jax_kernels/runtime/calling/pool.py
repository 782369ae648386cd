"""The programs of one stage, and the only way to call them.

A request gets the cheapest program that fits. If none does, or the fit is wasteful and keeps
recurring, the pool orders one.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np

from jax_kernels.runtime import forks
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.calling.recurrence import Recurrence
from jax_kernels.runtime.calling.retry import Outcome, learn, settle
from jax_kernels.runtime.calling.runner import Runner
from jax_kernels.runtime.calling.seats import DEAR, Seat, Seats
from jax_kernels.runtime.calling.single_rows import SingleRowPlan
from jax_kernels.runtime.compiling.compiler import Compiler, Order
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.host.runner import HostRunner
from jax_kernels.runtime.narrowing.inputs import wide_sites
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.routes import Route, note
from jax_kernels.runtime.sizes.kinds import Kind, Role, SizeReader
from jax_kernels.runtime.sizes.plan import Demand, Plan
from jax_kernels.runtime.sizes.policy import Policy, merged
from jax_kernels.runtime.sizes.work import Work
from jax_kernels.runtime.staging.context import NeedsHost, TooLarge
from jax_kernels.runtime.staging.settings import apart
from sparsejit.converter import limits
from sparsejit.converter.ir import Array, Graph, Node
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.passes.rewriting import holds

# Costs are estimated nanoseconds.
_GROSS_COST, _GROSS_RATIO = 1e7, 4  # against a request's own coarse program: such a fit is no fit
_EVALUATOR_STEP, _EVALUATOR_RATIO = 8000.0, 6
_SIGHTINGS = {"wait": 24, "background": 8}  # of wasteful requests, before a program is ordered


class Pool:
    """Safe to call from many threads."""

    def __init__(
        self,
        graph: Graph,
        sizes: SizeReader,
        bind: Binder,
        weights: Weights,
        options: Options,
        compiler: Compiler,
        single_row: SingleRowPlan | None = None,
    ) -> None:
        self.graph, self._sizes, self._bind = graph, sizes, bind
        self._weights, self._options, self._compiler = weights, options, compiler
        self.has_custom_ops = holds(graph, "custom")
        self.seats = Seats()
        self._single_row = single_row
        self._policies: dict[Kind, Policy] = {}
        self._needs_host: int | None = None
        self._compiling = threading.Lock()

    @property
    def programs(self) -> list[Program]:
        return [seat.program for seat in self.seats.in_order]

    @property
    def needing_exact(self) -> set[Node]:
        """The first node to need each size as a constant."""
        nodes = list(self.graph.walk())
        return {nodes[number] for program in self.programs for number in program.needing_exact}

    @property
    def specialised(self) -> bool:
        """Whether some op needs the exact length of a batch or of a list of entries."""
        plans = (program.plan for program in self.programs)
        return any(plan.exact & {*plan.kind.own(Role.BATCH, Role.LEADING)} for plan in plans)

    def needs_program(self, inputs: Sequence[Array]) -> bool:
        return self._single_row is None or not self._single_row.takes(inputs)

    def __call__(self, inputs: list[Array], batch: Callable[[], int]) -> list[Array]:
        """Raises NeedsHost if the graph turns out to have a node that no program can hold."""
        if self._single_row and self._single_row.takes(inputs):
            note(Route.SINGLE_ROW)
            return self._single_row.run(inputs)
        if forks.forked:
            forks.warn_once()
            return self._evaluate(inputs)
        outcome = None
        for seat in self.seats.in_order:
            if seat.runner.fits(inputs):
                outcome = None if seat.wary else self._run(seat, inputs, batch)
                break
        if outcome is None or outcome.outputs is None:
            inputs = self._typed(inputs)
            attempt = functools.partial(self._attempt, inputs)
            outcome = settle(self._demand(inputs, batch()), attempt, outcome)
        outputs: list[Array] = outcome.outputs
        return outputs

    def warm_up(
        self, examples: Sequence[list[Array]], batches: Sequence[int], max_batch: int
    ) -> list[list[Array]]:
        """Compile for each bucket, with each example's lengths scaled to it. Gives the outputs."""
        rungs: list[tuple[Plan, Work]] = []
        outputs = []
        for inputs, batch in zip(map(self._typed, examples), batches, strict=True):
            demand = self._demand(inputs, batch)
            attempt = functools.partial(self._attempt, inputs, wait=True)
            outputs.append(settle(demand, attempt).outputs)
            seat = next(self.seats.fitting(inputs, demand), self.seats.in_order[0])
            seat.warmed = True
            ladder = self._policy(demand.kind).ladder(demand, seat.program.precedent, max_batch)
            rungs += [(plan, seat.program.work) for plan in ladder]
        for plan in merged(rungs):
            made = (seat for seat in self.seats.in_order if seat.program.plan.covers(plan))
            try:
                with self._compiling:
                    (next(made, None) or self._compile([plan])).warmed = True
            except TooLarge:
                if not plan.is_reserve:
                    raise
        return outputs

    def add(self, program: Program, warmed: bool = False) -> Seat:
        runner = Runner(program, self.graph, self._weights, self._options)
        enough = _SIGHTINGS[self._options.compile]
        recurrence = Recurrence(program.work, program.cost, enough, self._options.thrifty)
        seat = Seat(runner, recurrence, program.cost >= DEAR, warmed)
        self._policy(program.plan.kind).adopt(program.plan)
        self.seats.add(seat)
        return seat

    def _typed(self, inputs: Sequence[Array]) -> list[Array]:
        return [np.asarray(x, y.dtype) for x, y in zip(inputs, self.graph.inputs, strict=True)]

    def _demand(self, inputs: list[Array], batch: int) -> Demand:
        demand = Demand(*self._sizes(inputs), batch)
        if self._options.narrow:
            demand.general |= wide_sites(inputs, dict(demand.kind.shapes))
        return demand

    def _policy(self, kind: Kind) -> Policy:
        if kind not in self._policies:
            self._policies[kind] = Policy(kind, self._options)
        return self._policies[kind]

    # Running

    def _run(self, seat: Seat, inputs: list[Array], known: Demand | Callable[[], int]) -> Outcome:
        """`known` is the request's demand or, if that has not been read, gives its batch."""
        outcome = seat.runner(inputs)
        if outcome.outputs is not None:
            self.seats.note_success(seat)
            if seat.recurrence.is_due():
                demand = known if isinstance(known, Demand) else self._demand(inputs, known())
                learn(demand, outcome)
                self._observe(seat, inputs, demand)
        elif (failure := outcome.failure()) is not None and failure.kind != "error":
            self.seats.note_failure(seat, bool(failure.guess and failure.guess.formula))
        return outcome

    def _attempt(self, inputs: list[Array], demand: Demand, wait: bool = False) -> Outcome:
        seat = self._choose(inputs, demand)
        if not wait and self._never_waits and (not seat or self._evaluators_beat(seat, demand)):
            outputs = self._answer_meanwhile(seat, inputs, demand)
            if outputs is not None:
                return Outcome(outputs)
        if seat is None:
            with self._compiling:  # another thread may be compiling just what is needed
                seat = self._choose(inputs, demand) or self._compile(self._coarse(demand))
        return self._run(seat, inputs, demand)

    def _choose(self, inputs: list[Array], demand: Demand) -> Seat | None:
        """The cheapest that fits, unless it was made for a request that is far larger."""
        seat = next(self.seats.fitting(inputs, demand), None)
        if seat is None or seat.program.cost < _GROSS_COST or self._is_promised(inputs, demand):
            return seat
        program, work = seat.program, seat.program.work
        if program.cost < _GROSS_RATIO * work.time(program.lengths_of(demand)):
            return seat
        own = self._policy(demand.kind).coarse(demand, program.precedent).capacities
        own_cost = work.time(work.vector({**program.plan.capacities, **own}))
        return seat if program.cost < _GROSS_RATIO * own_cost else None

    def _is_promised(self, inputs: list[Array], demand: Demand) -> bool:
        """Whether a better program would mean a wait, which a warmed one has promised to spare."""
        fitting = self.seats.fitting(inputs, demand)
        return not self._never_waits and any(seat.warmed for seat in fitting)

    # While a program is compiled in the background

    @property
    def _never_waits(self) -> bool:
        return self._compiler.in_background and not self.has_custom_ops  # those need JAX

    def _evaluators_beat(self, seat: Seat, demand: Demand) -> bool:
        program = seat.program
        work = _EVALUATOR_RATIO * float(program.work.time(program.lengths_of(demand)))
        return program.cost > max(DEAR, work + _EVALUATOR_STEP * len(self.graph.nodes))

    def _answer_meanwhile(
        self, seat: Seat | None, inputs: list[Array], demand: Demand
    ) -> list[Array] | None:
        """None if the evaluators, which keep every value, would take too much memory."""
        if self._needs_host is not None:
            raise NeedsHost(self._needs_host)
        if known := next((p for p in self.programs if p.plan.kind == demand.kind), None):
            limit = limits.max_program_bytes(sum(x.nbytes for x in inputs))
            if known.work.memory(known.lengths_of(demand)) > limit:
                return None
        outputs = self._evaluate(inputs)  # first, so that a bad request orders nothing
        if seat is not None:
            self._observe(seat, inputs, demand)
        elif self._compiler.takes_order(self):
            self._order(self._coarse(demand))
        return outputs

    @functools.cached_property
    def _evaluators(self) -> HostRunner:
        return HostRunner(self.graph, self._bind, self._options.kernels)

    def _evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        note(Route.EVALUATORS)
        self._compiler.tally.evaluated += 1
        pairs = zip(self._evaluators(inputs), self.graph.outputs, strict=True)
        return [np.array(x, value.dtype, order="C") for x, value in pairs]

    # Ordering programs

    def _coarse(self, demand: Demand) -> list[Plan]:
        """A plan, and another in case that one takes too much memory."""
        policy, known = self._policy(demand.kind), self.seats.precedent(demand.kind)
        return [policy.coarse(demand, known), policy.lean(demand)]

    def _observe(self, seat: Seat, inputs: list[Array], demand: Demand) -> None:
        """Look at what a request has wasted, and order a tight program if that keeps happening."""
        program = seat.program
        if program.plan.kind != demand.kind:
            return
        lengths = program.lengths_of(demand)
        if not seat.recurrence.is_wasteful(lengths):
            return
        cheaper = (
            other
            for other in self.seats.fitting(inputs, demand)
            if other.program.cost < program.cost
            and other.program.plan.general >= program.plan.general
        )
        if passed_over := next(cheaper, None):
            self.seats.weigh(passed_over, -1)
        elif self._may_tighten(inputs, demand) and (cluster := seat.recurrence.see(lengths)):
            policy = self._policy(demand.kind)
            plan = policy.tight(program.plan, demand, program.work, cluster.least, cluster.most)
            if self._compiler.in_background:
                self._order([plan])
            else:
                with self._compiling, contextlib.suppress(TooLarge, NeedsHost):
                    self._compile([plan])

    def _may_tighten(self, inputs: list[Array], demand: Demand) -> bool:
        if self._compiler.in_background:
            return self._compiler.takes_order(self) and self.seats.has_vacancy()
        free = not self._compiling.locked() and self.seats.has_vacancy()
        return free and not self._is_promised(inputs, demand)

    def _compile(self, plans: Sequence[Plan]) -> Seat:
        order = Order(self.graph, plans, self._weights)
        return apart(lambda: self.add(self._compiler.compile(order)))

    def _order(self, plans: Sequence[Plan]) -> None:
        self._compiler.order(self, Order(self.graph, plans, self._weights), Pool._receive)

    def _receive(self, result: Program | NeedsHost) -> None:
        if isinstance(result, NeedsHost):
            self._needs_host = result.node
        else:
            self.add(result)
