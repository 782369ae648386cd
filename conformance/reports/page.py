"""A run as one HTML page that loads nothing and runs no script.

It is built as a tree, never from strings, so a name from a model cannot become markup.
"""

from collections import Counter
from collections.abc import Iterator
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from sparsejit.conformance.compare.results import FAILURES, STATUSES, Result, Status
from sparsejit.conformance.reports.summary import Run
from sparsejit.conformance.reports.text import counted, printable

_MOST_DETAILED = 200
_MOST_REASONS = 50
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _tag(name: str, /, *content: Element | str, kind: str = "", **attributes: str) -> Element:
    element = Element(name, attributes | ({"class": kind} if kind else {}))
    for item in content:
        if not isinstance(item, str):
            element.append(item)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(item)
        else:
            element.text = (element.text or "") + printable(item)
    return element


def as_html(run: Run) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", f"sparsejit conformance: {run.conclusion()}"),
        _tag("style", style),
    )
    sections = [_header(run), _suites(run), *_failures(run), *_routes(run), *_matrix(run)]
    sections += _not_compared(run)
    page = _tag("html", head, _tag("body", _tag("main", *sections)), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _header(run: Run) -> Element:
    facts = {
        "device": run.device,
        "seed": str(run.seed),
        "time": f"{run.seconds:,.0f} s",
        **run.versions,
    }
    verdict = "mismatch" if run.failures else "pass" if run.ok else "skipped"
    return _tag(
        "header",
        _tag("h1", "sparsejit conformance"),
        _tag("p", run.conclusion(), kind=f"verdict {verdict}"),
        _tag("dl", *(_tag("div", _tag("dt", k), _tag("dd", v)) for k, v in facts.items())),
    )


def _table(heads: list[Element], rows: list[list[Element]], kind: str) -> Element:
    body = _tag("tbody", *(_tag("tr", *row) for row in rows))
    return _tag("div", _tag("table", _tag("thead", _tag("tr", *heads)), body), kind=f"card {kind}")


def _suites(run: Run) -> Element:
    heads = [
        _tag("th", "suite"),
        _tag("th", "oracle"),
        *(_tag("th", s, title=t) for s, t in STATUSES.items()),
    ]
    rows = [
        [
            _tag("th", suite, scope="row"),
            _tag("td", oracle),
            *(
                _tag("td", _tag("span", f"{counts[s]:,}", kind=f"chip {s}") if counts[s] else "")
                for s in STATUSES
            ),
        ]
        for (suite, oracle), counts in run.by_suite().items()
    ]
    legend = (_tag("li", _tag("span", s, kind=f"chip {s}"), f" {t}") for s, t in STATUSES.items())
    return _tag(
        "section",
        _tag("h2", "Suites"),
        _table(heads, rows, "suites"),
        _tag("ul", *legend, kind="legend"),
    )


def _routes(run: Run) -> Iterator[Element]:
    if found := run.by_route():
        heads = [_tag("th", text) for text in ("route", *found[0][1:])]
        rows = [[_tag("td", text) for text in row] for row in found[1:]]
        yield _tag("section", _tag("h2", "Where the cases ran"), _table(heads, rows, "routes"))


def _failures(run: Run) -> Iterator[Element]:
    if failures := run.failures:
        cards = [_failure(n, result) for n, result in enumerate(failures[:_MOST_DETAILED])]
        if (unshown := len(failures) - _MOST_DETAILED) > 0:
            cards.append(_tag("p", f"The JSON report has {counted(unshown, 'more failure')}."))
        yield _tag("section", _tag("h2", "Failures"), *cards)


def _failure(number: int, result: Result) -> Element:
    facts = {"what": result.message, "run with": result.variant}
    facts["ran in"] = "\n".join(result.routes)
    if where := result.divergence:
        facts |= {
            "first node": f"{where.op} '{where.node}'",
            "at fault": where.stage,
            "its inputs": "\n".join(where.inputs),
            "its result": where.fault,
        }
    facts["replay"] = result.replay
    title = _tag(
        "summary",
        _tag("span", result.status, kind=f"chip {result.status}"),
        _tag("strong", f"{result.suite}/{result.case}"),
        _tag("small", result.oracle and f"against {result.oracle}"),
    )
    rows = (x for k, v in facts.items() if v for x in (_tag("dt", k), _tag("dd", v)))
    return _tag("details", title, _tag("dl", *rows), kind="card", id=f"failure-{number}", open="")


def _matrix(run: Run) -> Iterator[Element]:
    counts = run.counts(lambda result: [(op, result.oracle) for op in result.ops])
    if not counts:
        return
    links: dict[tuple[str, str], str] = {}
    for number, result in enumerate(run.failures[:_MOST_DETAILED]):
        for op in result.ops:
            links.setdefault((op, result.oracle), f"#failure-{number}")
    failing = {op for (op, _), found in counts.items() if any(found[s] for s in FAILURES)}
    ops = sorted({op for op, _ in counts}, key=lambda op: (op not in failing, op.lower()))
    oracles = list(dict.fromkeys(oracle for _, oracle in counts))
    rows = [
        [
            _tag("th", op, scope="row"),
            *(_cell(counts.get((op, o)), links.get((op, o))) for o in oracles),
        ]
        for op in ops
    ]
    yield _tag(
        "section",
        _tag("h2", "Ops by oracle"),
        _tag(
            "p",
            f"{counted(len(ops), 'op')}. A case counts under each op that it uses.",
            kind="note",
        ),
        _table([_tag("th", name) for name in ("op", *oracles)], rows, "matrix"),
    )


def _cell(counts: Counter[Status] | None, link: str | None) -> Element:
    def chip(status: Status, count: int) -> Element:
        if link and status in FAILURES:
            return _tag("a", f"{count:,} {status}", kind=f"chip {status}", href=link)
        return _tag("span", f"{count:,} {status}", kind=f"chip {status}")

    return _tag("td", *(chip(s, counts[s]) for s in STATUSES if counts and counts[s]))


def _not_compared(run: Run) -> Iterator[Element]:
    if reasons := run.not_compared():
        rows = [[_tag("td", f"{n:,}"), _tag("td", reason)] for reason, n in reasons[:_MOST_REASONS]]
        table = _table([_tag("th", "cases"), _tag("th", "reason")], rows, "reasons")
        unshown = len(reasons) - _MOST_REASONS
        more = f"The JSON report has {counted(unshown, 'more reason')}." if unshown > 0 else ""
        yield _tag("section", _tag("h2", "Not compared"), table, _tag("p", more, kind="note"))
