"""Running a request until it has had the room that it needs. Nothing is ever cut short."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jax_kernels.runtime.sizes.plan import Demand
from jax_kernels.runtime.staging.reports import Report
from sparsejit.converter import limits
from sparsejit.converter.errors import InputError, ModelError

_MOST_ATTEMPTS = 200
_LARGEST_BELIEVED = 1 << 16  # of the lengths that come from data that was cut
_LOOP_GROWTH = 4  # a loop stops at its first overflow, so its true need may be far greater


class Outcome(NamedTuple):
    """What one run gave. The outputs mean nothing if a report is set."""

    outputs: Any
    reports: Sequence[Report] = ()
    status: Any = ()

    def failure(self) -> Report | None:
        return next((report for report in self.reports if self.status[report.start]), None)

    def error(self, report: Report) -> InputError:
        return report.error(report.describe(self.status[report.start : report.stop].tolist()))

    def lengths(self) -> Iterator[tuple[Report, int]]:
        """The true length at each site whose capacity was a guess."""
        return ((r, int(self.status[r.start + 1])) for r in self.reports if r.guess)


def settle(
    demand: Demand, attempt: Callable[[Demand], Outcome], outcome: Outcome | None = None
) -> Outcome:
    """`attempt` runs the request with room for all that the demand says. `outcome` is a first."""
    for _ in range(_MOST_ATTEMPTS):
        outcome = outcome or attempt(demand)
        failure = outcome.failure()
        if failure is not None and failure.kind == "error":
            raise outcome.error(failure)
        learn(demand, outcome, failure)
        if failure is None:
            return outcome
        outcome = None
    raise ModelError("the sizes in this model do not settle on any capacity")


def learn(demand: Demand, outcome: Outcome, failure: Report | None = None) -> None:
    if failure is not None and failure.kind == "broadcast":
        demand.general.add(failure.site)
    for report, length in outcome.lengths():
        assert report.guess is not None
        if report.guess.looped and report is not failure:
            demand.likely[report.site] = report.guess.capacity
        elif failure is None or report.start <= failure.start:
            try:
                limits.check_allocation([max(length, 0)], 1)
            except InputError as error:
                raise report.error(str(error)) from None
            length *= _LOOP_GROWTH if report.guess.looped else 1
            demand.found[report.site] = max(length, demand.found.get(report.site, 0))
        elif 0 <= length <= _LARGEST_BELIEVED:
            demand.likely[report.site] = length
