"""The table of suites, and the loop that runs their cases.

A suite is a module with a function `cases(context) -> Sequence[Case]`, which should be quick:
the work belongs in each `Case.run`.
"""

import importlib
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.oracles import Oracles
from sparsejit.converter.errors import Error

SUITES: dict[str, str] = {
    "ops": "sparsejit.conformance.suites.generated.ops_suite",
    "programs": "sparsejit.conformance.suites.generated.programs_suite",
    "text": "sparsejit.conformance.suites.text.suite",
    "onnx": "sparsejit.conformance.suites.onnx_suite",
    "trees": "sparsejit.conformance.suites.generated.trees_suite",
    "sklearn": "sparsejit.conformance.suites.generated.sklearn_suite",
    "models": "sparsejit.conformance.suites.recorded_suite",
}


class Case(NamedTuple):
    """One step of a suite. `run` may give many results: one per oracle and per request."""

    name: str
    run: Callable[[], Iterable[Result]]


@dataclass(frozen=True)
class Context:
    """What the user asked for, and the oracles that all suites share."""

    oracles: Oracles = field(default_factory=Oracles)
    device: Any = None  # a jax.Device; None is JAX's default
    seed: int = 0
    cases: int | None = None  # how many to run of each suite; None is the suite's own number
    match: str = ""  # only a Case with this in its name is run
    models: Path | None = None  # a recording, or a folder of them
    failures: Path = Path("conformance-failures")  # for shrunk cases; not made until there is one

    def command(self, *arguments: str | Path) -> str:
        """The command that runs the suites with these arguments, on the same device."""
        platform = getattr(self.device, "platform", None)
        device = ("--device", platform) if platform else ()
        return shlex.join(["sparsejit", "conformance", *map(str, arguments), *device])


def cases_of(suite: str, context: Context) -> Sequence[Case]:
    if suite not in SUITES:
        raise Error(f"there is no suite {suite!r}; the suites are {', '.join(SUITES)}")
    listed: Sequence[Case] = importlib.import_module(SUITES[suite]).cases(context)
    return [case for case in listed if context.match in case.name]


def run_cases(suite: str, cases: Iterable[Case]) -> Iterator[list[Result]]:
    """The results of each case in turn. One that raises has failed, and the run goes on."""
    for case in cases:
        results: list[Result] = []
        start = time.perf_counter()
        try:
            for result in case.run():
                results.append(result)
        except Exception as error:
            kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            results.append(Result("error", f"{kind}{error}"))
        seconds = (time.perf_counter() - start) / max(len(results), 1)
        yield [replace(r, suite=suite, case=r.case or case.name, seconds=seconds) for r in results]
