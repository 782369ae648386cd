"""A run as JSON and as JUnit XML."""

import dataclasses
import json
import math
from collections import Counter
from typing import Any
from xml.etree import ElementTree

from sparsejit.conformance.compare.results import STATUSES, Result
from sparsejit.conformance.reports.summary import Run
from sparsejit.conformance.reports.text import printable

_JUNIT_TAGS = {
    "mismatch": "failure",
    "error": "error",
    **dict.fromkeys(("known", "skipped", "crashed"), "skipped"),
}


def as_json(run: Run) -> str:
    counts = Counter(result.status for result in run.results)
    report = {
        "ok": run.ok,
        "seed": run.seed,
        "device": run.device,
        "versions": dict(run.versions),
        "seconds": round(run.seconds, 3),
        "counts": {status: counts[status] for status in STATUSES},
        "routes": dict(sorted(Counter(x for r in run.results for x in r.routes).items())),
        "results": [dataclasses.asdict(result, dict_factory=_strict) for result in run.results],
    }
    return json.dumps(report, indent=1, allow_nan=False) + "\n"


def _strict(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Strict JSON has no infinity, which is the distance from a NaN to a number."""
    return {k: None if isinstance(v, float) and math.isinf(v) else v for k, v in fields}


def as_junit(run: Run) -> str:
    root = ElementTree.Element("testsuites", _totals("sparsejit conformance", [*run.results]))
    for suite in dict.fromkeys(result.suite for result in run.results):
        results = [result for result in run.results if result.suite == suite]
        parent = ElementTree.SubElement(root, "testsuite", _totals(suite, results))
        for result in results:
            case = ElementTree.SubElement(
                parent,
                "testcase",
                classname=".".join(filter(None, (suite, result.oracle))),
                name=printable(result.case),
                time=f"{result.seconds:.3f}",
            )
            if result.routes:
                properties = ElementTree.SubElement(case, "properties")
                for route in result.routes:
                    ElementTree.SubElement(properties, "property", name="route", value=route)
            if tag := _JUNIT_TAGS.get(result.status):
                message = printable(f"{result.status}: {result.message}")
                outcome = ElementTree.SubElement(case, tag, message=message)
                outcome.text = printable(result.explanation()) if result.failed else None
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _totals(name: str, results: list[Result]) -> dict[str, str]:
    tags = Counter(_JUNIT_TAGS.get(result.status) for result in results)
    return {
        "name": name,
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
