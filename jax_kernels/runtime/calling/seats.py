"""The programs that a pool keeps: a bounded number, in the order in which they are tried."""

import dataclasses
import itertools
import threading
from collections.abc import Iterator, Sequence

from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.calling.recurrence import Recurrence
from jax_kernels.runtime.calling.runner import Runner
from jax_kernels.runtime.sizes.kinds import Kind
from jax_kernels.runtime.sizes.plan import Demand
from sparsejit.converter import limits
from sparsejit.converter.ir import Array

# A program that fits a request's inputs may still prove too small. After this many more failures
# than successes, it is tried only after those that cost up to so many times as much.
_MOST_DOUBT, _DOUBTED_PRICE = 3, 4
_IDLE_CALLS = 4096  # after which a program gives way to one that is merely tighter


@dataclasses.dataclass(eq=False)
class Seat:
    """A program and its record in service. Threads race on the counters, which does no harm."""

    runner: Runner
    recurrence: Recurrence
    wary: bool  # whether to read a request's lengths before running it here
    warmed: bool = False
    served: bool = False
    last_used: int = 0
    doubt: int = 0
    doubted: bool = False

    @property
    def program(self) -> Program:
        return self.runner.program


class Seats:
    def __init__(self) -> None:
        self.in_order: list[Seat] = []  # replaced and never changed, so readers need no lock
        self._clock = itertools.count()
        self._lock = threading.Lock()

    def fitting(self, inputs: list[Array], demand: Demand) -> Iterator[Seat]:
        for seat in self.in_order:
            program = seat.program
            fits = seat.runner.fits(inputs) and program.plan.kind == demand.kind
            if fits and program.has_room(demand):
                yield seat

    def precedent(self, kind: Kind) -> Program | None:
        """The cheapest program of this kind, since no odd request can have swollen it."""
        own = (seat for seat in self.in_order if seat.program.plan.kind == kind)
        seat = min(own, key=lambda seat: (not seat.served, seat.program.cost), default=None)
        return seat.program if seat else None

    def add(self, seat: Seat) -> None:
        seat.last_used = next(self._clock)
        with self._lock:
            seats = list(self.in_order)
            while len(seats) >= max(limits.max_programs(), 1):
                seats.remove(_first_to_go(seats))
            self._arrange([seat, *seats])

    def has_vacancy(self) -> bool:
        """Whether a program can be added without dropping one that is in use."""
        seats = self.in_order
        if len(seats) < limits.max_programs():
            return True
        seat = _first_to_go(seats)
        return not seat.warmed and next(self._clock) - seat.last_used > _IDLE_CALLS

    def note_success(self, seat: Seat) -> None:
        seat.last_used, seat.served = next(self._clock), True
        if seat.doubt:
            self.weigh(seat, -1)

    def weigh(self, seat: Seat, doubt: int) -> None:
        """Add 1 for a request that proved too large for it, or -1 for one that did not."""
        seat.doubt = max(0, min(seat.doubt + doubt, _MOST_DOUBT))
        if seat.doubt == (0 if seat.doubted else _MOST_DOUBT):
            with self._lock:
                seat.doubted = seat.doubt > 0
                self._arrange(self.in_order)

    def _arrange(self, seats: Sequence[Seat]) -> None:
        self.in_order = sorted(seats, key=lambda s: s.program.cost * _DOUBTED_PRICE**s.doubted)


def _first_to_go(seats: Sequence[Seat]) -> Seat:
    return min(seats, key=lambda seat: (seat.warmed, seat.last_used))
