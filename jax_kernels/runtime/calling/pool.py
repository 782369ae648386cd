"""A numeric graph as a family of programs: finding the one that fits a request, or compiling it."""

import dataclasses
import itertools
import threading
from collections.abc import Hashable, Sequence

from jax_kernels.runtime.calling.program import Outcome, Program
from jax_kernels.runtime.calling.program_cache import ProgramCache
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.buckets import Buckets, Role, round_up
from jax_kernels.runtime.staging.context import NeedsExact, Report, Site, TooLarge
from sparsejit.converter import ir, limits
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Array, Graph
from sparsejit.converter.ir.interpreter import located
from sparsejit.converter.ir.sizes import Symbols, size_values

_LONGEST_SHAPE = 16
_NARROW_ROW = 8  # elements
# A guess is outsized if it must grow by this factor, to more than this many elements.
_OUTSIZED_GROWTH, _OUTSIZED_LENGTH = 16, 1 << 16
_MOST_ATTEMPTS = 200


@dataclasses.dataclass
class _Request:
    inputs: Sequence[Array]
    batch: int
    size_inputs: Sequence[int]
    sizes: list[int]
    buckets: Buckets

    def key(self, outsized: bool) -> Hashable:
        return self.buckets, self.buckets.key(self.sizes, self.batch), outsized


