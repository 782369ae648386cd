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
from jax_kernels.runtime.sizes.policy import Guess, Precedent
from jax_kernels.runtime.sizes.work import Site
from sparsejit.converter import limits
from sparsejit.converter.ir import Array

# Costs are estimated nanoseconds. A program that fits a request's inputs may still prove too small.
# Reading the request's lengths first is worth its price if the program is dear, or for some calls
# after a cheaper one has failed twice within a few.
DEAR, _DEAR_IF_WRONG = 2e6, 2e5
_ALERT, _WARY_CALLS = 8, 32
# Where reading cannot tell, or would cost too much: after this many more failures than successes,
# the program is tried only after those that cost up to so many times as much.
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
    alert: int = 0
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

    def precedent(self, kind: Kind) -> Precedent | None:
        """With the least room that has served at each site, which no odd request can swell."""
        own = [seat for seat in self.in_order if seat.program.plan.kind == kind]
        programs = [seat.program for seat in [seat for seat in own if seat.served] or own]
        if not programs:
            return None
        first = programs[0]

        def least(site: Site, guess: Guess) -> Guess:
            rooms = (
                -(-p.guesses[site].capacity * first.plan.bucket // p.plan.bucket)
                if guess.grows
                else p.guesses[site].capacity
                for p in programs
                if site in p.guesses
            )
            return guess._replace(capacity=min(rooms))

        guesses = {site: least(site, guess) for site, guess in first.guesses.items()}
        return Precedent(first.plan.bucket, guesses, first.work)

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
        if seat.alert:
            seat.alert -= 1
            seat.wary = seat.alert > _ALERT or seat.program.cost >= DEAR
        if seat.doubt:
            self.weigh(seat, -1)

    def note_failure(self, seat: Seat, foreseeable: bool) -> None:
        """A request fitted its inputs, but proved to need another program."""
        if not foreseeable or seat.program.cost < _DEAR_IF_WRONG:
            self.weigh(seat, 1)
        elif seat.alert:
            seat.alert, seat.wary = _ALERT + _WARY_CALLS, True
        else:
            seat.alert = _ALERT

    def weigh(self, seat: Seat, doubt: int) -> None:
        """Add 1 for a request that proved too large for it, or -1 for one that did not."""
        seat.doubt = max(0, min(seat.doubt + doubt, _MOST_DOUBT))
        if seat.doubt == (0 if seat.doubted else _MOST_DOUBT):
            with self._lock:
                seat.doubted = seat.doubt > 0
                useless = seat.doubted and not seat.served and not seat.warmed
                self._arrange([each for each in self.in_order if each is not seat or not useless])

    def _arrange(self, seats: Sequence[Seat]) -> None:
        self.in_order = sorted(seats, key=lambda s: s.program.cost * _DOUBTED_PRICE**s.doubted)


def _first_to_go(seats: Sequence[Seat]) -> Seat:
    return min(seats, key=lambda seat: (seat.warmed, seat.last_used))
