"""What checking one model found."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sparsejit.conformance.compare.results import Result, all_well
from sparsejit.conformance.reports.text import columns, counted, printable


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` says whether the model conforms, and `str` gives the evidence."""

    model: str
    signature: str | None
    results: tuple[Result, ...]  # one for each request and oracle
    versions: Mapping[str, str]  # of each oracle that applies; empty if it did not start
    exported: bool  # whether onnxruntime ran sparsejit's export, and not the model's file
    recordings: tuple[Path, ...] = ()

    @property
    def ok(self) -> bool:
        """At least one oracle ran, and none differs."""
        return all_well(self.results)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failed]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        cases = list(dict.fromkeys(result.case for result in self.results))
        signature = f", signature '{self.signature}'" if self.signature else ""
        blocks = [
            f"{self.model}{signature}, on {counted(len(cases), 'request')}",
            "\n".join(self._table()),
            "\n".join(self._routes()),
            "\n".join(self._remarks()),
            *self._explanations(),
            self._conclusion(),
        ]
        return printable("\n\n".join(filter(None, blocks)))

    __repr__ = __str__

    def _table(self) -> list[str]:
        outputs = dict.fromkeys(d.output for result in self.results for d in result.differences)
        heads = [f"{oracle} {version}".strip() for oracle, version in self.versions.items()]
        rows = [[name, *(self._cell(name, oracle) for oracle in self.versions)] for name in outputs]
        return columns([["largest difference", *heads], *rows]) if rows else []

    def _routes(self) -> list[str]:
        cases: dict[str, dict[str, None]] = defaultdict(dict)
        for result in self.results:
            for route in result.routes:
                cases[route][result.case.removeprefix("request ")] = None
        total = len({result.case for result in self.results})
        rows = [
            [route, "all" if len(names) == total else ", ".join(names)]
            for route, names in sorted(cases.items())
        ]
        return columns([["where it ran", "requests"], *rows]) if rows else []

    def _cell(self, output: str, oracle: str) -> str:
        results = [result for result in self.results if result.oracle == oracle]
        found = [d for result in results for d in result.differences if d.output == output]
        if not found:
            return "skipped" if all(r.status == "skipped" for r in results) else "not compared"
        sizes = [d.largest for d in found if d.largest is not None]
        if any(d.fault for d in found):
            return f"{max(sizes):.2g}  MISMATCH" if len(sizes) == len(found) else "MISMATCH"
        return f"{max(sizes):.2g}" if sizes else "random: shape only"

    def _remarks(self) -> Iterator[str]:
        cases: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for result in self.results:
            if result.message and not result.failed:
                cases[result.oracle, result.status, result.message].append(result.case)
        for (oracle, status, message), names in cases.items():
            yield f"{oracle}, {', '.join(names)}: {status}: {message}"
        if self.exported and "onnxruntime" in self._agreeing():
            witness = (
                "TensorFlow is the independent witness"
                if "tensorflow" in self._agreeing() or self.failures
                else "no independent witness has seen this model"
            )
            yield f"onnxruntime ran sparsejit's own ONNX export, so {witness}."
        for folder in self.recordings:
            yield f"recorded {folder}"

    def _explanations(self) -> Iterator[str]:
        oracles: dict[tuple[str, str], list[str]] = defaultdict(list)
        for result in self.failures:
            oracles[result.case, result.explanation()].append(result.oracle)
        for (case, text), names in oracles.items():
            yield f"{case}, against {' and '.join(names)}:\n{textwrap.indent(text, '  ')}"

    def _agreeing(self) -> list[str]:
        return list(dict.fromkeys(r.oracle for r in self.results if r.status == "pass"))

    def _conclusion(self) -> str:
        if self.failures:
            return f"FAILED: {len(self.failures)} of {counted(len(self.results), 'comparison')}"
        if not self.ok:
            return "NOT CHECKED: no oracle gave an answer to compare with"
        return f"OK: sparsejit agrees with {' and '.join(self._agreeing())}"
