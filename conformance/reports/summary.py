"""A whole run of the suites, and the counts that every report of it shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sparsejit.conformance.compare.results import STATUSES, Result, Status, all_well
from sparsejit.conformance.reports.text import columns, counted, printable

_Key = TypeVar("_Key", bound=Hashable)
_FAILURES_SHOWN = 20
_REASONS_SHOWN = 8


@dataclass(frozen=True)
class Run:
    results: Sequence[Result]
    seed: int
    device: str
    versions: Mapping[str, str]
    seconds: float

    @property
    def ok(self) -> bool:
        return all_well(self.results)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failed]

    def counts(self, keys: Callable[[Result], Iterable[_Key]]) -> dict[_Key, Counter[Status]]:
        """How often each status occurs under each key. A result may count under several."""
        counts: dict[_Key, Counter[Status]] = defaultdict(Counter)
        for result in self.results:
            for key in keys(result):
                counts[key][result.status] += 1
        return dict(counts)

    def by_suite(self) -> dict[tuple[str, str], Counter[Status]]:
        return self.counts(lambda result: [(result.suite, result.oracle)])

    def by_route(self) -> list[list[str]]:
        """A table, heads first, of how many cases of each suite ran where."""
        counts = Counter((route, r.suite) for r in self.results for route in r.routes)
        suites = list(dict.fromkeys(suite for _, suite in counts))
        rows = [
            [route, *(f"{counts[route, s]:,}" if counts[route, s] else "-" for s in suites)]
            for route in sorted({route for route, _ in counts})
        ]
        return [["where the cases ran", *suites], *rows] if rows else []

    def not_compared(self) -> list[tuple[str, int]]:
        """Why oracles skipped or crashed, and how often, the commonest first."""
        unanswered = (r for r in self.results if r.status in ("skipped", "crashed"))
        return Counter(f"{r.oracle} {r.status}: {r.message}" for r in unanswered).most_common()

    def conclusion(self) -> str:
        compared = sum(r.status not in ("skipped", "crashed") for r in self.results)
        if self.failures:
            return f"FAILED: {len(self.failures):,} of {counted(compared, 'comparison')}"
        if not self.ok:
            return "NOT CHECKED: no oracle gave an answer to compare with"
        return f"OK: no unexplained mismatch in {counted(compared, 'comparison')}"

    def __str__(self) -> str:
        blocks = [
            f"{title_of(result)}:\n  " + result.explanation().replace("\n", "\n  ")
            for result in self.failures[:_FAILURES_SHOWN]
        ]
        if (unshown := len(self.failures) - _FAILURES_SHOWN) > 0:
            blocks.append(f"... and {counted(unshown, 'more failure')}: see --json or --html")
        reasons = self.not_compared()
        lines = [f"{count:,} x {reason}" for reason, count in reasons[:_REASONS_SHOWN]]
        if len(reasons) > _REASONS_SHOWN:
            lines.append(f"... and {counted(len(reasons) - _REASONS_SHOWN, 'more reason')}")
        rows = [
            [suite, oracle or "-", *(f"{counts[s]:,}" if counts[s] else "-" for s in STATUSES)]
            for (suite, oracle), counts in self.by_suite().items()
        ]
        table = columns([["suite", "oracle", *STATUSES], *rows])
        setting = f"{self.device}, seed {self.seed}, {self.seconds:,.0f} s"
        blocks += ["\n".join(part) for part in (lines, columns(self.by_route()), table)]
        blocks += [f"{self.conclusion()} ({setting})"]
        return printable("\n\n".join(filter(None, blocks)))


def title_of(result: Result) -> str:
    against = f" against {result.oracle}" if result.oracle else ""
    return f"{result.suite}/{result.case}: {result.status}{against}"