class DeviceStage:
    """`direct` says that the inputs are the caller's own rather than a host stage's."""

    def __init__(
        self, graph: Graph, weights: Weights, options: Options, symbols: Symbols, direct: bool
    ) -> None:
        self.graph, self.compilations = graph, 0
        self.needing_exact: set[ir.Node] = set()  # the first node to need each size as a constant
        self._weights, self._options, self._direct = weights, options, direct
        self._symbols = symbols
        wanted = size_values(graph)
        self._shape_like = [
            i for i, x in enumerate(graph.inputs) if x in wanted and x.dtype != ir.BOOL
        ]
        self._unranked = [i for i, x in enumerate(graph.inputs) if x.shape is None]
        self._buckets: dict[Hashable, Buckets] = {}
        self.programs = ProgramCache()
        self._lock = threading.RLock()

    @property
    def specialised(self) -> bool:
        """Whether some op needs the exact length of a batch or of a list of entries."""
        return any(
            b.roles[i] in ("leading", "entries") for b in self._buckets.values() for i in b.exact
        )

    def __call__(self, inputs: list[Array], batch: int) -> list[Array]:
        bucket = round_up(batch)
        for program in self.programs.lanes.get(max(bucket, self._options.smallest_bucket), ()):
            result = program.offer(inputs)
            if result is not None:
                self.programs.touch(program)
                if isinstance(result, list):
                    return result
                return self._settle(self._request(inputs, batch), result)
        return self._settle(self._request(inputs, batch), None)

    def warm_up(self, example: Sequence[Array], batch: int, max_batch: int) -> None:
        """After the example has run: compile each bucket for the example's sizes, scaled to it."""
        request = self._request(example, batch)
        for bucket, sizes in request.buckets.forecast(request.sizes, batch, max_batch):
            self._program(dataclasses.replace(request, batch=bucket, sizes=sizes), {}, None, False)

    def _request(self, inputs: Sequence[Array], batch: int) -> _Request:
        sizes = list(itertools.chain.from_iterable([x.shape for x in inputs]))
        size_inputs = [i for i in self._shape_like if inputs[i].size <= _LONGEST_SHAPE]
        kind: list[Hashable] = [inputs[i].ndim for i in self._unranked]
        for i in size_inputs:
            sizes += inputs[i].ravel().tolist()
            kind.append((i, inputs[i].shape))
        buckets = self._buckets.get(tuple(kind))
        if buckets is None:
            roles, twins = self._roles(inputs, size_inputs), self._twins(inputs, size_inputs)
            fresh = Buckets(roles, twins, self._direct, self._options)
            buckets = self._buckets.setdefault(tuple(kind), fresh)
        return _Request(inputs, batch, size_inputs, sizes, buckets)

    def _roles(self, inputs: Sequence[Array], size_inputs: Sequence[int]) -> list[Role | None]:
        roles: list[Role | None] = []
        for i, (value, x) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            narrow = x.ndim == 1 or (
                x.ndim == 2 and x.dtype == ir.INT64 and x.shape[1] <= _NARROW_ROW
            )
            leading: Role = "entries" if narrow else "leading"
            for axis in range(x.ndim):
                static = i in size_inputs or value.dim(axis) is not None
                roles.append(None if static else "inner" if axis else leading)
        return roles + ["element" for i in size_inputs for _ in range(inputs[i].size)]

    def _twins(self, inputs: Sequence[Array], size_inputs: Sequence[int]) -> list[int]:
        """For each size, the first one that the graph shows to be always the same."""
        values, symbols = self.graph.inputs, self._symbols
        tokens = [
            t
            for x, array in zip(values, inputs, strict=True)
            for t in symbols.dims(x) or [None] * array.ndim
        ]
        tokens += [
            t for i in size_inputs for t in symbols.tokens(values[i]) or [None] * inputs[i].size
        ]
        first: dict[Hashable, int] = {}
        return [
            i if token is None else first.setdefault(token, i) for i, token in enumerate(tokens)
        ]

    def _fitting(self, key: Hashable, request: _Request) -> Program | None:
        program = self.programs.get(key)
        if program is None or not program.fits(request.sizes):
            return None
        self.programs.touch(program)
        return program

    def _settle(self, request: _Request, outcome: Outcome | None) -> list[Array]:
        """Run, and compile and grow as needed, until the request fits. Nothing is cut short."""
        lengths: dict[Site, int] = {}
        outsized, stale = False, None
        for _ in range(_MOST_ATTEMPTS):
            if outcome is None:
                program = self._program(request, lengths, stale, outsized)
                outcome = program(request.inputs, request.sizes)
            failure = outcome.failure()
            if failure is None:
                if not outsized and not outcome.program.plan.committed:
                    self._remember(request, outcome)
                return outcome.outputs()
            if failure.kind == "error":
                raise outcome.error(failure)
            outsized |= self._learn(request, outcome, failure, lengths)
            stale, outcome = outcome.program, None
        raise ModelError("the sizes in this model do not settle on any capacity")

    def _remember(self, request: _Request, outcome: Outcome) -> None:
        plan, lengths = outcome.program.plan, outcome.guessed_lengths()
        with self._lock:
            if plan.overshoots(lengths):
                self.programs.put(request.key(outsized=False), None)
            plan.commit(lengths)

    def _learn(
        self, request: _Request, outcome: Outcome, report: Report, lengths: dict[Site, int]
    ) -> bool:
        """Take note of a wrong guess. True if the request is far larger than its bucket's."""
        program = outcome.program
        if report.kind == "broadcast":
            request.buckets.broadcasting.add(report.site)
            return False
        for site, length in outcome.guessed_lengths().items():
            # Lengths after the first overflow come from cut data, so only modest ones are believed.
            if site == report.site or 0 <= length <= _OUTSIZED_LENGTH:
                # A loop stops at its first overflow, so its true need may be far greater.
                grows = site[0].op == "while" and length > program.plan.capacities[site]
                lengths[site] = max(lengths.get(site, 0), length * (4 if grows else 1))
        needed, had = lengths[report.site], program.plan.capacities[report.site]
        try:
            limits.check_allocation([needed], 1)
        except InputError as error:
            raise located(error, report.node) from None
        return needed > max(_OUTSIZED_LENGTH, _OUTSIZED_GROWTH * had)

    def _program(
        self, request: _Request, lengths: dict[Site, int], stale: Program | None, outsized: bool
    ) -> Program:
        program = self._fitting(request.key(outsized), request)
        if program is not None and program is not stale:
            return program
        with self._lock:
            program = self._fitting(request.key(outsized), request)  # another thread's, perhaps
            if program is None or program is stale:
                program = self._compile(request, lengths, outsized)
                self.compilations += 1
                self.programs.put(request.key(outsized), program)
            return program

    def _compile(self, request: _Request, lengths: dict[Site, int], outsized: bool) -> Program:
        lean = False
        while True:
            plan = request.buckets.plan(request.sizes, request.batch, lean)
            plan.lengths.update(lengths)
            plan.outsized = outsized
            if not lean and (earlier := self.programs.get(request.key(outsized))):
                plan.keep_room_of(earlier.plan)
            try:
                inputs = request.inputs, request.size_inputs
                return Program(self.graph, *inputs, plan, self._weights, self._options)
            except NeedsExact as needs:
                request.buckets.make_exact(needs.sites)
                self.needing_exact.add(needs.node)
            except TooLarge as error:
                if lean:
                    raise InputError(str(error)) from None
                lean = True
