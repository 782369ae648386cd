"""The record of one comparison, from which every report is made."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Status = Literal["pass", "known", "skipped", "crashed", "mismatch", "error"]

# From best to worst.
STATUSES: dict[Status, str] = {
    "pass": "they give the same answer, or both reject the request",
    "known": "they differ, or sparsejit refuses, in a documented way",
    "skipped": "the oracle cannot run the case",
    "crashed": "the oracle crashed or timed out",
    "mismatch": "they differ",
    "error": "sparsejit could not run the case",
}
FAILURES: tuple[Status, ...] = ("mismatch", "error")


@dataclass(frozen=True)
class Difference:
    """One output against the oracle's."""

    output: str
    largest: float | None  # absolute; None where the elements were not compared
    fault: str = ""  # what is wrong, if anything


@dataclass(frozen=True)
class Divergence:
    """The first node of the model at which sparsejit goes wrong."""

    node: str
    op: str
    stage: str  # which part of sparsejit gives the wrong result
    inputs: tuple[str, ...]  # a line on each
    fault: str  # the worst element, or who raised what

    def __str__(self) -> str:
        head = f"first diverges at {self.op} node '{self.node}', in {self.stage}"
        return "\n  ".join([head, *(f"input {line}" for line in self.inputs), self.fault])


class Verdict(NamedTuple):
    """The leading fields of a Result: `Result(*verdict, case=..., oracle=...)`."""

    status: Status
    message: str = ""
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True)
class Result:
    """One case against one oracle. A suite's runner fills in `suite` and `seconds`."""

    status: Status
    message: str = ""
    differences: tuple[Difference, ...] = ()
    case: str = ""
    oracle: str = ""  # a column of the matrix: "tensorflow", "onnxruntime", "onnx" or "recording"
    ops: tuple[str, ...] = ()  # its rows, which are ops of the source framework
    variant: str = ""  # how sparsejit ran, where it failed
    divergence: Divergence | None = None
    replay: str = ""  # the command that runs a failure again
    suite: str = ""
    seconds: float = 0.0
    routes: tuple[str, ...] = ()  # where sparsejit ran it, and with which options

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    def explanation(self) -> str:
        lines = [
            f"{self.message} (with {self.variant})" if self.variant else self.message,
            str(self.divergence or ""),
            self.replay and f"replay: {self.replay}",
        ]
        return "\n".join(filter(None, lines))


def all_well(results: Iterable[Result]) -> bool:
    """Nothing failed, and something was really compared."""
    statuses = {result.status for result in results}
    return statuses.isdisjoint(FAILURES) and not statuses.isdisjoint(("pass", "known"))
